"""Writes to the project's state and dead-letter topics, outside any transaction."""

from confluent_kafka import KafkaError

from graphfeed.errors import Outage
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import TIMEOUT, Cluster, translate, translating

_TEXT_CHARACTERS = 4000
_QUEUED_MESSAGES = 500


def writable(text: str, characters: int = _TEXT_CHARACTERS) -> str:
    """`text`, cut to a length, and with an escape for each lone surrogate, which UTF-8 cannot hold."""
    text = text[: characters + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= characters else text[: characters - 3] + "..."


def write(cluster: Cluster, topic: str, values: list[tuple[str, bytes | None]]) -> None:
    """Write values by key, with None for a tombstone. Returns only once Kafka has them all."""
    try:
        _produce(cluster, topic, values)
    except Outage:
        # If the topic was deleted, no further attempt could succeed without this.
        topics.ensure(cluster, [])
        raise


def _produce(cluster: Cluster, topic: str, values: list[tuple[str, bytes | None]]) -> None:
    errors: list[KafkaError | None] = []
    with cluster.lent_producer() as producer, translating():
        for start in range(0, len(values), _QUEUED_MESSAGES):
            for key, value in values[start : start + _QUEUED_MESSAGES]:
                producer.produce(topic, value, key.encode(), on_delivery=lambda error, _: errors.append(error))
            # The client would wait for a deleted topic until the time is up.
            if producer.flush(1) and (cluster.layout(topic) is None or producer.flush(TIMEOUT)):
                producer.purge()
                raise Outage(f"Kafka has not taken the messages for {topic}")
        for error in filter(None, errors):
            raise translate(error)
