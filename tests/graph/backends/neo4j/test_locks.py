"""What a writer decides, it decides from what it reads after it has the lock."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from graphfeed.graph.backends import registry
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.backends.neo4j.write import PlannedWrite
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import DELETED, Change, Changes
from graphfeed.graph.model.progress import PartitionInfo, Span
from tests.graph.machine import news_project, record_of
from tests.graph.reference import Article
from tests.support import wait_for

BLOCKED = "SHOW TRANSACTIONS YIELD status WHERE status STARTS WITH 'Blocked' RETURN status"
PARTITION = ("topic", 0)
EMPTY = record_of(Article())


@pytest.fixture
def model():
    return ProjectMappings(news_project("neo4j", "TAGGED"), "news")


@pytest.fixture
def graph(sandbox, model):
    with closing(registry.connect(news_project("neo4j", "TAGGED"), "news", model.layout, sandbox.driver)) as opened:
        opened.open({PARTITION: PartitionInfo("id", 100, 0)})
        yield opened


def change(model, key, sequence, **fields):
    """Without fields, a delete."""
    mapper = model.mappers["articles"]
    content = mapper.map([EMPTY | fields], [key])[0] if fields else DELETED
    return Changes([Change(mapper.record_type.id, key, sequence, sequence, content)], model.peers)


def race(sandbox, rival, work):
    """Start `work` while `rival`'s transaction is open, and commit that once `work` waits for it."""
    with ThreadPoolExecutor(1) as pool, sandbox.driver.session() as session, session.begin_transaction() as first:
        rival(first)
        waiting = pool.submit(work)
        wait_for(lambda: sandbox.query(BLOCKED))
        first.commit()
        waiting.result()


def writing(model, changes):
    def write(transaction):
        store = NodeStore(transaction, model.schemas, "model")
        store.take_shared_lock()
        PlannedWrite(store, changes).carry_out()

    return write


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(("newer", "titles"), [({"title": "new"}, [{"title": "new"}]), ({}, [])])
def test_an_older_version_that_waited_for_a_newer_one_is_refused(sandbox, model, graph, exists, newer, titles):
    graph.apply(change(model, "1" if exists else "2", 1, title="first"), {})
    older = change(model, "1", 2, title="old")
    race(sandbox, writing(model, change(model, "1", 3, **newer)), lambda: graph.apply(older, {}))
    assert sandbox.query("MATCH (a:Article {id: '1'}) RETURN a.title AS title") == titles


def test_a_key_only_node_whose_record_arrives_meanwhile_stays(sandbox, model, graph):
    graph.apply(change(model, "1", 1, cites=["2"]), {})
    race(sandbox, writing(model, change(model, "2", 2, title="two")), lambda: graph.apply(change(model, "1", 3), {}))
    assert sandbox.query("MATCH (a:Article) RETURN a.title AS title") == [{"title": "two"}]
    graph.apply(change(model, "2", 4), {})
    assert not sandbox.snapshot().nodes


def test_the_later_of_two_removals_deletes_the_shared_node(sandbox, model, graph):
    for key in "12":
        graph.apply(change(model, key, 1, tags=["a"]), {})
    race(sandbox, writing(model, change(model, "1", 2)), lambda: graph.apply(change(model, "2", 2), {}))
    assert not sandbox.snapshot().nodes


@pytest.mark.parametrize("opening", [True, False])
def test_progress_that_rose_meanwhile_is_not_set_back(sandbox, model, graph, opening):
    def work():
        if opening:
            graph.open({PARTITION: PartitionInfo("id", 200, 20)})
        else:
            graph.apply(Changes([], model.peers), {PARTITION: Span(0, 20, 1)})

    race(sandbox, lambda first: first.run("MATCH (p:_Progress) SET p.offset = 30").consume(), work)
    assert graph.progress()[PARTITION].offset == 30


