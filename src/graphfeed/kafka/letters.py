"""Dead letters: a compacted topic in which a tombstone closes a letter."""

import time
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from confluent_kafka import KafkaError

from graphfeed.errors import GraphfeedError, Outage
from graphfeed.kafka.cluster import TIMEOUT, Cluster, translate, translating
from graphfeed.kafka.scan import table
from graphfeed.kafka.topics import letters_topic

FORMAT = 1


class Letter(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    side: Literal["producer", "consumer"]
    name: str
    """The producer or consumer that rejected the record."""
    producer: str
    key: str | None
    place: str
    reason: str
    stamp: int = 0
    time: float = msgspec.field(default_factory=time.time)
    values: dict[str, Any] | None = None
    """From a producer: the record's untyped values, by where each was read. None if they are too large."""
    message: tuple[str, int, int] | None = None
    """From a consumer: the message's topic, partition and offset."""


def letter_id(side: str, name: str, *parts: object) -> str:
    return "/".join(map(str, (side, name, *parts)))


def read_letters(cluster: Cluster, prefix: str = "") -> dict[str, Letter]:
    """The open letters whose id starts with `prefix`, oldest first."""
    values = table(cluster, cluster.ends([(letters_topic(cluster.project.name), 0)]), prefix)
    letters = {key: msgspec.json.decode(value, type=Letter) for key, value in values.items()}
    if any(letter.format > FORMAT for letter in letters.values()):
        raise GraphfeedError("a dead letter was written by a newer graphfeed; upgrade graphfeed")
    return letters


def post(cluster: Cluster, letters: Iterable[tuple[str, Letter | None]]) -> None:
    """Write letters, or close them with None, outside any transaction. Returns only once Kafka has them all."""
    waiting = list(letters)
    if not waiting:
        return
    errors: list[KafkaError | None] = []
    topic = letters_topic(cluster.project.name)
    with cluster.lent_producer() as producer, translating():
        for key, letter in waiting:
            value = None if letter is None else msgspec.json.encode(letter)
            producer.produce(topic, value, key.encode(), on_delivery=lambda error, _: errors.append(error))
            if len(producer) > 10_000:
                producer.flush(TIMEOUT)
        if producer.flush(TIMEOUT):
            producer.purge()
            raise Outage("Kafka has not taken the dead letters")
        for error in filter(None, errors):
            raise translate(error)
