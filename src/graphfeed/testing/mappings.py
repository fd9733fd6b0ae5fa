"""Runs a Python mapping on one record, with no project and no server."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from graphfeed.graph.mapping.contents import fill
from graphfeed.graph.mapping.labels import Labels
from graphfeed.graph.mapping.subgraph import Node, Subgraph
from graphfeed.graph.model.changes import Content
from graphfeed.graph.model.schema import Key

Name = tuple[str, Key]
"""A label and a key. A key of several properties is a tuple, in the order of their names."""


@dataclass
class Mapped:
    nodes: dict[Name, dict[str, Any]] = field(default_factory=dict)
    """Each node's properties, but for those without a value."""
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
    """What `mapping` makes of `record`, whose own node has the label `node` and `key`.

    Raises what the mapping raises, and BadRecord for what a graph could not store.
    """
    known = Labels()
    graph = Subgraph(known, Node(*known.find(node, dict(key or {})), True) if node else None, restricted=True)
    mapping(record, graph)
    fill(Content(None, (), {}, {}), graph)
    mapped = Mapped(users=set(graph.users), teams=set(graph.teams), public=graph.public)

    def note(each: Node) -> Name:
        assert each.keyed is not None
        name = each.keyed.node_type.label, each.key
        mapped.nodes.setdefault(name, {}).update(_valued(each.properties))
        if each.extra:
            mapped.labels[name] = set(each.extra)
        return name

    mapped.owned = {note(each) for each in (graph.own, *graph.children.values()) if each}
    for source, kind, target, properties, _ in graph.links:
        mapped.links[note(source), kind, note(target)] = _valued(properties or {})
    return mapped


def _valued(properties: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in properties.items() if value is not None}
