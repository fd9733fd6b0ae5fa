"""Writes Avro a column at a time.

fastavro spends most of a record's time deciding what each field is. Here that is decided once for a batch, and
each record is then joined from its columns' pieces. A property test holds the bytes equal to fastavro's own.

A piece is text with one Latin-1 character for each byte, so that an ASCII string is its own piece.
"""

import io
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any

import fastavro

from graphfeed.records.nested import Lists, Records

Pieces = list[Iterable[str]]
"""Columns of pieces. One item from each, joined, is one value."""

_BYTES = "latin-1"
_LONGS = fastavro.parse_schema({"type": "array", "items": "long"})
_VARINT = re.compile(r"[\x80-\xff]*+[\x00-\x7f]")
_DOUBLE = re.compile(r".{8}", re.DOTALL)
_NULL, _NOT_NULL = "\0", "\2"
_SMALL = 2048
_MANY = 128
"""Fewer numbers than this repay neither NumPy's calls nor its import."""


def longs(values: Sequence[int]) -> list[bytes]:
    return [piece.encode(_BYTES) for piece in _varints(values)]


def _varints(values: Sequence[int]) -> list[str]:
    return _few_varints(values) if len(values) < _MANY else _many_varints(values)


def _few_varints(values: Sequence[int]) -> list[str]:
    written = io.BytesIO()
    fastavro.schemaless_writer(written, _LONGS, values)
    return _VARINT.findall(written.getvalue().decode(_BYTES))[1:-1]


def _many_varints(values: Sequence[int]) -> list[str]:
    import numpy as np

    signed = np.fromiter(values, np.int64, len(values))
    rest: Any = ((signed << 1) ^ (signed >> 63)).view(np.uint64)
    width = max(1, -(-int(rest.max()).bit_length() // 7))
    rest = rest[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    codes = np.minimum(rest, rest & 127 | 128).astype(np.uint32)
    pieces: list[str] = codes.view(f"U{width}").ravel().tolist()
    # NumPy drops the NULs that pad a text, and with them the one byte of a zero.
    return pieces if signed.all() else [piece or "\0" for piece in pieces]


@cache
def _small(head: str) -> list[str]:
    return [head + piece for piece in _few_varints(range(_SMALL))]


def _counts(head: str, counts: list[int]) -> Pieces:
    small = _small(head)
    try:
        return [[small[count] for count in counts]]
    except IndexError:
        return [repeat(head), _varints(counts)]


def _joined(pieces: Pieces) -> Iterator[str]:
    return map("".join, zip(*pieces, strict=False))


def join(pieces: Pieces, count: int, prefix: bytes = b"") -> list[bytes]:
    return list(map(str.encode, _joined([repeat(prefix.decode(_BYTES), count), *pieces]), repeat(_BYTES)))


def fields(schema: dict[str, Any], columns: Iterable[Sequence[Any]]) -> Pieces:
    """A record's fields, from a column for each."""
    pairs = zip(schema["fields"], columns, strict=True)
    return [piece for field, column in pairs for piece in _column(field["type"], column)]


def _column(schema: Any, values: Any, head: str = "") -> Pieces:
    """`head` goes before each value."""
    heads: Pieces = [repeat(head)] if head else []
    match schema:
        case "string":
            if not "".join(values).isascii():
                values = [value if value.isascii() else value.encode().decode(_BYTES) for value in values]
            small = _small(head)
            with suppress(IndexError):
                return [[small[len(value)] for value in values], values]
            return [*_counts(head, list(map(len, values))), values]
        case "long" | "int":
            return [*heads, _varints(values)]
        case "double":
            return [*heads, _DOUBLE.findall(struct.pack(f"<{len(values)}d", *values).decode(_BYTES))]
        case "boolean":
            return [map((head + "\0", head + "\1").__getitem__, values)]
        case ["null", inner]:
            if isinstance(values, Records) or all(values) or None not in values:
                return _column(inner, values, _NOT_NULL)
            written = _joined(_column(inner, [value for value in values if value is not None], _NOT_NULL))
            return [[_NULL if value is None else next(written) for value in values]]
        case {"type": "array", "items": inner}:
            if not isinstance(values, Lists):
                values = Lists(list(chain.from_iterable(values)), list(map(len, values)))
            items, sizes = _joined(_column(inner, values.items)), values.sizes
            blocks = map("".join, map(islice, repeat(items), sizes))
            return [
                *_counts(head, sizes),
                blocks,
                repeat("\0") if all(sizes) else ["\0" * bool(size) for size in sizes],
            ]
        case _ if isinstance(values, Records):
            return [*heads, *fields(schema, values.columns)]
        case _:
            columns = (list(map(itemgetter(field["name"]), values)) for field in schema["fields"])
            return [*heads, *fields(schema, columns)]
