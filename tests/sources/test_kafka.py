"""Another team's Avro topic, written with Confluent's serializer."""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.serialization import MessageField

from graphfeed.errors import ProjectError, SourceError
from graphfeed.formats.objects import Objects
from graphfeed.ops import check
from tests.avro.registry import Team, registry_fixture  # noqa: F401
from tests.sources.http.mock_http import bench_fixture  # noqa: F401
from tests.support import wait_for

TITLES = "MATCH (a:Article) RETURN a.title"
FIELDS = "{id: string, n: int, title: string, readers: {many: true}}"
MAPPING = "map: {articles: {node: Article, set: [title], access: {users: readers}}}"


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


@pytest.fixture
def team(site, registry):
    team = Team(site, registry.url)
    write = team.writer(
        record("Article", id="string", n="int", title="string", readers={"type": "array", "items": "string"})
    )
    team.article = lambda id, title, n=1, readers=(): (
        id,
        write({"id": id, "n": n, "title": title, "readers": readers}),
    )
    team.define = lambda more="", fields=FIELDS: site.news(
        f"topic: {team.topic}\nkey: id\nfields: {fields}\n{more}", MAPPING
    )
    team.define()
    return team


def test_paths_reach_logical_types_and_referenced_records(site, team):
    team.client.register_schema("people/v1", Schema(json.dumps(record("x.Person", name="string")), "AVRO"))
    schema = record(
        "Order",
        id={"type": "string", "logicalType": "uuid"},
        at={"type": "long", "logicalType": "timestamp-millis"},
        day=["null", {"type": "int", "logicalType": "date"}],
        total={"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2},
        state={"type": "enum", "name": "State", "symbols": ["OPEN", "PAID"]},
        blob="bytes",
        notes={"type": "map", "values": "long"},
        buyers={"type": "array", "items": "x.Person"},
    )
    write = team.writer(schema, references=[SchemaReference("x.Person", "people/v1", 1)])
    at, id = datetime(2024, 6, 3, 10, tzinfo=UTC), UUID(int=7)
    order = {"id": id, "at": at, "day": date(2024, 6, 3), "total": Decimal("12345678901234567.10"), "state": "PAID"}
    team.send((None, write(order | {"blob": b"\xff\0", "notes": {"a": 1}, "buyers": [{"name": "kim"}]})))
    fields = "{id: string, at: timestamp, day: date, total: decimal, state: string, blob: string, notes: json,"
    team.define(fields=fields + " buyers: {many: true, fields: {name: string}}, first: {path: 'buyers[0].name'}}")
    edges = "edges: [{type: BOUGHT, from: Person, each: buyers, key: {name: name}}]"
    site.consumer(
        "news", f"map: {{articles: {{node: Order, set: [at, day, total, state, blob, notes, first], {edges}}}}}"
    )
    site.load()

    [node] = site.column("MATCH (o:Order) RETURN o {.id, .at, .day, .total, .state, .blob, .notes, .first}")
    assert (node.pop("at").to_native(), node.pop("day").to_native()) == (at, date(2024, 6, 3))
    texts = {"total": "12345678901234567.10", "state": "PAID", "blob": "/wA=", "notes": '{"a":1}', "first": "kim"}
    assert node == {"id": str(id)} | texts
    assert site.edges("BOUGHT") == [("kim", str(id))]


def test_tombstones_delete_by_text_and_avro_keys(site, team):
    team.send(*(team.article(id, id) for id in "abcde"))
    site.load()
    kinds = {"type": "string"}, record("Key", shard="int", id="string")
    plain, whole = (team.writer(kind, MessageField.KEY) for kind in kinds)
    team.send(("a", None), (plain("b"), None), (whole({"shard": 1, "id": "c"}), None), (b"\xff", None))
    team.send(team.article("d", "changed"), ("d", None), ("e", None), team.article("e", "back"))
    site.load()

    assert site.column(TITLES) == ["back"]
    assert ["tombstone's key" in letter.reason for letter in site.letters()] == [True]


def test_an_unreadable_message_is_a_dead_letter_and_revokes_grants(site, team):
    team.send(*(team.article(id, id, readers=["kim"]) for id in "abcde"))
    site.load()
    good = team.article("c", "long enough")[1]
    team.send(("a", b"{}"), ("b", b"\0\0\0\0\x63"), ("c", good[:-3]), ("d", good + b"!"), (None, b"junk"))
    assert site.produce()["rejected"] == 5
    site.consume()

    reasons = {letter.key: letter.reason for letter in site.letters()}
    for key, part in {
        "a": "not Avro",
        "b": "schema 99",
        "c": "cannot be read",
        "d": "longer",
        None: "not Avro",
    }.items():
        assert part in reasons[key]
    assert all(letter.place.startswith(f"{team.topic} partition ") for letter in site.letters())
    assert site.edges("CAN_READ") == [("kim", "e")]
    team.send(team.article("a", "fixed"))
    site.produce()
    assert len(site.letters()) == 4


def test_only_committed_messages_are_read_and_each_once(site, team):
    kafka = team.cluster.producer(f"{team.topic}-writer")
    kafka.init_transactions(20)
    for id, end in (("committed", kafka.commit_transaction), ("aborted", kafka.abort_transaction), ("open", int)):
        kafka.begin_transaction()
        team.send(team.article(id, id), through=kafka)
        end(20)
    site.load()
    assert site.column(TITLES) == ["committed"]

    kafka.commit_transaction(20)
    assert wait_for(lambda: site.produce()["read"]) == 1
    assert site.produce()["read"] == 0


def test_reading_again_never_passes_through_history(site, team):
    team.send(team.article("a", "first", readers=["kim"]), team.article("gone", "gone"))
    site.produce()
    team.send(*(team.article(f"n{n}", "filler") for n in range(4500)), team.article("a", "last"), ("gone", None))
    site.produce()

    counts = site.produce(full=True)
    assert (counts["read"], counts["sent"], counts["deleted"]) == (4502, 0, 0)


def test_the_highest_version_wins_and_a_stale_message_hides_no_delete(site, team):
    team.define("version: n")
    team.send(team.article("a", "new", 5), team.article("a", "stale", 3), team.article("b", "b", 5))
    site.produce()
    team.send(("b", None), team.article("b", "stale", 3))
    site.load()
    assert site.column(TITLES) == ["new"]


def test_a_gap_is_reported_until_a_full_read(site, team):
    team.send(team.article("a", "read"))
    site.produce()
    team.send(team.article("a", "lost"))
    team.forget()
    team.send(team.article("b", "kept"))
    with pytest.raises(SourceError, match=r"partition \d: offsets 1 to 1 are gone unread; .* --full"):
        site.produce()

    site.produce(full=True)
    site.load()
    assert site.column(TITLES) == ["kept", "read"]


def test_a_full_read_can_delete_what_the_topic_no_longer_holds(site, team):
    team.define("delete_missing: true")
    team.send(team.article("a", "dropped"))
    site.produce()
    team.forget()
    team.send(team.article("b", "kept"))
    site.load()
    assert site.column(TITLES) == ["dropped", "kept"]

    site.produce(full=True)
    site.consume()
    assert site.column(TITLES) == ["kept"]


def test_run_follows_the_topic_and_waits_out_the_registry(site, team, registry):
    team.send(team.article("a", "first"))
    process = site.start("run")
    wait_for(lambda: site.column(TITLES) == ["first"])
    value = team.writer(record("Article", title="string", id="string"))({"id": "a", "title": "second"})
    registry.status = 503
    team.send(("a", value))
    wait_for(lambda: "the schema registry answered 503; trying again" in process.output(), 20)
    registry.status = None

    wait_for(lambda: site.column(TITLES) == ["second"], 20)
    process.terminate()
    assert (process.wait(30), site.letters()) == (0, [])


def test_config_errors_are_explained(site, team, monkeypatch):
    team.define("records: items")
    with pytest.raises(ProjectError, match=r"articles.yaml:4: .*`records` has no use"):
        check.check(site.project, ["articles"])
    team.topic += "-typo"
    team.define()
    with pytest.raises(SourceError, match="does not exist; check `topic:`"):
        site.produce()
    monkeypatch.delenv("SCHEMA_REGISTRY_URL")
    with pytest.raises(ProjectError, match="SCHEMA_REGISTRY_URL is not set"):
        site.produce()


def test_a_schema_that_is_a_union_of_references(site, team):
    kinds = [record("x.A", id="string", title="string"), record("x.B", n="int", id="string", title="string")]
    for kind in kinds:
        team.client.register_schema(kind["name"], Schema(json.dumps(kind), "AVRO"))
    references = [SchemaReference(kind["name"], kind["name"], 1) for kind in kinds]
    number = team.client.register_schema("either", Schema('["x.A", "x.B"]', "AVRO", references))
    for kind, id in zip(kinds, "ab", strict=True):
        body = io.BytesIO()
        fastavro.schemaless_writer(body, kinds, (kind["name"], {"id": id, "n": 1, "title": id.upper()}))
        team.send((id, b"\0" + number.to_bytes(4, "big") + body.getvalue()))
    site.load()

    assert site.column(TITLES) == ["A", "B"]


def test_large_messages_are_decoded_a_few_at_a_time(site, team, monkeypatch):
    team.send(*(team.article(str(n), "t" * 500_000) for n in range(24)))
    decoded, batch = [], Objects.batch
    monkeypatch.setattr(Objects, "batch", lambda *given: decoded.append(len(given[1])) or batch(*given))

    assert site.produce()["sent"] == 24
    assert max(decoded) <= 5


def test_a_tombstone_deletes_no_other_record_where_messages_have_keys_of_their_own(site, team):
    team.send(("b", team.article("a", "first")[1]), ("c", team.article("b", "second")[1]), ("b", None))
    site.load()

    assert site.column(TITLES) == ["first", "second"]
    assert ["names no record" in letter.reason for letter in site.letters()] == [True]
