"""Compiles a YAML mapping. Each edge works through a whole batch at once."""

import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, Literal

from graphfeed.graph.changes import Content
from graphfeed.graph.nodes import marker_key
from graphfeed.graph.scope import Record, Scope
from graphfeed.graph.shapes import (
    GRANT,
    PARENT,
    PUBLIC,
    TEAM,
    USER,
    Column,
    EdgeShape,
    GiftShape,
    Key,
    Kind,
    NodeShape,
    Owner,
    Shape,
)
from graphfeed.project.base import Location, Mistake
from graphfeed.project.consumer import Access, Edge, End, Mapping
from graphfeed.project.contract import Contract

_Row = tuple[Content, Key, Record]
"""A record's content, the key of the node that an edge starts from, and the fields in scope."""
_Step = Callable[[list[_Row]], None]
_Keys = Callable[[Record], list[Key]]
_Values = Callable[[Record], Sequence[Any]]


class DeclaredMapper:
    """Raises Mistake, located from the mapping's top. `shared` holds the labels that are more than one's children."""

    def __init__(self, project: str, producer: str, mapping: Mapping, contract: Contract, shared: set[str]) -> None:
        self.shapes: list[Shape] = []
        self.key_types: list[tuple[Location, str, dict[str, str]]] = []
        """Each use of a label: its place, and the type of each key property."""
        self.restricted: set[str] = set()
        self._shared, self._access = shared, mapping.access
        self._grants: list[tuple[Kind, _Keys]] = []
        self._steps: list[_Step] = []
        self._shape: str | None = None
        self._values: _Values = lambda _: ()
        self._public: Callable[[Record], Any] | None = None
        scope = Scope(contract.fields)

        keyed = mapping.key or {name: name for name in contract.key}
        if sorted(keyed.values()) != sorted(contract.key):
            raise Mistake(
                f"`key` must use the producer's key ({', '.join(contract.key)}), which a delete carries", "key"
            )
        order = [contract.key.index(keyed[name]) for name in sorted(keyed)]
        self._reorder = itemgetter(*order) if len(order) > 1 else None
        key_columns = scope.columns(dict(sorted(keyed.items())), "key")
        kind = Kind(mapping.node or f"-{mapping.edge or producer}-", key_columns)
        self.owner = Owner(project, producer, kind, mapping.node is not None)
        self.shapes.append(self.owner)
        if mapping.node:
            self.key_types.append((("node",), kind.label, scope.types(keyed)))
            self._compile_node(mapping, kind, scope)
        elif mapping.edge:
            self._compile_lone_edge(mapping, scope)
        elif mapping.access:
            self.restricted.add(kind.label)

    def key(self, key: Key) -> Key:
        return key if self._reorder is None else self._reorder(key)

    def map(self, records: list[Record], keys: list[Key]) -> list[Content]:
        shape, values = self._shape, self._values
        contents = [Content(shape, values(record), {}, {}) for record in records]
        rows = list(zip(contents, keys, records, strict=True))
        for step in self._steps:
            step(rows)
        return contents

    def _register(self, shape: Shape) -> str:
        self.shapes.append(shape)
        return shape.id

    def _compile_node(self, mapping: Mapping, kind: Kind, scope: Scope) -> None:
        if self._access:
            self._compile_access(self._access, scope)
        self._shape, self._values = self._compile_owned(kind, mapping.set, scope, ())
        self._steps += self._compile_edges(mapping.edges, kind, scope, (), at_home=True)

    def _compile_access(self, access: Access, scope: Scope) -> None:
        for side, kind, names in (("users", USER, access.users), ("teams", TEAM, access.teams)):
            self._grants += [(kind, scope.readers(name, "access", side)) for name in names]
        if access.public:
            self._public = scope.flag(access.public, "access", "public")

    def _compile_owned(self, kind: Kind, fields: dict[str, str], scope: Scope, at: Location) -> tuple[str, _Values]:
        fields = _beside_key(fields, kind)
        columns, values = scope.columns(fields, *at, "set"), scope.getter(list(fields.values()))
        if not self._public:
            return self._register(NodeShape(kind, columns)), values
        shape, public = NodeShape(kind, (*columns, Column(PUBLIC))), scope.top(self._public)
        return self._register(shape), lambda record: (*values(record), public(record) or None)

    def _compile_edges(self, edges: list[Edge], kind: Kind, scope: Scope, at: Location, at_home: bool) -> list[_Step]:
        steps = [self._compile_edge(edge, kind, scope, (*at, "edges", n), at_home) for n, edge in enumerate(edges)]
        if self._access:
            self.restricted.add(kind.label)
            for reader, readers in self._grants:
                shape = EdgeShape(GRANT, reader, kind, "target" if at_home else "")
                steps.append(_granting(self._register(shape), scope.top(readers), at_home))
        return steps

    def _compile_edge(self, edge: Edge, near: Kind, outer: Scope, at: Location, at_home: bool) -> _Step:
        scope = outer.within(edge.each, *at, "each") if edge.each else outer
        scoped = edge.owned and edge.label not in self._shared
        far, keys_of = self._compile_end(edge.label, edge.key, scope, at, scoped)
        home: Literal["source", "target", ""] = "" if not at_home else "source" if edge.to else "target"
        columns = scope.columns(edge.properties, *at, "properties")
        ends = (near, far) if edge.to else (far, near)
        link = self._register(EdgeShape(edge.type, *ends, home, columns, edge.reverse))
        properties = scope.getter(list(edge.properties.values()))
        below: list[_Step] = []
        if edge.owned:
            node, values = self._compile_owned(far, edge.set, scope, at)
            below = self._compile_edges(edge.edges, far, scope, at, at_home=False)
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
                    name = key if at_home else (near_key, key) if outgoing else (key, near_key)
                    content.parts.setdefault(link, {})[name] = properties(record)
                    if owned:
                        content.parts.setdefault(node, {})[key] = values(record)
                        children.append((content, key, record))
                    elif node:
                        content.gifts.setdefault(node, {})[key] = values(record)
            for each in below:
                each(children)

        if at_home and not (edge.each or owned or columns or node):
            return _linking(link, keys_of)
        return step

    def _compile_end(
        self, label: str, key: dict[str, str], scope: Scope, at: Location, scoped: bool = False
    ) -> tuple[Kind, _Keys]:
        key = dict(sorted(key.items()))
        keys_of = scope.keys(list(key.values()), *at, "key")
        self.key_types.append(((*at, "key"), label, scope.types(key)))
        return Kind(label, (PARENT,) * scoped + scope.columns(key, *at, "key", one=True)), keys_of

    def _compile_gift(self, kind: Kind, fields: dict[str, str], scope: Scope, at: Location) -> tuple[str, _Values]:
        fields = _beside_key(fields, kind)
        columns = scope.columns(fields, *at, "set")
        return self._register(GiftShape(kind, columns)) if fields else "", scope.getter(list(fields.values()))

    def _compile_lone_edge(self, mapping: Mapping, scope: Scope) -> None:
        def compile_end(end: End | None, name: str) -> tuple[Kind, _Keys, Callable[[Content, Record, Key], None]]:
            assert end is not None
            kind, keys_of = self._compile_end(end.node, end.key, scope, (name,))
            gift, values = self._compile_gift(kind, end.set, scope, (name,))

            def giving(content: Content, record: Record, key: Key) -> None:
                if gift:
                    content.gifts.setdefault(gift, {})[key] = values(record)

            return kind, keys_of, giving

        source, sources, give_source = compile_end(mapping.from_, "from")
        target, targets, give_target = compile_end(mapping.to, "to")
        columns = scope.columns(mapping.properties, "properties")
        link = self._register(EdgeShape(mapping.edge or "", source, target, "", columns, mapping.reverse))
        properties = scope.getter(list(mapping.properties.values()))

        def step(rows: list[_Row]) -> None:
            for content, _, record in rows:
                for pair in itertools.product(sources(record), targets(record)):
                    content.parts.setdefault(link, {})[pair] = properties(record)
                    give_source(content, record, pair[0])
                    give_target(content, record, pair[1])

        self._steps.append(step)


def _beside_key(fields: dict[str, str], kind: Kind) -> dict[str, str]:
    """A key is written with its node, and stays when the rest is erased."""
    return {name: field for name, field in fields.items() if all(name != column.name for column in kind.key)}


def _linking(link: str, keys_of: _Keys) -> _Step:
    """Edges from the record's own node that carry nothing."""

    def step(rows: list[_Row]) -> None:
        for content, _, record in rows:
            if keys := keys_of(record):
                parts = content.parts
                parts[link] = dict.fromkeys([*parts[link], *keys] if link in parts else keys, ())

    return step


def _granting(link: str, readers: _Keys, at_home: bool) -> _Step:
    def step(rows: list[_Row]) -> None:
        for content, key, record in rows:
            for reader in readers(record):
                content.parts.setdefault(link, {})[reader, key] = ()

    return _linking(link, readers) if at_home else step
