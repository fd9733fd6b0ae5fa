"""A buffer that keeps only the newest row of each key, as log compaction does."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby

import msgspec

from graphfeed.records.batches import Batch, part
from graphfeed.records.rows import RowReader
from graphfeed.records.sizes import groups
from graphfeed.util import exact_json

_TABLE = "CREATE TABLE newest (key TEXT PRIMARY KEY, version, parent, origin, mark, row, broken, deleted, ties)"
_UPSERT = """
INSERT INTO newest VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)
ON CONFLICT DO UPDATE SET
    version = coalesce(excluded.version, version), parent = excluded.parent, origin = excluded.origin,
    mark = excluded.mark, row = excluded.row, broken = excluded.broken, deleted = excluded.deleted,
    ties = iif(excluded.version > version, 0, ties + 1)
WHERE coalesce(excluded.version >= version, true)
"""
_ALL = "SELECT parent, origin, mark, row, broken, deleted FROM newest ORDER BY parent, origin, mark"


class NewestRows:
    """Keeps the last row among those with a key's highest version, in a temporary database that spills to disk."""

    def __init__(self, reader: RowReader) -> None:
        self._reader = reader
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute(_TABLE)
        self._added = 0

    def add(self, batch: Batch) -> Batch:
        """Add the rows of a batch. Returns those that have no usable key, which it cannot keep."""
        keys, unreadable, unusable = self._reader.keys(batch.rows)
        keyless = unreadable | unusable
        versions = self._reader.typed(batch).versions
        cells = zip(keys, versions, batch.marks, map(exact_json.encode, batch.rows), strict=True)
        self._db.executemany(
            _UPSERT,
            [
                (key, version, batch.parent, batch.origin, mark, row, batch.broken.get(index), index in batch.deleted)
                for index, (key, version, mark, row) in enumerate(cells)
                if index not in keyless
            ],
        )
        self._added += len(keys) - len(keyless)
        return part(batch, sorted(keyless))

    def dropped(self) -> dict[str, int]:
        """How many rows have lost to a higher version, and how many to a later row, by their outcome's name."""
        kept, ties = self._db.execute("SELECT count(*), coalesce(sum(ties), 0) FROM newest").fetchone()
        return {"older": self._added - kept - ties, "repeated": ties}

    def keys_among(self, keys: list[str]) -> list[str]:
        query = "SELECT json_group_array(key) FROM newest WHERE key IN (SELECT value FROM json_each(?))"
        (found,) = self._db.execute(query, [msgspec.json.encode(keys).decode()]).fetchone()
        return msgspec.json.decode(found, type=list[str])

    def batches(self) -> Iterator[Batch]:
        for (parent, origin), entries in groupby(self._db.execute(_ALL), lambda entry: entry[:2]):
            for group in groups(entries, lambda entry: len(entry[3])):
                _, _, marks, rows, reasons, deleted = zip(*group, strict=True)
                batch = Batch(list(map(exact_json.decode, rows)), origin, marks, parent=parent)
                batch.broken = {index: reason for index, reason in enumerate(reasons) if reason}
                batch.deleted = frozenset(index for index, is_deleted in enumerate(deleted) if is_deleted)
                yield batch

    def close(self) -> None:
        self._db.close()
