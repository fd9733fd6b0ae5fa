"""A server that is not there, or a setting that is wrong, gives one clear message."""

import pytest

from graphfeed.errors import GraphfeedError, ProjectError
from graphfeed.graph.backends.registry import connect_neo4j
from graphfeed.kafka.cluster import Cluster
from tests.cli.in_process import call
from tests.security.failing import closed_ports, failure, failures
from tests.support import article


def test_kafka_is_unreachable(site):
    site.news().records([article(1)])
    address = f"127.0.0.1:{closed_ports(1)[0]}"
    for line in failures(site, ["run", "produce", "consume"], KAFKA_BOOTSTRAP_SERVERS=address):
        assert f"cannot reach Kafka at {address}: " in line
        assert "Connection refused; check KAFKA_BOOTSTRAP_SERVERS" in line


def test_neo4j_is_unreachable(site):
    site.news().records([article(1)])
    uri = f"neo4j://127.0.0.1:{closed_ports(1)[0]}"
    for line in failures(site, ["run", "consume", "query"], NEO4J_URI=uri):
        assert f"cannot reach Neo4j at {uri}; check NEO4J_URI" in line


def test_a_variable_is_missing(offline):
    offline.news().write("graphfeed.yaml", "name: site\nkafka:\n  sasl.password: ${FEEDER_PASSWORD}\n")
    for command in ("run", "produce", "consume", "query"):
        line = failure(call, offline, command, status=2)
        assert "graphfeed.yaml:3: the variable FEEDER_PASSWORD is not set; export it, or put it in .env" in line


def test_no_server_is_named(offline):
    lines = [failure(call, offline.news(), command, status=1) for command in ("produce", "consume", "query")]
    for line, name in zip(lines, ["KAFKA_BOOTSTRAP_SERVERS"] * 2 + ["NEO4J_URI"], strict=True):
        assert f"{name} is not set, and the local stack is down" in line


@pytest.mark.parametrize("key", ["enable.auto.commit", "topic.acks", "isolation.level", "group.instance.id"])
def test_a_setting_that_would_break_a_guarantee_is_refused(offline, key):
    offline.write("graphfeed.yaml", f"name: site\nkafka:\n  linger.ms: 5\n  {key}: 1\n")
    with pytest.raises(ProjectError, match=f"graphfeed.yaml:4: graphfeed sets `{key}` itself, because"):
        _ = offline.project


def test_a_setting_that_the_client_lacks_is_named(site):
    site.write("graphfeed.yaml", "name: site\nkafka: {sasl.pasword: s3cr3t}\n")
    with pytest.raises(ProjectError, match=r'No such configuration property: "sasl\.pasword"; check'):
        Cluster(site.project)


def test_what_secures_named_servers_is_not_sent_to_the_local_ones(site, graphfeed_servers, monkeypatch):
    if graphfeed_servers.stack is None:
        pytest.skip("the servers are containers, not a local stack")
    site.write("graphfeed.yaml", "name: site\nkafka: {security.protocol: SASL_SSL}\nneo4j: {ca: ca.pem}\n")
    monkeypatch.setenv("GRAPHFEED_HOME", str(graphfeed_servers.stack.folder.parent))
    for name in ("KAFKA_BOOTSTRAP_SERVERS", "NEO4J_URI", "NEO4J_PASSWORD"):
        monkeypatch.delenv(name)
    assert site.news().load([article(1)])["read"] == 1


@pytest.mark.parametrize(
    ("connect", "name", "start"),
    [(Cluster, "KAFKA_BOOTSTRAP_SERVERS", ""), (connect_neo4j, "NEO4J_URI", "neo4j://")],
)
def test_credentials_in_an_address_are_refused_and_not_shown(offline, monkeypatch, connect, name, start):
    monkeypatch.setenv(name, f"{start}feeder:s3cr3t@127.0.0.1:{closed_ports(1)[0]}")
    with pytest.raises(GraphfeedError, match=f"{name} cannot hold credentials; put them in") as raised:
        connect(offline.project)
    assert "s3cr3t" not in str(raised.value)
