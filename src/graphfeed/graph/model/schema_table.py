"""Looks up schema elements by their ids."""

import copy
from collections.abc import Callable, Iterable, Iterator

import msgspec

from graphfeed.graph.model.schema import (
    PARENT,
    EdgeSchema,
    NodeSchema,
    NodeType,
    PropertySchema,
    RecordType,
    SchemaElement,
    node_type_id,
)

_decode: Callable[[str], SchemaElement] = msgspec.json.Decoder(SchemaElement).decode


class SchemaTable:
    """Holds the schema elements of a project's mappings, and those that a back end has read from the graph.

    An id is a hash of its element, so an entry never changes, and threads can share a table without a lock.
    """

    def __init__(self) -> None:
        self._elements: dict[str, SchemaElement] = {}
        self._node_types: dict[str, NodeType] = {}
        self._reload: Callable[[], None] | None = None
        self.global_nodes: set[str] = set()
        """The ids of the NodeSchemas whose keys count across the whole graph, and not only within one parent."""

    def add(self, element: SchemaElement) -> str:
        """Add an element, and return its id."""
        node_types = [element.node_type] if isinstance(element, RecordType) else []
        for node_type in (*node_types, *element.node_types):
            self._node_types[node_type_id(node_type)] = node_type
        if isinstance(element, NodeSchema) and PARENT not in element.node_type.key:
            self.global_nodes.add(element.id)
        return self._elements.setdefault(element.id, element).id

    def add_stored(self, text: str) -> SchemaElement:
        """Add an element as a graph has stored it, and return the element."""
        return self[self.add(_decode(text))]

    def reloading(self, reload: Callable[[], None]) -> SchemaTable:
        """Returns a view of this table that calls `reload` for an unknown id, which another mapping has written."""
        view = copy.copy(self)
        view._reload = reload
        return view

    def __contains__(self, id: str) -> bool:
        return id in self._elements

    def __iter__(self) -> Iterator[SchemaElement]:
        return iter(list(self._elements.values()))

    def __getitem__(self, id: str) -> SchemaElement:
        if id not in self._elements and self._reload:
            self._reload()
        return self._elements[id]

    def each(self, ids: Iterable[str]) -> list[SchemaElement]:
        return [self[id] for id in ids]

    def record_type(self, id: str) -> RecordType:
        return self._typed(id, RecordType)

    def node(self, id: str) -> NodeSchema:
        return self._typed(id, NodeSchema)

    def properties(self, id: str) -> PropertySchema:
        return self._typed(id, PropertySchema)

    def edge(self, id: str) -> EdgeSchema:
        return self._typed(id, EdgeSchema)

    def property_names(self, ids: Iterable[str]) -> set[str]:
        return {name for id in ids for name in self.properties(id).names}

    def node_type(self, id: str) -> NodeType:
        """The reverse of `node_type_id`."""
        return self._node_types[id]

    def _typed[T](self, id: str, wanted: type[T]) -> T:
        element = self._elements.get(id) or self[id]
        assert isinstance(element, wanted)
        return element
