"""Columns of lists and of objects. They are stored flat, since that is how they are converted and encoded.

As lists and dicts, a nested record takes 30% longer from its parsed form to its Avro bytes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any


@dataclass(slots=True)
class Lists:
    items: Any
    """One column with the items of all the lists."""
    sizes: list[int]

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[list[Any]]:
        items = iter(self.items)
        return (list(islice(items, size)) for size in self.sizes)


@dataclass(slots=True)
class Records:
    """A column of objects, none of which is null, as one column for each of their fields."""

    names: list[str]
    columns: list[Any]

    def __len__(self) -> int:
        return len(self.columns[0])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.names, row, strict=True)) for row in zip(*self.columns, strict=True))
