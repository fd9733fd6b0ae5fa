"""verify finds what was done to graphfeed's part of the graph, and --repair undoes it."""

import json
from collections import Counter
from contextlib import ExitStack

import pytest

from graphfeed.errors import GraphfeedError, TooManyDeletes
from graphfeed.ops.verify.repair import repair
from graphfeed.ops.verify.verification import Verification
from tests.graph.test_order import two_sources
from tests.graph.test_ownership import LINES, ORDERS, order
from tests.support import NEWS, article


@pytest.fixture
def verification(site):
    with ExitStack() as resources:
        yield lambda *names: Verification(site.project, site.project.consumer_names(names), resources)


def found(verification):
    count = verification.compare()
    listed = [(each.fault, each.subject) for each in verification.differences()] if count else []
    assert len(listed) == count
    return Counter(listed)


def node(id):
    return f'(:Article {{id: "{id}"}})'


def damage(site, *statements):
    """Each statement is run with the article of its place in the list as `a`."""
    for id, statement in enumerate(statements):
        site.sandbox.query(f"MATCH (a:Article {{id: $id}}) {statement}", id=str(id))


def test_each_kind_of_damage_is_found_and_repaired(site, verification):
    records = [article(n, author=f"u{n}", author_name="U", tags=["a"], readers=["kim"]) for n in range(12)]
    site.news().load([*records, article("gone"), article("all", open=True)])
    site.load([article("gone", 2, removed=True)])
    site.sandbox.query("MATCH (:Article {id: '0'})-[e:TAGGED]->() SET e.mine = true")
    clean = site.sandbox.snapshot()
    damage(
        site,
        "SET a.title = 'changed'",
        "REMOVE a.title",
        "MATCH (a)-[e:TAGGED]->() DELETE e",
        "MATCH (a)-[:TAGGED]->(t) CREATE (a)-[:TAGGED]->(t)",
        "MATCH (u:User) CREATE (u)-[:CAN_READ {why: 'asked'}]->(a)",
        "SET a._public = true",
        "DETACH DELETE a",
        "CREATE (:Article {id: 'gone', title: 'back'})",
        "CREATE (:Article {id: 'stray', title: a.title, _gf: a._gf})",
        "MATCH (a)<-[:WROTE]-(u) SET u.name = 'V' CREATE (:Tag {name: 'lost', _gf: '{}'})",
        "SET a._gf = 'rubbish'",
        "MATCH (u:User), (all:Article {id: 'all'}) SET a.version = 1.0 CREATE (u)-[:CAN_READ]->(all)",
    )
    damaged = site.sandbox.snapshot()

    checked = verification()
    assert found(checked) == Counter(
        [
            ("property", node(0)),
            ("property", node(1)),
            ("missing edge", node(2) + '-[:TAGGED]->(:Tag {name: "a"})'),
            ("extra edge", node(3) + '-[:TAGGED]->(:Tag {name: "a"})'),
            ("extra edge", '(:User {login: "kim"})-[:CAN_READ]->' + node(4)),
            ("extra grant", node(5)),
            ("missing node", node(6)),
            ("orphan", '(:Author {login: "u6"})'),
            ("revived", node("gone")),
            ("in no topic", node("stray")),
            ("property", '(:Author {login: "u9"})'),
            ("orphan", '(:Tag {name: "lost"})'),
            ("out of date", node(10)),
            ("property", node(11)),
            ("extra grant", '(:User {login: "kim"})-[:CAN_READ]->' + node("all")),
        ]
    )
    assert site.sandbox.snapshot() == damaged
    assert repair(checked) == 0
    site.sandbox.query("MATCH ()-[e:CAN_READ]->() REMOVE e.why")
    assert site.sandbox.snapshot() == clean

    site.load([article(n, 3, removed=True) for n in (*range(12), "all")])
    assert not site.sandbox.snapshot().nodes


