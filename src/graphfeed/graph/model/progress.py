"""How far a graph has loaded each partition. The graph stores this with each batch, and Kafka's offsets follow it."""

from typing import NamedTuple

Partition = tuple[str, int]
"""A topic and a partition number."""


class PartitionInfo(NamedTuple):
    """What Kafka says of a partition."""

    topic_id: str
    end: int
    committed: int
    truncated: bool = False
    """It ends before what the graph had loaded, so the broker has lost messages."""


class Progress(NamedTuple):
    offset: int
    until: int
    """Until it has loaded this offset, the graph is being rebuilt and shows history."""
    sequence: int
    """The highest sequence number that was loaded."""


class Span(NamedTuple):
    """The offsets that one batch covers in a partition, and the batch's highest sequence number."""

    start: int
    end: int
    sequence: int


def resume(stored: Progress | None, topic_id: str | None, partition: PartitionInfo) -> Progress:
    """Returns where loading goes on. A graph that is behind the group's offsets is rebuilt up to the present end."""
    if stored is None or topic_id != partition.topic_id or partition.truncated:
        return Progress(0, partition.end, 0)
    if stored.offset < partition.committed:
        return stored._replace(until=partition.end)
    return stored


def rebuilding(progress: dict[Partition, Progress], committed: dict[Partition, int]) -> bool:
    """Read `committed` before `progress`: the group's offsets pass the graph's only if the graph has gone back."""
    for partition, offset in committed.items():
        loaded = progress.get(partition, Progress(0, 0, 0))
        if loaded.offset < max(offset, loaded.until):
            return True
    return False
