"""Compares a Neo4j graph with what the topics say it should hold."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain

from graphfeed.config.project import Project
from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends.neo4j.bookkeeping import consumer_states, progress_of
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.backends.registry import connect_neo4j
from graphfeed.graph.model.nodes import Nodes
from graphfeed.graph.model.schema import MARKER, node_types_in
from graphfeed.graph.plan.references import references
from graphfeed.graph.plan.shared_properties import value_hash
from graphfeed.kafka.cluster import Cluster, Offsets
from graphfeed.ops.verify import actual
from graphfeed.ops.verify.compare import Comparison, edge_elements
from graphfeed.ops.verify.differences import Difference
from graphfeed.ops.verify.expectations import Expectations, Phase
from graphfeed.ops.verify.expected import Expected, MessagePosition
from graphfeed.ops.verify.names import named
from graphfeed.ops.verify.scratch import Scratch

_SEEN_TWICE = (
    "SELECT data FROM differences WHERE look = 2 AND identity IN (SELECT identity FROM differences WHERE look = 1)"
)


class Verification:
    """Reads only. Memory does not grow with the graph: both sides are copied into a temporary file."""

    def __init__(self, project: Project, consumers: list[str], resources: ExitStack) -> None:
        """`resources` closes what this opens."""
        self._project = project
        self.scratch = resources.enter_context(closing(Scratch()))
        self.said = Expected(Cluster(project), consumers, self.scratch)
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

        def phase(spot: MessagePosition) -> Phase:
            end, first, last = (offsets[spot.consumer].get(spot.partition, 0) for offsets in (ends, before, after))
            if spot.offset >= end or first <= spot.offset < last:
                return "moving"
            return "loaded" if spot.offset < last else "waiting"

        claims = Expectations(self.said, self.scratch, phase)
        yield from chain(claims.weigh(), Comparison(self.said, self.scratch, self._is_set).differences())
        self.records, self.moving = claims.records, claims.moving

    def _require_replayed(self) -> None:
        stored = consumer_states(self.connection)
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
        node_type, key = named(node_name)
        with self.connection.transaction() as transaction:
            nodes = Nodes(NodeStore(transaction, self.teams))
            for _, found in references(nodes, [nodes.load(node_type, [key])[key]], lambda _: True):
                for reference in found:
                    if any(c.name == name and value_hash(value) == hashed for c, value in reference.properties()):
                        return True
        return False

    def _progress(self) -> dict[str, Offsets]:
        found = {name: progress_of(self.connection, self._project.group(name)) for name in self.said.models}
        return {name: {stream: each.offset for stream, each in streams.items()} for name, streams in found.items()}

    def _copy_graph(self) -> None:
        self.scratch.forget_graph()
        edges = edge_elements(self.said)
        for node_type in {
            MARKER,
            *(node_type for element in self.said.all_elements() for node_type in node_types_in(element)),
        }:
            for node in actual.nodes_of(self.connection, self.teams, node_type):
                name = named(node.name)[1] if node_type == MARKER else node.name
                if node_type != MARKER:
                    self.scratch.add("nodes", name, node)
                for record_type, entry in node.provenance.records.items() if node.provenance else ():
                    self.scratch.add("entries", self.said.source_of(record_type), name, (record_type, entry))
        for type, source, target in {(element.type, element.source, element.target) for element in edges}:
            for edge in actual.edges_of(self.connection, self.teams, type, source, target):
                self.scratch.add("edges", type, edge.source, edge.target, edge.signature, edge)
        actual.learn_elements(self.connection)
