"""The state machine on real Neo4j, and proof that it can fail."""

import json
import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from graphfeed.graph import graphs, order
from graphfeed.graph.neo4j.write import Write
from tests.model.machine import Convergence
from tests.model.reference import Picture

KEYS = {"Article": "id", "Author": "login", "User": "login", "Tag": "name", "Team": "name", "Note": "text"}
NODES = "MATCH (n) WHERE NOT labels(n)[0] STARTS WITH '_' RETURN elementId(n) AS id, labels(n) AS labels, n"
EDGES = "MATCH (a)-[e]->(b) RETURN elementId(a) AS source, type(e) AS type, elementId(b) AS target"


def run_machine(sandbox, **options):
    class OnNeo4j(Convergence):
        def connect(self, project, layout):
            return graphs.connect(project, "news", layout, sandbox.driver)

        def wipe(self):
            sandbox.empty_graph()

        def observe(self):
            picture, names = Picture(), {}
            for row in sandbox.query(NODES):
                (label,), properties = row["labels"], row["n"]
                parent = [json.loads(properties.pop("_of").removeprefix("Article "))] if label == "Note" else []
                names[row["id"]] = name = (label, *parent, properties.pop(KEYS[label]))
                del properties["_gf"]
                assert name not in picture.nodes
                picture.nodes[name] = properties
            picture.edges.update((names[e["source"]], e["type"], names[e["target"]]) for e in sandbox.query(EDGES))
            return picture

    examples = int(os.environ.get("GRAPHFEED_MODEL_EXAMPLES", 40))
    common = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(
        OnNeo4j, settings=settings(max_examples=examples, stateful_step_count=15, **common, **options)
    )


def test_the_graph_equals_the_reference_after_every_step(sandbox):
    run_machine(sandbox)


@pytest.mark.parametrize(
    ("target", "name", "stand_in"),
    [(order, "_follows", lambda *_: True), (Write, "_unlink", lambda _: {})],
    ids=["without the version guard", "without removing stale edges"],
)
def test_the_machine_fails(sandbox, monkeypatch, target, name, stand_in):
    monkeypatch.setattr(target, name, stand_in)
    with pytest.raises(AssertionError):
        run_machine(sandbox, phases=[Phase.generate], report_multiple_bugs=False)
