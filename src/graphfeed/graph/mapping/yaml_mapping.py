"""Compiles a YAML mapping into steps. Each step adds one kind of edge or child to the contents of a whole batch."""

import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, Literal

from graphfeed.config.base import ConfigError, Location, unknown
from graphfeed.config.consumer import Access, Edge, Mapping
from graphfeed.config.contract import Contract
from graphfeed.graph.mapping.chunks import ChunkSchemas, check_embedded, chunk_schemas
from graphfeed.graph.mapping.scope import DecodedRecord, Scope
from graphfeed.graph.model.changes import Content, Parts
from graphfeed.graph.model.names import prefixed_key
from graphfeed.graph.model.schema import (
    PARENT,
    PUBLIC,
    TEAM,
    TEXT_HASH,
    USER,
    Column,
    EdgeSchema,
    Key,
    NodeSchema,
    NodeType,
    RecordType,
    SchemaElement,
    SharedSchema,
    grant_schema,
    inherit_schema,
)

_Row = tuple[Content, Key, DecodedRecord]
"""A record's content, the key of the node that an edge starts from, and the fields in scope."""
_Step = Callable[[list[_Row]], None]
_Keys = Callable[[DecodedRecord], list[Key]]
_Values = Callable[[DecodedRecord], Sequence[Any]]


