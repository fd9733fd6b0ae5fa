"""What a producer last sent for each key. It is a SQLite index of the producer's topic, and can be rebuilt from it."""

import logging
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import Message
from xxhash import xxh3_64_intdigest

from graphfeed.errors import BadRecord
from graphfeed.kafka.cluster import Cluster, Offsets
from graphfeed.kafka.envelope import REJECT_SUFFIX, Event, unpack
from graphfeed.kafka.scan import scan
from graphfeed.kafka.topics import Topic
from graphfeed.producer.transactional_writer import OutgoingMessage
from graphfeed.records.batches import file_of
from graphfeed.records.keys import Version

log = logging.getLogger(__name__)

ABSENT = -1
"""The content hash in a message about a record that the read did not list. Real hashes are never negative."""

_ROWS_PER_INSERT = 1024


class KeyState(msgspec.Struct, array_like=True, gc=False):
    """`version`, `sequence` and `live` describe the key's last upsert or delete, and `rejected_*` its last reject."""

    key: str
    content: int
    """The content hash in the last message of any kind."""
    version: Version
    sequence: int
    live: bool
    repeated: bool
    rejected_sequence: int
    rejected_version: Version
    rejected_file: str
    parent: str
    restarted: int
    confirmed: bool
    """The current read has listed the key under its parent, at the version of its last message or a higher one."""
    listed: bool
    listed_twice: bool
    """With `listed`: whether the current read has listed the key at all, and more than once."""

    @property
    def is_rejected(self) -> bool:
        return self.rejected_sequence > self.sequence

    @property
    def last_sequence(self) -> int:
        return max(self.sequence, self.rejected_sequence)

    @property
    def highest_version(self) -> Version:
        versions = (self.version, self.rejected_version if self.is_rejected else None)
        return max((version for version in versions if version is not None), default=None)


class FileEnd(NamedTuple):
    """How a file ended when it was last read to its end."""

    name: str
    read_id: int
    last_key: str
    unterminated: bool
    last_row_size: int
    columns: str
    """The columns that the fields read and the file had, one on each line."""


# In `sent`, `stamp` and `rejected` are sequence numbers, `seen` is the id of the last read that listed the key, and
# `again` says that this read listed it twice. The names are stored, so they differ from those of KeyState.
_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -16000;
CREATE TABLE IF NOT EXISTS sent (
    key TEXT PRIMARY KEY, content, version, stamp DEFAULT 0, live DEFAULT 0, repeated,
    rejected DEFAULT 0, rejected_version, rejected_in DEFAULT '', seen, again DEFAULT 0,
    parent, restarted, confirmed DEFAULT 0, file
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS synced (only INTEGER PRIMARY KEY, stamp, offsets);
CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, read, last_key, unterminated, last_size, columns);
CREATE TABLE IF NOT EXISTS schemas (prefix PRIMARY KEY, schema);
"""
# Each statement handles many rows, mostly as JSON, because Python would release and wait for the GIL for each row.
# The last upsert's version no longer counts once a lower one was accepted, even if that row was then rejected.
_KEY_STATES = """json_group_array(json_array(
    sent.key, content, iif(restarted > stamp, NULL, json(version)), stamp, live, repeated,
    rejected, json(rejected_version), rejected_in, sent.parent, restarted,
    (confirmed AND seen = :read) OR max(stamp, rejected) > :sequence_before_read, seen = :read, {listed_twice}
))"""
_UNCHANGED = "content = value AND NOT repeated AND sent.parent = :parent AND NOT (:resend_rejects AND rejected > stamp)"
_COMPARE = f"""
SELECT json_group_array(sent.key) FILTER (WHERE {_UNCHANGED}),
    {_KEY_STATES.format(listed_twice="seen = :read")} FILTER (WHERE NOT ({_UNCHANGED}))
FROM json_each(:hashes) AS listed CROSS JOIN sent ON sent.key = listed.key
"""
_IN_KEYS = "key IN (SELECT value FROM json_each(:keys))"
_MARK_LISTED = f"""
UPDATE sent SET confirmed = :unchanged OR (confirmed AND seen = :read), again = seen = :read, seen = :read, file = :file
WHERE {_IN_KEYS}
"""
_FIND = f"SELECT {_KEY_STATES.format(listed_twice='again AND seen = :read')} FROM sent WHERE {_IN_KEYS}"
# The next two statements compare sequence numbers, so the order in which messages are recorded does not matter.
_RECORD_ACCEPTED = """
INSERT INTO sent (stamp, live, repeated, parent, restarted, seen, file, key, content, version)
SELECT ?, ?, ?, ?, ?, ?, ?, * FROM (VALUES {rows}) WHERE true
ON CONFLICT DO UPDATE SET
    version = excluded.version, stamp = excluded.stamp, live = excluded.live, repeated = excluded.repeated,
    content = iif(rejected > excluded.stamp, content, excluded.content),
    parent = iif(rejected > excluded.stamp, parent, excluded.parent),
    restarted = max(restarted, excluded.restarted), file = excluded.file
