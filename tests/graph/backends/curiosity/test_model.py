"""The state machine on the stand-in, under each reading of the unknowns."""

import json
from collections import Counter

import pytest
from hypothesis import Phase, seed

from graphfeed.graph.backends import registry
from graphfeed.graph.backends.curiosity import graph, write
from graphfeed.graph.backends.curiosity.names import NOBODY
from tests.graph.backends.curiosity.feeding import VARIABLES
from tests.graph.backends.curiosity.standin import READINGS, Workspace
from tests.graph.machine import Convergence, run
from tests.graph.reference import Picture, expected

LABELS = {"_User": "User"}
PROPERTIES = {"Article": ["title"], "Author": ["name"], "File": ["caption"]}
BACKWARDS = {"WROTE": "WRITTEN_BY", "CITES": "CITED_BY", "HAS": "NOTE_OF", "_Owns": "_OwnedBy"}
BACKWARDS |= {"ATTACHES": "ATTACHED_TO", "SEES": "SEEN_BY"}
BACKWARDS |= {type: f"{type}_BACK" for type in ("TAGGED", "ABOUT")}


def name_of(type, key):
    if type == "Note":
        parent, text = json.loads(key)
        return type, json.loads(parent.removeprefix("Article ")), text
    return ("Team", "model", key) if type == "_AccessGroup" else (LABELS.get(type, type), key)


def run_machine(reading, **options):
    class OnCuriosity(Convergence):
        graph_name, variables = "curiosity", VARIABLES
        producers = ("articles", "articles", "dump")

        def connect(self, project, layout):
            return registry.connect(project, "news", layout, self.workspace.client())

        def wipe(self):
            self.workspace, self.open = Workspace(reading, self.may_be_public), set()

        def apply(self, messages):
            """While a batch lands, a node may be public only if it was before the batch or is after it."""
            pictures = [expected(each).nodes for each in (self.delivered, self.delivered | set(messages))]
            self.open = {name for nodes in pictures for name, values in nodes.items() if "_public" in values}
            super().apply(messages)

        def may_be_public(self, type, key, _):
            return type in ("Tag", "Author") or name_of(type, key) in self.open

        def observe(self):
            """Accounts are never deleted, and a public node has no owners. Both are put as the reference has them."""
            workspace, picture = self.workspace, Picture()
            names = {uid: name_of(type, key) for uid, (type, key, _) in workspace.nodes.items()}
            arcs = {(names[a], type, names[b]) for a, type, b in workspace.edges}
            forwards = {arc for arc in arcs if arc[1] in BACKWARDS}
            assert arcs - forwards == {(b, BACKWARDS[type], a) for a, type, b in forwards}
            for uid, (type, key, content) in workspace.nodes.items():
                if not type.startswith("_"):
                    public = type in ("Article", "Note", "File") and workspace.readers(type, key) == "anyone"
                    values = {name: content.get(name) for name in PROPERTIES.get(type, ())} | {"_public": public}
                    picture.nodes[names[uid]] = {name: value for name, value in values.items() if value}
            edges = [
                (a, type.replace("_Owns", "CAN_READ"), b) for a, type, b in forwards if a != ("Team", "model", NOBODY)
            ]
            edges += [
                (a, type, b)
                for a, type, b in expected(self.delivered).edges
                if type == "CAN_READ" and "_public" in picture.nodes.get(b, ())
            ]
            picture.nodes |= {a: {} for a, type, _ in edges if type == "CAN_READ"}
            # A workspace holds an edge once, however many records give it.
            given = expected(self.delivered, self.tag_type).edges
            picture.edges = Counter({edge: given[edge] or 1 for edge in edges})
            return picture

    run(seed(str(reading))(OnCuriosity), 10, **options)


@pytest.mark.parametrize("reading", READINGS, ids=str)
def test_the_workspace_equals_the_reference_after_every_step(reading, monkeypatch):
    monkeypatch.setattr(graph, "COMMIT_RECORDS", 2)
    run_machine(reading)


def test_the_machine_fails_without_owners(monkeypatch):
    monkeypatch.setattr(write, "ownership", lambda *_: [])
    with pytest.raises(AssertionError, match="a restricted node is public"):
        run_machine(READINGS[0], phases=[Phase.generate], report_multiple_bugs=False)
