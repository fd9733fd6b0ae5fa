"""What the planner would write to a graph that holds nothing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from graphfeed.graph.model.changes import Changes
from graphfeed.graph.model.provenance import NodeState
from graphfeed.graph.model.schema import ELEMENTS, MARKER, Column, EdgeSchema, Key, NodeType
from graphfeed.graph.plan.planner import Plan


class _EmptyGraph:
    """Answers each of the planner's questions with nothing."""

    def find(self, node_type: NodeType, keys: list[Key]) -> Iterable[Any]:
        return ()

    def may_have_markers(self, scope: str) -> bool:
        return False

    def learn(self) -> None:
        """No shape is stored."""

    def exclude_other_writers(self) -> None:
        """There are none."""

    def linked_records(self, nodes: list[NodeState], skip: int, limit: int) -> Iterable[Any]:
        return ()

    def records_mentioning(self, texts: list[str]) -> Iterator[list[NodeState]]:
        return iter(())


class PlannedEdge(NamedTuple):
    source: NodeState
    element: EdgeSchema
    target: NodeState
    values: Sequence[Any]


def first_load(changes: Changes) -> tuple[list[NodeState], list[PlannedEdge]]:
    """The nodes and edges that the changes make. Each record's node is followed by those that it links to."""
    plan = Plan(changes, _EmptyGraph())
    nodes: dict[NodeState, None] = {}
    edges = []
    for delta in plan.deltas:
        if delta.root.node_type != MARKER and delta.root.is_held():
            nodes[delta.root] = None
        for id, items in delta.added.items():
            element = ELEMENTS[id]
            if isinstance(element, EdgeSchema):
                for key, values in items.items():
                    source, target = plan.nodes.ends(element, delta.root, key)
                    nodes[source] = nodes[target] = None
                    edges.append(PlannedEdge(source, element, target, values))
    for node in plan.nodes:
        if node.node_type != MARKER and node.writes:
            nodes[node] = None
    return list(nodes), edges


def written_columns(node: NodeState) -> list[Column]:
    """The column of each of `node.values`. Where a name repeats, the last value stays."""
    return [column for id in node.writes for column in ELEMENTS[id].columns]
