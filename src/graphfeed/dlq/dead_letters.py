"""The dead-letter topic. It is compacted: a message opens a dead letter, and a tombstone closes it."""

import time
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from graphfeed import limits
from graphfeed.errors import GraphfeedError
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.scan import latest_values
from graphfeed.kafka.topics import dead_letter_topic
from graphfeed.kafka.write import truncate, write
from graphfeed.util import exact_json

FORMAT = 1

_VALUES_BYTES = 768 * 1024


class DeadLetter(msgspec.Struct, kw_only=True):
    """A rejected record. Its fields are trimmed so that it always encodes, and fits Kafka's default message size."""

    format: int = FORMAT
    side: Literal["producer", "consumer"]
    name: str
    """The producer or consumer that rejected the record."""
    producer: str
    key: str | None
    place: str
    reason: str
    sequence: int = msgspec.field(default=0, name="stamp")
    time: float = msgspec.field(default_factory=time.time)
    values: dict[str, Any] | None = None
    """From a producer: the record's raw values, by their path in the source. None if they are too large."""
    message: tuple[str, int, int] | None = None
    """From a consumer: the message's topic, partition and offset."""

    def __post_init__(self) -> None:
        self.place, self.reason = truncate(self.place), truncate(self.reason)
        if self.key is not None:
            self.key = truncate(self.key, limits.KEY_BYTES)
        try:
            if len(msgspec.json.encode(self.values)) > _VALUES_BYTES:
                self.values = None
        except TypeError, ValueError, OverflowError, RecursionError:
            self.values = None


_decode_json = msgspec.json.Decoder(DeadLetter, float_hook=exact_json.number).decode


def dead_letter_id_of(side: str, name: str, *parts: object) -> str:
    return "/".join(map(str, (side, name, *parts)))


def read_dead_letters(cluster: Cluster, prefix: str = "") -> dict[str, DeadLetter]:
    """Return the open dead letters whose id starts with `prefix`, oldest first."""
    values = latest_values(cluster, cluster.ends([(dead_letter_topic(cluster.project.name), 0)]), prefix)
    found = {id: _decode(id, value) for id, value in values.items() if id.startswith(("producer/", "consumer/"))}
    if any(dead_letter.format > FORMAT for dead_letter in found.values()):
        raise GraphfeedError("a dead letter was written by a newer graphfeed; upgrade graphfeed")
    return found


def _decode(id: str, value: bytes) -> DeadLetter:
    """A damaged dead letter must not stop the job that reads it. It stays open, so that someone sees it."""
    try:
        return _decode_json(value)
    except ValueError, msgspec.DecodeError, RecursionError:
        side: Any = id.split("/")[0]
        reason = "this dead letter cannot be read; it is damaged, or a newer graphfeed wrote it"
        return DeadLetter(side=side, name=id.split("/")[1], producer="", key=None, place="unknown", reason=reason)


def post(cluster: Cluster, dead_letters: Iterable[tuple[str, DeadLetter | None]]) -> None:
    """Open dead letters by id, or close them with None, outside any transaction. Blocks until Kafka has them all."""
    encoded = [(id, None if each is None else exact_json.encode(each)) for id, each in dead_letters]
    if encoded:
        write(cluster, dead_letter_topic(cluster.project.name), encoded)
