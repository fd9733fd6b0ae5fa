"""Runs a Python mapping on one record, with no project and no server."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from graphfeed.graph.backends.memory import MemoryGraph, MemoryNode, Properties
from graphfeed.graph.mapping.labels import Labels
from graphfeed.graph.mapping.properties import flatten
from graphfeed.graph.mapping.python_contents import fill
from graphfeed.graph.mapping.subgraph import Node, Subgraph
from graphfeed.graph.model.changes import Change, Changes, Content
from graphfeed.graph.model.schema import MARKER, Key, RecordType
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.graph.model.values import pack

Name = tuple[str, Key]
"""A label and a key. A key of several properties is a tuple, in the order of their names."""


@dataclass
class Mapped:
    nodes: dict[Name, dict[str, Any]] = field(default_factory=dict)
    """Each node's properties, except for those without a value."""
    labels: dict[Name, set[str]] = field(default_factory=dict)
    """The further labels of the nodes that have some."""
    owned: set[Name] = field(default_factory=set)
    links: dict[tuple[Name, str, Name], dict[str, Any]] = field(default_factory=dict)
    users: set[str] = field(default_factory=set)
    teams: set[str] = field(default_factory=set)
    public: bool = False
    parents: set[Name] = field(default_factory=set)
    """The nodes whose readers the record inherits."""


def map_record(
    mapping: Callable[[Any, Subgraph], None], record: Any, node: str | None = None, key: Mapping[str, Any] | None = None
) -> Mapped:
    """Returns what `mapping` makes of `record`, whose own node has the label `node` and `key`.

    Raises what the mapping raises, and BadRecord for what a graph could not store.
    """
    graph = MemoryGraph(SchemaTable())
    labels = Labels(graph.schemas)
    label, own_key = labels.find(node, dict(key or {})) if node else (None, "record")
    subgraph = Subgraph(labels, Node(label, own_key, True) if node else None, restricted=True)
    mapping(record, subgraph)
    # The readers are reported in fields of their own, so they are not loaded as edges.
    mapped = Mapped(users=set(subgraph.users), teams=set(subgraph.teams), public=subgraph.public)
    subgraph.users, subgraph.teams, subgraph.public = [], [], False
    mapped.parents, subgraph.parents, subgraph.inherits = set(map(_name_of, subgraph.parents)), [], False

    record_type = graph.schemas.add(RecordType("test", "test", label.node_type if label else MARKER, bool(label)))
    graph.apply(Changes([Change(record_type, own_key, 1, None, fill(Content(None, (), {}, {}), subgraph))]))

    given = _given_properties(subgraph)
    for each in graph.nodes():
        mapped.nodes[_name(each)] = _as_given(each.properties, given[_name(each)], each.node_type.key_names)
        if each.labels:
            mapped.labels[_name(each)] = each.labels
        if each.is_owned():
            mapped.owned.add(_name(each))
    for edge, properties in graph.edges():
        link = _name(edge.source), edge.element.type, _name(edge.target)
        mapped.links[link] = _as_given(properties, given[link], [])
    return mapped


def _name(node: MemoryNode) -> Name:
    return node.node_type.label, node.key


def _name_of(node: Node) -> Name:
    return node.key_label.node_type.label if node.key_label else "", node.key


def _given_properties(subgraph: Subgraph) -> defaultdict[object, list[dict[str, Any]]]:
    """Each set of properties that the mapping gave, by the name of its node or link."""
    given: defaultdict[object, list[dict[str, Any]]] = defaultdict(list)
    for node in filter(None, (subgraph.own, *subgraph.children.values())):
        given[_name_of(node)].append(node.properties)
    for source, type, target, properties, _ in subgraph.links:
        given[_name_of(source)].append(source.properties)
        given[_name_of(target)].append(target.properties)
        given[_name_of(source), type, _name_of(target)].append(properties or {})
    return given


def _as_given(stored: Properties, given: list[dict[str, Any]], key_names: list[str]) -> dict[str, Any]:
    """A test compares with the values that the mapping set, such as a Decimal, and not with their stored form."""
    found = {}
    for properties in given:
        for (name, value), converted in zip(properties.items(), flatten(properties)[1], strict=True):
            if name in key_names or (name in stored and pack(converted) == pack(stored[name][1])):
                found[name] = value
    return found
