"""What a producer has sent for each key: an index of its topic on local disk, which can always be rebuilt."""

import logging
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from graphfeed import folders
from graphfeed.errors import BadRecord
from graphfeed.hashing import fingerprint
from graphfeed.kafka.cluster import Cluster, Offsets
from graphfeed.kafka.envelope import REJECT_SUFFIX, Envelope, Event, Version, unpack
from graphfeed.kafka.scan import scan
from graphfeed.kafka.topics import Topic

log = logging.getLogger(__name__)


class Known(msgspec.Struct, array_like=True, gc=False):
    key: str
    content: int = -1
    """The hash of its latest content, good or rejected."""
    version: Version = None
    stamp: int = 0
    """With `version` and `live`: of its last good message."""
    live: bool = False
    repeated: bool = False
    rejected: int = 0
    """The stamp of its last reject."""
    rejected_version: Version = None
    rejected_in: str = ""
    again: bool = False
    """The current read has listed it before."""

    @property
    def is_rejected(self) -> bool:
        return self.rejected > self.stamp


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


_decode_known = msgspec.json.Decoder(list[Known], strict=False).decode

_FORMAT = 2
_ROWS_AT_ONCE = 1024
_STEP = 64
_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -16000;
CREATE TABLE IF NOT EXISTS sent (
    key TEXT PRIMARY KEY, content, version, stamp DEFAULT 0, live DEFAULT 0, repeated,
    rejected DEFAULT 0, rejected_version, rejected_in DEFAULT '', seen, again DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS synced (only INTEGER PRIMARY KEY, stamp, offsets);
"""
# Rows come back as one JSON text, since Python gives up the interpreter lock for each row that it fetches.
_KNOWN = """json_group_array(json_array(
    sent.key, content, json(version), stamp, live, repeated, rejected, json(rejected_version), rejected_in, {again}
))"""
_SAME = "content = value AND NOT repeated"
_COMPARE = f"""
SELECT json_group_array(sent.key) FILTER (WHERE {_SAME}),
    {_KNOWN.format(again="seen = ?1")} FILTER (WHERE NOT ({_SAME}))
FROM json_each(?2) AS listed CROSS JOIN sent ON sent.key = listed.key
"""
_MEET = "UPDATE sent SET again = seen = ?1, seen = ?1 WHERE key IN (SELECT key FROM json_each(?2))"
_FIND = f"SELECT {_KNOWN.format(again='again AND seen = ?1')} FROM sent WHERE key IN (SELECT value FROM json_each(?2))"
_GOOD = """
INSERT INTO sent (stamp, seen, live, repeated, key, content, version)
SELECT ?1, ?2, ?3, ?4, * FROM (VALUES {slots}) WHERE true
ON CONFLICT DO UPDATE SET
    version = excluded.version, stamp = excluded.stamp, live = excluded.live, repeated = excluded.repeated,
    content = iif(rejected > excluded.stamp, content, excluded.content)
WHERE excluded.stamp >= stamp
"""
_REJECTED = """
INSERT INTO sent (key, content, rejected, rejected_version, rejected_in, repeated, seen) VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET
    rejected = excluded.rejected, rejected_version = excluded.rejected_version, rejected_in = excluded.rejected_in,
    repeated = excluded.repeated, content = iif(stamp > excluded.rejected, content, excluded.content)
WHERE excluded.rejected > rejected
"""
_MISSING = f"""
SELECT {_KNOWN.format(again=0)}, max(key)
FROM (SELECT * FROM sent WHERE key > ? AND seen != ? AND (live OR rejected > stamp) ORDER BY key LIMIT ?) AS sent
"""


class Ledger:
    """Changes are kept only by `save`, which must wait until Kafka has committed all that they tell of."""

    def __init__(self, cluster: Cluster, topic: Topic, stamp: int) -> None:
        """Catch up with the topic, whose highest stamp is `stamp`."""
        self._cluster, self._topic = cluster, topic
        self._held = ExitStack()
        self.read = 1
        """Marks the keys that the current read has listed."""
        beginnings = sorted(cluster.beginnings(topic.partitions).values())
        self.file = file = self._claim(fingerprint(_FORMAT, topic.name, topic.id, sum(beginnings)))
        try:
            self._open(file, stamp)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._held.close()

    def save(self, stamp: int, ends: Offsets) -> None:
        """The ledger knows of every message before `ends`."""
        offsets = [(number, end) for (_, number), end in ends.items()]
        self._db.execute("REPLACE INTO synced VALUES (1, ?, ?)", (stamp, msgspec.json.encode(offsets)))
        self._db.commit()

    def meet(self, contents: dict[str, int]) -> tuple[set[str], dict[str, Known]]:
        """Mark keys as listed by the current read. Returns those that need nothing, and what is known of others."""
        arguments = self.read, _json(contents)
        same, others = self._db.execute(_COMPARE, arguments).fetchone()
        unchanged, known = set(msgspec.json.decode(same)), {each.key: each for each in _decode_known(others)}
        if unchanged or known:
            self._db.execute(_MEET, arguments)
        return unchanged, known

    def find(self, keys: list[str]) -> dict[str, Known]:
        (found,) = self._db.execute(_FIND, (self.read, _json(keys))).fetchone()
        return {each.key: each for each in _decode_known(found)}

    def note_good(self, rows: Iterable[tuple[str, int, Version]], stamp: int, live: bool, repeated: bool) -> None:
        """Each row: key, content, version."""
        rows = iter(rows)
        while cells := list[Any](chain.from_iterable(islice(rows, _ROWS_AT_ONCE))):
            if float in set(map(type, cells[2::3])):
                cells[2::3] = map(_exact, cells[2::3])
            size = _padded(len(cells) // 3)
            cells += cells[-3:] * (size - len(cells) // 3)  # To note a row again changes nothing.
            statement = _GOOD.format(slots=",".join(["(?,?,?)"] * size))
            self._db.execute(statement, [stamp, self.read, live, repeated, *cells])

    def note_rejected(self, key: str, sent: Envelope) -> None:
        row = key, sent.content, sent.stamp, _exact(sent.version), origin_of(sent.place), sent.repeated, self.read
        self._db.execute(_REJECTED, row)

    def is_empty(self) -> bool:
        return self._db.execute("SELECT 1 FROM sent LIMIT 1").fetchone() is None

    def count_live(self) -> tuple[int, int]:
        """How many records are live, and how many of those the current read has not listed."""
        query = "SELECT count(*), coalesce(sum(seen != ?), 0) FROM sent WHERE live"
        return tuple(self._db.execute(query, (self.read,)).fetchone())

    def missing(self) -> Iterator[list[Known]]:
        """The live or rejected records that the current read has not listed."""
        after: str | None = ""
        while after is not None:
            found, after = self._db.execute(_MISSING, (after, self.read, _ROWS_AT_ONCE)).fetchone()
            if after is not None:
                yield _decode_known(found)

    def _claim(self, name: str) -> Path:
        """The first file that no other process holds: a fenced copy may still have one."""
        for slot in count():
            file = folders.ledgers() / f"{self._topic.name}.{name}.{slot}.sqlite"
            with suppress(Timeout):
                self._held.enter_context(FileLock(file.with_suffix(".lock"), timeout=0, thread_local=False))
                break
        return file

    def _open(self, file: Path, stamp: int) -> None:
        try:
            synced = self._connect(file)
        except sqlite3.DatabaseError:
            self._db.close()
            file.unlink()
            synced = self._connect(file)
        if synced is None or synced[0] != stamp:
            usable = synced is not None and synced[0] < stamp
            if not usable:
                self._db.execute("DELETE FROM sent")
            self.save(stamp, self._catch_up(dict(msgspec.json.decode(synced[1])) if usable else {}))

    def _connect(self, file: Path) -> Any:
        self._db = self._held.enter_context(closing(sqlite3.connect(file)))
        self._db.executescript(_TABLES)
        return self._db.execute("SELECT stamp, offsets FROM synced").fetchone()

    def _catch_up(self, offsets: dict[int, int]) -> Offsets:
        starts = {(self._topic.name, number): offset for number, offset in offsets.items()}
        ends = self._cluster.ends(self._topic.partitions)
        if not offsets and any(ends.values()):
            log.info("reading %s to learn what has been sent", self._topic.name)
        for messages in scan(self._cluster, starts, ends):
            good = defaultdict(list)
            for message in messages:
                with suppress(BadRecord, UnicodeDecodeError):
                    sent, key = unpack(message.headers()), (message.key() or b"").decode()
                    if sent.event == Event.REJECT:
                        self.note_rejected(key.removesuffix(REJECT_SUFFIX), sent)
                    else:
                        kind = sent.stamp, sent.event == Event.UPSERT, sent.repeated
                        good[kind].append((key, sent.content, sent.version))
            for kind, rows in good.items():
                self.note_good(rows, *kind)
        return ends
