"""Writes Avro a column at a time.

fastavro spends most of its time deciding what type each field has. Here that is decided once for a batch: each column
is encoded into pieces, and each record is then joined from its pieces. That is about six times as fast.
A property test checks that the bytes equal fastavro's.

A piece is a str with one Latin-1 character for each byte, so that an ASCII string needs no encoding of its own.
"""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np

from graphfeed.avro.schema import Schema, without_annotations
from graphfeed.records.nested import Lists, Records

Pieces = list[Iterable[str]]
"""Columns of pieces. Joining the nth piece of each gives the nth value."""

_LATIN_1 = "latin-1"
_DOUBLE = re.compile(r".{8}", re.DOTALL)
_NULL, _NOT_NULL = "\0", "\2"  # The index of the branch in a union with null.
_END_OF_ARRAY = "\0"


class Encoder:
    def __init__(self, schema: Schema, prefix: bytes) -> None:
        self._schema, self._prefix = without_annotations(schema), prefix.decode(_LATIN_1)

    def encode(self, columns: Sequence[Sequence[Any]]) -> list[bytes]:
        """Return a message value for each row of the typed columns, which must already fit the schema."""
        pieces = [repeat(self._prefix, len(columns[0])), *_record(self._schema, columns)]
        return [value.encode(_LATIN_1) for value in _join(pieces)]


def _join(pieces: Pieces) -> Iterator[str]:
    return map("".join, zip(*pieces, strict=False))


def _record(schema: dict[str, Any], columns: Iterable[Sequence[Any]]) -> Pieces:
    return [*_column(field["type"], column) for field, column in zip(schema["fields"], columns, strict=True)]


def _column(schema: Any, values: Any) -> Pieces:
    match schema:
        case "string":
            if not "".join(values).isascii():
                values = [value if value.isascii() else value.encode().decode(_LATIN_1) for value in values]
            return [_varints(list(map(len, values))), values]
        case "long" | "int":
            return [_varints(values)]
        case "double":
            return [_DOUBLE.findall(struct.pack(f"<{len(values)}d", *values).decode(_LATIN_1))]
        case "boolean":
            return [["\1" if value else "\0" for value in values]]
        case ["null", inner]:
            if isinstance(values, Records) or all(values) or None not in values:
                return [repeat(_NOT_NULL), *_column(inner, values)]
            present = _join([repeat(_NOT_NULL), *_column(inner, [value for value in values if value is not None])])
            return [[_NULL if value is None else next(present) for value in values]]
        case {"type": "array", "items": inner}:
            if not isinstance(values, Lists):
                values = Lists([*each for each in values], list(map(len, values)))
            items = _join(_column(inner, values.items))
            # The count 0 of an empty array is also its end.
            blocks = ["".join(islice(items, size)) + _END_OF_ARRAY if size else "" for size in values.sizes]
            return [_varints(values.sizes), blocks]
        case _ if isinstance(values, Records):
            return _record(schema, values.columns)
        case _:
            return _record(schema, ([value[field["name"]] for value in values] for field in schema["fields"]))


def _varints(values: Sequence[int]) -> list[str]:
    """Encode integers as Avro does: zigzag, then seven bits to a byte, with the high bit set on all but the last."""
    signed = np.fromiter(values, np.int64, len(values))
    zigzag: Any = ((signed << 1) ^ (signed >> 63)).view(np.uint64)
    width = max(1, (int(zigzag.max(initial=0)).bit_length() + 6) // 7)
    shifted = zigzag[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    codes = np.minimum(shifted, shifted & 127 | 128).astype(np.uint32)
    pieces: list[str] = codes.view(f"U{width}").ravel().tolist()
    # NumPy drops trailing NULs from a string. That removes the padding, but also the only byte of a zero.
    return pieces if signed.all() else [piece or "\0" for piece in pieces]
