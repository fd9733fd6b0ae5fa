"""Squashes a stretch of a log to the newest row of each key, so that reading it again never shows its history."""

import sqlite3
from collections.abc import Iterator

import msgspec

from graphfeed import limits
from graphfeed.records.batches import Batch
from graphfeed.records.rows import RowReader
from graphfeed.records.sizes import BATCH_ROWS
from graphfeed.util import exact_json

_BATCH_BYTES = 4 * limits.MIB
_TABLE = "CREATE TABLE newest (key TEXT PRIMARY KEY, version, parent, origin, mark, row, broken, deleted, ties)"
_KEEP = """
INSERT INTO newest VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)
ON CONFLICT DO UPDATE SET
    version = coalesce(excluded.version, version), parent = excluded.parent, origin = excluded.origin,
    mark = excluded.mark, row = excluded.row, broken = excluded.broken, deleted = excluded.deleted,
    ties = iif(excluded.version > version, 0, ties + 1)
WHERE coalesce(excluded.version >= version, true)
"""
_ALL = "SELECT parent, origin, mark, row, broken, deleted FROM newest ORDER BY parent, origin, mark"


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
        parent=batch.parent,
    )


class Newest:
    """Keeps for each key the last row among those of its highest version. What memory cannot hold goes to disk."""

    def __init__(self, reading: RowReader) -> None:
        self._reading = reading
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute(_TABLE)
        self._taken = 0

    def add(self, batch: Batch) -> Batch:
        """Take the rows of a batch, and give back those that have no usable key."""
        reading = self._reading
        keys, unreadable, unusable = reading.keys(batch.rows)
        keyless = unreadable | unusable
        versions = reading.typed(batch).versions
        cells = zip(keys, versions, batch.marks, map(exact_json.encode, batch.rows), strict=True)
        self._db.executemany(
            _KEEP,
            [
                (key, version, batch.parent, batch.origin, mark, row, batch.broken.get(index), index in batch.deleted)
                for index, (key, version, mark, row) in enumerate(cells)
                if index not in keyless
            ],
        )
        self._taken += len(keys) - len(keyless)
        return part(batch, sorted(keyless))

    def dropped(self) -> tuple[int, int]:
        """How many rows have lost to a higher version, and how many to a later row."""
        kept, ties = self._db.execute("SELECT count(*), coalesce(sum(ties), 0) FROM newest").fetchone()
        return self._taken - kept - ties, ties

    def among(self, keys: list[str]) -> set[str]:
        """Those of `keys` for which it has a row."""
        query = "SELECT json_group_array(key) FROM newest WHERE key IN (SELECT value FROM json_each(?))"
        (found,) = self._db.execute(query, [msgspec.json.encode(keys).decode()]).fetchone()
        return set(msgspec.json.decode(found))

    def batches(self) -> Iterator[Batch]:
        batch, marks, deleted, size = Batch(), list[int](), set[int](), 0
        for parent, origin, mark, row, broken, is_deleted in self._db.execute(_ALL):
            same_list = parent == batch.parent and origin == batch.origin
            if marks and (not same_list or len(marks) == BATCH_ROWS or size > _BATCH_BYTES):
                batch.marks, batch.deleted = marks, frozenset(deleted)
                yield batch
                batch, marks, deleted, size = Batch(), [], set(), 0
            if broken:
                batch.broken[len(marks)] = broken
            if is_deleted:
                deleted.add(len(marks))
            batch.parent, batch.origin, size = parent, origin, size + len(row)
            batch.rows.append(exact_json.decode(row))
            marks.append(mark)
        if marks:
            batch.marks, batch.deleted = marks, frozenset(deleted)
            yield batch

    def close(self) -> None:
        self._db.close()
