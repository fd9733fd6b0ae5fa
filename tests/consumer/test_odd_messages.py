"""No message can block a partition, and no bug in graphfeed is blamed on a record."""

import pytest

from graphfeed.graph.plan.plan import Plan
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import HEADER, Envelope, Event, pack
from tests.support import ARTICLES, NEWS, article

IDS = "MATCH (a:Article) RETURN a.id"


@pytest.mark.parametrize("key", ["\x01" * 1400, "\x01" * 3990, '"\\' * 1990], ids=["1,400", "3,990", "quotes"])
def test_a_record_whose_key_grows_in_json_is_rejected_fixed_and_deleted(site, key):
    site.news().load([article(key, year="never"), article("other")])
    assert (site.column(IDS), len(site.letters())) == (["other"], 1)
    site.load([article(key, 2, readers=["kim"])])
    assert (site.edges("CAN_READ"), site.letters()) == ([("kim", key)], [])
    site.load([article(key, 3, removed=True)])
    assert site.column(IDS) == ["other"]
    site.command("verify")


def test_keys_and_sequence_numbers_that_no_producer_sends_are_dead_letters(site):
    site.news(ARTICLES.replace("key: id", "key: [id, year]")).load([article(1, year=1)])
    keys = ["", "7", "[1]", '["a", "b"]', '["a", 1, 2]', f'["a", {2**70}]', "[{}, 1]", f'["{"x" * 20_000}", 1]']
    sent = [(key, 5) for key in keys] + [('["a", 1]', 2**64 - 1), ('["a", 1]', -1)]
    kafka = Cluster(site.project).producer()
    for key, sequence in sent:
        envelope = pack(Envelope(1, Event.DELETE, sequence, 0, None, "elsewhere"))
        kafka.produce(site.project.topic("articles"), None, key, headers=[(HEADER, envelope)])
    kafka.flush()

    assert site.load([article(2, year=1)])["rejected"] == len(sent)
    assert site.column(IDS) == ["1", "2"]


def test_a_type_error_in_the_planner_is_no_dead_letter(site, monkeypatch):
    site.news().produce([article(1)])
    monkeypatch.setattr(Plan, "__init__", lambda *_: None + 1)
    with pytest.raises(TypeError):
        site.consume()
    assert site.letters() == []


def test_each_message_is_counted_under_one_outcome(site):
    site.news()
    for record in article(1), article(1, 2), article(2), article(2, 2, year="never"), article(3, author="x" * 9000):
        site.produce([record])
    counts = site.consume()
    assert (counts.pop("read"), counts.total()) == (5, 5)
    assert (counts["created"], counts["withheld"], counts["rejected"]) == (2, 1, 1)


def test_a_placeholder_is_no_label(offline):
    offline.news(consumer=NEWS.replace("node: Article", 'node: "{{type}}"'))
    refusal = offline.command("check", status=2).stderr
    assert "consumers/news.yaml:4" in refusal
    assert "labels" in refusal


def test_a_json_number_stays_a_number_while_its_record_waits(site):
    producer = "file: items.jsonl\nkey: id\ndecimal_mark: ','\nfields: {id: string, size: float, year: YEAR}"
    site.producer("items", producer.replace("YEAR", "int"))
    site.consumer("items", "map: {items: {node: Item, set: [size]}}")
    twice = '{"id": "twice", "size": 2}\n{"id": "twice", "size": 1.200}\n'
    site.write("items.jsonl", twice + '{"id": "rejected", "size": 1.200, "year": "soon"}\n')
    site.load(name="items")
    site.write("items.jsonl", twice)
    site.producer(
        "items", producer.replace("YEAR", "string").replace("year", "when").replace("string}", "{path: year}}")
    )
    site.load(name="items")
    assert site.column("MATCH (n:Item) RETURN [n.id, n.size]") == [["rejected", 1.2], ["twice", 1.2]]
