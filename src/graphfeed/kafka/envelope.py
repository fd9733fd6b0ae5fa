"""What a message carries beside its value: its key, and one header. docs/formats.md has the layout."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import msgspec

from graphfeed.errors import BadRecord, GraphfeedError

FORMAT = 2
HEADER = "graphfeed"

REJECT_SUFFIX = "\0rejected"
"""Ends the key of a reject's marker, so that compaction keeps the record's last good value beside it."""

Version = int | float | None


class Event(IntEnum):
    UPSERT = 0
    DELETE = 1
    REJECT = 2


class Envelope(msgspec.Struct, array_like=True, gc=False):
    format: int
    event: Event
    stamp: int
    """Rises with each message of a key. It is the time of sending in microseconds, unless the clock went back."""
    content: int
    """The hash of the record as the source gave it."""
    version: Version
    place: str
    repeated: bool = False
    """The source has listed this key twice in one read."""
    restarted: int = 0
    """The stamp of the last message of this key whose lower version was accepted. Every later message repeats it."""
    parent: str = ""
    """Under `each`: names the values that the record was listed under."""


pack = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Envelope).decode


def unpack(headers: Any) -> Envelope:
    """The envelope among a message's headers."""
    for name, value in headers or ():
        if name == HEADER:
            try:
                envelope = _decode(value)
            except (msgspec.DecodeError, TypeError):
                break
            if envelope.format > FORMAT:
                raise GraphfeedError("a message was written by a newer graphfeed; upgrade graphfeed")
            return envelope
    raise BadRecord("the message was not written by a graphfeed producer: it has no readable `graphfeed` header")


def key_texts(columns: Sequence[Sequence[Any]]) -> list[str]:
    """Each row's key as text: the value itself, or a JSON list for a key of several fields."""
    if len(columns) == 1:
        return list(map(str, columns[0]))
    return [msgspec.json.encode(parts).decode() for parts in zip(*columns, strict=True)]


def key_reader(types: Sequence[str]) -> Callable[[str], Any]:
    """From a key's text back to its value, or a tuple of values. Raises ValueError."""
    if len(types) > 1:
        return lambda text: tuple(msgspec.json.decode(text))
    return str if types[0] in ("string", "decimal") else int
