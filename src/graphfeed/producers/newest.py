"""Squashes a stretch of a log to the newest row of each key, so that reading it again never shows its history."""

import sqlite3
from collections.abc import Iterator

import msgspec

from graphfeed import limits
from graphfeed.producers.formats.text import BATCH_ROWS
from graphfeed.producers.records import Reading
from graphfeed.producers.source import Batch

_BATCH_BYTES = 4 * limits.MIB
_TABLE = "CREATE TABLE newest (key TEXT PRIMARY KEY, version, origin, mark, row, broken, deleted)"
_KEEP = """
INSERT INTO newest VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET
    version = coalesce(excluded.version, version), origin = excluded.origin, mark = excluded.mark,
    row = excluded.row, broken = excluded.broken, deleted = excluded.deleted
WHERE coalesce(excluded.version >= version, true)
"""
_ALL = "SELECT origin, mark, row, broken, deleted FROM newest ORDER BY origin, mark"


def part(batch: Batch, indexes: list[int]) -> Batch:
    """Some rows of a batch."""
    if batch.fill:
        batch.fill(indexes)
    return Batch(
        [batch.rows[index] for index in indexes],
        batch.origin,
        [batch.marks[index] for index in indexes],
        {at: batch.broken[index] for at, index in enumerate(indexes) if index in batch.broken},
        deleted=frozenset(at for at, index in enumerate(indexes) if index in batch.deleted),
    )


class Newest:
    """Keeps for each key the last row among those of its highest version. What memory cannot hold goes to disk."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute(_TABLE)

    def add(self, batch: Batch) -> Batch:
        """Take the rows of a batch, and give back those that have no usable key."""
        reading = self._reading
        keys, unreadable, unusable = reading.keys(batch.rows)
        keyless = unreadable | unusable
        versions = reading.typed(batch).versions
        cells = zip(keys, versions, batch.marks, map(msgspec.json.encode, batch.rows), strict=True)
        self._db.executemany(
            _KEEP,
            [
                (key, version, batch.origin, mark, row, batch.broken.get(index), index in batch.deleted)
                for index, (key, version, mark, row) in enumerate(cells)
                if index not in keyless
            ],
        )
        return part(batch, sorted(keyless))

    def batches(self) -> Iterator[Batch]:
        batch, marks, deleted, size = Batch(), list[int](), set[int](), 0
        for origin, mark, row, broken, is_deleted in self._db.execute(_ALL):
            if marks and (origin != batch.origin or len(marks) == BATCH_ROWS or size > _BATCH_BYTES):
                batch.marks, batch.deleted = marks, frozenset(deleted)
                yield batch
                batch, marks, deleted, size = Batch(), [], set(), 0
            if broken:
                batch.broken[len(marks)] = broken
            if is_deleted:
                deleted.add(len(marks))
            batch.origin, size = origin, size + len(row)
            batch.rows.append(msgspec.json.decode(row))
            marks.append(mark)
        if marks:
            batch.marks, batch.deleted = marks, frozenset(deleted)
            yield batch

    def close(self) -> None:
        self._db.close()
