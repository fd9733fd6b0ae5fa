"""The state machine on real Neo4j, and proof that it can fail."""

import json
from itertools import product

import pytest
from hypothesis import Phase

from graphfeed.graph.backends import registry
from graphfeed.graph.backends.neo4j.visibility import Visibility
from graphfeed.graph.backends.neo4j.write import PlannedWrite
from graphfeed.graph.plan import children, references, versions
from graphfeed.graph.plan.shared_properties import SharedProperties
from tests.graph.machine import Convergence, run
from tests.graph.reference import Picture
from tests.graph.searching import search_graph

KEYS = {"Article": "id", "Page": "id", "Author": "login", "User": "login", "Note": "text"}
KEYS |= dict.fromkeys(["Tag", "Team", "File"], "name")
SEARCHED = {
    "model": {"Article": ["title"], "Author": ["login", "name"], "File": ["caption"]},
    "wiki": {"Page": ["title"]},
}
SEARCHES = list(
    product(["kim", "lee", None], ["One ann", "Two Three", "One Two Three ann bo"], ["model"] * 2 + ["wiki"])
)
NODES = "MATCH (n) WHERE NOT labels(n)[0] STARTS WITH '_' RETURN elementId(n) AS id, labels(n) AS labels, n"
EDGES = "MATCH (a)-[e]->(b) RETURN elementId(a) AS source, type(e) AS type, elementId(b) AS target"


def run_machine(sandbox, **options):
    class OnNeo4j(Convergence):
        projects = {}

        def connect(self, project, layout):
            self.projects[project.name] = project
            return registry.connect(project, "news", layout, sandbox.driver)

        def wipe(self):
            sandbox.empty_graph()

        def observe(self):
            picture, names = Picture(), {}
            for row in sandbox.query(NODES):
                (label,), properties = row["labels"], row["n"]
                parent = [json.loads(properties.pop("_of").removeprefix("Article "))] if label == "Note" else []
                parent += [properties.pop("_teams")] if label == "Team" else []
                names[row["id"]] = name = (label, *parent, properties.pop(KEYS[label]))
                del properties["_gf"]
                assert name not in picture.nodes
                picture.nodes[name] = properties
            picture.edges.update((names[e["source"]], e["type"], names[e["target"]]) for e in sandbox.query(EDGES))
            return picture

        def check_search(self, reference):
            """Each step makes one search, so that many users, words and projects are tried in little time."""
            login, text, project = SEARCHES[7 * len(self.sent) % len(SEARCHES)]
            layout = self.models[project].layout
            inspector = registry.inspect(self.projects[project], layout.schemas, sandbox.driver)
            hits = search_graph(inspector, [layout], text, login, 100)
            found = {(hit.label, hit.properties[KEYS[hit.label]]): hit.properties for hit in hits}
            wanted = {}
            for node, properties in reference.visible(login).items():
                properties = properties | {KEYS[node[0]]: node[-1]}
                if any(properties.get(name) in text.split() for name in SEARCHED[project].get(node[0], ())):
                    wanted[node] = properties
            assert (found, len(hits)) == (wanted, len(wanted))

    run(OnNeo4j, 25, **options)


def test_the_graph_equals_the_reference_after_every_step(sandbox, monkeypatch):
    """Three records are enough to reach what a node with very many parents or edges needs."""
    monkeypatch.setattr(children, "LISTED_PARENTS", 1)
    monkeypatch.setattr(references, "FIRST_PAGE", 2)
    run_machine(sandbox)


@pytest.mark.parametrize(
    ("target", "name", "stand_in"),
    [
        (versions, "is_not_older", lambda *_: True),
        (PlannedWrite, "delete_stale_edges", lambda _: {}),
        (SharedProperties, "retract", lambda *_: None),
        (Visibility, "readable_among", lambda _, found: found),
    ],
    ids=["without the version guard", "without removing stale edges", "without retractions", "without hiding values"],
)
def test_the_machine_fails(sandbox, monkeypatch, target, name, stand_in):
    monkeypatch.setattr(target, name, stand_in)
    with pytest.raises(AssertionError):
        run_machine(sandbox, phases=[Phase.generate], report_multiple_bugs=False)
