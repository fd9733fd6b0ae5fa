"""Adds a filled subgraph to what the YAML keys of the same mapping have made."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.labels import Label, Labels
from graphfeed.graph.mapping.properties import Form, check_name, flatten
from graphfeed.graph.mapping.subgraph import Link, Node, Subgraph
from graphfeed.graph.model.changes import Content
from graphfeed.graph.model.provenance import digest
from graphfeed.graph.model.schema import (
    ELEMENTS,
    GRANT,
    PUBLIC,
    TEAM,
    USER,
    Column,
    EdgeSchema,
    NodeSchema,
    SharedSchema,
)

_Home = Literal["source", "target", ""]


def fill(content: Content, graph: Subgraph) -> Content:
    """Raises BadRecord for what no graph can store."""
    known, parts = graph.known, content.parts
    if graph.restricted:
        for id in [id for id in parts if type(ELEMENTS[id]) is NodeSchema]:
            for key, values in parts.pop(id).items():
                element, values = _owned(graph, Node(known.keyed[ELEMENTS[id].node_type.label], key, True), id, values)
                parts.setdefault(element, {})[key] = values
                _grant(content, graph, known.keyed[ELEMENTS[id].node_type.label], key)
    if (own := graph.own) is not None:
        content.element, content.values = _owned(graph, own, content.element, content.values)
        _grant(content, graph, own.keyed, None)
    for (label, key), child in graph.children.items():
        element, values = _owned(graph, child, None, ())
        parts.setdefault(element, {})[key] = values
        _grant(content, graph, label, key)
    for link in graph.links:
        _link(content, graph, link)
    try:
        digest(content)
    except UnicodeError:
        raise BadRecord("the mapping made text that is not valid Unicode") from None
    return content


def _flat(node: Node) -> tuple[Form, list[Any]]:
    """A key is written with its node, and stays when the rest is erased."""
    properties, names = node.properties, node.keyed.names if node.keyed else frozenset()
    if not names.isdisjoint(properties):
        properties = {name: value for name, value in properties.items() if name not in names}
    return flatten(properties)


def _owned(graph: Subgraph, node: Node, base: str | None, before: Sequence[Any]) -> tuple[str, list[Any]]:
    """The shape and values of an owned node, over those that YAML gave it."""
    known, (form, values) = graph.known, _flat(node)
    kept = _kept(base, form) if before else {}
    if kept:
        values += [before[index] for index in kept]
    if graph.restricted:
        values.append(graph.public or None)
    signature = node.keyed, form, node.extra, base, graph.restricted
    if (id := known.elements.get(signature)) is None:
        assert node.keyed is not None
        known.check_extra(node.extra)
        columns = (*form.columns, *kept.values(), *[Column(PUBLIC)] * graph.restricted)
        id = known.keep(signature, NodeSchema(node.keyed.node_type, columns, node.extra))
    return id, values


@lru_cache(4096)
def _kept(base: str, form: Form) -> dict[int, Column]:
    """The columns of a YAML shape, by index, that the function has not set again."""
    columns = enumerate(ELEMENTS[base].columns)
    return {index: column for index, column in columns if column.name not in form.types and column.name != PUBLIC}


def _grant(content: Content, graph: Subgraph, label: Any, child: Any) -> None:
    """`child` is a child's key, or None for the record's own node."""
    known = graph.known
    for kind, readers in ((USER, graph.users), (TEAM, graph.teams)):
        if readers:
            id = _edge(known, known.keyed[kind.label], GRANT, label, "target" if child is None else "", None, None)
            names = readers if child is None else [(reader, child) for reader in readers]
            content.parts.setdefault(id, {}).update(dict.fromkeys(names, ()))


def _link(content: Content, graph: Subgraph, link: Link) -> None:
    source, kind, target, properties, reverse = link
    known, own = graph.known, graph.own
    root: _Home = "source" if source is own else "target" if target is own else ""
    name = target.key if source is own else source.key if root else (source.key, target.key)
    form, values = flatten(properties) if properties else (None, ())
    content.parts.setdefault(_edge(known, source.keyed, kind, target.keyed, root, form, reverse), {})[name] = values
    for end in source, target:
        if end.properties and not end.owned:
            _give(content, known, end)


def _edge(known: Labels, source: Any, kind: str, target: Any, root: _Home, form: Form | None, reverse: Any) -> str:
    signature = source, kind, target, root, form, reverse
    if (id := known.elements.get(signature)) is None:
        for name in (kind,) if reverse is None else (kind, reverse):
            check_name(name, "type")
        id = known.keep(
            signature, EdgeSchema(kind, source.node_type, target.node_type, root, form.columns if form else (), reverse)
        )
    return id


def _give(content: Content, known: Labels, node: Node) -> None:
    form, values = _flat(node)
    if values and isinstance(label := node.keyed, Label):
        id = known.elements.get((label, form)) or known.keep((label, form), SharedSchema(label.node_type, form.columns))
        content.gifts.setdefault(id, {})[node.key] = values
