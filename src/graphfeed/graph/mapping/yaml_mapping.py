"""Compiles a YAML mapping. Each edge works through a whole batch at once."""

import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, Literal

from graphfeed.config.base import ConfigError, Location
from graphfeed.config.consumer import Access, Edge, End, Mapping
from graphfeed.config.contract import Contract
from graphfeed.graph.mapping.scope import DecodedRecord, Scope
from graphfeed.graph.model.changes import Content
from graphfeed.graph.model.nodes import marker_key
from graphfeed.graph.model.schema import (
    GRANT,
    PARENT,
    PUBLIC,
    TEAM,
    USER,
    Column,
    EdgeSchema,
    Key,
    NodeSchema,
    NodeType,
    RecordType,
    SchemaElement,
    SharedSchema,
)

_Row = tuple[Content, Key, DecodedRecord]
"""A record's content, the key of the node that an edge starts from, and the fields in scope."""
_Step = Callable[[list[_Row]], None]
_Keys = Callable[[DecodedRecord], list[Key]]
_Values = Callable[[DecodedRecord], Sequence[Any]]


class YamlMapper:
    """Raises ConfigError, located from the mapping's top. `shared` has the labels that are not only children."""

    def __init__(self, project: str, producer: str, mapping: Mapping, contract: Contract, shared: set[str]) -> None:
        self.elements: list[SchemaElement] = []
        self.key_types: list[tuple[Location, str, dict[str, str]]] = []
        """Each use of a label: its place, and the type of each key property."""
        self.restricted: set[str] = set()
        self._shared, self._access = shared, mapping.access
        self._grants: list[tuple[NodeType, _Keys]] = []
        self._steps: list[_Step] = []
        self._element: str | None = None
        self._values: _Values = lambda _: ()
        self._public: Callable[[DecodedRecord], Any] | None = None
        scope = Scope(contract.fields)

        keyed = mapping.key or {name: name for name in contract.key}
        if sorted(keyed.values()) != sorted(contract.key):
            raise ConfigError(
                f"`key` must use the producer's key ({', '.join(contract.key)}), which a delete carries", "key"
            )
        order = [contract.key.index(keyed[name]) for name in sorted(keyed)]
        self._reorder = itemgetter(*order) if len(order) > 1 else None
        key_columns = scope.columns(dict(sorted(keyed.items())), "key")
        node_type = NodeType(mapping.node or f"-{mapping.edge or producer}-", key_columns)
        self.record_type = RecordType(project, producer, node_type, mapping.node is not None)
        self.elements.append(self.record_type)
        if mapping.node:
            self.key_types.append((("node",), node_type.label, scope.types(keyed)))
            self._compile_node(mapping, node_type, scope)
        elif mapping.edge:
            self._compile_lone_edge(mapping, scope)
        elif mapping.access:
            self.restricted.add(node_type.label)

    def key(self, key: Key) -> Key:
        return key if self._reorder is None else self._reorder(key)

    def map(self, records: list[DecodedRecord], keys: list[Key]) -> list[Content]:
        element, values = self._element, self._values
        contents = [Content(element, values(record), {}, {}) for record in records]
        rows = list(zip(contents, keys, records, strict=True))
        for step in self._steps:
            step(rows)
        return contents

    def _register(self, element: SchemaElement) -> str:
        self.elements.append(element)
        return element.id

    def _compile_node(self, mapping: Mapping, node_type: NodeType, scope: Scope) -> None:
        if self._access:
            self._compile_access(self._access, scope)
        self._element, self._values = self._compile_owned(node_type, mapping.set, scope, ())
        self._steps += self._compile_edges(mapping.edges, node_type, scope, (), at_root=True)

    def _compile_access(self, access: Access, scope: Scope) -> None:
        for side, node_type, names in (("users", USER, access.users), ("teams", TEAM, access.teams)):
            self._grants += [(node_type, scope.readers(name, "access", side)) for name in names]
        if access.public:
            self._public = scope.flag(access.public, "access", "public")

    def _compile_owned(
        self, node_type: NodeType, fields: dict[str, str], scope: Scope, at: Location
    ) -> tuple[str, _Values]:
        fields = _beside_key(fields, node_type)
        columns, values = scope.columns(fields, *at, "set"), scope.getter(list(fields.values()))
        if not self._public:
            return self._register(NodeSchema(node_type, columns)), values
        element, public = NodeSchema(node_type, (*columns, Column(PUBLIC))), scope.top(self._public)
        return self._register(element), lambda record: (*values(record), public(record) or None)

    def _compile_edges(
        self, edges: list[Edge], node_type: NodeType, scope: Scope, at: Location, at_root: bool
    ) -> list[_Step]:
        steps = [self._compile_edge(edge, node_type, scope, (*at, "edges", n), at_root) for n, edge in enumerate(edges)]
        if self._access:
            self.restricted.add(node_type.label)
            for reader, readers in self._grants:
                element = EdgeSchema(GRANT, reader, node_type, "target" if at_root else "")
                steps.append(_granting(self._register(element), scope.top(readers), at_root))
        return steps

    def _compile_edge(self, edge: Edge, near: NodeType, outer: Scope, at: Location, at_root: bool) -> _Step:
        scope = outer.within(edge.each, *at, "each") if edge.each else outer
        scoped = edge.owned and edge.label not in self._shared
        far, keys_of = self._compile_end(edge.label, edge.key, scope, at, scoped)
        root: Literal["source", "target", ""] = "" if not at_root else "source" if edge.to else "target"
        columns = scope.columns(edge.properties, *at, "properties")
        ends = (near, far) if edge.to else (far, near)
        link = self._register(EdgeSchema(edge.type, *ends, root, columns, edge.reverse))
        properties = scope.getter(list(edge.properties.values()))
        below: list[_Step] = []
        if edge.owned:
            node, values = self._compile_owned(far, edge.set, scope, at)
            below = self._compile_edges(edge.edges, far, scope, at, at_root=False)
        else:
            node, values = self._compile_gift(far, edge.set, scope, at)
        owned, outgoing, label = edge.owned, edge.to is not None, near.label

        def step(rows: list[_Row]) -> None:
            if edge.each:
                rows = [(content, key, item) for content, key, record in rows for item in scope.items(record)]
            children = []
            for content, near_key, record in rows:
                for key in keys_of(record):
                    if scoped:
                        key = (marker_key(label, near_key), *(key if type(key) is tuple else (key,)))
                    name = key if at_root else (near_key, key) if outgoing else (key, near_key)
                    content.parts.setdefault(link, {})[name] = properties(record)
                    if owned:
                        content.parts.setdefault(node, {})[key] = values(record)
                        children.append((content, key, record))
                    elif node:
                        content.gifts.setdefault(node, {})[key] = values(record)
            for each in below:
                each(children)

        if at_root and not (edge.each or owned or columns or node):
            return _linking(link, keys_of)
        return step

    def _compile_end(
        self, label: str, key: dict[str, str], scope: Scope, at: Location, scoped: bool = False
    ) -> tuple[NodeType, _Keys]:
        key = dict(sorted(key.items()))
        keys_of = scope.keys(list(key.values()), *at, "key")
        self.key_types.append(((*at, "key"), label, scope.types(key)))
        return NodeType(label, (PARENT,) * scoped + scope.columns(key, *at, "key", one=True)), keys_of

    def _compile_gift(
        self, node_type: NodeType, fields: dict[str, str], scope: Scope, at: Location
    ) -> tuple[str, _Values]:
        fields = _beside_key(fields, node_type)
        columns = scope.columns(fields, *at, "set")
        return self._register(SharedSchema(node_type, columns)) if fields else "", scope.getter(list(fields.values()))

    def _compile_lone_edge(self, mapping: Mapping, scope: Scope) -> None:
        def compile_end(
            end: End | None, name: str
        ) -> tuple[NodeType, _Keys, Callable[[Content, DecodedRecord, Key], None]]:
            assert end is not None
            node_type, keys_of = self._compile_end(end.node, end.key, scope, (name,))
            gift, values = self._compile_gift(node_type, end.set, scope, (name,))

            def giving(content: Content, record: DecodedRecord, key: Key) -> None:
                if gift:
                    content.gifts.setdefault(gift, {})[key] = values(record)

            return node_type, keys_of, giving

        source, sources, give_source = compile_end(mapping.from_, "from")
        target, targets, give_target = compile_end(mapping.to, "to")
        columns = scope.columns(mapping.properties, "properties")
        link = self._register(EdgeSchema(mapping.edge or "", source, target, "", columns, mapping.reverse))
        properties = scope.getter(list(mapping.properties.values()))

        def step(rows: list[_Row]) -> None:
            for content, _, record in rows:
                for pair in itertools.product(sources(record), targets(record)):
                    content.parts.setdefault(link, {})[pair] = properties(record)
                    give_source(content, record, pair[0])
                    give_target(content, record, pair[1])

        self._steps.append(step)


def _beside_key(fields: dict[str, str], node_type: NodeType) -> dict[str, str]:
    """A key is written with its node, and stays when the rest is erased."""
    return {name: field for name, field in fields.items() if all(name != column.name for column in node_type.key)}


def _linking(link: str, keys_of: _Keys) -> _Step:
    """Edges from the record's own node that carry nothing."""

    def step(rows: list[_Row]) -> None:
        for content, _, record in rows:
            if keys := keys_of(record):
                parts = content.parts
                parts[link] = dict.fromkeys([*parts[link], *keys] if link in parts else keys, ())

    return step


def _granting(link: str, readers: _Keys, at_root: bool) -> _Step:
    def step(rows: list[_Row]) -> None:
        for content, key, record in rows:
            for reader in readers(record):
                content.parts.setdefault(link, {})[reader, key] = ()

    return _linking(link, readers) if at_root else step
