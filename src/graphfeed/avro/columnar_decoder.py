"""Reads a batch of Avro values a column at a time: the first field of every value, then the second, and so on.

It handles only undamaged values of one schema, and leaves the rest to fastavro. A property test checks that its records
equal fastavro's. With fastavro alone, the benchmark's four first loads take 11% to 25% longer.
"""

from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphfeed.avro.schema import Schema

_Ints = NDArray[np.int64]

_LONGEST_SHIFT = 63
_ROUNDS = 16
"""Arrays are read in rounds, one item of each per round. Further rounds pay off only with this many items in each."""


class _FallBack(Exception):
    """The values are damaged, or are faster to read one by one."""


def read(schema: Schema, values: list[bytes], start: int) -> list[dict[str, Any]] | None:
    """Return the records that begin `start` bytes into each value, or None if they must be read one by one."""
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    ends = sizes.cumsum()
    offsets = ends - sizes + start
    try:
        records = _Reader(b"".join(values)).column(schema, offsets)
    except _FallBack, IndexError, UnicodeDecodeError:
        return None
    # Offsets only increase, so a value that ends in the right place has read nothing of the next one.
    return records if np.array_equal(offsets, ends) else None


class _Reader:
    """Each method reads one value at each of `offsets`, and advances the offsets in place."""

    def __init__(self, data: bytes) -> None:
        self._data, self._bytes = data, np.frombuffer(data, np.uint8)

    def column(self, schema: Any, offsets: _Ints) -> list[Any]:
        values: list[Any]
        match schema:
            case "string":
                sizes, data = self._counts(offsets), self._data
                starts = offsets.tolist()
                offsets += sizes
                values = [data[start:end].decode() for start, end in zip(starts, offsets.tolist(), strict=True)]
            case "long" | "int":
                values = self._longs(offsets).tolist()
            case "double":
                values = self._bytes[offsets[:, None] + np.arange(8)].view("<f8").ravel().tolist()
                offsets += 8
            case "boolean":
                values = self._flags(offsets, 1).tolist()
            case ["null", inner]:
                values = self._optional(inner, offsets)
            case {"type": "array", "items": inner}:
                values = self._lists(inner, offsets)
            case {"type": "record", "fields": fields}:
                names = [field["name"] for field in fields]
                rows = zip(*[self.column(field["type"], offsets) for field in fields], strict=True)
                values = list(map(dict, map(zip, repeat(names), rows)))
            case _:
                raise _FallBack
        return values

    def _subset(self, schema: Any, offsets: _Ints, chosen: _Ints) -> list[Any]:
        subset = offsets[chosen]  # A copy, so it must be written back.
        values = self.column(schema, subset)
        offsets[chosen] = subset
        return values

    def _optional(self, schema: Any, offsets: _Ints) -> list[Any]:
        present = self._flags(offsets, 2)
        if present.all():
            return self.column(schema, offsets)
        values: list[Any] = [None] * len(offsets)
        if len(chosen := np.flatnonzero(present)):
            for index, value in zip(chosen.tolist(), self._subset(schema, offsets, chosen), strict=True):
                values[index] = value
        return values

    def _lists(self, schema: Any, offsets: _Ints) -> list[list[Any]]:
        counts = self._counts(offsets)
        rounds = int(counts.max())
        if rounds > _ROUNDS + counts.sum() // _ROUNDS:
            raise _FallBack
        lists: list[list[Any]] = [[] for _ in range(len(offsets))]
        filled = chosen = np.flatnonzero(counts)
        for done in range(1, rounds + 1):
            for index, item in zip(chosen.tolist(), self._subset(schema, offsets, chosen), strict=True):
                lists[index].append(item)
            chosen = chosen[counts[chosen] > done]
        if self._bytes[offsets[filled]].any():
            raise _FallBack  # An array continues in a second block.
        offsets[filled] += 1
        return lists

    def _flags(self, offsets: _Ints, true: int) -> NDArray[np.bool_]:
        """Read bytes that must be 0 or `true`."""
        found = self._bytes[offsets]
        if (found & (0xFF ^ true)).any():
            raise _FallBack
        offsets += 1
        return found.astype(np.bool_)

    def _counts(self, offsets: _Ints) -> _Ints:
        counts = self._longs(offsets)
        if counts.min() < 0 or counts.max() > len(self._data) or counts.sum() > len(self._data):
            raise _FallBack
        return counts

    def _longs(self, offsets: _Ints) -> _Ints:
        found = self._bytes[offsets]
        zigzag, more, shift = (found & 0x7F).astype(np.uint64), np.flatnonzero(found > 0x7F), 7
        offsets += 1
        while len(more):
            found = self._bytes[offsets[more]]
            if shift == _LONGEST_SHIFT and found.max() > 1:
                raise _FallBack
            zigzag[more] |= (found & 0x7F).astype(np.uint64) << shift
            offsets[more] += 1
            more, shift = more[found > 0x7F], shift + 7
        return ((zigzag >> 1) ^ -(zigzag & 1)).view(np.int64)
