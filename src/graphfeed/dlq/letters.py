"""Dead letters: a compacted topic in which a tombstone closes a letter."""

import time
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from graphfeed import limits
from graphfeed.errors import GraphfeedError
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.scan import table
from graphfeed.kafka.topics import letters_topic
from graphfeed.kafka.write import writable, write
from graphfeed.util import exact_json

FORMAT = 1

_VALUES_BYTES = 768 * 1024


class DeadLetter(msgspec.Struct, kw_only=True):
    """Whatever it is made from, it can be encoded, and fits Kafka's default limit for a message."""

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
    """From a producer: the record's untyped values, by where each was read. None if they are too large."""
    message: tuple[str, int, int] | None = None
    """From a consumer: the message's topic, partition and offset."""

    def __post_init__(self) -> None:
        self.place, self.reason = writable(self.place), writable(self.reason)
        if self.key is not None:
            self.key = writable(self.key, limits.KEY_BYTES)
        if self.values is not None and not _fits(self.values):
            self.values = None


def _fits(values: dict[str, Any]) -> bool:
    try:
        return len(msgspec.json.encode(values)) <= _VALUES_BYTES
    except (TypeError, ValueError, OverflowError, RecursionError):
        return False


_read_letter = msgspec.json.Decoder(DeadLetter, float_hook=exact_json.number).decode


def letter_id(side: str, name: str, *parts: object) -> str:
    return "/".join(map(str, (side, name, *parts)))


def read_letters(cluster: Cluster, prefix: str = "") -> dict[str, DeadLetter]:
    """The open letters whose id starts with `prefix`, oldest first."""
    values = table(cluster, cluster.ends([(letters_topic(cluster.project.name), 0)]), prefix)
    ours = ("producer/", "consumer/")
    letters = {key: _decode(key, value) for key, value in values.items() if key.startswith(ours)}
    if any(letter.format > FORMAT for letter in letters.values()):
        raise GraphfeedError("a dead letter was written by a newer graphfeed; upgrade graphfeed")
    return letters


def _decode(id: str, value: bytes) -> DeadLetter:
    """A damaged letter must not stop the jobs that read letters. It stays open, so that it is seen."""
    try:
        return _read_letter(value)
    except (ValueError, msgspec.DecodeError, RecursionError):
        side: Any = id.split("/")[0]
        reason = "this dead letter cannot be read; it is damaged, or a newer graphfeed wrote it"
        return DeadLetter(side=side, name=id.split("/")[1], producer="", key=None, place="unknown", reason=reason)


def post(cluster: Cluster, letters: Iterable[tuple[str, DeadLetter | None]]) -> None:
    """Write letters, or close them with None, outside any transaction. Returns only once Kafka has them all."""
    encoded = [(id, None if letter is None else exact_json.encode(letter)) for id, letter in letters]
    if encoded:
        write(cluster, letters_topic(cluster.project.name), encoded)