WHERE excluded.stamp >= stamp
"""
_RECORD_REJECT = """
INSERT INTO sent (key, content, rejected, rejected_version, rejected_in, repeated, parent, restarted, seen)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET
    rejected = excluded.rejected, rejected_version = excluded.rejected_version, rejected_in = excluded.rejected_in,
    repeated = excluded.repeated, content = iif(stamp > excluded.rejected, content, excluded.content),
    parent = iif(stamp > excluded.rejected, parent, excluded.parent), restarted = max(restarted, excluded.restarted)
WHERE excluded.rejected > rejected
"""
_UNLISTED = "seen != :read AND sent.parent NOT IN (SELECT value FROM json_each(:except_parents))"
_ABSENT_PAGE = f"""
SELECT {_KEY_STATES.format(listed_twice=0)}, max(key) FROM (
    SELECT * FROM sent WHERE key > :after AND {_UNLISTED} AND (live OR rejected > stamp) ORDER BY key LIMIT 1024
) AS sent
"""
_decode_states = msgspec.json.Decoder(list[KeyState], strict=False).decode


class StateStore:
    """Changes last only after `save` or `commit`, which must wait until Kafka has committed the recorded messages.

    Every method can raise sqlite3.Error. With `tracks_files`, the store also knows which file last listed each key.
    """

    def __init__(self, file: Path, tracks_files: bool) -> None:
        self.tracks_files = tracks_files
        self.read_id = 1
        self.sequence_before_read = 0
        self.resend_rejects = False
        """Treat rejected records as changed, so that their lost dead letters are written again."""
        self._db = sqlite3.connect(file)
        try:
            self._db.executescript(_TABLES)
        except sqlite3.Error:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def catch_up(self, cluster: Cluster, topic: Topic, sequence: int | None) -> int:
        """Record the topic's messages since the last save, and return its highest sequence number.

        `sequence` is that number according to the state topic, or None if the state topic does not have it.
        """
        saved, offsets = self._query("SELECT stamp, offsets FROM synced") or (0, b"[]")
        if sequence is not None and saved == sequence:
            return sequence
        if sequence is not None and saved > sequence:
            # The store knows of messages that Kafka has lost.
            self._db.execute("DELETE FROM sent")
            offsets = b"[]"
        starts = {(topic.name, partition): offset for partition, offset in msgspec.json.decode(offsets)}
        ends = cluster.ends(topic.partitions)
        if not starts and any(ends.values()):
            log.info("reading %s to learn what has been sent", topic.name)
        highest = max(sequence or 0, saved)
        for messages in scan(cluster, starts, ends):
            highest = max(highest, self._record_from_topic(messages))
        self.save(highest, ends)
        return highest

    def save(self, sequence: int, ends: Offsets) -> None:
        """Commit, and note that the store has recorded every message before the offsets `ends`."""
        offsets = [(partition, end) for (_, partition), end in ends.items()]
        self._db.execute("REPLACE INTO synced VALUES (1, ?, ?)", (sequence, msgspec.json.encode(offsets)))
        self._db.commit()

    def commit(self) -> None:
        self._db.commit()

    def begin_read(self, sequence: int) -> None:
        """Start a read, in which no key is listed yet. `sequence` is the highest sequence number so far."""
        self.read_id = max(time.time_ns(), self.read_id + 1)
        self.sequence_before_read = sequence

    def mark_listed(self, hashes: dict[str, int], parent: str, file: str) -> tuple[set[str], dict[str, KeyState]]:
        """Mark keys as listed by the current read. Returns the unchanged keys, and the states of other known keys."""
        unchanged_json, others = self._query(
            _COMPARE, hashes=_json(hashes), parent=parent, resend_rejects=self.resend_rejects
        )
        states = {state.key: state for state in _decode_states(others)}
        unchanged = set(msgspec.json.decode(unchanged_json))
        if unchanged:
            self._query(_MARK_LISTED, keys=unchanged_json, unchanged=True, file=self._file_id(file))
        if states:
            self._query(_MARK_LISTED, keys=_json(list(states)), unchanged=False, file=self._file_id(file))
        return unchanged, states

    def confirm(self, keys: list[str]) -> None:
        """Set `KeyState.confirmed` for the rest of this read."""
        self._query(f"UPDATE sent SET confirmed = 1 WHERE {_IN_KEYS}", keys=_json(keys))

    def find(self, keys: list[str]) -> dict[str, KeyState]:
        (states,) = self._query(_FIND, keys=_json(keys))
        return {state.key: state for state in _decode_states(states)}

    def record(self, messages: list[OutgoingMessage], file: str = "") -> None:
        """Update the state of each message's key. `file` is the one that listed the records."""
        # Upserts and deletes are grouped by the fields that they share, and each group is inserted many rows at a time.
        groups = defaultdict(list)
        for key, _, sent in messages:
            # A float is stored as text, because SQLite rounds a float that it writes as JSON.
            version = repr(sent.version) if isinstance(sent.version, float) else sent.version
            if sent.event is Event.REJECT:
                row = (key.removesuffix(REJECT_SUFFIX), sent.content, sent.sequence, version, file_of(sent.place))
                self._db.execute(_RECORD_REJECT, (*row, sent.repeated, sent.parent, sent.restarted, self.read_id))
            else:
                shared = (sent.sequence, sent.event is Event.UPSERT, sent.repeated, sent.parent, sent.restarted)
                groups[shared].append((key, sent.content, version))
        for shared, group in groups.items():
            for rows in batched(group, _ROWS_PER_INSERT, strict=False):
                # Repeating the last row changes nothing, and leaves SQLite only a few sizes of statement to compile.
                rows += rows[-1:] * (-len(rows) % 64)
                statement = _RECORD_ACCEPTED.format(rows=",".join(["(?,?,?)"] * len(rows)))
                self._db.execute(statement, [*shared, self.read_id, self._file_id(file), *chain.from_iterable(rows)])

    def is_empty(self) -> bool:
        return self._query("SELECT 1 FROM sent LIMIT 1") is None

    def has_live(self) -> bool:
        return self._query("SELECT 1 FROM sent WHERE live LIMIT 1") is not None

    def count_live(self, except_parents: set[str]) -> tuple[int, int]:
        """How many records are live, and how many of those are absent, as `absent` defines it."""
        query = f"SELECT count(*), coalesce(sum({_UNLISTED}), 0) FROM sent WHERE live"
        return tuple(self._query(query, except_parents=_json(except_parents)))

    def absent(self, except_parents: set[str]) -> Iterator[list[KeyState]]:
        """In pages: the live or rejected records that the current read has not listed, except those of some parents."""
        after = ""
        while True:
            states, after = self._query(_ABSENT_PAGE, after=after, except_parents=_json(except_parents))
            if after is None:
                return
            yield _decode_states(states)

    def file_end(self, name: str) -> FileEnd | None:
        row = self._query("SELECT * FROM files WHERE name = :name", name=name)
        return FileEnd(*row) if row else None

    def file_ends(self) -> list[FileEnd]:
        return [FileEnd(*row) for row in self._db.execute("SELECT * FROM files")]

    def record_file_ends(self, ends: list[FileEnd]) -> None:
        self._db.executemany("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", ends)

    def forget_unread_files(self) -> None:
        self._query("DELETE FROM files WHERE read != :read")

    def has_lost_records(self, end: FileEnd, except_key: str) -> bool:
        """Whether a live record was in that file, and the current read has not listed it."""
        query = "SELECT 1 FROM sent WHERE live AND file = :file AND seen >= :since AND seen != :read AND key != :key"
        return bool(self._query(f"{query} LIMIT 1", file=self._file_id(end.name), since=end.read_id, key=except_key))

    def schemas(self) -> dict[bytes, bytes]:
        """A copy of the topic's writer schemas by message prefix, in case the state topic is lost."""
        return dict(self._db.execute("SELECT prefix, schema FROM schemas"))

    def record_schemas(self, schemas: dict[bytes, bytes]) -> None:
        self._db.executemany("REPLACE INTO schemas VALUES (?, ?)", schemas.items())

    def _query(self, statement: str, **parameters: object) -> Any:
        """Run a statement, and return its first row or None."""
        parameters |= {"read": self.read_id, "sequence_before_read": self.sequence_before_read}
        return self._db.execute(statement, parameters).fetchone()

    def _file_id(self, name: str) -> int | None:
        """A hash that SQLite stores in six bytes, which keeps the rows small."""
        return xxh3_64_intdigest(name.encode()) >> 17 if self.tracks_files else None

    def _record_from_topic(self, messages: list[Message]) -> int:
        """Record messages, except any that graphfeed did not write. Returns their highest sequence number."""
        by_file: defaultdict[str, list[OutgoingMessage]] = defaultdict(list)
        highest = 0
        for message in messages:
            with suppress(BadRecord, UnicodeDecodeError):
                envelope, key = unpack(message.headers()), (message.key() or b"").decode()
                by_file[file_of(envelope.place) if self.tracks_files else ""].append((key, None, envelope))
                highest = max(highest, envelope.sequence)
        for file, group in by_file.items():
            self.record(group, file)
            if self.tracks_files and any(envelope.event is not Event.REJECT for _, _, envelope in group):
                # The topic does not say how a file ended, so assume that it never ends with a line break.
                self._db.execute("INSERT OR IGNORE INTO files VALUES (?, 0, '', 1, 0, '')", (file,))
        return highest


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
