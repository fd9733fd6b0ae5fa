"""A graph as plain values, to compare with another or with what a test expects."""

from collections import Counter
from typing import Any, NamedTuple

import neo4j

Properties = tuple[tuple[str, Any], ...]
SnapshotNode = tuple[tuple[str, ...], Properties]


class Snapshot(NamedTuple):
    """Nodes and edges are counted, so that a duplicate makes two snapshots differ."""

    nodes: Counter[SnapshotNode]
    """Each node as its labels and properties."""
    edges: Counter[tuple[SnapshotNode, str, Properties, SnapshotNode]]


def take_snapshot(session: neo4j.Session) -> Snapshot:
    """The whole graph, except for graphfeed's bookkeeping, whose names start with an underscore."""
    nodes = {
        id: (tuple(sorted(labels)), _plain(properties))
        for id, labels, properties in session.run("MATCH (n) RETURN elementId(n), labels(n), properties(n)")
        if not any(label.startswith("_") for label in labels)
    }
    edges = session.run("MATCH (a)-[e]->(b) RETURN elementId(a), type(e), properties(e), elementId(b)")
    found = Counter((nodes[source], kind, _plain(values), nodes[target]) for source, kind, values, target in edges)
    return Snapshot(Counter(nodes.values()), found)


def _plain(properties: dict[str, Any]) -> Properties:
    shown = [name for name in sorted(properties) if name == "_public" or not name.startswith("_")]
    return tuple((name, _value(properties[name])) for name in shown)


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_value, value))
    return value.to_native() if hasattr(value, "to_native") else value
