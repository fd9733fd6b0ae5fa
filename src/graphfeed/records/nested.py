"""Columns of lists and of objects, kept as the flat columns in which they are typed and written."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any


@dataclass(slots=True)
class Lists:
    items: Any
    """The column of all lists' items."""
    sizes: list[int]

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[list[Any]]:
        return map(list, map(islice, repeat(iter(self.items)), self.sizes))


@dataclass(slots=True)
class Records:
    """None of them is null."""

    names: list[str]
    columns: list[Any]

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(dict, map(zip, repeat(self.names), zip(*self.columns, strict=True)))
