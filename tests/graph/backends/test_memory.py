"""The state machine on the in-memory back end, which is quick enough for many histories."""

import json

import pytest
from hypothesis import Phase

from graphfeed.graph.backends.memory import MemoryGraph
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.graph.plan import children, references, versions
from graphfeed.graph.plan.shared_properties import SharedProperties
from tests.graph.machine import Convergence, run
from tests.graph.reference import Picture


class ProjectView:
    """The part of a consumer's Graph that the machine uses."""

    def __init__(self, graph, teams):
        self.graph, self.teams = graph, teams

    def open(self, partitions, revert):
        pass

    def apply(self, changes, spans):
        return self.graph.apply(changes, self.teams)

    def close(self):
        pass


def name_of(node):
    label = node.node_type.label
    if label == "Note":
        parent, text = node.key
        return label, json.loads(parent.removeprefix("Article ")), text
    return (label, node.teams, node.key) if label == "Team" else (label, node.key)


class InMemory(Convergence):
    def wipe(self):
        self.schemas = SchemaTable()
        self.graph = MemoryGraph(self.schemas)

    def connect(self, project, layout):
        return ProjectView(self.graph, layout.teams)

    def observe(self):
        picture = Picture()
        for node in self.graph.nodes():
            picture.nodes[name_of(node)] = {name: value for name, (_, value) in node.properties.items()}
        for edge, _ in self.graph.edges():
            picture.edges[name_of(edge.source), edge.element.type, name_of(edge.target)] += 1
        return picture


@pytest.mark.parametrize("small_limits", [False, True])
def test_the_graph_equals_the_reference_after_every_step(monkeypatch, small_limits):
    if small_limits:
        monkeypatch.setattr(children, "LISTED_PARENTS", 1)
        monkeypatch.setattr(references, "FIRST_PAGE", 2)
    run(InMemory, 100)


@pytest.mark.parametrize(
    ("target", "name", "stand_in"),
    [(versions, "is_not_older", lambda *_: True), (SharedProperties, "retract", lambda *_: None)],
    ids=["without the version guard", "without retractions"],
)
def test_the_machine_fails(monkeypatch, target, name, stand_in):
    monkeypatch.setattr(target, name, stand_in)
    with pytest.raises(AssertionError):
        run(InMemory, 100, phases=[Phase.generate], report_multiple_bugs=False)
