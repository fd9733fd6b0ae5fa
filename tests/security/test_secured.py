"""Kafka behind SASL and TLS, and Neo4j behind TLS with routing and a named database: the real servers."""

import secrets
from contextlib import closing

import pytest
import trustme
from cryptography.hazmat.primitives import serialization as pem

from graphfeed.devstack.local import Stack
from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends.registry import connect_neo4j
from graphfeed.kafka.cluster import Cluster
from graphfeed.testing.servers import Servers
from tests.security.failing import closed_ports, failures
from tests.support import article

PASSWORD = secrets.token_hex(12)
KAFKA = """
controller.quorum.voters=1@127.0.0.1:{0}
listeners=CONTROLLER://127.0.0.1:{0},PLAINTEXT://127.0.0.1:{1},SASL_SSL://127.0.0.1:{2}
advertised.listeners=PLAINTEXT://127.0.0.1:{1},SASL_SSL://127.0.0.1:{2}
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config={module} required user_feeder="{password}";
ssl.keystore.type=PEM
ssl.keystore.location=server.pem
default.replication.factor=2
"""
NEO4J = """
server.bolt.tls_level=REQUIRED
dbms.ssl.policy.bolt.enabled=true
dbms.ssl.policy.bolt.client_auth=NONE
initial.dbms.default_database=newsroom
"""


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The stack, and the variables of a client. The broker has a plain listener too, for the sandbox."""
    stack, authority = Stack(tmp_path_factory.mktemp("secured")), trustme.CA()
    issued, ports = authority.issue_cert("127.0.0.1"), closed_ports(3)
    key = pem.load_pem_private_key(issued.private_key_pem.bytes(), None)
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()
    public = issued.cert_chain_pems[0].bytes().decode()
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    for name, text in {
        "ca.pem": authority.cert_pem.bytes().decode(),
        "kafka/server.pem": private + public,
        "kafka/server.properties.extra": KAFKA.format(*ports, module=module, password=PASSWORD),
        "neo4j/certificates/bolt/private.key": private,
        "neo4j/certificates/bolt/public.crt": public,
        "neo4j/conf/neo4j.conf.extra": NEO4J,
    }.items():
        (stack.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (stack.folder / name).write_text(text)
    stack.up()
    local = stack.variables()
    plain = {
        "KAFKA_BOOTSTRAP_SERVERS": f"127.0.0.1:{ports[1]}",
        "NEO4J_URI": local["NEO4J_URI"].replace("://", "+ssc://"),
    }
    yield (
        Servers(local | plain, stack),
        {
            "KAFKA_BOOTSTRAP_SERVERS": f"127.0.0.1:{ports[2]}",
            "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
            "KAFKA_SASL_MECHANISM": "PLAIN",
            "KAFKA_SASL_USERNAME": "feeder",
            "KAFKA_SASL_PASSWORD": PASSWORD,
            "KAFKA_SSL_CA_LOCATION": "ca.pem",
            "NEO4J_URI": local["NEO4J_URI"].replace("bolt://", "neo4j+s://"),
            "NEO4J_CA": "ca.pem",
            "NEO4J_DATABASE": "newsroom",
        },
    )
    stack.erase()


@pytest.fixture(scope="module")
def graphfeed_servers(secured):
    return secured[0]


@pytest.fixture(autouse=True)
def _client(site, secured, monkeypatch):
    servers, variables = secured
    site.write("ca.pem", (servers.stack.folder / "ca.pem").read_text())
    site.write("graphfeed.yaml", "name: site\npartitions: 1\nreplication: 1\n")
    site.news().records([article(1)])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_run_needs_only_variables(site):
    done = site.command("run", "--once")
    assert "Title 1" in site.command("query", "MATCH (a:Article) RETURN a.title").stdout
    assert PASSWORD not in done.stdout + done.stderr


def test_the_same_settings_can_come_from_the_project_file(site, secured, monkeypatch):
    for name in secured[1].keys() - {"KAFKA_BOOTSTRAP_SERVERS", "NEO4J_URI"}:
        monkeypatch.delenv(name)
    site.write(".env", f"FEEDER_PASSWORD={PASSWORD}\n")
    kafka = "security.protocol: SASL_SSL, ssl.ca.location: ca.pem, sasl.mechanism: PLAIN, sasl.username: feeder"
    kafka += ", sasl.password: '${FEEDER_PASSWORD}', session.timeout.ms: 20000, compression.type: zstd"
    site.write("graphfeed.yaml", f"name: site\nreplication: 1\nneo4j: {{ca: ca.pem}}\nkafka: {{{kafka}}}\n")
    site.load()
    assert site.column("MATCH (a:Article) RETURN a.title") == ["Title 1"]


def test_new_topics_take_the_clusters_replication(site):
    site.write("graphfeed.yaml", "name: site\n")
    with pytest.raises(GraphfeedError, match="replication factor of 2"):
        site.produce()


@pytest.mark.parametrize(
    ("connect", "name", "value", "message"),
    [
        (
            Cluster,
            "KAFKA_SSL_CA_LOCATION",
            "other.pem",
            "certificate of Kafka .* not trusted; .* KAFKA_SSL_CA_LOCATION",
        ),
        (Cluster, "KAFKA_SSL_CA_LOCATION", "absent.pem", "ssl.ca.location"),
        (Cluster, "KAFKA_SASL_PASSWORD", "", "sasl.password must be set"),
        (Cluster, "KAFKA_SASL_MECHANISM", "SCRAM-SHA-512", "refused the login; check KAFKA_SASL_MECHANISM"),
        (connect_neo4j, "NEO4J_CA", "other.pem", "certificate of Neo4j .* not trusted; .* NEO4J_CA"),
        (connect_neo4j, "NEO4J_CA", "", "certificate of Neo4j .* not trusted"),
        (connect_neo4j, "NEO4J_CA", "absent.pem", "absent.pem: not a readable PEM file"),
        (connect_neo4j, "NEO4J_DATABASE", "elsewhere", "no such database; check NEO4J_DATABASE"),
        (connect_neo4j, "NEO4J_PASSWORD", "", "NEO4J_PASSWORD is not set"),
    ],
)
def test_a_wrong_setting_is_named(site, monkeypatch, connect, name, value, message):
    trustme.CA().cert_pem.write_to_path(site.folder / "other.pem")
    monkeypatch.setenv(name, value)
    with pytest.raises(GraphfeedError, match=message):
        connect(site.project)


def test_a_direct_connection_trusts_the_same_authority(site, secured, monkeypatch):
    monkeypatch.setenv("NEO4J_URI", secured[1]["NEO4J_URI"].replace("neo4j+s", "bolt+s"))
    with closing(connect_neo4j(site.project)) as connection:
        assert connection.ask("CALL db.info() YIELD name RETURN name")[0][0] == "newsroom"


def test_a_wrong_sasl_password(site):
    for line in failures(site, ["run", "produce", "consume"], KAFKA_SASL_PASSWORD="wrong-s3cr3t"):
        assert "refused the login; check KAFKA_SASL_MECHANISM" in line


def test_a_wrong_neo4j_password(site):
    """This comes last: Neo4j locks a user out for a while after a few failures."""
    for line in failures(site, ["run", "consume", "query"], NEO4J_PASSWORD="wrong-s3cr3t"):
        assert "Neo4j refused the login; check NEO4J_USERNAME and NEO4J_PASSWORD" in line
