"""Offsets are committed after the graph, so nothing is lost or doubled, whatever happens between the two commits."""

import os
import signal
import threading
import time
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.consumer.partition_buffer import PartitionBuffer
from graphfeed.consumer.readers import TopicReader
from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends.neo4j.bookkeeping import Bookkeeping
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.scan import scan
from graphfeed.runtime.jobs import Job
from graphfeed.util.tally import Tally
from tests.support import ARTICLES, article, wait_for

COUNT = "MATCH (a:Article) RETURN count(a)"
QUICK = "name: site\npartitions: 2\nkafka: {session.timeout.ms: 2000, max.poll.interval.ms: 3000}"


def records(count, version=1):
    return [article(n, version, author=f"u{n % 7}", tags=[f"v{version}", f"t{n % 5}"]) for n in range(count)]


def offsets(site):
    """The sums of the group's offsets, the graph's, and the topic's ends."""
    cluster = Cluster(site.project)
    partitions = topics.ensure(cluster, ["articles"])["articles"].partitions
    committed = sum(cluster.committed(site.project.group("news"), partitions).values())
    return committed, sum(site.column("MATCH (p:_Progress) RETURN p.offset")), sum(cluster.ends(partitions).values())


def assert_loaded(site, count, version=1):
    assert site.column(COUNT) == [count]
    assert site.column("MATCH (a:Article) RETURN DISTINCT a.version") == [version]
    assert site.edges("TAGGED") == sorted((r["id"], tag) for r in records(count, version) for tag in r["tags"])
    assert site.column("MATCH (a:Author) RETURN count(a)") == [7]
    assert len(site.edges("WROTE")) == count
    assert site.letters() == []


def test_a_kill_between_the_graph_commit_and_the_offset_commit(site):
    site.news().write("graphfeed.yaml", QUICK)
    site.produce(records(50))
    die = """
        import os
        from graphfeed.consumer.partition_buffer import PartitionBuffer
        PartitionBuffer.finish = lambda *_: os.kill(os.getpid(), 9)
    """
    assert site.start("consume", "--once", code=die).wait(90) == -signal.SIGKILL
    committed, loaded, _ = offsets(site)
    assert committed == 0 < loaded

    site.consume()
    assert_loaded(site, 50)
    assert len(set(offsets(site))) == 1


def fail_the_graph_commit(site, monkeypatch):
    site.news().produce(records(50))
    with monkeypatch.context() as patch:

        def fail(*_):
            raise GraphfeedError("the commit failed")

        patch.setattr(Bookkeeping, "advance", fail)
        with pytest.raises(GraphfeedError, match="the commit failed"):
            site.consume()
    assert site.column(COUNT) == [0]
    assert offsets(site)[:2] == (0, 0), "an offset is ahead of the graph"


def test_a_failed_graph_commit_moves_no_offset(site, monkeypatch):
    fail_the_graph_commit(site, monkeypatch)
    site.consume()
    assert_loaded(site, 50)


def test_committing_offsets_first_would_be_caught(site, monkeypatch):
    start = TopicReader.__init__

    def start_committing_first(reader, *arguments, **options):
        start(reader, *arguments, **options)
        take = reader.buffer.take

        def take_and_store_offsets(**options):
            if batch := take(**options):
                reader.store_offsets({partition: end for partition, (_, end) in batch.ranges.items()})
            return batch

        reader.buffer.take = take_and_store_offsets

    monkeypatch.setattr(TopicReader, "__init__", start_committing_first)
    with pytest.raises(AssertionError, match="ahead of the graph"):
        fail_the_graph_commit(site, monkeypatch)


def test_a_member_that_joins_between_the_two_commits_changes_nothing(site, monkeypatch):
    site.news().write("graphfeed.yaml", QUICK)
    site.produce(records(50))
    finish, joined = PartitionBuffer.finish, []

    def join_first(buffer, batch):
        if not joined:
            joined.append(site.start("consume", "--once"))
            wait_for(lambda: Cluster(site.project).members(site.project.group("news")) == 2 or joined[0].poll() == 0)
        return finish(buffer, batch)

    monkeypatch.setattr(PartitionBuffer, "finish", join_first)
    site.consume()
    assert joined[0].wait(90) == 0
    assert "updated" not in joined[0].output()
    assert_loaded(site, 50)


