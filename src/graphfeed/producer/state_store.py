"""What a producer has sent for each key: an index of its topic on local disk, which can always be rebuilt."""

import logging
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from graphfeed.errors import BadRecord
from graphfeed.kafka.cluster import Cluster, Offsets
from graphfeed.kafka.envelope import REJECT_SUFFIX, Envelope, Event, unpack
from graphfeed.kafka.scan import scan
from graphfeed.kafka.topics import Topic
from graphfeed.records.keys import Version

log = logging.getLogger(__name__)

ABSENT = -1
"""The content of a message about a record that the read did not list."""


class KeyState(msgspec.Struct, array_like=True, gc=False):
    key: str
    content: int = ABSENT
    """The hash of its latest content, good or rejected."""
    version: Version = None
    sequence: int = 0
    """With `version` and `live`: of its last good message."""
    live: bool = False
    repeated: bool = False
    rejected: int = 0
    """The stamp of its last reject."""
    rejected_version: Version = None
    rejected_in: str = ""
    parent: str = ""
    restarted: int = 0
    confirmed: bool = False
    """The current read has listed it under its parent, at no lower version than its last message has."""
    listed: bool = False
    """The current read has listed it."""
    again: bool = False
    """The current read has listed it more than once."""

    @property
    def is_rejected(self) -> bool:
        return self.rejected > self.sequence

    @property
    def highest_version(self) -> Version:
        versions = (self.version, self.rejected_version if self.is_rejected else None)
        return max((each for each in versions if each is not None), default=None)


class Sent(NamedTuple):
    """What some upserts or deletes have in common."""

    sequence: int
    live: bool
    repeated: bool = False
    parent: str = ""
    restarted: int = 0
    file: str = ""


class FileEnd(NamedTuple):
    """How a file ended when it was last read whole."""

    name: str
    read: int
    last_key: str
    unterminated: bool
    last_size: int = 0
    """The size of its last row."""
    columns: str = ""
    """The fields' columns that it had, one on each line."""


def origin_of(place: str) -> str:
    """The file of a place. Other sources have one origin."""
    found = None if "://" in place else re.fullmatch(r"(.*)(?::| #)\d+", place, re.DOTALL)
    return found[1] if found else ""


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _exact(version: Version) -> int | str | None:
    """A float is stored as text, since SQLite rounds one that it writes as JSON."""
    return repr(version) if isinstance(version, float) else version


