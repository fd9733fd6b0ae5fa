"""A producer notices that one of its topics was lost, and fills it again."""

import pytest

from graphfeed.errors import SourceError
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.state import ProducerState, read_state
from tests.flow.test_producing import LISTING, articles, keys_on_the_topic
from tests.support import wait_for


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
    assert state(site).whole
    lose(site, "articles")
    (site.folder / "articles.jsonl").unlink()
    with pytest.raises(SourceError):
        site.produce()
    assert not state(site).whole
    site.produce([])
    assert not state(site).whole
    site.produce(articles(range(2)))
    assert state(site).whole


def test_a_running_producer_fills_its_lost_topic_again(site):
    site.news(LISTING).records(articles(range(3)))
    process = site.start("produce")
    wait_for(lambda: len(keys_on_the_topic(site)) == 3)
    lose(site, "articles")
    wait_for(lambda: len(keys_on_the_topic(site)) == 3, 45)
    assert "was deleted" in process.output()
