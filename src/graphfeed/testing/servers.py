"""A real Kafka and a real Neo4j for a test run. Servers that the environment names are never used."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy from testcontainers.community.kafka import KafkaContainer
lazy from testcontainers.community.neo4j import Neo4jContainer
lazy from testcontainers.core.docker_client import DockerClient

from graphfeed.devstack.local import Stack

# This is Kafka 3.8. Kafka 3.9.0, in cp-kafka 7.9.0, refuses the controller's listener that testcontainers sets
# (KAFKA-18281).
KAFKA_IMAGE = "confluentinc/cp-kafka:7.8.0"
NEO4J_IMAGE = "neo4j:5.26-community"


@dataclass
class Servers:
    variables: dict[str, str]
    stack: Stack | None
    """The local stack that runs them, or None for containers."""


@contextmanager
def start_servers(home: Path) -> Iterator[Servers]:
    """Start containers if Docker is available, and otherwise a local stack in `home`. Raises if they cannot start.

    GRAPHFEED_TEST_HOME overrides both with a local stack that is left running for the next test run.
    """
    kept_home = os.environ.get("GRAPHFEED_TEST_HOME")
    if not kept_home and _docker_is_available():
        with _containers() as variables:
            yield Servers(variables, None)
        return
    stack = Stack(kept_home or home)
    stack.up()
    try:
        yield Servers(stack.variables(), stack)
    finally:
        if not kept_home:
            stack.erase()


def _docker_is_available() -> bool:
    try:
        return bool(DockerClient(timeout=5).client.ping())
    except Exception:
        return False


def kafka_container() -> Any:
    """The Kafka container with its settings, not yet started."""
    kafka = KafkaContainer(KAFKA_IMAGE).with_kraft()
    # By default a broker wants three replicas of its transaction log.
    for setting in ("REPLICATION_FACTOR", "MIN_ISR", "NUM_PARTITIONS"):
        kafka.with_env(f"KAFKA_TRANSACTION_STATE_LOG_{setting}", "1")
    kafka.with_env("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "1000")
    return kafka


@contextmanager
def _containers() -> Iterator[dict[str, str]]:
    password = secrets.token_hex(16)
    with kafka_container() as kafka, Neo4jContainer(NEO4J_IMAGE, username="neo4j", password=password) as neo4j:
        yield {
            "KAFKA_BOOTSTRAP_SERVERS": kafka.get_bootstrap_server(),
            "NEO4J_URI": neo4j.get_connection_url(),
            "NEO4J_USERNAME": "neo4j",
            "NEO4J_PASSWORD": password,
        }
