"""The record that docs/architecture.md follows gets the provenance and the statements that the page shows."""

import json
import re

from graphfeed.graph.backends.neo4j.store import NodeStore
from tests.docs.test_examples import blocks, write_files
from tests.support import ROOT

PAGE = "docs/architecture.md"


def comparable(provenance):
    """The id of a record type depends on the project's name, and a sequence number on the time."""
    ((_, state),) = json.loads(provenance)["r"].items()
    return state[1:6]


def test_the_example(site, monkeypatch):
    statements, run = [], NodeStore.run

    def record_and_run(store, statement, **parameters):
        statements.append(statement)
        return run(store, statement, **parameters)

    monkeypatch.setattr(NodeStore, "run", record_and_run)
    write_files(site, PAGE)
    for record, provenance in zip(blocks(PAGE, "jsonl"), blocks(PAGE, "json"), strict=True):
        site.load([json.loads(record)])
        (stored,) = site.column("MATCH (n:Article|_Record) RETURN n._gf")
        assert comparable(stored) == comparable(provenance)

    assert site.column("MATCH (n:_Record) RETURN n.id") == ['lSfoN388 "42"']
    for shown in blocks(PAGE, "cypher"):
        assert any(" ".join(shown.split()) in " ".join(statement.split()) for statement in statements), shown


def test_every_source_file_that_the_page_names_exists():
    files = [str(file) for folder in ("src", "tests") for file in (ROOT / folder).rglob("*.py")]
    for name in re.findall(r"`([\w/]+\.py)`", (ROOT / PAGE).read_text()):
        assert any(file.endswith(f"/{name}") for file in files), name
