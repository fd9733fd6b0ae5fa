"""graphfeed.yaml: the project's name, and settings for its topics and clients."""

import re

from pydantic import Field, field_validator

from graphfeed.config.base import ConfigError, Model
from graphfeed.config.embedder import Embedder

_RESERVED_KAFKA_SETTINGS = {
    "enable.auto.commit": "offsets are committed only after the graph",
    "auto.commit.enable": "offsets are committed only after the graph",
    "enable.auto.offset.store": "offsets are committed only after the graph",
    "isolation.level": "consumers must not see aborted records",
    "auto.offset.reset": "a gap in a topic must be reported",
    "enable.partition.eof": "consumers must learn where a partition ends",
    "acks": "a record counts as sent once every replica has it",
    "request.required.acks": "a record counts as sent once every replica has it",
    "enable.idempotence": "a retry must not reorder records",
    "transactional.id": "each producer fences its own earlier copy",
    "partitioner": "a key must stay on its partition",
    "group.id": "each consumer has a group of its own",
    "group.instance.id": "workers that share it would fence each other",
    "group.protocol": "members rebalance cooperatively",
    "partition.assignment.strategy": "members rebalance cooperatively",
    "allow.auto.create.topics": "a topic made by the broker would drop records",
    "bootstrap.servers": "it comes from KAFKA_BOOTSTRAP_SERVERS",
    "metadata.broker.list": "it comes from KAFKA_BOOTSTRAP_SERVERS",
    "test.mock.num.brokers": "a mock cluster stores nothing",
}

KAFKA_VARIABLES = {
    "KAFKA_SECURITY_PROTOCOL": "security.protocol",
    "KAFKA_SASL_MECHANISM": "sasl.mechanism",
    "KAFKA_SASL_USERNAME": "sasl.username",
    "KAFKA_SASL_PASSWORD": "sasl.password",
    "KAFKA_SSL_CA_LOCATION": "ssl.ca.location",
    "KAFKA_SSL_CERTIFICATE_LOCATION": "ssl.certificate.location",
    "KAFKA_SSL_KEY_LOCATION": "ssl.key.location",
    "KAFKA_SSL_KEY_PASSWORD": "ssl.key.password",
}
"""The variables that set client settings, so that a secured cluster needs no change to the project."""


def check_name(name: str) -> str:
    """Names become parts of topic names, between dots."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", name):
        raise ConfigError(f'"{name}" cannot be part of a topic name; use up to 100 letters, digits, - and _')
    return name


class Neo4jSettings(Model):
    ca: str | None = Field(default=None, description="The PEM file of the CA that signed the server's certificate.")


class Settings(Model):
    name: str = Field(description="Prefixes the project's topics and groups.")
    teams: str | None = Field(None, min_length=1, description="Projects with the same value share their teams.")
    partitions: int = Field(6, ge=1, description="For new topics. At most this many workers share a topic.")
    replication: int | None = Field(None, ge=1, description="For new topics. Default: the cluster's own.")
    kafka: dict[str, str | int | float | bool] = Field({}, repr=False, description="Settings for librdkafka.")
    neo4j: Neo4jSettings = Field(default_factory=Neo4jSettings)
    embedder: Embedder | None = Field(None, description="The model for mappings that have `embed`.")

    _name = field_validator("name")(check_name)

    @field_validator("kafka")
    @classmethod
    def _refuse_reserved_settings(cls, settings: dict[str, object]) -> dict[str, object]:
        for key in settings:
            if reason := _RESERVED_KAFKA_SETTINGS.get(key.removeprefix("topic.")):
                raise ConfigError(f"graphfeed sets `{key}` itself, because {reason}; remove it", key)
        return settings
