"""The public names, and the code in docs/python.md."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import graphfeed
import graphfeed.testing
from tests.support import ROOT


def test_the_public_names():
    public = """BadRecord Connector Fenced Flood FormatConnectorProtocol GraphfeedError Hit Node Outage Position
        Project ProjectError Rebuilding Record SourceConnectorProtocol SourceError StateError Subgraph Tally
        TooManyDeletes access_condition search"""
    for package, names in ((graphfeed, public), (graphfeed.testing, "Mapped Sandbox check_connector map_record")):
        assert [getattr(package, name).__name__ for name in package.__all__] == names.split()


def test_importing_the_package_loads_no_library():
    code = "import sys, graphfeed.testing; print({'pydantic', 'neo4j', 'confluent_kafka'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_manuals_code_runs(site, monkeypatch):
    manual = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        site.write(name, code)
    monkeypatch.syspath_prepend(site.folder)
    monkeypatch.chdir(site.folder)
    tests = {}
    for name in ("test_mapping.py", "test_connector.py"):
        exec((site.folder / name).read_text(), tests)

    tests["test_a_book_links_to_its_writer"]()
    tests["test_the_connector_conforms"](site.sandbox, site.folder)

    site.sandbox.empty_graph()
    with closing(sqlite3.connect("books.db")) as database:
        database.executescript("INSERT INTO books VALUES ('3', 4, 'Dracula', '1897-05-26', 'Bram Stoker', NULL, 0)")
    site.command("run", "--once")
    assert site.column("MATCH (b:Book:Classic) RETURN b.title") == ["Dracula", "Emma"]
    assert site.edges("CAN_READ") == [("fiction", None)]
    assert subprocess.check_output([sys.executable, "load_shelf.py"], text=True).startswith("Counter(")
