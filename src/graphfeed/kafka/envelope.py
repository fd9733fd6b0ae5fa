"""The envelope: a header with the metadata of a record's message. docs/stored-formats.md has the layout."""

from enum import IntEnum
from typing import Any

import msgspec

from graphfeed.errors import BadRecord, GraphfeedError
from graphfeed.records.keys import Version

FORMAT = 2
HEADER = "graphfeed"

REJECT_SUFFIX = "\0rejected"
"""Appended to the key of a reject marker, so that compaction also keeps the record's last good value."""


class Event(IntEnum):
    UPSERT = 0
    DELETE = 1
    REJECT = 2


class Envelope(msgspec.Struct, array_like=True, gc=False):
    format: int
    event: Event
    sequence: int
    """Increases with each message of a key. It is the send time in microseconds, unless the clock went back."""
    content: int
    """The hash of the record as the source gave it."""
    version: Version
    place: str
    repeated: bool = False
    """The source has listed this key twice in one read."""
    restarted: int = 0
    """The sequence number at which a lower version of the record was last accepted. Every later message repeats it."""
    parent: str = ""
    """Under `each`: a hash of the parent's values, under which the record was listed."""


pack = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Envelope).decode


def unpack(headers: Any) -> Envelope:
    """Find the envelope among a message's headers. Raises BadRecord if there is no readable one."""
    for name, value in headers or ():
        if name == HEADER:
            try:
                envelope = _decode(value)
            except msgspec.DecodeError, ValueError, TypeError:
                break
            if envelope.format > FORMAT:
                raise GraphfeedError("a message was written by a newer graphfeed; upgrade graphfeed")
            return envelope
    raise BadRecord("the message was not written by a graphfeed producer: it has no readable `graphfeed` header")
