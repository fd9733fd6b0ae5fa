"""The Kafka images, as far as they can be checked without Docker."""

from unittest.mock import MagicMock

import pytest
from ruamel.yaml import YAML

from graphfeed.testing import servers
from tests.support import ROOT

FORMATTED_AND_STARTED = {"confluentinc/cp-kafka:7.8.0", "apache/kafka:4.1.0"}
"""Images whose Kafka version has accepted our settings, in `StorageTool format` and in a start from its jars.

Kafka 3.9.0, which is in cp-kafka 7.9.0, refuses a controller that listens on 0.0.0.0. Check a version before adding it.
"""


@pytest.fixture
def container(monkeypatch):
    monkeypatch.setattr("testcontainers.core.container.DockerClient", MagicMock())
    made = servers.kafka_container()
    made.configure()
    return made


def test_the_fixture_names_a_kafka_that_takes_the_listeners_of_testcontainers():
    assert servers.KAFKA_IMAGE in FORMATTED_AND_STARTED
    assert servers.KAFKA_IMAGE in (ROOT / "docs/testing.md").read_text()


def test_the_fixture_passes_the_settings_that_were_checked(container):
    assert container.image == servers.KAFKA_IMAGE
    assert (
        container.env["KAFKA_LISTENERS"] == "PLAINTEXT://0.0.0.0:9093,BROKER://0.0.0.0:9092,CONTROLLER://0.0.0.0:9094"
    )
    for setting in ("OFFSETS_TOPIC_REPLICATION_FACTOR", "TRANSACTION_STATE_LOG_REPLICATION_FACTOR"):
        assert container.env[f"KAFKA_{setting}"] == "1"


def test_compose_names_a_checked_kafka_and_no_listener_that_cannot_be_advertised():
    kafka = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]["kafka"]
    assert kafka["image"] in FORMATTED_AND_STARTED
    assert "0.0.0.0" not in kafka["environment"]["KAFKA_LISTENERS"]
