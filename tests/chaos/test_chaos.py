"""The fault run's short form."""

from contextlib import closing

import pytest

from graphfeed.devstack.local import Stack
from graphfeed.testing.sandbox import Sandbox
from tests.chaos import audit
from tests.chaos.run import WEIGHTS, plan_faults, run_faults
from tests.chaos.source import Source
from tests.support import Site

UNDER_RUN_ONCE = "kill both servers under run once"


@pytest.fixture
def stack(graphfeed_servers):
    """Containers cannot be killed and started again in place, so beside them the run gets a local stack."""
    if graphfeed_servers.stack:
        yield graphfeed_servers.stack
        return
    own = Stack()
    own.up()
    yield own
    own.erase()


@pytest.fixture
def run(stack, tmp_path, monkeypatch):
    with closing(Sandbox(stack.variables())) as sandbox, closing(Site(tmp_path, sandbox)) as site:
        for name, value in (sandbox.variables | {"GRAPHFEED_LEDGERS": str(tmp_path / "caches")}).items():
            monkeypatch.setenv(name, value)
        yield lambda plan: run_faults(site, stack, 5000, plan, seed=7)


def test_run_once_finishes_after_both_servers_are_killed(run):
    assert +run([UNDER_RUN_ONCE])[1] == {}


def test_nothing_is_lost_doubled_or_stale_after_each_other_kind_of_fault(run):
    done, wrong = run(plan_faults(10, seed=7, kinds=[kind for kind in WEIGHTS if kind != UNDER_RUN_ONCE]))
    assert done["watcher's reads"] > 20
    assert +wrong == {}


def test_the_audit_sees_what_is_wrong(site):
    with Source(20, seed=1) as source:
        source.write_project(site)
        site.sandbox.run(site.project)
        source.shutdown()
    assert +audit.compare(site.sandbox, source) == {}
    site.sandbox.query("""MATCH (w)-[:WROTE]->(a:Article {id: 1}), (b:Article {id: 2}) SET b.revision = -1
        CREATE (w)-[:WROTE]->(a), (:User {login: 'x'})-[:CAN_READ]->(a), (:Tag {name: 'x'}), (:Note {id: -1})""")
    found = +audit.compare(site.sandbox, source)
    assert found == {
        "lost": 1,
        "doubled": 1,
        "stale edges or grants": 1,
        "deleted records that stayed": 1,
        "orphans": 1,
    }
