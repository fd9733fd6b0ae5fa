"""Limits the bytes in a batch, so that memory use does not depend on how large the records are."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from graphfeed import limits
from graphfeed.records.batches import Batch, part

BATCH_ROWS = 2000
BATCH_BYTES = 2 * limits.MIB

_CELL_BYTES = 8


def size_of(row: Sequence[Any]) -> int:
    """Roughly how many bytes a row takes once it is encoded. A string that several cells share counts each time."""
    size = _CELL_BYTES * len(row)
    for value in row:
        kind = type(value)
        if kind is str:
            size += len(value)
        elif kind is list or kind is tuple:
            size += size_of(value)
    return size


def groups[Item](items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """The items in order, a batch at a time. Only a group's last item can take it past BATCH_BYTES."""
    group: list[Item] = []
    total = 0
    for item in items:
        group.append(item)
        total += size(item)
        if total >= BATCH_BYTES or len(group) == BATCH_ROWS:
            yield group
            group, total = [], 0
    if group:
        yield group


def cut_by_bytes(batch: Batch) -> Iterator[Batch]:
    """Split a fully parsed batch into parts of a bounded size. The last part keeps the position."""
    sizes = list(map(len, batch.texts) if batch.texts else map(size_of, batch.rows))
    if sum(sizes) <= BATCH_BYTES and len(sizes) <= BATCH_ROWS:
        yield batch
        return
    for indexes in groups(range(len(sizes)), sizes.__getitem__):
        piece = part(batch, indexes)
        piece.texts = batch.texts[indexes[0] : indexes[-1] + 1]
        if indexes[-1] == len(sizes) - 1:
            piece.position, piece.unterminated = batch.position, batch.unterminated
        yield piece