@pytest.mark.parametrize("newer", [{"title": "new"}, {}], ids=["written", "deleted"])
def test_a_known_record_after_many_new_ones_is_still_compared(sandbox, model, graph, newer):
    graph.apply(change(model, "known", 9, **newer), {})
    for key in "abcdefgh":
        graph.apply(change(model, key, 1, title="other"), {})
    graph.apply(change(model, "known", 8, title="old"), {})
    assert sandbox.query("MATCH (a:Article {id: 'known'}) RETURN a.title AS title") == ([newer] if newer else [])


def test_a_users_node_after_many_new_records_is_joined_and_outlives_its_record(sandbox, model, graph):
    sandbox.query("CREATE (:Article {id: 'theirs'})")
    for key in [*"abcdefgh", "theirs"]:
        graph.apply(change(model, key, 1, title="one"), {})
    assert sandbox.query("MATCH (a:Article {id: 'theirs'}) RETURN a.title AS title") == [{"title": "one"}]
    graph.apply(change(model, "theirs", 2), {})
    assert sandbox.query("MATCH (a:Article {id: 'theirs'}) RETURN keys(a) AS names") == [{"names": ["id"]}]


def test_an_edge_to_a_node_that_goes_meanwhile_makes_it_again(sandbox, model, graph):
    graph.apply(change(model, "1", 1, tags=["a"]), {})
    race(sandbox, writing(model, change(model, "1", 2)), lambda: graph.apply(change(model, "2", 1, tags=["a"]), {}))
    assert sandbox.query("MATCH (a:Article)-->(t:Tag) RETURN a.id AS id, t.name AS tag") == [{"id": "2", "tag": "a"}]


def test_an_update_after_many_new_records_is_not_refused_for_another_constraint(sandbox, model, graph):
    sandbox.query("CREATE CONSTRAINT titles FOR (a:Article) REQUIRE a.title IS UNIQUE")
    for key in "abcdefgh":
        graph.apply(change(model, key, 1, title=key), {})
    graph.apply(change(model, "a", 2, title="a", tags=["new"]), {})
    assert sandbox.query("MATCH (a)-[:TAGGED]->() RETURN a.id AS id") == [{"id": "a"}]


def test_an_old_version_that_cannot_be_sent_is_no_reject_after_many_new_records(sandbox, model, graph):
    for key in "abcdefgh":
        graph.apply(change(model, key, 2, title=key), {})
    assert graph.apply(change(model, "a", 1, title=2**63), {}).records == {"unchanged": 1}


def test_an_older_delete_does_not_lower_the_first_marker(sandbox, model, graph, monkeypatch):
    def overtaken(store, type_id):
        monkeypatch.undo()
        answer = store.may_have_markers(type_id)
        graph.apply(change(model, "1", 9), {})
        return answer

    monkeypatch.setattr(NodeStore, "may_have_markers", overtaken)
    graph.apply(change(model, "1", 5), {})
    graph.apply(change(model, "1", 7, title="stale"), {})
    assert not sandbox.snapshot().nodes


def test_a_retraction_sees_a_record_that_relied_on_the_value_meanwhile(sandbox, model, graph):
    graph.apply(change(model, "1", 1, author="ann", author_name="Ann"), {})
    same_value = writing(model, change(model, "2", 2, author="ann", author_name="Ann"))
    race(sandbox, same_value, lambda: graph.apply(change(model, "1", 3), {}))
    assert sandbox.query("MATCH (a:Author) RETURN a.name AS name") == [{"name": "Ann"}]


def test_a_retraction_takes_no_value_from_a_record_that_goes_meanwhile(sandbox, model, graph):
    for key, name in ("1", None), ("2", "Older"), ("3", "Newer"):
        graph.apply(change(model, key, int(key), author="ann", author_name=name), {})
    race(sandbox, writing(model, change(model, "2", 4)), lambda: graph.apply(change(model, "3", 5), {}))
    assert sandbox.query("MATCH (a:Author) RETURN a.name AS name") == [{"name": None}]
