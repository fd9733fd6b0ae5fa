"""A graph in memory, for `preview`, the dry run and `map_record`. It is also the shortest example of a back end.

It carries out the same plans as the other back ends. Nothing in it outlives the process, so it stores no progress.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphfeed.graph.model.changes import Changes, Outcome
from graphfeed.graph.model.nodes import LinkedRecords
from graphfeed.graph.model.provenance import BLANK, NodeState, read_provenance
from graphfeed.graph.model.schema import MARKER, TEAM, Column, EdgeSchema, Key, NodeType
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.graph.plan.plan import Plan, PlannedEdge
from graphfeed.graph.plan.planner import plan_batch

Properties = dict[str, tuple[Column, Any]]
"""By name: the column, and the value as a mapping gives it. There are no nulls."""


@dataclass(eq=False)
class MemoryNode:
    node_type: NodeType
    key: Key
    teams: str
    """For a team: the scope that it belongs to."""
    provenance: str = BLANK
    properties: Properties = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)
    """The labels beside that of its node type."""
    edges: dict[MemoryEdge, None] = field(default_factory=dict)

    def is_owned(self) -> bool:
        return read_provenance(self.provenance).is_owned()


class MemoryEdge(NamedTuple):
    element: EdgeSchema
    source: MemoryNode
    target: MemoryNode
    root: MemoryNode
    """The own node or marker of the record that wrote it."""


class MemoryGraph:
    """It is its own NodeReader, and a node's id is the MemoryNode itself."""

    def __init__(self, schemas: SchemaTable) -> None:
        self.schemas = schemas
        self._edges: dict[MemoryEdge, list[Properties]] = {}
        """Two producers can write equal edges for the same node, so each has a list of parallel edges."""
        self._nodes: dict[tuple[NodeType, Key, str], MemoryNode] = {}
        self._teams = ""

    def nodes(self) -> list[MemoryNode]:
        """All nodes but the markers. Each record's node is followed by those that it was the first to link to."""
        return [node for node in self._nodes.values() if node.node_type != MARKER]

    def edges(self) -> list[tuple[MemoryEdge, Properties]]:
        return [(edge, properties) for edge, parallel in self._edges.items() for properties in parallel]

    def apply(self, changes: Changes, teams: str = "") -> Outcome:
        """`teams` is the scope of the teams that the changes name."""
        self._teams = teams
        plan = plan_batch(changes, self)
        orphan_candidates = list(plan.orphan_candidates)
        for delta in plan.deltas:
            self._node(delta.root)
            for edge in plan.edges(delta.root, delta.removed):
                self._delete_edge(edge)
                orphan_candidates += [edge.source, edge.target]
            for edge in plan.edges(delta.root, delta.added):
                self._add_edge(edge, delta.added[edge.element.id][edge.key])
            for edge in plan.edges(delta.root, delta.kept):
                self._delete_edge(edge)
                self._add_edge(edge, delta.kept[edge.element.id][edge.key])
        self._write_nodes(plan)
        for state in orphan_candidates:
            node = self._nodes.get(self._identity(state.node_type, state.key))
            if node and not node.edges and not node.is_owned():
                del self._nodes[self._identity(state.node_type, state.key)]
        return plan.outcome

    def find(self, node_type: NodeType, keys: list[Key]) -> Iterator[tuple[int, Any, str]]:
        for index, key in enumerate(keys):
            if node := self._nodes.get(self._identity(node_type, key)):
                yield index, node, node.provenance

    def may_have_markers(self, type_id: str) -> bool:
        return bool(self._nodes)

    def load_schemas(self) -> None:
        """All mappings that write to this graph share its table."""

    def exclude_other_writers(self) -> None:
        """There are no others."""

    def linked_records(
        self, nodes: list[NodeState], skip: int, limit: int
    ) -> Iterator[tuple[NodeState, LinkedRecords]]:
        for node in nodes:
            edges = list(node.id.edges)
            roots = _states(dict.fromkeys(edge.root for edge in edges[skip : skip + limit]))
            yield node, LinkedRecords(roots, has_more=len(edges) > skip + limit, incomplete=False)

    def records_mentioning(self, texts: list[str]) -> Iterator[list[NodeState]]:
        yield _states(self._nodes.values())

    def _identity(self, node_type: NodeType, key: Key) -> tuple[NodeType, Key, str]:
        return node_type, key, self._teams if node_type == TEAM else ""

    def _node(self, state: NodeState) -> MemoryNode:
        """Creates the node if it is missing."""
        identity = self._identity(state.node_type, state.key)
        if identity not in self._nodes:
            self._nodes[identity] = MemoryNode(*identity)
        return self._nodes[identity]

    def _write_nodes(self, plan: Plan) -> None:
        for state in plan.nodes:
            if not state.dirty:
                continue
            node = self._node(state)
            node.provenance = state.provenance_text()
            node.properties = _without_nulls(node.properties | state.new_properties())
            for write in state.writes:
                node.labels = node.labels.difference(write.labels) if write.erase else node.labels.union(write.labels)

    def _edge(self, planned: PlannedEdge) -> MemoryEdge:
        return MemoryEdge(planned.element, *map(self._node, (planned.source, planned.target, planned.root)))

    def _add_edge(self, planned: PlannedEdge, values: Sequence[Any]) -> None:
        edge = self._edge(planned)
        properties = {column.name: (column, value) for column, value in zip(edge.element.columns, values, strict=True)}
        self._edges.setdefault(edge, []).append(_without_nulls(properties))
        edge.source.edges[edge] = edge.target.edges[edge] = None

    def _delete_edge(self, planned: PlannedEdge) -> None:
        edge = self._edge(planned)
        self._edges[edge].pop()
        if not self._edges[edge]:
            del self._edges[edge]
            edge.source.edges.pop(edge, None)
            edge.target.edges.pop(edge, None)


def _states(nodes: Iterable[MemoryNode]) -> list[NodeState]:
    return [NodeState(node.node_type, node.key, node, node.provenance) for node in nodes]


def _without_nulls(properties: Properties) -> Properties:
    return {name: (column, value) for name, (column, value) in properties.items() if value is not None}
