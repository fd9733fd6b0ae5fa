"""Adds what a Python mapping has put into a Subgraph to the content that the YAML keys beside it have made."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.labels import Label, Labels
from graphfeed.graph.mapping.properties import PropertyTypes, check_name, flatten
from graphfeed.graph.mapping.subgraph import Link, Node, Subgraph
from graphfeed.graph.model.changes import Content
from graphfeed.graph.model.schema import (
    INHERITS,
    PUBLIC,
    TEAM,
    USER,
    Column,
    EdgeSchema,
    Key,
    NodeSchema,
    SharedSchema,
    grant_schema,
    inherit_schema,
)
from graphfeed.graph.model.values import pack


def fill(content: Content, graph: Subgraph) -> Content:
    """Raises BadRecord for what no graph can store."""
    if graph.restricted:
        _restrict_yaml_children(content, graph)
    if graph.own is not None:
        content.element, content.values = _owned_node(graph, graph.own, content.element, content.values)
        _add_grants(content, graph, graph.own, is_root=True)
        for parent in graph.parents:
            _add_inheritance(content, graph, graph.own, parent)
    for child in graph.children.values():
        _add_child(content, graph, child)
    for link in graph.links:
        _add_edge(content, graph, link)
    try:
        pack(content)
    except UnicodeError:
        raise BadRecord("the mapping made text that is not valid Unicode") from None
    return content


def _restrict_yaml_children(content: Content, graph: Subgraph) -> None:
    """The children that the YAML keys have made also get the readers that the function has granted."""
    for id in list(content.parts):
        element = graph.labels.schemas[id]
        if isinstance(element, NodeSchema):
            label = graph.labels.by_name[element.node_type.label]
            for key, values in content.parts.pop(id).items():
                _add_child(content, graph, Node(label, key, True), id, values)


def _add_child(content: Content, graph: Subgraph, child: Node, base: str | None = None, values: Any = ()) -> None:
    element, values = _owned_node(graph, child, base, values)
    content.parts.setdefault(element, {})[child.key] = values
    _add_grants(content, graph, child, is_root=False)
    if graph.inherits and graph.own is not None:
        _add_inheritance(content, graph, child, graph.own)


def _owned_node(graph: Subgraph, node: Node, base: str | None, base_values: Sequence[Any]) -> tuple[str, list[Any]]:
    """Returns the schema id and the values of an owned node, to which YAML has given the schema `base`."""
    labels, (types, values) = graph.labels, _flatten_without_key(node)
    kept = _kept_columns(labels.schemas.node(base), types) if base and base_values else {}
    for index in kept:
        values.append(base_values[index])
    if graph.restricted:
        values.append(graph.public or None)
    cache_key = node.key_label, types, node.extra_labels, base, graph.restricted
    if id := labels.element_ids.get(cache_key):
        return id, values
    labels.check_extra_labels(node.extra_labels)
    columns = [*types.columns, *kept.values()]
    if graph.restricted:
        columns.append(Column(PUBLIC))
    return labels.add_element(cache_key, NodeSchema(_label(node).node_type, tuple(columns), node.extra_labels)), values


@lru_cache(4096)
def _kept_columns(base: NodeSchema, types: PropertyTypes) -> dict[int, Column]:
    """The columns from YAML that the function has not set again, by index."""
    columns = enumerate(base.columns)
    return {index: column for index, column in columns if column.name not in types.by_name and column.name != PUBLIC}


def _add_grants(content: Content, graph: Subgraph, node: Node, is_root: bool) -> None:
    for reader_type, readers in (USER, graph.users), (TEAM, graph.teams):
        if readers:
            cache_key = reader_type.label, node.key_label, is_root
            id = graph.labels.element_ids.get(cache_key)
            id = id or graph.labels.add_element(cache_key, grant_schema(reader_type, _label(node).node_type, is_root))
            keys = readers if is_root else [(reader, node.key) for reader in readers]
            content.parts.setdefault(id, {}).update(dict.fromkeys(keys, ()))


def _add_inheritance(content: Content, graph: Subgraph, heir: Node, parent: Node) -> None:
    is_root = heir is graph.own
    cache_key = INHERITS, heir.key_label, parent.key_label, is_root
    id = graph.labels.element_ids.get(cache_key)
    if id is None:
        element = inherit_schema(_label(heir).node_type, _label(parent).node_type, is_root)
        id = graph.labels.add_element(cache_key, element)
    content.parts.setdefault(id, {})[parent.key if is_root else heir.key] = ()


def _add_edge(content: Content, graph: Subgraph, link: Link) -> None:
    source, type, target, properties, reverse = link
    root: Literal["source", "target", ""]
    key: Key
    if source is graph.own:
        root, key = "source", target.key
    elif target is graph.own:
        root, key = "target", source.key
    else:
        root, key = "", (source.key, target.key)
    types, values = flatten(properties) if properties else (None, ())
    cache_key = source.key_label, type, target.key_label, root, types, reverse
    id = graph.labels.element_ids.get(cache_key)
    if id is None:
        check_name(type, "type")
        if reverse is not None:
            check_name(reverse, "type")
        ends, columns = (_label(source).node_type, _label(target).node_type), types.columns if types else ()
        id = graph.labels.add_element(cache_key, EdgeSchema(type, *ends, root, columns, reverse))
    content.parts.setdefault(id, {})[key] = values
    for end in source, target:
        if end.properties and not end.owned:
            _add_shared_properties(content, graph.labels, end)


def _add_shared_properties(content: Content, labels: Labels, node: Node) -> None:
    types, values = _flatten_without_key(node)
    if values:
        id = labels.element_ids.get((node.key_label, types))
        id = id or labels.add_element((node.key_label, types), SharedSchema(_label(node).node_type, types.columns))
        content.shared.setdefault(id, {})[node.key] = values


def _flatten_without_key(node: Node) -> tuple[PropertyTypes, list[Any]]:
    """A key is written with its node, and stays when the other properties are erased."""
    properties, key_names = node.properties, _label(node).names
    if not key_names.isdisjoint(properties):
        properties = {name: value for name, value in properties.items() if name not in key_names}
    return flatten(properties)


def _label(node: Node) -> Label:
    """A Subgraph keeps no node whose key is blank, so each of its nodes has a label."""
    assert node.key_label is not None
    return node.key_label
