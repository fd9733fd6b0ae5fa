"""The access machine on real Neo4j, and the limits of inheritance and of nested teams."""

import time
from contextlib import closing

import pytest

from graphfeed import access_condition
from graphfeed.graph.backends import registry
from tests.graph.access_machine import KEYS, Permissions
from tests.graph.access_reference import WORD, Item, text_of
from tests.graph.searching import search_graph

DEPTH = 32
"""The limit that the docs state."""
INHERITED_EDGES = [
    ("Folder", "IN", "Folder"),
    ("Doc", "IN", "Folder"),
    ("Doc", "UNPACKS_TO", "Folder"),
    ("Page", "IN", "Page"),
]
KIM = Item(users=("kim",))


class OnNeo4j(Permissions):
    def __init__(self, sandbox):
        self.sandbox = sandbox
        sandbox.empty_graph()
        super().__init__()

    def connect(self, project, layout):
        return registry.connect(project, "all", layout, self.sandbox.driver)

    def found(self, project, login):
        layout = self.models[project].layout
        inspector = registry.inspect(self.projects[project], layout.schemas, self.sandbox.driver)
        return [(hit.label, hit.properties["text"]) for hit in search_graph(inspector, [layout], WORD, login, 1000)]

    def link_by_hand(self, chance):
        self.link(*chance.choice(INHERITED_EDGES), chance.choice(KEYS), chance.choice(KEYS))

    def link(self, source, kind, target, source_key, target_key):
        ends = f"(a:{source} {{id: $source}}), (b:{target} {{id: $target}})"
        self.sandbox.query(f"MATCH {ends} CREATE (a)-[:{kind}]->(b)", source=source_key, target=target_key)


@pytest.fixture
def machine(sandbox):
    with closing(OnNeo4j(sandbox)) as made:
        yield made


def folders(keys):
    return {("Folder", text_of(str(key))) for key in keys}


def test_search_gives_each_user_what_the_reference_allows_after_every_step(sandbox):
    for seed in range(3):
        with closing(OnNeo4j(sandbox)) as machine:
            machine.run(seed, steps=12)


def test_an_edge_made_by_hand_grants_nothing_even_beside_one_that_the_mapping_wrote(machine):
    machine.send("folders", {"1": KIM, "2": Item(folders=("1",)), "3": Item()})
    for heir in "23":
        machine.link("Folder", "IN", "Folder", heir, "1")
    assert set(machine.found("drive", "kim")) == folders("12")
    machine.send("folders", {"2": Item()})
    assert set(machine.found("drive", "kim")) == folders("1")
    assert machine.sandbox.query("MATCH ()-[e:IN]->() RETURN count(e) AS edges") == [{"edges": 2}]


@pytest.mark.parametrize("closed", [Item(), "rejected", "deleted"], ids=["revoked", "rejected", "deleted"])
def test_closing_a_parent_writes_to_no_heir(machine, closed):
    """The heirs are locked meanwhile, so a write to one of them would wait, even if it changed nothing."""
    heirs = "MATCH (n) WHERE (n:Folder AND n.id <> '1') OR n:Doc OR n:Note OR n:Reply OR n:File"
    state = f"{heirs} MATCH (n)-[e]-() RETURN properties(n), elementId(e), properties(e) ORDER BY elementId(n), e"
    machine.send("folders", {"1": Item(users=("kim",), open=True), "2": Item(folders=("1",), notes=("a",))})
    machine.send("docs", {str(key): Item(folders=("1", "2"), files=("a",)) for key in range(20)})
    assert len(machine.found("drive", None)) == 25
    before = machine.sandbox.query(state)
    with machine.sandbox.driver.session() as session, session.begin_transaction(timeout=20) as locking:
        locking.run(f"{heirs} SET n.locked = true").consume()
        machine.send("folders", {"1": closed})
        # If the batch had waited for the locks, this transaction would have timed out by now.
        assert locking.run("MATCH (n {locked: true}) RETURN count(n)").single()[0] == 24
        locking.rollback()
    assert machine.sandbox.query(state) == before
    assert machine.found("drive", None) == machine.found("drive", "kim") == []


def test_inheritance_ends_at_the_depth_limit(machine):
    chain = {str(level): Item(folders=(str(level - 1),)) for level in range(1, DEPTH + 2)}
    machine.send("folders", chain | {"0": KIM})
    assert set(machine.found("drive", "kim")) == folders(range(DEPTH + 1))
    machine.send("folders", {"0": Item(open=True)})
    assert set(machine.found("drive", None)) == folders(range(DEPTH + 1))


def test_membership_ends_at_the_depth_limit(machine):
    """The user's own team is the first step."""
    levels = range(1, DEPTH + 2)
    machine.send("teams", {str(level): Item(teams=(str(level - 1),)) for level in levels} | {"1": KIM})
    machine.send("folders", {str(level): Item(teams=(str(level),)) for level in levels})
    assert set(machine.found("drive", "kim")) == folders(range(1, DEPTH + 1))


@pytest.mark.parametrize("dense", ["parents", "teams"])
def test_a_dense_cyclic_graph_answers_at_once(machine, dense):
    """There are too many paths to try each. A user who may read nothing makes the search look at all that it can."""
    keys = tuple(map(str, range(25)))
    if dense == "parents":
        machine.send("folders", dict.fromkeys(keys, Item(folders=keys, tags=("a",))) | {"shut": Item()})
        machine.send("folders", {"0": Item(folders=keys, users=("kim",))})
        machine.send("teams", {"other": Item(users=("lee",))})
    else:
        machine.send("teams", dict.fromkeys(keys, Item(teams=keys)) | {"0": Item(teams=keys, users=("kim",))})
        machine.send("folders", {key: Item(teams=(key,), tags=("a",)) for key in keys} | {"shut": Item()})
    # This goes first and has a timeout, so that the test fails instead of hanging.
    statement = f"MATCH (n:Folder) WHERE {access_condition('n')} RETURN count(n)"
    for login, count in (("kim", 25), ("lee", 0), (None, 0)):
        with machine.sandbox.driver.session() as session, session.begin_transaction(timeout=10) as transaction:
            assert transaction.run(statement, login=login).single()[0] == count
    started = time.monotonic()
    machine.check()
    assert time.monotonic() - started < 15
