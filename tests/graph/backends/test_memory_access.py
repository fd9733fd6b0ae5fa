"""The access machine on the in-memory back end. It has no search, so this checks the grants that the plans write."""

from collections import defaultdict

from graphfeed.graph.backends.memory import MemoryGraph
from graphfeed.graph.model.schema_table import SchemaTable
from tests.graph.access_machine import Permissions
from tests.graph.access_reference import reachable, text_of
from tests.graph.backends.test_memory import ProjectView


def name_of(node):
    label = node.node_type.label
    if label in ("Note", "Reply"):
        return label, node.key[-1]
    return label, node.key if label == "File" else text_of(node.key)


class InMemory(Permissions):
    labels = {project: labels - {"Tag"} for project, labels in Permissions.labels.items()}

    def __init__(self):
        self.schemas = SchemaTable()
        self.graph = MemoryGraph(self.schemas)
        super().__init__()

    def connect(self, project, layout):
        return ProjectView(self.graph, layout.teams)

    def found(self, project, login):
        opens, start = defaultdict(set), set()
        for edge, _ in self.graph.edges():
            if edge.element.type in ("MEMBER_OF", "CAN_READ"):
                opens[edge.source].add(edge.target)
            elif edge.element.type == "_INHERITS":
                opens[edge.target].add(edge.source)
        for node in self.graph.nodes():
            if "_public" in node.properties or (node.node_type.label, node.key) == ("User", login):
                start.add(node)
        return [name_of(node) for node in reachable(opens, start) if node.node_type.label in self.labels[project]]


def test_the_grants_open_what_the_reference_allows_after_every_step():
    for seed in range(12):
        InMemory().run(seed, steps=25)
