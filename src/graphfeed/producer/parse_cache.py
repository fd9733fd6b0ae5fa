"""Remembers the key and content hash that a record's bytes gave, so that a dump read again is mostly not parsed.

It says nothing of what was sent, so it needs no agreement with Kafka, and to lose it costs only time. A dump tends to
keep its order. So records are stored in blocks as they were read, and a few of each block's hashes point to it.
"""

import logging
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.metadata import version
from itertools import chain, count, repeat
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from graphfeed.errors import SourceError
from graphfeed.records.batches import Batch, Identity, Parse
from graphfeed.records.rows import RowReader

log = logging.getLogger(__name__)

_POINTER_BYTES = 16 * 1024
_BLOCKS_AT_ONCE = 8
_CHECK_BYTES = 8
_TABLES = """
CREATE TABLE IF NOT EXISTS blocks (id INTEGER PRIMARY KEY, data);
CREATE TABLE IF NOT EXISTS pointers (hash INTEGER PRIMARY KEY, block);
"""
_POINTED = "SELECT json_group_array(block) FROM pointers WHERE hash IN (SELECT value FROM json_each(?))"
_POINT = "REPLACE INTO pointers SELECT value, ?1 FROM json_each(?2)"
_decode = msgspec.msgpack.Decoder(tuple[list[int], list[str], list[int]]).decode


def _pointers(hashes: list[int], records: list[bytes]) -> str:
    """About one for so many bytes, whatever the size of records. A record is one in every read, or in none."""
    sizes = map(len, records)
    return str([each >> 1 for each, size in zip(hashes, sizes, strict=True) if each % _POINTER_BYTES < size])


class ParseCache:
    """For one read, and for the thread that reads."""

    def __init__(self, file: Path, reading: RowReader) -> None:
        self._file, self._reading = file, reading
        self._db: sqlite3.Connection | None = None
        self._loaded: dict[int, tuple[list[int], list[str], list[int]]] = {}
        self._held = self._newest = self._written = 0
        self._failed = False

    def batch(self, records: list[bytes], context: bytes, origin: str, parse: Parse) -> Batch | None:
        """A batch in which only new `records` are parsed so far. `context` is all else that their rows depend on."""
        hashes = list(map(xxh3_64_intdigest, records, repeat(xxh3_64_intdigest(self._seed + context))))
        pointers = _pointers(hashes, records)
        keys, contents = self._recall(hashes, pointers)
        new = [index for index, key in enumerate(keys) if key is None]
        if (batch := parse(new) if new else Batch(origin=origin)) is None:
            return None
        identity = self._reading.identity(batch) if new else Identity([], [], {}, {})
        if len(new) < len(records):
            for index, key, content in zip(new, identity.keys, identity.contents, strict=True):
                keys[index], contents[index] = key, content
            unreadable, unusable = ({new[at]: why for at, why in faults.items()} for faults in identity[2:])
            identity, batch = Identity(keys, contents, unreadable, unusable), _with_gaps(len(keys), new, batch, parse)
        batch.identity = identity
        for index in (*identity.unreadable, *identity.unusable):
            hashes[index] = -1  # Its dead letter needs its row.
        self._learn(msgspec.msgpack.encode((hashes, identity.keys, identity.contents)), pointers)
        return batch

    def close(self) -> None:
        """Keep as many blocks as the largest read has had."""
        with self._guarded():
            if self._db and not self._failed:
                last_dropped = self._newest - max(self._held, self._written)
                self._db.execute("DELETE FROM blocks WHERE id <= ?", (last_dropped,))
                self._db.execute("DELETE FROM pointers WHERE block <= ?", (last_dropped,))
                self._db.commit()
        if self._db:
            self._db.close()

    @cached_property
    def _seed(self) -> bytes:
        """Other code may make other rows of the same bytes."""
        code = b"".join(file.read_bytes() for file in _code_files())
        return xxh3_64_digest(code + version("graphfeed").encode(), self._reading.seed)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            log.info("the cache %s is dropped, which only slows the next read: %s", self._file.name, error)
            self._failed = True
            with suppress(OSError):
                self._file.unlink()

    def _open(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = sqlite3.connect(self._file, check_same_thread=False)
            self._db.executescript(_TABLES)
            self._held, self._newest = self._db.execute("SELECT count(*), coalesce(max(id), 0) FROM blocks").fetchone()
        return self._db

    def _recall(self, hashes: list[int], pointers: str) -> tuple[list[Any], list[Any]]:
        """The key and content hash of each record, or None."""
        loaded = {}
        with self._guarded():
            if not self._failed and (db := self._open()) and self._held:
                votes = Counter(msgspec.json.decode(db.execute(_POINTED, (pointers,)).fetchone()[0]))
                for block, _ in votes.most_common(_BLOCKS_AT_ONCE):
                    loaded[block] = self._loaded.get(block) or self._load(db, block)
        self._loaded = loaded
        if not loaded:
            return [None] * len(hashes), [None] * len(hashes)
        known, keys, contents = ([None, *chain.from_iterable(column)] for column in zip(*loaded.values(), strict=True))
        places = list(map(dict(zip(known, count())).get, hashes, repeat(0)))
        return [keys[at] for at in places], [contents[at] for at in places]

    def _load(self, db: sqlite3.Connection, block: int) -> tuple[list[int], list[str], list[int]]:
        (data,) = db.execute("SELECT data FROM blocks WHERE id = ?", (block,)).fetchone() or (None,)
        if not isinstance(data, bytes) or data[:_CHECK_BYTES] != xxh3_64_digest(data[_CHECK_BYTES:]):
            raise sqlite3.DatabaseError("a block is damaged")
        return _decode(data[_CHECK_BYTES:])

    def _learn(self, block: bytes, pointers: str) -> None:
        with self._guarded():
            if self._db and not self._failed:
                self._newest, self._written = self._newest + 1, self._written + 1
                self._db.execute("INSERT INTO blocks VALUES (?, ?)", (self._newest, xxh3_64_digest(block) + block))
                self._db.execute(_POINT, (self._newest, pointers))


def _with_gaps(size: int, new: list[int], parsed: Batch, parse: Parse) -> Batch:
    rows, marks = list[Any]([None] * size), list[int | str]([0] * size)

    def put(indexes: list[int], some: Batch | None) -> None:
        if some is None:
            raise SourceError("a record that was read before cannot be read now; delete the folder GRAPHFEED_LEDGERS")
        for index, row, mark in zip(indexes, some.rows, some.marks, strict=True):
            rows[index], marks[index] = row, mark

    def fill(indexes: list[int]) -> None:
        if gaps := sorted(index for index in indexes if rows[index] is None):
            put(gaps, parse(gaps))

    put(new, parsed)
    return Batch(rows, parsed.origin, marks, fill=fill)


def _code_files() -> list[Path]:
    """The code that decides which key and hash a record's bytes give."""
    package = Path(__file__).parents[1]
    return sorted(file for folder in ("formats", "records", "producer") for file in (package / folder).rglob("*.py"))