def test_what_others_added_rejects_and_losers_are_no_differences(site, verification):
    two_sources(site)
    site.producer("views", "file: views.jsonl\nkey: id\nfields: {id: string, views: int, at: timestamp, day: date}")
    site.consumer("stats", "map: {views: {node: Article, set: [views, at, day]}}")
    site.produce([{"id": id, "views": 7, "at": "1969-06-03T10:00:00.5Z", "day": "2001-02-03"} for id in "13"], "views")
    site.load([article(n, 5, tags=["a"], readers=["kim"], open=True) for n in (1, 2, 3, 4)])
    site.produce([article(1, 3, title="loser", tags=["old"]), article(4, 9, title="winner")], "dump")
    site.load([article(2, 6, year="never"), article(3, 6, removed=True), article("bad", year="never")])
    assert site.load([article(5, tags=["x" * 9000])])["rejected"] == 1
    site.sandbox.query("""
        MATCH (a:Article {id: '1'}), (t:Tag {name: 'a'}), (kim:User) SET a:Starred, a.rating = point({x: 1, y: 2})
        CREATE (a)-[:TAGGED {by: 'me'}]->(t), (a)-[:TAGGED]->(:Tag {name: 'mine'}), (a)-[:LIKES]->(t), (:Tag),
            (kim)-[:CAN_READ]->(:Article {id: 'mine', title: 'Mine', _public: true}), (:Tag {name: 'alone'})""")
    for names in ((), ("news",), ("stats",)):
        assert not found(verification(*names))

    site.sandbox.query("MATCH (a:Article {id: '2'}), (u:User) CREATE (u)-[:CAN_READ]->(a)")
    site.sandbox.query("MATCH (a:Article {id: '4'}) DETACH DELETE a")
    checked = verification("news")
    assert [fault for fault, _ in found(checked)] == ["extra grant", "missing node"]
    site.sandbox.query("MATCH (a:Article {id: '2'}) DETACH DELETE a")
    assert (checked.compare(), repair(checked)) == (2, 0)
    assert site.edges("CAN_READ") == [("kim", "1"), ("kim", "mine")]
    assert site.column("MATCH (a:Article) WHERE a.id IN ['2', '4'] RETURN a.title") == ["Title 2", "winner"]


def test_children_and_edges_with_properties(site, verification):
    site.producer("orders", ORDERS)
    site.consumer("shop", LINES)
    site.load([order(n, ("nut", n), ("bolt", 9), readers=["kim"]) for n in range(1, 7)], "orders")
    site.load([order(6, removed=True)], "orders")
    clean = site.sandbox.snapshot()
    site.load([order(6, ("nut", 6), readers=["kim"])], "orders")
    assert not found(verification())
    for statement in (
        "MATCH ()-[e:OF {amount: 1}]->() SET e.amount = 100",
        "MATCH (l)-[e:OF {amount: 2}]->(p) CREATE (l)-[copy:OF]->(p) SET copy = properties(e)",
        "MATCH (l)-[:OF {amount: 3}]->() DETACH DELETE l",
        "MATCH (l)-[:OF {amount: 4}]->(), (u:User) SET l._public = true CREATE (u)-[:CAN_READ]->(l)",
        "MATCH (o:Order) WHERE o.id >= 5 DETACH DELETE o",
    ):
        site.sandbox.query(statement)
    site.load([order(6, removed=True)], "orders")

    checked = verification()
    faults = Counter(fault for fault, _ in found(checked).elements())
    expected = {"property": 1, "extra edge": 2, "extra grant": 3, "missing node": 2, "missing edge": 3, "orphan": 1}
    assert faults == expected
    assert repair(checked) == 0
    assert site.sandbox.snapshot() == clean


def test_records_that_move_on_meanwhile_are_left_out(site, verification, monkeypatch):
    site.news().load([article(n, tags=["a"], readers=["kim"]) for n in (1, 2)])
    site.produce([article(2, 2, title="waiting")])
    checked = verification()
    copy = checked._copy_graph

    def copy_later():
        site.load([article(1, 2, tags=["b"], readers=["lee"]), article(3, tags=["c"])])
        copy()

    monkeypatch.setattr(checked, "_copy_graph", copy_later)
    assert (checked.compare(), checked.moving) == (0, 3)


def test_a_repair_does_not_empty_the_graph_when_the_topics_are_lost(site, verification):
    site.news().load([article(1, tags=["a"])])
    admin = verification().topics.cluster.admin
    admin.delete_topics([site.project.topic("articles")])[site.project.topic("articles")].result()
    checked = verification()
    assert found(checked) == {("in no topic", node(1)): 1}
    with pytest.raises(TooManyDeletes, match="--allow-deletes"):
        repair(checked)
    assert site.edges("TAGGED") == [("1", "a")]
    assert repair(checked, allow_deletes=True) == 0
    assert not site.sandbox.snapshot().nodes


def test_the_command_lists_exits_1_and_mends(site, verification):
    site.news().produce([article("\x1b[2J")])
    (line,) = site.command("verify", "--json", status=1).stdout.splitlines()
    assert json.loads(line)["difference"] == "not loaded"
    assert site.column("MATCH (n) RETURN count(n)") == [0]

    mended = site.command("verify", "news", "--repair").stdout
    assert "1 record, 1 difference; all repaired" in mended
    assert "\x1b" not in mended
    assert not found(verification())
    site.news(consumer=NEWS.replace("TAGGED", "ABOUT"))
    with pytest.raises(GraphfeedError, match="graphfeed replay news"):
        verification().compare()


def test_it_says_that_it_cannot_read_curiosity(offline):
    offline.news(consumer="graph: curiosity\nmap: {articles: {node: Article}}")
    assert "reads only Neo4j" in offline.command("verify", status=2).stderr
