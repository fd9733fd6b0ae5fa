"""Remembers the key and content hash that a record's bytes gave, so that an unchanged record is not parsed again.

The cache does not know what was sent, so it need not agree with Kafka, and losing it only costs time. A dump tends to
keep its order, so records are stored in blocks as they were read, and only a sample of each block's hashes is indexed.
Reading 80,000 unchanged XML records again took 1.0 s of CPU time with the cache, and 2.8 s without.
"""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from graphfeed.errors import SourceError
from graphfeed.records.batches import Batch, Identity, Parse, Read
from graphfeed.records.rows import RowReader

log = logging.getLogger(__name__)

_POINTER_BYTES = 16 * 1024
_CHECK_BYTES = 8
_TABLES = """
CREATE TABLE IF NOT EXISTS blocks (id INTEGER PRIMARY KEY, data);
CREATE TABLE IF NOT EXISTS pointers (hash INTEGER PRIMARY KEY, block);
"""
_FIND_BLOCKS = """
SELECT data FROM blocks WHERE id IN (
    SELECT block FROM pointers WHERE hash IN (SELECT value FROM json_each(?))
    GROUP BY block ORDER BY count(*) DESC LIMIT 8
)"""
_ADD_POINTERS = "REPLACE INTO pointers SELECT value, ?1 FROM json_each(?2)"
_decode = msgspec.msgpack.Decoder(tuple[list[int], list[str], list[int]]).decode


def cached_batches(read: Read, file: Path, reader: RowReader) -> Iterator[Batch]:
    """The batches of `read`, with the cache in `file` offered to its source."""
    with closing(ParseCache(file, reader)) as cache:
        read.recall = cache.batch
        yield from read.batches


class ParseCache:
    """Serves one read, in the thread that reads the source."""

    def __init__(self, file: Path, reader: RowReader) -> None:
        self._file, self._reader = file, reader
        self._db: sqlite3.Connection | None = None
        self._blocks_before = self._last_block = self._blocks_written = 0
        self._failed = False

    def batch(self, records: list[bytes], context: bytes, origin: str, parse: Parse) -> Batch | None:
        """A batch in which only the new `records` are parsed. `context` is whatever else their rows depend on."""
        seed = xxh3_64_intdigest(self._seed + context)
        hashes = [xxh3_64_intdigest(record, seed) for record in records]
        # One pointer for about every _POINTER_BYTES of input. The same records are picked in every read.
        sample = [each >> 1 for each, data in zip(hashes, records, strict=True) if each % _POINTER_BYTES < len(data)]
        keys, contents = self._look_up(hashes, sample)
        identity = Identity(keys, contents, {}, {})
        new = [index for index, key in enumerate(keys) if key is None]
        batch = parse(new) if new else Batch(origin=origin)
        if batch is None:
            return None
        if new:
            parsed = self._reader.identity(batch)
            for index, key, content in zip(new, parsed.keys, parsed.contents, strict=True):
                keys[index], contents[index] = key, content
            identity.unreadable.update({new[number]: reason for number, reason in parsed.unreadable.items()})
            identity.unusable.update({new[number]: reason for number, reason in parsed.unusable.items()})
        if len(new) < len(records):
            batch = _partly_parsed(len(records), new, batch, parse)
        batch.identity = identity
        for index in identity.unreadable | identity.unusable:
            hashes[index] = -1  # A keyless record must be parsed every time, because its dead letter needs the row.
        self._store(msgspec.msgpack.encode((hashes, keys, contents)), sample)
        return batch

    def close(self) -> None:
        """Drop the oldest blocks, and keep as many as the largest read has needed."""
        with self._dropping_on_error():
            if self._db and not self._failed:
                last_dropped = self._last_block - max(self._blocks_before, self._blocks_written)
                self._db.execute("DELETE FROM blocks WHERE id <= ?", (last_dropped,))
                self._db.execute("DELETE FROM pointers WHERE block <= ?", (last_dropped,))
                self._db.commit()
        if self._db:
            self._db.close()

    @cached_property
    def _seed(self) -> bytes:
        """Covers the code that turns bytes into keys and hashes, so that an upgrade invalidates the cache."""
        package = Path(__file__).parents[1]
        files = [file for folder in ("formats", "records", "producer") for file in (package / folder).rglob("*.py")]
        code = b"".join(file.read_bytes() for file in sorted(files))
        return xxh3_64_digest(code + version("graphfeed").encode(), self._reader.seed)

    @contextmanager
    def _dropping_on_error(self) -> Iterator[None]:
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
            self._blocks_before, self._last_block = self._db.execute(
                "SELECT count(*), coalesce(max(id), 0) FROM blocks"
            ).fetchone()
        return self._db

    def _look_up(self, hashes: list[int], sample: list[int]) -> tuple[list[Any], list[Any]]:
        """Each record's key and content hash, or None, from the blocks that most of the sample points to."""
        keys, contents = dict[int, str](), dict[int, int]()
        with self._dropping_on_error():
            if not self._failed and (db := self._open()) and self._blocks_before:
                for (data,) in db.execute(_FIND_BLOCKS, (str(sample),)).fetchall():
                    if not isinstance(data, bytes) or data[:_CHECK_BYTES] != xxh3_64_digest(data[_CHECK_BYTES:]):
                        raise sqlite3.DatabaseError("a block is damaged")
                    block_hashes, block_keys, block_contents = _decode(data[_CHECK_BYTES:])
                    keys.update(zip(block_hashes, block_keys, strict=True))
                    contents.update(zip(block_hashes, block_contents, strict=True))
        return list(map(keys.get, hashes)), list(map(contents.get, hashes))

    def _store(self, block: bytes, sample: list[int]) -> None:
        with self._dropping_on_error():
            if self._db and not self._failed:
                self._last_block, self._blocks_written = self._last_block + 1, self._blocks_written + 1
                self._db.execute("INSERT INTO blocks VALUES (?, ?)", (self._last_block, xxh3_64_digest(block) + block))
                self._db.execute(_ADD_POINTERS, (self._last_block, str(sample)))


def _partly_parsed(size: int, new: list[int], parsed: Batch, parse: Parse) -> Batch:
    """A batch with the `parsed` rows at the indexes `new`. Its `fill` parses the others on demand."""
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
