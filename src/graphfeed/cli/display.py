"""Prints results on standard output."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

_MEASURED_ROWS = 200
_WIDEST_PADDING = 60


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], null: str = "null") -> None:
    """Print aligned columns. Only the first rows set the widths, so that a long result streams. No value is cut."""
    texts = ([null if value is None else _cell(value) for value in row] for row in rows)
    first = [[_cell(name) for name in header], *islice(texts, _MEASURED_ROWS)]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*first, strict=True)]
    for row in chain(first, texts):
        print("  ".join(map(str.ljust, row, widths, strict=False)).rstrip())


def json_lines(rows: Iterable[Any]) -> None:
    for row in rows:
        print(json.dumps(row, default=str))


def printable(text: str) -> str:
    """Escape control characters, so that text from a record cannot send commands to the terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _cell(value: Any) -> str:
    return printable(value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False))
