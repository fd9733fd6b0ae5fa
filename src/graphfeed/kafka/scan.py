"""Reads partitions up to a known end, outside any consumer group."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from graphfeed.errors import Outage
from graphfeed.kafka.cluster import Cluster, Offsets, Partition, translate, translating

Address = tuple[str, int, int]
"""A message's topic, partition and offset."""

_SILENCE_SECONDS = 90


def start_positions(cluster: Cluster, starts: Offsets) -> list[TopicPartition]:
    """Offset 0 means the partition's current beginning. A new consumer would take half a second to look that up."""
    unread = [partition for partition, offset in starts.items() if not offset]
    try:
        beginnings = cluster.beginnings(unread)
    except Outage:
        beginnings = dict.fromkeys(unread, OFFSET_BEGINNING)
    return [TopicPartition(*partition, offset) for partition, offset in (starts | beginnings).items()]


def assign(cluster: Cluster, consumer: Consumer, starts: Offsets) -> None:
    """Fetch the topics' metadata first. Otherwise a connected consumer takes a second to look for their leaders."""
    with suppress(KafkaException):
        for topic in {topic for topic, _ in starts}:
            consumer.list_topics(topic, timeout=1)
    consumer.assign(start_positions(cluster, starts))


def partition_of(message: Message) -> Partition:
    return message.topic(), message.partition()  # type: ignore[return-value]


def offset_of(message: Message) -> int:
    return message.offset() or 0


def address_of(message: Message) -> Address:
    return *partition_of(message), offset_of(message)


def is_partition_eof(event: Message) -> bool:
    """Return whether an error event marks a partition's end. Raises an error that the client cannot recover from."""
    error = event.error()
    assert error is not None
    if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
        # A broker that has just restarted can say this of a valid offset. A retry shows whether the gap is real.
        place = f"{event.topic()} partition {event.partition()}"
        raise Outage(f"Kafka has lost the reader's place in {place}: {error.str()}")
    if error.code() == KafkaError._PARTITION_EOF:
        return True
    failure = translate(error)
    if error.fatal() or not isinstance(failure, Outage):
        raise failure
    return False


def scan(cluster: Cluster, starts: Offsets, ends: Offsets) -> Iterator[list[Message]]:
    """Yield the committed messages from `starts` to `ends`. Silence is never taken for the end: it raises Outage."""
    remaining = {partition: end for partition, end in ends.items() if starts.get(partition, 0) < end}
    if not remaining:
        return
    with closing(cluster.consumer()) as consumer, translating():
        assign(cluster, consumer, {partition: starts.get(partition, 0) for partition in remaining})
        last_message_at = time.monotonic()
        while remaining:
            messages = []
            for message in consumer.consume(2000, 0.003):
                partition, is_record = partition_of(message), message.error() is None
                if is_record and offset_of(message) < remaining.get(partition, 0):
                    messages.append(message)
                elif (is_record or is_partition_eof(message)) and offset_of(message) >= ends[partition]:
                    # Compaction may have removed the messages just before the end.
                    remaining.pop(partition, None)
            # Transaction markers use up offsets and are never delivered, but they do move the position.
            for reached in consumer.position([TopicPartition(*partition) for partition in remaining]):
                if reached.offset >= remaining[reached.topic, reached.partition]:
                    del remaining[reached.topic, reached.partition]
                    consumer.pause([reached])
            if messages:
                yield messages
                last_message_at = time.monotonic()
            elif time.monotonic() - last_message_at > _SILENCE_SECONDS:
                raise Outage(f"Kafka has not delivered the end of {next(iter(remaining))[0]}")


def latest_values(cluster: Cluster, end: Offsets, prefix: str = "") -> dict[str, bytes]:
    """Read a small compacted topic, and return the newest value of each key that starts with `prefix`, oldest first."""
    values: dict[str, bytes] = {}
    for messages in scan(cluster, {}, end):
        for message in messages:
            key, value = (message.key() or b"").decode(errors="replace"), message.value()
            values.pop(key, None)
            if value is not None and key.startswith(prefix):
                values[key] = value
    return values
