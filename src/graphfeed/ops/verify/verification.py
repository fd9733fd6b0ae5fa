"""Compares a graph with what the topics say that it should hold.

It does not use the planner's differences, so that a fault in the planner cannot hide itself.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from graphfeed.config.project import Project
from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends import registry
from graphfeed.graph.model.names import key_in
from graphfeed.graph.model.nodes import NodeCache
from graphfeed.graph.model.schema import MARKER, node_types_of
from graphfeed.graph.model.values import value_hash
from graphfeed.graph.plan.references import references
from graphfeed.kafka.cluster import Cluster, Offsets
from graphfeed.ops.verify.compare import GraphComparison
from graphfeed.ops.verify.differences import Difference
from graphfeed.ops.verify.names import NodeNames
from graphfeed.ops.verify.records import Phase, RecordComparison
from graphfeed.ops.verify.scratch import Scratch
from graphfeed.ops.verify.topics import MessagePosition, TopicCopy

_SEEN_TWICE = (
    "SELECT data FROM differences WHERE round = 2 AND identity IN (SELECT identity FROM differences WHERE round = 1)"
)


class Verification:
    """It only reads. Its memory does not grow with the graph, because both sides are copied into a temporary file."""

    def __init__(self, project: Project, consumers: list[str], resources: ExitStack) -> None:
        """`resources` closes what this opens."""
        self.scratch = resources.enter_context(closing(Scratch()))
        self.topics = TopicCopy(Cluster(project), consumers, self.scratch)
        self.graph = resources.enter_context(closing(registry.inspect(project, self.topics.schemas)))
        self.names = NodeNames(self.topics.schemas)
        self.records = 0
        self.moving = 0
        """How many records changed during the comparison, and were left out of it."""

    def compare(self) -> int:
        """Returns the number of differences. A graph cannot be read as a snapshot, so each must show in two rounds."""
        self.scratch.execute("DELETE FROM differences")
        for round in 1, 2:
            found = False
            for each in self._compare_once():
                identity = f"{each.fault} {each.subject} {each.detail} {each.edge and each.edge.id} {each.missing_edge}"
                self.scratch.add("differences", round, f"{identity} {each.record and each.record.name}", each)
                found = True
            if not found:
                return 0
        return int(self.scratch.execute(f"SELECT count(*) FROM ({_SEEN_TWICE})").fetchone()[0])

    def differences(self) -> Iterator[Difference]:
        """The differences that the last comparison found."""
        return self.scratch.objects(f"{_SEEN_TWICE} ORDER BY identity")

    def _compare_once(self) -> Iterator[Difference]:
        self._require_replayed()
        ends, before = self.topics.catch_up(), self._progress()
        self._copy_graph()
        after = self._progress()
        # Whatever the copy shows came from a message that is in the topics by now.
        self.topics.catch_up()

        def phase(message: MessagePosition) -> Phase:
            end, first, last = (each[message.consumer].get(message.partition, 0) for each in (ends, before, after))
            if message.offset >= end or first <= message.offset < last:
                return "moving"
            return "loaded" if message.offset < last else "waiting"

        records = RecordComparison(self.topics, self.scratch, phase)
        yield from records.differences()
        yield from GraphComparison(self.topics, self.scratch, self._is_set).differences()
        self.records, self.moving = records.records, records.moving

    def _require_replayed(self) -> None:
        states = self.graph.consumer_states()
        for name, model in self.topics.models.items():
            state = states.get(model.layout.group)
            if state and state.needs_consumer(model.layout):
                hint = f"run `graphfeed consume {name} --once`, then verify"
                raise GraphfeedError(f"the graph's bookkeeping for {name} must be brought up to date; {hint}")
            if state and state.replay_due(model.layout):
                hint = f"run `graphfeed replay {name}`, then verify"
                raise GraphfeedError(f"the graph was loaded under another mapping of {name}; {hint}")

    def _is_set(self, node_name: str, name: str, hashed: int) -> bool:
        """Whether a record outside the comparison, such as another project's, sets this value on a shared node."""
        node_type, key = self.names.parse(node_name)
        with self.graph.reading() as reader:
            nodes = NodeCache(reader)
            for _, found in references(nodes, [nodes.load(node_type, [key])[key]], lambda _: True):
                for reference in found:
                    if any(c.name == name and value_hash(value) == hashed for c, value in reference.properties()):
                        return True
        return False

    def _progress(self) -> dict[str, Offsets]:
        offsets = {}
        for name, model in self.topics.models.items():
            offsets[name] = {each: loaded.offset for each, loaded in self.graph.progress(model.layout.group).items()}
        return offsets

    def _copy_graph(self) -> None:
        self.scratch.clear_round()
        for node_type in {MARKER, *node_types_of(self.topics.all_elements())}:
            for node in self.graph.nodes(node_type):
                name = node.name
                if node_type == MARKER:
                    name = key_in(node.name)
                else:
                    self.scratch.add("nodes", name, node)
                if node.provenance:
                    for record_type, state in node.provenance.records.items():
                        self.scratch.add("states", self.topics.source_of(record_type), name, (record_type, state))
        for type, source, target in {(each.type, each.source, each.target) for each in self.topics.edge_elements()}:
            for edge in self.graph.edges(type, source, target):
                self.scratch.add("edges", type, edge.source, edge.target, edge.signature, edge)
        self.graph.load_schemas()
