"""The nodes that one batch touches, and the properties that their owners account for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, repeat
from typing import Any, NamedTuple, Protocol

from graphfeed.graph.model.names import key_in
from graphfeed.graph.model.provenance import NodeState, RecordState
from graphfeed.graph.model.schema import MARKER, MODEL, VECTOR, Column, Key, NodeType, PropertyWrite, RecordType
from graphfeed.graph.model.schema_table import SchemaTable


class LinkedRecords(NamedTuple):
    """The records that wrote one page of a node's edges."""

    roots: list[NodeState]
    """Their own nodes or markers, each with its id and its provenance."""
    has_more: bool
    """The node may have more edges."""
    incomplete: bool
    """An edge may belong to a record that cannot be found through that edge."""


class NodeReader(Protocol):
    """What the planner asks of a back end, within one transaction."""

    schemas: SchemaTable
    """It must know, or be able to reload, each schema id that a node's provenance holds."""

    def find(self, node_type: NodeType, keys: list[Key]) -> Iterable[tuple[int, Any, str]]:
        """For each key that has a node: its index in `keys`, the node's id, and the text of its provenance or ""."""

    def may_have_markers(self, type_id: str) -> bool:
        """False only if no marker's key starts with this node type id.

        That saves two lookups for each new record. With them, a first load of 200,000 small records takes 11% longer.
        """

    def load_schemas(self) -> None:
        """Add all schema elements that the graph has stored to `schemas`."""

    def exclude_other_writers(self) -> None:
        """Wait for the batches that are being written, and let no other start until this one has ended."""

    def linked_records(
        self, nodes: list[NodeState], skip: int, limit: int
    ) -> Iterable[tuple[NodeState, LinkedRecords]]:
        """For each node: the records that wrote `limit` of its edges, after the first `skip` edges."""

    def records_mentioning(self, texts: list[str]) -> Iterator[list[NodeState]]:
        """Scan for the root nodes whose provenance holds one of the texts. Others may be among them."""


class NodeCache:
    """Reads each node at most once, so that all steps of a plan change the same NodeState."""

    def __init__(self, reader: NodeReader) -> None:
        self.reader, self.schemas = reader, reader.schemas
        self.by_type: defaultdict[NodeType, dict[Key, NodeState]] = defaultdict(dict)

    def __iter__(self) -> Iterator[NodeState]:
        return chain.from_iterable(map(dict.values, self.by_type.values()))

    def get(self, node_type: NodeType, key: Key) -> NodeState:
        """Returns a node that has been loaded."""
        return self.by_type[node_type][key]

    def load(self, node_type: NodeType, keys: Iterable[Key]) -> dict[Key, NodeState]:
        """Read those of the nodes that are not known yet, and return all known nodes of the type.

        A node that the graph lacks is among them too, without an id.
        """
        nodes = self.by_type[node_type]
        if wanted := list(filterfalse(nodes.__contains__, dict.fromkeys(keys))):
            new = list(map(NodeState, repeat(node_type), wanted))
            nodes.update(zip(wanted, new, strict=True))
            for index, id, stored in self.reader.find(node_type, wanted):
                node = new[index]
                node.id, node.stored = id, stored
        return nodes

    def assume_absent(self, node_type: NodeType, key: Key) -> None:
        """Unless the node is known already, treat it as missing without asking the graph."""
        self.by_type[node_type].setdefault(key, NodeState(node_type, key))

    def record_properties(self, node: NodeState) -> set[str]:
        """The names of the properties that the node's own records write."""
        return self.schemas.property_names(node.provenance.record_elements())

    def owned_properties(self, node: NodeState) -> set[str]:
        """The names of the properties that the node's own records or its parents write."""
        return self.schemas.property_names(node.provenance.owner_elements())

    def erase_released(self, node: NodeState) -> list[str]:
        """Erase what records no longer write on the node, unless another owner does. Returns the erased names."""
        kept_names = self.owned_properties(node)
        kept_labels = {label for id in node.provenance.owner_elements() for label in self.schemas.node(id).labels}
        erased = []
        for id in node.released:
            element = self.schemas.node(id)
            columns = tuple(column for column in element.columns if column.name not in kept_names)
            if columns and element.node_type.is_chunk:
                columns += (Column(VECTOR), Column(MODEL))
            labels = tuple(label for label in element.labels if label not in kept_labels)
            if columns or labels:
                node.write(PropertyWrite(columns, labels, erase=True))
                erased += [column.name for column in columns]
        node.released = ()
        return erased


def erase_shared(node: NodeState) -> None:
    """Erase all shared properties from a node that no record refers to any more."""
    if setters := node.provenance.setters:
        node.write(PropertyWrite(tuple(map(Column, setters)), erase=True))
        setters.clear()


def states_in(record_type: RecordType, roots: Iterable[NodeState]) -> dict[Key, RecordState]:
    """The states of one record type on these nodes or markers, by the keys of their records."""
    states = {}
    for root in roots:
        if state := root.provenance.records.get(record_type.id):
            states[key_in(root.key) if root.node_type == MARKER else root.key] = state
    return states
