"""Converts a record's key to and from the text that is its message key."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

Version = int | float | None


def key_texts(columns: Sequence[Sequence[Any]]) -> list[str]:
    """Each row's key as text: the value itself, or a JSON list for a key of several fields."""
    if len(columns) == 1:
        return list(map(str, columns[0]))
    return [msgspec.json.encode(parts).decode() for parts in zip(*columns, strict=True)]


def key_reader(types: Sequence[str]) -> Callable[[str], Any]:
    """A function from a key's text to its value, or to a tuple of values. That function can raise ValueError."""
    if len(types) > 1:
        return lambda text: tuple(msgspec.json.decode(text))
    return str if types[0] in ("string", "decimal") else int