class YamlMapper:
    """A ConfigError that it raises has a location within the mapping."""

    def __init__(self, project: str, producer: str, mapping: Mapping, contract: Contract, shared: set[str]) -> None:
        """`shared` has the labels that some mapping uses as more than a child. Their keys count across the graph."""
        self.elements: list[SchemaElement] = []
        self.key_types: list[tuple[Location, str, dict[str, str]]] = []
        """Each use of a label: its place, and the type of each key property."""
        self.restricted: set[str] = set()
        self._shared, self._access = shared, mapping.access
        self._inherited = mapping.access.inherit if mapping.access else []
        self.chunks: ChunkSchemas | None = None
        self._steps: list[_Step] = []
        self._element: str | None = None
        self._values: _Values = lambda _: ()
        scope = Scope(contract.fields)
        self.readers: list[tuple[NodeType, _Keys]] = []
        """For each field that `access` names: whether it has users or teams, and a function that reads them."""
        self.public: Callable[[DecodedRecord], Any] | None = None
        if mapping.access:
            self._compile_access(mapping.access, scope)

        key_fields = mapping.key or {name: name for name in contract.key}
        if sorted(key_fields.values()) != sorted(contract.key):
            names = ", ".join(contract.key)
            raise ConfigError(f"`key` must use the producer's key ({names}), which a delete carries", "key")
        order = [contract.key.index(key_fields[name]) for name in sorted(key_fields)]
        self._reorder = itemgetter(*order) if len(order) > 1 else None
        key_columns = scope.columns(dict(sorted(key_fields.items())), "key")
        node_type = NodeType(mapping.node or f"-{mapping.edge or producer}-", key_columns)
        self.record_type = RecordType(project, producer, node_type, mapping.node is not None)
        self.elements.append(self.record_type)
        if mapping.node:
            self.key_types.append((("node",), node_type.label, scope.types(key_fields)))
            self._compile_node(mapping, node_type, scope)
        elif mapping.edge:
            self._compile_edge_record(mapping, scope)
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
        self._element, self._values = self._compile_owned(node_type, mapping.set, scope, ())
        self._steps += self._compile_edges(mapping.edges, node_type, scope, (), at_root=True)
        self._check_inherited(mapping)
        if mapping.embed:
            check_embedded(mapping, scope)
            self.chunks = chunk_schemas(node_type)
            self.elements += self.chunks
            self.key_types.append((("embed",), self.chunks.node.node_type.label, {TEXT_HASH.name: "string"}))

    def _check_inherited(self, mapping: Mapping) -> None:
        for name in self._inherited:
            edges = [edge for edge in mapping.edges if edge.type == name]
            if not edges and not mapping.python:
                known = [edge.type for edge in mapping.edges]
                raise ConfigError(unknown("edge type", name, known), "access", "inherit")
            if any(edge.owned for edge in edges):
                cause = f"{name} leads to an owned child, which has the record's readers"
                raise ConfigError(f"{cause}; name the edge to the record's parent", "access", "inherit")
            if len({edge.to is None for edge in edges}) > 1:
                cause = f"{name} edges both start and end at the record, so its parent is not clear"
                raise ConfigError(f"{cause}; give the edge to the parent a type of its own", "access", "inherit")

    def _compile_access(self, access: Access, scope: Scope) -> None:
        for side, node_type, names in (("users", USER, access.users), ("teams", TEAM, access.teams)):
            self.readers += [(node_type, scope.readers(name, "access", side)) for name in names]
        if access.public:
            self.public = scope.flag(access.public, "access", "public")

    def _compile_owned(
        self, node_type: NodeType, fields: dict[str, str], scope: Scope, at: Location
    ) -> tuple[str, _Values]:
        fields = _without_key(fields, node_type)
        columns, values = scope.columns(fields, *at, "set"), scope.getter(list(fields.values()))
        if not self.public:
            return self._register(NodeSchema(node_type, columns)), values
        element, public = NodeSchema(node_type, (*columns, Column(PUBLIC))), scope.top(self.public)
        return self._register(element), lambda record: (*values(record), public(record) or None)

    def _compile_edges(
        self, edges: list[Edge], node_type: NodeType, scope: Scope, at: Location, at_root: bool
    ) -> list[_Step]:
        steps = [self._compile_edge(edge, node_type, scope, (*at, "edges", n), at_root) for n, edge in enumerate(edges)]
        if self._access:
            self.restricted.add(node_type.label)
            for reader, readers in self.readers:
                grant = self._register(grant_schema(reader, node_type, at_root))
                steps.append(_grants(grant, scope.top(readers), at_root))
            if self._inherited and not at_root:
                steps.append(_from_record(self._register(inherit_schema(node_type, self.record_type.node_type, False))))
        return steps

    def _compile_edge(self, edge: Edge, near: NodeType, outer: Scope, at: Location, at_root: bool) -> _Step:
        """`near` is the type of the node that the edge is listed under, which `at_root` is the record's own."""
        scope = outer.within(edge.each, *at, "each") if edge.each else outer
        scoped = edge.owned and edge.label not in self._shared
        far, keys_of = self._compile_end(edge.label, edge.key, scope, at, scoped)
        root: Literal["source", "target", ""] = ""
        if at_root:
            root = "source" if edge.to else "target"
        columns = scope.columns(edge.properties, *at, "properties")
        ends = (near, far) if edge.to else (far, near)
        link = self._register(EdgeSchema(edge.type, *ends, root, columns, edge.reverse))
        properties = scope.getter(list(edge.properties.values()))
        inherits = self._register(inherit_schema(near, far, True)) if at_root and edge.type in self._inherited else ""
        below: list[_Step] = []
        if edge.owned:
            node, values = self._compile_owned(far, edge.set, scope, at)
            below = self._compile_edges(edge.edges, far, scope, at, at_root=False)
        else:
            node, values = self._compile_shared(far, edge.set, scope, at)
        owned, outgoing, label = edge.owned, edge.to is not None, near.label

        def step(rows: list[_Row]) -> None:
            if edge.each:
                rows = [(content, key, item) for content, key, record in rows for item in scope.items(record)]
            children = []
            for content, near_key, record in rows:
                keys = keys_of(record)
                if not keys:
                    continue
                if scoped:
                    parent = prefixed_key(label, near_key)
                    keys = [(parent, *key) if type(key) is tuple else (parent, key) for key in keys]
                edge_keys = keys if at_root else [(near_key, key) if outgoing else (key, near_key) for key in keys]
                _add(content.parts, link, edge_keys, properties(record))
                if inherits:
                    _add(content.parts, inherits, keys, ())
                if owned:
                    _add(content.parts, node, keys, values(record))
                    children += [(content, key, record) for key in keys]
                elif node:
                    _add(content.shared, node, keys, values(record))
            for each in below:
                each(children)

        return step

    def _compile_end(
        self, label: str, key: dict[str, str], scope: Scope, at: Location, scoped: bool = False
    ) -> tuple[NodeType, _Keys]:
        key = dict(sorted(key.items()))
        keys_of = scope.keys(list(key.values()), *at, "key")
        self.key_types.append(((*at, "key"), label, scope.types(key)))
        columns = scope.columns(key, *at, "key", one=True)
        return NodeType(label, (PARENT, *columns) if scoped else columns), keys_of

    def _compile_shared(
        self, node_type: NodeType, fields: dict[str, str], scope: Scope, at: Location
    ) -> tuple[str, _Values]:
        fields = _without_key(fields, node_type)
        columns = scope.columns(fields, *at, "set")
        element = self._register(SharedSchema(node_type, columns)) if fields else ""
        return element, scope.getter(list(fields.values()))

    def _compile_edge_record(self, mapping: Mapping, scope: Scope) -> None:
        """With `edge:`, the record has no node. It is an edge between two shared nodes."""
        assert mapping.from_ is not None
        assert mapping.to is not None
        node_types, keys, shared = [], [], []
        for name, end in ("from", mapping.from_), ("to", mapping.to):
            node_type, keys_of = self._compile_end(end.node, end.key, scope, (name,))
            node_types.append(node_type)
            keys.append(keys_of)
            shared.append(self._compile_shared(node_type, end.set, scope, (name,)))
        columns = scope.columns(mapping.properties, "properties")
        link = self._register(
            EdgeSchema(mapping.edge or "", node_types[0], node_types[1], "", columns, mapping.reverse)
        )
        properties = scope.getter(list(mapping.properties.values()))

        def step(rows: list[_Row]) -> None:
            for content, _, record in rows:
                for pair in itertools.product(keys[0](record), keys[1](record)):
                    content.parts.setdefault(link, {})[pair] = properties(record)
                    for key, (element, values) in zip(pair, shared, strict=True):
                        if element:
                            content.shared.setdefault(element, {})[key] = values(record)

        self._steps.append(step)


def _without_key(fields: dict[str, str], node_type: NodeType) -> dict[str, str]:
    """A key is written with its node, and stays when the rest is erased."""
    return {name: field for name, field in fields.items() if name not in node_type.key_names}


def _grants(link: str, readers: _Keys, at_root: bool) -> _Step:
    def step(rows: list[_Row]) -> None:
        for content, key, record in rows:
            if names := readers(record):
                _add(content.parts, link, names if at_root else [(name, key) for name in names], ())

    return step


def _from_record(inherits: str) -> _Step:
    """A child inherits from its record, and so also from the record's parents."""

    def step(rows: list[_Row]) -> None:
        for content, key, _ in rows:
            _add(content.parts, inherits, [key], ())

    return step


def _add(parts: Parts, id: str, keys: list[Key], values: Sequence[Any]) -> None:
    if id in parts:
        parts[id].update(dict.fromkeys(keys, values))
    else:
        parts[id] = dict.fromkeys(keys, values)
