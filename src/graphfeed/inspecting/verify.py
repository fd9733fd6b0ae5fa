"""Compares a Neo4j graph with what the topics say it should hold."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain

from graphfeed.errors import GraphfeedError
from graphfeed.graph.graphs import connect_neo4j
from graphfeed.graph.neo4j.bookkeeping import all_mappings, progress_of
from graphfeed.graph.neo4j.store import NodeStore
from graphfeed.graph.nodes import Nodes
from graphfeed.graph.references import references
from graphfeed.graph.shapes import MARKER, kinds_in
from graphfeed.graph.shared import value_hash
from graphfeed.inspecting import held
from graphfeed.inspecting.claims import Claims, Phase
from graphfeed.inspecting.compare import Comparison, edge_shapes
from graphfeed.inspecting.differences import Difference
from graphfeed.inspecting.names import named
from graphfeed.inspecting.said import Said, Spot
from graphfeed.inspecting.scratch import Scratch
from graphfeed.kafka.cluster import Cluster, Offsets
from graphfeed.project.project import Project

_SEEN_TWICE = (
    "SELECT data FROM differences WHERE look = 2 AND identity IN (SELECT identity FROM differences WHERE look = 1)"
)


class Verification:
    """Reads only. Memory does not grow with the graph: both sides are copied into a temporary file."""

    def __init__(self, project: Project, consumers: list[str], resources: ExitStack) -> None:
        """`resources` closes what this opens."""
        self._project = project
        self.scratch = resources.enter_context(closing(Scratch()))
        self.said = Said(Cluster(project), consumers, self.scratch)
        self.connection = resources.enter_context(closing(connect_neo4j(project)))
        self.teams = self.said.models[consumers[0]].layout.teams
        self.records = 0
        self.moving = 0
        """How many records changed during the comparison, and were left out of it."""

    def compare(self) -> int:
        """Returns the number of differences. Neo4j reads no snapshot, so each must show in two looks."""
        self.scratch.run("DELETE FROM differences")
        for look in (1, 2):
            found = False
            for each in self._look():
                identity = f"{each.fault} {each.subject} {each.detail} {each.edge and each.edge.id} {each.unlist}"
                self.scratch.add("differences", look, f"{identity} {each.record and each.record.name}", each)
                found = True
            if not found:
                return 0
        return int(self.scratch.run(f"SELECT count(*) FROM ({_SEEN_TWICE})").fetchone()[0])

    def differences(self) -> Iterator[Difference]:
        """Those of the last comparison."""
        return self.scratch.objects(f"{_SEEN_TWICE} ORDER BY identity")

    def _look(self) -> Iterator[Difference]:
        self._require_replayed()
        ends, before = self.said.catch_up(), self._progress()
        self._copy_graph()
        after = self._progress()
        # Whatever the copy shows came from a message that is in the topics by now.
        self.said.catch_up()

        def phase(spot: Spot) -> Phase:
            end, first, last = (offsets[spot.consumer].get(spot.partition, 0) for offsets in (ends, before, after))
            if spot.offset >= end or first <= spot.offset < last:
                return "moving"
            return "loaded" if spot.offset < last else "waiting"

        claims = Claims(self.said, self.scratch, phase)
        yield from chain(claims.weigh(), Comparison(self.said, self.scratch, self._is_set).differences())
        self.records, self.moving = claims.records, claims.moving

    def _require_replayed(self) -> None:
        stored = all_mappings(self.connection)
        for name, model in self.said.models.items():
            if (mappings := stored.get(model.layout.group)) is None:
                continue
            if mappings.needs_consumer(model.layout):
                cure = f"run `graphfeed consume {name} --once`, then verify"
                raise GraphfeedError(f"the graph's bookkeeping for {name} must be brought up to date; {cure}")
            if mappings.replay_due(model.layout):
                cure = f"run `graphfeed replay {name}`, then verify"
                raise GraphfeedError(f"the graph was loaded under another mapping of {name}; {cure}")

    def _is_set(self, node_name: str, name: str, hashed: int) -> bool:
        """Whether a record outside the comparison, such as another project's, sets this value on a shared node."""
        kind, key = named(node_name)
        with self.connection.transaction() as transaction:
            nodes = Nodes(NodeStore(transaction, self.teams))
            for _, found in references(nodes, [nodes.load(kind, [key])[key]], lambda _: True):
                for reference in found:
                    if any(c.name == name and value_hash(value) == hashed for c, value in reference.properties()):
                        return True
        return False

    def _progress(self) -> dict[str, Offsets]:
        found = {name: progress_of(self.connection, self._project.group(name)) for name in self.said.models}
        return {name: {stream: each.offset for stream, each in streams.items()} for name, streams in found.items()}

    def _copy_graph(self) -> None:
        self.scratch.forget_graph()
        edges = edge_shapes(self.said)
        for kind in {MARKER, *(kind for shape in self.said.all_shapes() for kind in kinds_in(shape))}:
            for node in held.nodes_of(self.connection, self.teams, kind):
                name = named(node.name)[1] if kind == MARKER else node.name
                if kind != MARKER:
                    self.scratch.add("nodes", name, node)
                for owner, entry in node.book.records.items() if node.book else ():
                    self.scratch.add("entries", self.said.source_of(owner), name, (owner, entry))
        for type, source, target in {(shape.type, shape.source, shape.target) for shape in edges}:
            for edge in held.edges_of(self.connection, self.teams, type, source, target):
                self.scratch.add("edges", type, edge.source, edge.target, edge.signature, edge)
        held.learn_shapes(self.connection)