def test_a_graph_that_stalls_past_the_poll_interval_keeps_its_member(site, monkeypatch):
    # With batches this small, 700 records fill the buffer, so the reader has to pause.
    monkeypatch.setattr("graphfeed.consumer.partition_buffer.BATCH_MESSAGES", 100)
    site.news().write("graphfeed.yaml", QUICK)
    site.load(records(7))
    stop, tally, cluster = threading.Event(), Tally(), Cluster(site.project)
    consumer = threading.Thread(target=Job("consumer", "news").perform, args=(site.project, stop, tally))
    consumer.start()
    try:
        wait_for(lambda: tally.ready)
        with site.sandbox.driver.session() as session, session.begin_transaction() as lock:
            lock.run("MATCH (p:_Progress) SET p.offset = p.offset").consume()
            site.produce(records(700, 2))
            for _ in range(10):
                time.sleep(0.5)
                assert cluster.members(site.project.group("news")) == 1
        wait_for(lambda: site.column("MATCH (a:Article {version: 2}) RETURN count(a)") == [700])
    finally:
        stop.set()
        consumer.join()
    assert_loaded(site, 700, 2)


def test_a_frozen_consumer_that_wakes_leaves_the_newer_version(site):
    site.news().write("graphfeed.yaml", QUICK)
    site.produce(records(50))
    freeze_after_reading = """
        import os, signal, threading
        from graphfeed.graph.backends.neo4j.write import PlannedWrite
        carry_out, once = PlannedWrite.carry_out, threading.Lock()
        def frozen(write):
            if write.plan.deltas and once.acquire(False):
                print("freezing", flush=True)
                os.kill(os.getpid(), signal.SIGSTOP)
            carry_out(write)
        PlannedWrite.carry_out = frozen
    """
    frozen = site.start("consume", "--once", code=freeze_after_reading)
    wait_for(lambda: "freezing" in frozen.output())
    site.load([*records(40, 2), *(article(n, 2, removed=True) for n in range(40, 50))])
    os.kill(frozen.pid, signal.SIGCONT)

    assert frozen.wait(90) == 0
    assert_loaded(site, 40, 2)


def test_an_emptied_or_restored_graph_catches_up_under_a_running_consumer(site):
    site.news().load(records(50))
    nodes = site.sandbox.query("MATCH (n) RETURN elementId(n) AS id, labels(n)[0] AS label, properties(n) AS values")
    edges = site.sandbox.query("MATCH (a)-[e]->(b) RETURN elementId(a) AS a, type(e) AS type, elementId(b) AS b")
    site.load(records(60, 2))
    consumer = site.start("consume")
    wait_for(lambda: Cluster(site.project).members(site.project.group("news")))

    def caught_up():
        return site.column("MATCH (a:Article {version: 2}) RETURN count(a)") == [60]

    restore = """
        CALL { MATCH (n) DETACH DELETE n }
        UNWIND $nodes AS row CREATE (n:$(row.label)) SET n = row.values WITH collect([row.id, n]) AS made
        UNWIND $edges AS row
        WITH row, [m IN made WHERE m[0] = row.a][0][1] AS a, [m IN made WHERE m[0] = row.b][0][1] AS b
        CREATE (a)-[:$(row.type)]->(b)"""
    for statement in (restore, "MATCH (n) DETACH DELETE n"):
        site.sandbox.driver.execute_query(statement, nodes=nodes, edges=edges)
        wait_for(caught_up)
        assert_loaded(site, 60, 2)
    consumer.send_signal(signal.SIGINT)
    assert consumer.wait(60) == 0
    assert Cluster(site.project).members(site.project.group("news")) == 0