def _padded(count: int) -> int:
    """A few sizes of statement serve all counts of rows, so each is compiled once."""
    return 1 << (count - 1).bit_length() if count < _STEP else -(-count // _STEP) * _STEP


_decode_known = msgspec.json.Decoder(list[KeyState], strict=False).decode

_ROWS_AT_ONCE = 1024
_STEP = 64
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
# Rows come back as one JSON text, since Python gives up the interpreter lock for each row that it fetches.
# A good message's version no longer counts once a lower one was accepted, even if that one was then rejected.
_KNOWN = """json_group_array(json_array(
    sent.key, content, iif(restarted > stamp, NULL, json(version)), stamp, live, repeated,
    rejected, json(rejected_version), rejected_in, sent.parent, restarted,
    (confirmed AND seen = :read) OR max(stamp, rejected) > :began, seen = :read, {again}
))"""
_SAME = "content = value AND NOT repeated AND sent.parent = :parent AND NOT (:reject_again AND rejected > stamp)"
_COMPARE = f"""
SELECT json_group_array(sent.key) FILTER (WHERE {_SAME}),
    {_KNOWN.format(again="seen = :read")} FILTER (WHERE NOT ({_SAME}))
FROM json_each(:listed) AS listed CROSS JOIN sent ON sent.key = listed.key
"""
_KEYS = "key IN (SELECT value FROM json_each(:keys))"
_MEET = f"""
UPDATE sent SET confirmed = :same OR (confirmed AND seen = :read), again = seen = :read, seen = :read, file = :file
WHERE {_KEYS}
"""
_FIND = f"SELECT {_KNOWN.format(again='again AND seen = :read')} FROM sent WHERE {_KEYS}"
_GOOD = """
INSERT INTO sent (seen, stamp, live, repeated, parent, restarted, file, key, content, version)
SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, * FROM (VALUES {slots}) WHERE true
ON CONFLICT DO UPDATE SET
    version = excluded.version, stamp = excluded.stamp, live = excluded.live, repeated = excluded.repeated,
    content = iif(rejected > excluded.stamp, content, excluded.content),
    parent = iif(rejected > excluded.stamp, parent, excluded.parent),
    restarted = max(restarted, excluded.restarted), file = excluded.file
WHERE excluded.stamp >= stamp
"""
_REJECTED = """
INSERT INTO sent (key, content, rejected, rejected_version, rejected_in, repeated, parent, restarted, seen)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET
    rejected = excluded.rejected, rejected_version = excluded.rejected_version, rejected_in = excluded.rejected_in,
    repeated = excluded.repeated, content = iif(stamp > excluded.rejected, content, excluded.content),
    parent = iif(stamp > excluded.rejected, parent, excluded.parent), restarted = max(restarted, excluded.restarted)
WHERE excluded.rejected > rejected
"""
_UNLISTED = "seen != :read AND sent.parent NOT IN (SELECT value FROM json_each(:spared))"
_MISSING = f"""
SELECT {_KNOWN.format(again=0)}, max(key) FROM (
    SELECT * FROM sent WHERE key > :after AND {_UNLISTED} AND (live OR rejected > stamp)
    ORDER BY key LIMIT {_ROWS_AT_ONCE}
) AS sent
"""


class StateStore:
    """Changes are kept only by `save`, which must wait until Kafka has committed all that they tell of.

    Every method can raise sqlite3.Error. With `tracks_files`, it also notes the file in which each key was last listed.
    """

    def __init__(self, file: Path, tracks_files: bool) -> None:
        self.tracks_files = tracks_files
        self.read = 1
        """Marks the keys that the current read has listed."""
        self.began = 0
        """The highest stamp sent before the current read."""
        self.reject_again = False
        """Rejected records count as changed."""
        self._db = sqlite3.connect(file)
        try:
            self._db.executescript(_TABLES)
        except sqlite3.Error:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def catch_up(self, cluster: Cluster, topic: Topic, sequence: int | None) -> int:
        """Learn what the topic holds. `sequence` is its highest number, if the state topic has it. Returns that."""
        synced, offsets = self._db.execute("SELECT stamp, offsets FROM synced").fetchone() or (None, b"[]")
        if sequence is not None and synced == sequence:
            return sequence
        if sequence is not None and (synced or 0) > sequence:
            self._db.execute("DELETE FROM sent")
            offsets = b"[]"
        starts = {(topic.name, number): offset for number, offset in msgspec.json.decode(offsets)}
        ends = cluster.ends(topic.partitions)
        if not starts and any(ends.values()):
            log.info("reading %s to learn what has been sent", topic.name)
        highest = max(sequence or 0, synced or 0)
        for messages in scan(cluster, starts, ends):
            highest = max(highest, self._learn(messages))
        self.save(highest, ends)
        return highest

    def save(self, sequence: int, ends: Offsets) -> None:
        """The ledger knows of every message before `ends`."""
        offsets = [(number, end) for (_, number), end in ends.items()]
        self._db.execute("REPLACE INTO synced VALUES (1, ?, ?)", (sequence, msgspec.json.encode(offsets)))
        self._db.commit()

    def commit(self) -> None:
        """Keep what a read that sent nothing has noted."""
        self._db.commit()

    def meet(self, contents: dict[str, int], parent: str, file: str) -> tuple[set[str], dict[str, KeyState]]:
        """Mark keys as listed by the current read. Returns those that need nothing, and what is known of others."""
        same, others = self._ask(_COMPARE, listed=_json(contents), parent=parent, reject_again=self.reject_again)
        unchanged, known = set(msgspec.json.decode(same)), {each.key: each for each in _decode_known(others)}
        if unchanged:
            self._ask(_MEET, keys=same, same=True, file=self._file_id(file))
        if known:
            self._ask(_MEET, keys=_json(list(known)), same=False, file=self._file_id(file))
        return unchanged, known

    def confirm(self, keys: list[str]) -> None:
        """See `Known.confirmed`."""
        self._ask(f"UPDATE sent SET confirmed = 1 WHERE {_KEYS}", keys=_json(keys))

    def find(self, keys: list[str]) -> dict[str, KeyState]:
        (found,) = self._ask(_FIND, keys=_json(keys))
        return {each.key: each for each in _decode_known(found)}

    def note_good(self, rows: Iterable[tuple[str, int, Version]], sent: Sent) -> None:
        """Each row: key, content, version."""
        rows, common = iter(rows), [self.read, *sent[:-1], self._file_id(sent.file)]
        while cells := list[Any](chain.from_iterable(islice(rows, _ROWS_AT_ONCE))):
            if float in set(map(type, cells[2::3])):
                cells[2::3] = map(_exact, cells[2::3])
            size = _padded(len(cells) // 3)
            cells += cells[-3:] * (size - len(cells) // 3)  # To note a row again changes nothing.
            self._db.execute(_GOOD.format(slots=",".join(["(?,?,?)"] * size)), [*common, *cells])

    def note_rejected(self, key: str, sent: Envelope) -> None:
        reject = sent.content, sent.sequence, _exact(sent.version), origin_of(sent.place)
        self._db.execute(_REJECTED, (key, *reject, sent.repeated, sent.parent, sent.restarted, self.read))

    def is_empty(self) -> bool:
        return self._ask("SELECT 1 FROM sent LIMIT 1") is None

    def has_live(self) -> bool:
        return self._ask("SELECT 1 FROM sent WHERE live LIMIT 1") is not None

    def count_live(self, spared: set[str]) -> tuple[int, int]:
        """How many records are live, and how many of those the current read has not listed, outside some parents."""
        return tuple(
            self._ask(f"SELECT count(*), coalesce(sum({_UNLISTED}), 0) FROM sent WHERE live", spared=_json(spared))
        )

    def missing(self, spared: set[str]) -> Iterator[list[KeyState]]:
        """The live or rejected records that the current read has not listed, except those of the `spared` parents."""
        after: str | None = ""
        while after is not None:
            found, after = self._ask(_MISSING, after=after, spared=_json(spared))
            if after is not None:
                yield _decode_known(found)

    def file_ends(self, names: list[str] | None) -> list[FileEnd]:
        """Those of the named files, or of all."""
        if names is None:
            rows = self._db.execute("SELECT * FROM files")
        else:
            rows = self._db.execute(
                "SELECT * FROM files WHERE name IN (SELECT value FROM json_each(?))", [_json(names)]
            )
        return list(map(FileEnd._make, rows))

    def note_file_ends(self, ends: list[FileEnd]) -> None:
        self._db.executemany("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", ends)

    def forget_unread_files(self) -> None:
        self._ask("DELETE FROM files WHERE read != :read")

    def has_lost_records(self, end: FileEnd, but: str) -> bool:
        """Whether a live record other than `but` was in that file, and the current read has not listed it."""
        query = "SELECT 1 FROM sent WHERE live AND file = :file AND seen >= :since AND seen != :read AND key != :but"
        return self._ask(f"{query} LIMIT 1", file=self._file_id(end.name), since=end.read, but=but) is not None

    def schemas(self) -> dict[bytes, bytes]:
        """A copy of the topic's writer schemas, by prefix, for the day that the state topic is lost."""
        return dict(self._db.execute("SELECT prefix, schema FROM schemas"))

    def note_schemas(self, schemas: dict[bytes, bytes]) -> None:
        self._db.executemany("REPLACE INTO schemas VALUES (?, ?)", schemas.items())

    def _ask(self, statement: str, **arguments: object) -> Any:
        return self._db.execute(statement, {"read": self.read, "began": self.began, **arguments}).fetchone()

    def _file_id(self, name: str) -> int | None:
        return xxh3_64_intdigest(name.encode()) >> 17 if self.tracks_files else None

    def _learn(self, messages: list[Any]) -> int:
        """Note messages of the topic, and return their highest stamp."""
        good, highest = defaultdict(list), 0
        for message in messages:
            with suppress(BadRecord, UnicodeDecodeError):
                sent, key = unpack(message.headers()), (message.key() or b"").decode()
                if sent.event == Event.REJECT:
                    self.note_rejected(key.removesuffix(REJECT_SUFFIX), sent)
                    highest = max(highest, sent.sequence)
                else:
                    file = origin_of(sent.place) if self.tracks_files else ""
                    kind = sent.sequence, sent.event == Event.UPSERT, sent.repeated, sent.parent, sent.restarted, file
                    good[kind].append((key, sent.content, sent.version))
        for kind, rows in good.items():
            self.note_good(rows, Sent(*kind))
            highest = max(highest, kind[0])
        if self.tracks_files:
            # The topic does not say how a file ended, so it may be one that never has a last line break.
            self._db.executemany(
                "INSERT OR IGNORE INTO files VALUES (?, 0, '', 1, 0, '')", {kind[-1:] for kind in good}
            )
        return highest
