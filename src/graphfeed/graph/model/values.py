"""Property values as mappings give them: a time as microseconds since 1970, and a date as days since 1970."""

from datetime import date, datetime
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from graphfeed.util.epoch import from_days, from_micros, to_days, to_micros

to_json = msgspec.json.Encoder().encode
pack = msgspec.msgpack.Encoder().encode


def to_native(type: str, value: Any) -> Any:
    """Turns the numbers of a time or date column into Python's own types, and leaves other values as they are."""
    if not type.startswith(("timestamp", "date")):
        return value
    if isinstance(value, list | tuple):
        return [to_native(type, item) for item in value]
    if not isinstance(value, int):
        return value
    return from_days(value) if type.startswith("date") else from_micros(value)


def from_native(value: Any) -> Any:
    """The reverse of `to_native`."""
    if isinstance(value, list):
        return [from_native(item) for item in value]
    if isinstance(value, datetime):
        return to_micros(value)
    if isinstance(value, date):
        return to_days(value)
    return value


def key_from_json(key: Any) -> Any:
    """JSON has turned the tuples of a stored key into lists. This turns them back."""
    return tuple(map(key_from_json, key)) if type(key) is list else key


def digest(value: Any, seed: int = 0) -> int:
    """A 63-bit hash that is never 0. Graphs store these, so the function must not change."""
    return xxh3_64_intdigest(pack(value), seed) >> 1 or 1


def value_hash(value: Any) -> int:
    """A shorter hash, which graphs store for the value of a shared property."""
    return xxh3_64_intdigest(pack(value)) >> 17
