"""What a message carries beside its value: its key, and one header. docs/formats.md has the layout."""

from enum import IntEnum
from typing import Any

import msgspec

from graphfeed.errors import BadRecord, GraphfeedError
from graphfeed.records.keys import Version

FORMAT = 2
HEADER = "graphfeed"

REJECT_SUFFIX = "\0rejected"
"""Ends the key of a reject's marker, so that compaction keeps the record's last good value beside it."""


class Event(IntEnum):
    UPSERT = 0
    DELETE = 1
    REJECT = 2


class Envelope(msgspec.Struct, array_like=True, gc=False):
    format: int
    event: Event
    sequence: int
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
