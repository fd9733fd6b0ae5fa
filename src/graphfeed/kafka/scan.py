"""Reads partitions to a known end, outside any group."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from graphfeed.errors import Outage
from graphfeed.kafka.cluster import Cluster, Offsets, Partition, translate, translating

_SILENCE_SECONDS = 90


def positions(cluster: Cluster, starts: Offsets) -> list[TopicPartition]:
    """Offset 0 stands for the beginning, wherever that now is. A new consumer takes half a second to ask that."""
    fresh = [partition for partition, offset in starts.items() if not offset]
    try:
        beginnings = cluster.beginnings(fresh)
    except Outage:
        beginnings = dict.fromkeys(fresh, OFFSET_BEGINNING)
    return [TopicPartition(*partition, offset) for partition, offset in (starts | beginnings).items()]


def assign(cluster: Cluster, reader: Consumer, starts: Offsets) -> None:
    """A reader that is connected and has not heard of a topic would take a second to look for its leaders."""
    with suppress(KafkaException):
        for topic in {topic for topic, _ in starts}:
            reader.list_topics(topic, timeout=1)
    reader.assign(positions(cluster, starts))


def partition_of(message: Message) -> Partition:
    return message.topic(), message.partition()  # type: ignore[return-value]


def offset_of(message: Message) -> int:
    return message.offset() or 0


def ended(message: Message) -> bool:
    """For an event among polled messages: whether it marks a partition's end. Raises one that will not pass."""
    error = message.error()
    assert error is not None
    if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
        topic, number = partition_of(message)
        # A broker that has just restarted can say this of a good offset. Starting again tells a real gap from that.
        raise Outage(f"Kafka has lost the reader's place in {topic} partition {number}: {error.str()}")
    if error.code() == KafkaError._PARTITION_EOF:
        return True
    failure = translate(error)
    if error.fatal() or not isinstance(failure, Outage):
        raise failure
    return False


def scan(cluster: Cluster, starts: Offsets, ends: Offsets) -> Iterator[list[Message]]:
    """The committed messages from `starts` to `ends`. Silence raises Outage: it never passes for the end."""
    remaining = {partition: end for partition, end in ends.items() if starts.get(partition, 0) < end}
    if not remaining:
        return
    with closing(cluster.consumer()) as consumer, translating():
        assign(cluster, consumer, {partition: starts.get(partition, 0) for partition in remaining})
        heard = time.monotonic()
        while remaining:
            messages = []
            for message in consumer.consume(2000, 0.003):
                if message.error() is None and offset_of(message) < remaining.get(partition_of(message), 0):
                    messages.append(message)
                elif (message.error() is None or ended(message)) and offset_of(message) >= ends[partition_of(message)]:
                    # Compaction can leave nothing at all just before the end.
                    remaining.pop(partition_of(message), None)
            # Transaction markers take offsets and are never delivered, but they do move the position.
            for reached in consumer.position([TopicPartition(*partition) for partition in remaining]):
                if reached.offset >= remaining[reached.topic, reached.partition]:
                    del remaining[reached.topic, reached.partition]
                    consumer.pause([reached])
            if messages:
                yield messages
                heard = time.monotonic()
            elif time.monotonic() - heard > _SILENCE_SECONDS:
                raise Outage(f"Kafka has not delivered the end of {next(iter(remaining))[0]}")


def table(cluster: Cluster, end: Offsets, prefix: str = "") -> dict[str, bytes]:
    """The newest value of each key that starts with `prefix`, up to the `end` of one of our own small topics."""
    values: dict[str, bytes] = {}
    for messages in scan(cluster, {}, end):
        for message in messages:
            key, value = (message.key() or b"").decode(errors="replace"), message.value()
            values.pop(key, None)
            if value is not None and key.startswith(prefix):
                values[key] = value
    return values
