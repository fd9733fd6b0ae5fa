"""What the planner would write to a graph that holds nothing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from graphfeed.graph.books import Node
from graphfeed.graph.changes import Changes
from graphfeed.graph.reconcile import Plan
from graphfeed.graph.shapes import MARKER, SHAPES, Column, EdgeShape, Key, Kind


class _EmptyGraph:
    """Answers each of the planner's questions with nothing."""

    def find(self, kind: Kind, keys: list[Key]) -> Iterable[Any]:
        return ()

    def may_have_markers(self, scope: str) -> bool:
        return False

    def learn(self) -> None:
        """No shape is stored."""

    def exclude_other_writers(self) -> None:
        """There are none."""

    def linked_records(self, nodes: list[Node], skip: int, limit: int) -> Iterable[Any]:
        return ()

    def records_mentioning(self, texts: list[str]) -> Iterator[list[Node]]:
        return iter(())


class PlannedEdge(NamedTuple):
    source: Node
    shape: EdgeShape
    target: Node
    values: Sequence[Any]


def first_load(changes: Changes) -> tuple[list[Node], list[PlannedEdge]]:
    """The nodes and edges that the changes make. Each record's node is followed by those that it links to."""
    plan = Plan(changes, _EmptyGraph())
    nodes: dict[Node, None] = {}
    edges = []
    for delta in plan.deltas:
        if delta.home.kind != MARKER and delta.home.is_held():
            nodes[delta.home] = None
        for id, items in delta.added.items():
            shape = SHAPES[id]
            if isinstance(shape, EdgeShape):
                for key, values in items.items():
                    source, target = plan.nodes.ends(shape, delta.home, key)
                    nodes[source] = nodes[target] = None
                    edges.append(PlannedEdge(source, shape, target, values))
    for node in plan.nodes:
        if node.kind != MARKER and node.writes:
            nodes[node] = None
    return list(nodes), edges


def written_columns(node: Node) -> list[Column]:
    """The column of each of `node.values`. Where a name repeats, the last value stays."""
    return [column for id in node.writes for column in SHAPES[id].columns]
