"""A producer notices that one of its topics was lost, and fills it again."""

import os
import shutil
import time

import pytest

from graphfeed.errors import SourceError
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.state import ProducerState, read_state
from tests.producer.test_producing import LISTING, articles, envelopes, keys_on_the_topic
from tests.support import ARTICLES, article, wait_for

DAY = 24 * 3600 * 10**9


def lose(site, *suffixes):
    cluster, names = Cluster(site.project), [f"{site.project.name}.{suffix}" for suffix in suffixes]
    before = [cluster.layout(name) for name in names]
    for future in cluster.admin.delete_topics(names).values():
        future.result()
    wait_for(lambda: all(cluster.layout(name) != old for name, old in zip(names, before, strict=True)))


def stored(site):
    cluster = Cluster(site.project)
    topics.ensure(cluster, [])
    return read_state(cluster)


def state(site):
    return stored(site).producers.get("articles", ProducerState())


def test_a_new_topic_is_whole_only_after_a_clean_read(site):
    site.news(LISTING).produce(articles(range(3)))
    assert state(site).has_full_read
    lose(site, "articles")
    (site.folder / "articles.jsonl").unlink()
    with pytest.raises(SourceError):
        site.produce()
    assert not state(site).has_full_read
    site.produce([])
    assert not state(site).has_full_read
    site.produce(articles(range(2)))
    assert state(site).has_full_read


def test_a_running_producer_fills_its_lost_topic_again(site):
    site.news(LISTING).records(articles(range(3)))
    process = site.start("produce")
    wait_for(lambda: len(keys_on_the_topic(site)) == 3)
    lose(site, "articles")
    wait_for(lambda: len(keys_on_the_topic(site)) == 3, 45)
    assert "was deleted" in process.output()


def test_a_running_producer_stores_its_schema_in_a_new_state_topic(site):
    site.news().records(articles(range(3)))
    site.start("produce")
    wait_for(lambda: stored(site).schemas)
    lose(site, "_state")
    wait_for(lambda: stored(site).schemas and state(site).has_full_read, 45)


@pytest.mark.parametrize("new_machine", [False, True])
def test_after_a_lost_state_topic_all_messages_can_be_read_and_sequences_keep_rising(site, monkeypatch, new_machine):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda now=time.time_ns: now() + DAY)
        site.news().produce([article(1)])
    if new_machine:
        shutil.rmtree(os.environ["GRAPHFEED_LEDGERS"])
    else:
        site.news(ARTICLES + "  added: string\n").produce([article(2)])
    schemas = stored(site).schemas
    lose(site, "_state")

    assert site.produce(full=True)["sent"] == 0
    assert stored(site).schemas == schemas
    assert site.consume()["rejected"] == 0
    site.load([article(1, 2, title="Later")])
    assert site.column("MATCH (a:Article {id: '1'}) RETURN a.title") == ["Later"]


def test_a_consumer_that_comes_before_the_producer_reads_on_after_a_lost_state_topic(site):
    site.news().produce([article(1)])
    lose(site, "_state")
    assert site.consume()["created"] == 1


def test_sequences_keep_rising_when_all_topics_are_lost_after_a_clock_that_was_ahead(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda now=time.time_ns: now() + DAY)
        site.news().produce([article(1)])
    sequence = state(site).sequence
    lose(site, "articles", "_state", "_dead-letters")
    site.produce()
    assert envelopes(site)[0][1].sequence > sequence


def test_lost_dead_letters_are_opened_again(site):
    site.news().produce([article(1, year="bad"), article(" "), article(2)])
    lose(site, "_dead-letters")
    site.produce()
    assert len(site.letters()) == 2
    assert site.produce(full=True)["rejected"] == 0
