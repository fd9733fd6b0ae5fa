"""Our topics in a schema registry."""

import json
import ssl
from contextlib import closing
from datetime import UTC, date, datetime

import pytest
import trustme

from graphfeed.avro.registry import Registry
from graphfeed.errors import BadRecord, GraphfeedError
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.scan import scan
from tests.avro.registry import StandIn, confluent_reads
from tests.support import ARTICLES, article, wait_for

TITLES = "MATCH (a:Article) RETURN a.title"
TYPED = """
file: articles.jsonl
key: id
fields:
  id: int
  at: timestamp
  day: date
  price: decimal
  extra: json
  tags: {many: true}
  by: {fields: {name: string, score: float}}
"""


def values(site):
    cluster = Cluster(site.project)
    ends = cluster.ends(cluster.layout(site.project.topic("articles"))[1])
    return {message.key(): message.value() for messages in scan(cluster, {}, ends) for message in messages}


def test_confluents_deserializer_reads_our_messages(site, registry):
    site.producer("articles", TYPED)
    record = {"id": 7, "at": "2024-06-03T10:00:00Z", "day": "2024-06-03", "price": "1.10", "extra": {"a": 1}}
    site.produce([record | {"tags": ["x"], "by": {"name": "kim"}}])

    topic, value = site.project.topic("articles"), values(site)[b"7"]
    assert (registry.subjects, value[:5]) == ({f"{topic}-value": [1]}, b"\0\0\0\0\1")
    assert confluent_reads(registry.url, topic, value) == {
        "id": 7,
        "at": datetime(2024, 6, 3, 10, tzinfo=UTC),
        "day": date(2024, 6, 3),
        "price": "1.10",
        "extra": '{"a":1}',
        "tags": ["x"],
        "by": {"name": "kim", "score": None},
    }


def test_a_registry_is_adopted_and_left_and_consumers_never_ask_it(site, registry, monkeypatch):
    for number, url in enumerate(["", registry.url, ""]):
        monkeypatch.setenv("SCHEMA_REGISTRY_URL", url)
        site.news().produce([article(number)])
    assert [value[0] for _, value in sorted(values(site).items())] == [0xC3, 0, 0xC3]

    monkeypatch.setenv("SCHEMA_REGISTRY_URL", registry.url)
    registry.status, asked = 503, len(registry.server.asked)
    site.consume()
    assert site.column(TITLES) == ["Title 0", "Title 1", "Title 2"]
    assert (len(registry.server.asked), site.letters()) == (asked, [])


def test_a_producer_waits_out_an_outage(site, registry):
    site.news().records([article(1)])
    registry.status = 503
    process = site.start("produce", "--once")
    wait_for(lambda: len(registry.server.asked) > 1)
    registry.status = None

    assert process.wait(60) == 0
    assert "the schema registry answered 503; trying again" in process.output()
    assert (list(values(site)), site.letters()) == ([b"1"], [])


def test_a_registry_that_lost_its_ids_cannot_garble_stored_messages(site, registry):
    site.news().produce([article(1)])
    registry.schemas.clear()
    site.news(ARTICLES.replace("  id: string\n", "  first: string\n  id: string\n"))
    with pytest.raises(GraphfeedError, match="an id that stored messages use for another"):
        site.produce()
    site.consume()
    assert site.column(TITLES) == ["Title 1"]


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (409, "relax the compatibility of the subject t-value"),
        (401, "refused the login"),
        (404, "Confluent-compatible"),
    ],
)
def test_a_refusal_says_what_to_do(bench, status, message):
    stand_in = StandIn(bench)
    stand_in.status = status
    registry = Registry({"SCHEMA_REGISTRY_URL": stand_in.url}, bench.folder)
    with closing(registry), pytest.raises(GraphfeedError, match=message):
        registry.register("t", {})


def test_a_wrong_path_rejects_no_record_and_an_unknown_id_is_asked_for_once(bench):
    stand_in = StandIn(bench)
    with closing(Registry({"SCHEMA_REGISTRY_URL": f"{stand_in.url}/wrong"}, bench.folder)) as registry:
        with pytest.raises(GraphfeedError, match="SCHEMA_REGISTRY_URL") as raised:
            registry.decode(b"\0\0\0\0\1")
        assert not isinstance(raised.value, BadRecord)
    with closing(Registry({"SCHEMA_REGISTRY_URL": stand_in.url}, bench.folder)) as registry:
        for _ in range(3):
            with pytest.raises(BadRecord, match="schema 1, which the schema registry does not have"):
                registry.decode(b"\0\0\0\0\1")
    assert len(stand_in.server.asked) == 2


def test_a_registry_behind_tls_and_a_login(bench):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(bench.folder / "ca.pem")
    stand_in = StandIn(bench, tls)
    stand_in.login, stand_in.schemas = b"feeder:p@ss", [{"schema": json.dumps("string")}]
    variables = {"SCHEMA_REGISTRY_URL": stand_in.url.replace("//", "//feeder:p%40ss@")}

    message = "not trusted; name the PEM file of its certificate authority"
    with closing(Registry(variables, bench.folder)) as registry, pytest.raises(GraphfeedError, match=message):
        registry.decode(b"\0\0\0\0\1\2a")
    with closing(Registry(variables | {"SCHEMA_REGISTRY_CA": "ca.pem"}, bench.folder)) as registry:
        assert registry.decode(b"\0\0\0\0\1\2a") == "a"
