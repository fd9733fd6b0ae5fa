"""Runs a Python mapping on one record, with no project and no server."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from graphfeed.graph.backends.memory import MemoryGraph, MemoryNode, Properties
from graphfeed.graph.mapping.contents import fill
from graphfeed.graph.mapping.labels import Labels
from graphfeed.graph.mapping.properties import flatten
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

    record_type = graph.schemas.add(RecordType("test", "test", label.node_type if label else MARKER, bool(label)))
    graph.apply(Changes([Change(record_type, own_key, 1, None, fill(Content(None, (), {}, {}), subgraph))]))

    as_given = _values_as_given(subgraph)
    for each in graph.nodes():
        mapped.nodes[_name(each)] = as_given(each.properties)
        if each.labels:
            mapped.labels[_name(each)] = each.labels
        if each.is_owned():
            mapped.owned.add(_name(each))
    for edge, properties in graph.edges():
        mapped.links[_name(edge.source), edge.element.type, _name(edge.target)] = as_given(properties)
    return mapped


def _name(node: MemoryNode) -> Name:
    return node.node_type.label, node.key


def _values_as_given(subgraph: Subgraph) -> Callable[[Properties], dict[str, Any]]:
    """A test compares with the values that the mapping set, such as a Decimal, and not with their stored form."""
    given = [node.properties for node in (subgraph.own, *subgraph.children.values()) if node]
    for source, _, target, properties, _ in subgraph.links:
        given += [source.properties, target.properties, properties or {}]
    originals = {}
    for properties in given:
        for (name, value), stored in zip(properties.items(), flatten(properties)[1], strict=True):
            originals[name, pack(stored)] = value
    return lambda found: {name: originals[name, pack(stored)] for name, (_, stored) in found.items()}
