"""One bad record stops nothing, and nothing about it is lost."""

import json

import pytest

from graphfeed import limits
from graphfeed.avro.codec import Decoder, single_object_prefix
from graphfeed.avro.columnar_encoder import Encoder
from graphfeed.avro.schema import schema_of
from graphfeed.config.project import Project
from graphfeed.errors import BadRecord, Fenced, Flood
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import FORMAT, HEADER, Envelope, Event, pack
from tests.support import ARTICLES, NEWS, article

COUNT = "MATCH (a:Article) RETURN count(a)"


def test_a_reject_revokes_grants_is_reported_once_and_any_fix_restores_them(site):
    good = article(1, readers=["kim"], open=True)
    site.news().load([good])
    site.records([article(2), article(1, 2, year="SECRET", readers=["kim"])])
    done = site.command("run", "--once", status=3)

    assert "articles.jsonl:2" in done.stderr
    assert "SECRET" not in done.stderr + done.stdout
    assert site.column("MATCH (a:Article {id: '1'}) RETURN [a.version, a._public]") == [[1, None]]
    assert site.edges("CAN_READ") == []
    letter = json.loads(site.command("dlq", "list", "--json").stdout)
    assert (letter["key"], letter["place"], letter["values"]["year"]) == ("1", "articles.jsonl:2", "SECRET")
    assert site.produce(full=True)["rejected"] == 0

    site.load([good])
    assert site.edges("CAN_READ") == [("kim", "1")]
    assert site.letters() == []


def test_a_redrive_sends_what_the_definition_now_accepts_and_skips_the_superseded(site):
    dated = ARTICLES.replace("year: int", "year: date")
    site.news(dated).load([article(1, year="03/04/2024"), article(2, year="05/06/2024"), article(3, year="never")])
    site.load([article(2, 2, year="2025-01-01")])
    site.news(dated.replace("year: date", "year: {type: date, format: '%d/%m/%Y'}"))

    assert "1 closed, 1 still rejected" in site.command("dlq", "redrive", status=3).stdout
    site.consume()
    assert site.column("MATCH (a:Article) RETURN toString(a.year)") == ["2024-04-03", "2025-01-01"]
    assert site.command("dlq", "clear").stdout == "1 cleared\n"


def test_one_record_without_an_author_and_two_with_huge_keys(site):
    records = [article(n, author="ann" if n else None) for n in range(500)]
    assert site.news().produce([*records, article("k" * 9000), article("x", tags=["t" * 9000])])["rejected"] == 1
    assert site.consume()["rejected"] == 1

    assert (site.column(COUNT), len(site.edges("WROTE"))) == ([500], 499)
    assert [(each.side, each.place) for each in site.letters()] == [
        ("producer", "articles.jsonl:501"),
        ("consumer", "articles.jsonl:502"),
    ]


def test_a_large_record_loads_and_one_past_the_limit_is_a_dead_letter_without_values(site):
    site.news().load([article(1, title="a " * 550_000), article(2, title="a" * (limits.RECORD_BYTES + 1)), article(3)])
    assert site.column("MATCH (a:Article) RETURN size(a.title)") == [7, 1_100_000]
    (letter,) = site.letters()
    assert (letter.place, letter.values) == ("articles.jsonl:2", None)


def test_a_record_that_the_graph_refuses_loses_its_grants_until_it_is_redriven(site):
    site.sandbox.query("CREATE CONSTRAINT titles FOR (a:Article) REQUIRE a.title IS UNIQUE")
    site.news().load([article(n, readers=["kim"]) for n in range(4)])
    site.load([article(n, 2, title="Title 0", readers=["lee"]) for n in (1, 2)])
    assert site.edges("CAN_READ") == [("kim", "0"), ("kim", "3")]

    site.load([article(2, 3)])
    assert [letter.key for letter in site.letters()] == ["1"]
    site.command("dlq", "redrive", status=3)
    site.sandbox.query("DROP CONSTRAINT titles")
    site.command("dlq", "redrive")
    assert site.edges("CAN_READ") == [("kim", "0"), ("kim", "3"), ("lee", "1")]
    assert site.letters() == []


def test_bytes_that_are_not_avro_become_dead_letters(site):
    site.news().produce([article(1)])
    kafka, topic = Cluster(site.project).producer(), site.project.topic("articles")
    header = [(HEADER, pack(Envelope(FORMAT, Event.UPSERT, 1, 0, None, "nowhere")))]
    kafka.produce(topic, b"junk", b"plain", partition=0)
    kafka.produce(topic, b"\xc3\x01unknown!", b"unknown", headers=header)
    kafka.flush()

    assert site.load([article(1), article(2)])["rejected"] == 2
    assert site.column(COUNT) == [2]
    assert sorted(letter.key for letter in site.letters()) == ["plain", "unknown"]


def test_a_damaged_value_does_not_shift_its_neighbours(offline):
    schema = schema_of("p", "articles", offline.news().project.contract("articles"))
    columns = [["a", "b", "c"], *([[] if field["default"] == [] else None] * 3 for field in schema["fields"][1:])]
    first, second, third = Encoder(schema, single_object_prefix(schema)).encode(columns)
    for damaged in (second[:-2], second + b"\0", second + third):
        records = Decoder(schema, lambda _: schema).decode([first, damaged, third])
        assert [each if isinstance(each, BadRecord) else each["id"] for each in records][::2] == ["a", "c"]
        assert isinstance(records[1], BadRecord)


def test_a_flood_stops_the_producer_and_the_fixed_type_is_then_accepted(site):
    with pytest.raises(Flood, match=r"articles\.jsonl:150"):
        site.news().produce([article(n, year="MMXXIV") for n in range(150)])
    site.news(ARTICLES.replace("year: int", "year: string")).load()
    assert (site.column(COUNT), site.letters()) == ([150], [])


def test_a_flood_stops_the_consumer(site):
    site.write("graphfeed.yaml", "name: site\npartitions: 1")
    site.news(consumer=NEWS).produce([article(1)])
    kafka = Cluster(site.project).producer()
    for number in range(120):
        kafka.produce(site.project.topic("articles"), b"junk", str(number))
    kafka.flush()
    with pytest.raises(Flood, match="dlq redrive"):
        site.consume()


def test_a_label_that_another_project_keys_differently_is_named(site, caplog):
    site.news().load([article(1, author="ann")])
    mapping = {"node": "Author", "set": {"login": "author"}}
    producers = {"articles": site.folder / "producers/articles.yaml"}
    other = Project("other", producers, {"other": {"map": {"articles": mapping}}}, folder=site.folder)

    with pytest.raises(Fenced, match="keys Author in another way, by login"):
        site.sandbox.consume(other)

    # A constraint can outlive the consumer that made it.
    site.sandbox.query("MATCH (c:_Consumer) DELETE c")
    assert site.sandbox.consume(other).counts["rejected"] == 1
    assert "another mapping has keyed Author by ['login']" in caplog.text
    assert "another `Author` node has the same `login`" in caplog.text
    assert "ann" not in caplog.text
