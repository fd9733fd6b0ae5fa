"""Reads many Avro values abreast: the first field of all, then the second of all, and so on.

It is a shortcut for whole values of one schema. A property test holds its records equal to fastavro's own.
"""

from collections import deque
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphfeed.avro.schema import Schema

_Numbers = NDArray[np.int64]

_LONGEST_SHIFT = 63
_ROUNDS = 16
"""Lists are read in rounds, an item of each at a time. Past this many rounds, each must yield this many items."""


class _Unsuited(Exception):
    """The values are damaged, or are quicker to read one by one."""


def read(schema: Schema, values: list[bytes], start: int) -> list[dict[str, Any]] | None:
    """The records that begin `start` bytes into each value, or None if they must be read one by one."""
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    ends = sizes.cumsum()
    at = ends - sizes + start
    try:
        records = _Reader(b"".join(values)).column(schema, at)
    except (_Unsuited, IndexError, UnicodeDecodeError):
        return None
    # Places only rise, so a value that ends where it should has read nothing of its neighbour.
    return records if np.array_equal(at, ends) else None


class _Reader:
    """Each method reads one value at each place in `at`, and moves the places past them."""

    def __init__(self, data: bytes) -> None:
        self._data, self._bytes = data, np.frombuffer(data, np.uint8)

    def column(self, schema: Any, at: _Numbers) -> list[Any]:
        values: list[Any]
        match schema:
            case "string":
                sizes, data = self._counts(at), self._data
                starts = at.tolist()
                at += sizes
                values = [data[start:end].decode() for start, end in zip(starts, at.tolist(), strict=True)]
            case "long" | "int":
                values = self._longs(at).tolist()
            case "double":
                values = self._bytes[at[:, None] + np.arange(8)].view("<f8").ravel().tolist()
                at += 8
            case "boolean":
                values = self._flags(at, 1).tolist()
            case ["null", inner]:
                values = self._optional(inner, at)
            case {"type": "array", "items": inner}:
                values = self._lists(inner, at)
            case {"type": "record", "fields": fields}:
                names = [field["name"] for field in fields]
                rows = zip(*[self.column(field["type"], at) for field in fields], strict=True)
                values = list(map(dict, map(zip, repeat(names), rows)))
            case _:
                raise _Unsuited
        return values

    def _some(self, schema: Any, at: _Numbers, chosen: _Numbers) -> list[Any]:
        places = at[chosen]
        values = self.column(schema, places)
        at[chosen] = places
        return values

    def _optional(self, schema: Any, at: _Numbers) -> list[Any]:
        present = self._flags(at, 2)
        if present.all():
            return self.column(schema, at)
        values: list[Any] = [None] * len(at)
        if len(chosen := np.flatnonzero(present)):
            deque(map(values.__setitem__, chosen.tolist(), self._some(schema, at, chosen)), 0)
        return values

    def _lists(self, schema: Any, at: _Numbers) -> list[list[Any]]:
        counts = self._counts(at)
        rounds = int(counts.max())
        if rounds > _ROUNDS + counts.sum() // _ROUNDS:
            raise _Unsuited
        lists: list[list[Any]] = [[] for _ in range(len(at))]
        filled = chosen = np.flatnonzero(counts)
        for done in range(1, rounds + 1):
            deque(map(list.append, map(lists.__getitem__, chosen.tolist()), self._some(schema, at, chosen)), 0)
            chosen = chosen[counts[chosen] > done]
        if self._bytes[at[filled]].any():
            raise _Unsuited  # A list goes on in a second block.
        at[filled] += 1
        return lists

    def _flags(self, at: _Numbers, true: int) -> NDArray[np.bool_]:
        found = self._bytes[at]
        if (found & (0xFF ^ true)).any():
            raise _Unsuited
        at += 1
        return found.astype(np.bool_)

    def _counts(self, at: _Numbers) -> _Numbers:
        counts = self._longs(at)
        if counts.min() < 0 or counts.max() > len(self._data) or counts.sum() > len(self._data):
            raise _Unsuited
        return counts

    def _longs(self, at: _Numbers) -> _Numbers:
        found = self._bytes[at]
        zigzag, more, shift = (found & 0x7F).astype(np.uint64), np.flatnonzero(found > 0x7F), 7
        at += 1
        while len(more):
            found = self._bytes[at[more]]
            if shift == _LONGEST_SHIFT and found.max() > 1:
                raise _Unsuited
            zigzag[more] |= (found & 0x7F).astype(np.uint64) << shift
            at[more] += 1
            more, shift = more[found > 0x7F], shift + 7
        return ((zigzag >> 1) ^ -(zigzag & 1)).view(np.int64)
