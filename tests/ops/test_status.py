"""The commands `status` and `trace`."""

import json
import signal
import socket

import pytest

from graphfeed.errors import SourceError
from graphfeed.kafka.cluster import Cluster
from graphfeed.ops.status import status
from graphfeed.ops.trace import trace
from tests.graph.backends.curiosity.feeding import CONSUMER
from tests.graph.backends.curiosity.standin import Workspace
from tests.graph.test_ownership import LINES, ORDERS, order
from tests.support import NEWS, article, wait_for


def read_status(site):
    found = status(Cluster(site.project), ["articles"], ["news"])
    return found.producers[0], found.consumers[0]


def test_status_follows_a_project_through_its_life_and_changes_nothing(site):
    producer, consumer = read_status(site.news())
    assert (producer.last_poll, consumer.lag, consumer.members, consumer.replay_due) == (None, 0, 0, False)
    assert not [name for name in Cluster(site.project).admin.list_topics().topics if site.sandbox.name in name]
    assert site.column("MATCH (n) RETURN count(n)") == [0]

    site.produce([article(1), article(2), article(3, year="never")])
    producer, consumer = read_status(site)
    assert (producer.dead_letters, producer.last_error, consumer.lag) == (1, None, 3)
    assert producer.last_poll
    assert consumer.behind_seconds > 0

    site.consume()
    consumer = read_status(site)[1]
    assert (consumer.lag, consumer.behind_seconds, consumer.rebuilding) == (0, 0, False)
    assert consumer.newest_loaded

    assert read_status(site.news(consumer=NEWS.replace("TAGGED", "ABOUT")))[1].replay_due
    site.news().consume()
    site.sandbox.empty_graph()
    (site.folder / "articles.jsonl").unlink()
    with pytest.raises(SourceError):
        site.produce()
    producer, consumer = read_status(site)
    assert (consumer.lag, consumer.rebuilding) == (3, True)
    assert "articles.jsonl" in producer.last_error


def test_a_curiosity_consumer_has_a_status_and_a_trace_without_the_graph(site, monkeypatch):
    site.news(consumer=CONSUMER).produce([article(1)])
    with Workspace().serving() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        assert read_status(site)[1].lag == 1
        site.consume()
        consumer = read_status(site)[1]
        assert (consumer.lag, consumer.replay_due, consumer.error) == (0, False, None)
        done = site.command("trace", "1")
        assert "upsert" in done.stdout
        assert "trace reads only Neo4j" in done.stderr
        assert read_status(site.news(consumer=CONSUMER.replace("TAGGED", "ABOUT")))[1].replay_due


def test_watch_prints_json_until_interrupted(site):
    site.news().load([article(1)])
    watching = site.start("status", "--watch", "--json")
    wait_for(lambda: watching.output().count("\n") >= 2)
    watching.send_signal(signal.SIGINT)
    assert watching.wait(30) == 0
    assert json.loads(watching.output().splitlines()[1])["consumers"][0]["lag"] == 0


def test_status_shows_the_rest_while_the_graph_is_down(site):
    site.news().produce([article(1)])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = site.command("status", status=1, NEO4J_URI=f"bolt://127.0.0.1:{closed.getsockname()[1]}")
    assert "cannot reach Neo4j" in done.stderr
    assert done.stdout.splitlines()[-1].split()[:3] == ["news", "0", "1"]


def test_trace_shows_places_messages_dead_letters_nodes_and_edges(site):
    site.news().load([article(0), article(1, title="a\x1b[2Jb", tags=["a"], readers=["kim"])])
    site.load([article(1, 2, year="never")])
    shown = site.command("trace", "1").stdout

    for part in ("upsert", "articles.jsonl:2", "reject", "dead letter of producer articles", "grants are withheld"):
        assert part in shown
    assert '(:Article {id: "1"})-[:TAGGED]->(:Tag {name: "a"})' in shown
    assert "CAN_READ" not in shown
    assert "\x1b" not in shown
    assert "no record has that key" in site.command("trace", "2", status=1).stderr


def test_trace_takes_a_key_of_several_fields_and_shows_children(site):
    site.producer("orders", ORDERS)
    site.consumer("shop", LINES)
    site.load([order(1, ("nut", 2)), order(2, ("nut", 9)), order(3, removed=True)], "orders")
    found = json.loads(site.command("trace", '["north", 1]', "--json").stdout)

    assert found["record"]["lines"][0]["sku"] == "nut"
    graph = found["graphs"]["shop"]
    assert [node["labels"] for node in graph["nodes"]] == [["Order"], ["Line"]]
    assert [(edge["type"], edge["properties"]) for edge in graph["edges"]] == [("HAS", {}), ("OF", {"amount": 2})]
    (deleted,) = trace(Cluster(site.project), '["north", "3"]', ["orders"], ["shop"])
    assert (deleted.messages[0].event, deleted.graphs["shop"].state) == ("delete", "deleted")