def test_a_topic_that_the_broker_has_compacted_rebuilds_the_same_graph(site):
    site.news().load([article(n, tags=["old"], readers=["kim"]) for n in range(40)])
    site.load([*records(30, 2), article(30, 2, year="rejected"), *(article(n, 2, removed=True) for n in range(31, 40))])
    expected, cluster = site.sandbox.snapshot(), Cluster(site.project)
    topic = topics.ensure(cluster, ["articles"])["articles"]
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    entries = [ConfigEntry(*entry, incremental_operation=AlterConfigOpType.SET) for entry in eager.items()]
    resource = ConfigResource("topic", topic.name, incremental_configs=entries)
    cluster.admin.incremental_alter_configs([resource])[resource].result()

    def compacted():
        site.produce([article(f"roll{n}", time.time_ns(), removed=True) for n in range(8)])
        messages = [each for some in scan(cluster, {}, cluster.ends(topic.partitions)) for each in some]
        return len([each for each in messages if not each.key().startswith(b"roll")]) == 41

    wait_for(compacted)
    site.sandbox.empty_graph()
    site.consume()
    assert site.sandbox.snapshot() == expected
    assert site.column("MATCH (a:Article {id: '30'}) RETURN [a.version, COUNT { ()-[:CAN_READ]->(a) }]") == [[1, 0]]


def test_keys_that_move_to_new_partitions_keep_their_order(site):
    site.news().produce(records(50))
    cluster = Cluster(site.project)
    name = site.project.topic("articles")
    cluster.admin.create_partitions([NewPartitions(name, 5)])[name].result()
    wait_for(lambda: len(topics.describe(cluster, [name])[name].partitions) == 5)
    site.load(records(50, 2))
    assert_loaded(site, 50, 2)


@pytest.mark.parametrize(
    ("settings", "fix"),
    [({"cleanup.policy": "delete"}, "cleanup.policy=compact"), ({"cleanup.policy": "compact"}, "delete.retention.ms=")],
)
def test_a_topic_that_would_lose_records_or_deletes_is_refused(site, settings, fix):
    cluster, name = Cluster(site.news().project), site.project.topic("articles")
    cluster.admin.create_topics([NewTopic(name, 1, config=settings)])[name].result()
    wait_for(lambda: name in cluster.admin.list_topics().topics)
    for side in (lambda: site.produce(records(1)), site.consume):
        with pytest.raises(GraphfeedError, match=f"set {fix}"):
            side()


def test_workers_share_authors_and_hubs_without_doubling_them(site):
    site.news(ARTICLES).write("graphfeed.yaml", "name: site\npartitions: 4")
    hubs = [["a", "b"], ["b", "a"]]
    site.produce([article(n, author=f"u{n % 997}", author_name=f"U{n}", tags=hubs[n % 2]) for n in range(15_000)])
    site.command("consume", "--once", "--workers", 3)

    assert site.column("MATCH (n:Author) RETURN count(n)") == [997]
    assert site.column("MATCH (t:Tag) RETURN COUNT { (t)--() }") == [15_000, 15_000]
    assert site.column("MATCH ()-[e:WROTE]->() RETURN count(e)") == [15_000]
    assert site.letters() == []


def test_a_member_that_starts_while_another_loads_sets_no_progress_back(site, monkeypatch):
    site.news().load(records(7))
    with closing(BatchWriter(site.project, "news", threading.Event())) as starting:
        ends = starting.cluster.ends

        def ends_then_load(partitions):
            found = ends(partitions)
            site.load(records(7, 2))
            return found

        monkeypatch.setattr(starting.cluster, "ends", ends_then_load)
        starting.open()
    assert len(set(offsets(site))) == 1


def test_a_gap_in_a_topic_is_reported_and_the_suggested_fix_works(site):
    cluster, name = Cluster(site.news().project), site.project.topic("articles")
    cluster.admin.create_topics([NewTopic(name, 1, config={"retention.ms": "-1"})])[name].result()
    wait_for(lambda: name in cluster.admin.list_topics().topics)
    site.load(records(7))
    site.produce(records(7, 2))
    ends = cluster.ends(topics.ensure(cluster, ["articles"])["articles"].partitions)
    for future in cluster.admin.delete_records([TopicPartition(*each, end) for each, end in ends.items()]).values():
        future.result()
    with pytest.raises(GraphfeedError, match="are gone from"):
        site.consume()

    site.produce(full=True)
    site.replay()
    site.consume()
    assert_loaded(site, 7, 2)
