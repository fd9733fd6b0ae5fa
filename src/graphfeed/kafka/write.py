"""Writes to the project's state and dead-letter topics, outside any transaction."""

from confluent_kafka import KafkaError

from graphfeed.errors import Outage
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import TIMEOUT, Cluster, translate, translating

_QUEUED_MESSAGES = 500


def truncate(text: str, characters: int = 4000) -> str:
    """Limit a text's length, and escape its lone surrogates, which UTF-8 cannot encode."""
    text = text[: characters + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= characters else text[: characters - 3] + "..."


def write(cluster: Cluster, topic: str, values: list[tuple[str, bytes | None]]) -> None:
    """Write values by key, with None for a tombstone. Blocks until Kafka has them all, or raises Outage."""
    reports: list[KafkaError | None] = []
    try:
        with cluster.pooled_producer() as producer, translating():
            for start in range(0, len(values), _QUEUED_MESSAGES):
                for key, value in values[start : start + _QUEUED_MESSAGES]:
                    producer.produce(topic, value, key.encode(), on_delivery=lambda error, _: reports.append(error))
                # `flush` returns how many messages are left. For a deleted topic it would use up the whole timeout.
                if producer.flush(1) and (cluster.layout(topic) is None or producer.flush(TIMEOUT)):
                    producer.purge()
                    raise Outage(f"Kafka has not taken the messages for {topic}")
            if errors := [error for error in reports if error]:
                raise translate(errors[0])
    except Outage:
        topics.ensure(cluster, [])  # If the topic was deleted, no retry could succeed without this.
        raise
