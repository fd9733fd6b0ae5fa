"""Names, locks and removes the local files of a producer's state store and parse cache."""

import re
import sqlite3
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from graphfeed.errors import GraphfeedError
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import TIMEOUT, Cluster, translating
from graphfeed.util import folders
from graphfeed.util.hashing import fingerprint

_FORMAT = 3
_NAME = re.compile(r"(?P<topic>.+)\.(?P<cluster>[\w-]{11})@(?P<id>[\w-]{11})\.[\w-]{11}\.\d+\.lock")
_STATE_STORE_SUFFIXES = (".sqlite", ".sqlite-wal", ".sqlite-shm")
_PARSE_CACHE_SUFFIXES = (".memo", ".memo-journal")


class CacheError(GraphfeedError):
    """A producer's local files cannot be written, as on a full disk."""

    def __init__(self, cause: object) -> None:
        hint = "if its disk or that of TMPDIR is full, free some space, or set GRAPHFEED_LEDGERS to another folder"
        super().__init__(f"cannot write the producer's cache in {folders.producer_caches()}: {cause}; {hint}")


def is_corruption(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class CacheFiles:
    """Locks the first free set of files for the topic. A fenced instance may still be using another set."""

    def __init__(self, cluster: Cluster, topic: topics.Topic, resources: ExitStack) -> None:
        self._cluster, self._topic = cluster, topic
        with translating():
            described = cluster.admin.describe_cluster(request_timeout=TIMEOUT).result()
        self._cluster_tag = fingerprint(described.cluster_id or cluster.address)
        # The start offsets are part of the name, so that a topic whose first messages were deleted gets a new store.
        self._start_offsets = sum(cluster.beginnings(topic.partitions).values())
        self._stem = (
            f"{topic.name}.{self._cluster_tag}@{fingerprint(topic.id)}.{fingerprint(_FORMAT, self._start_offsets)}"
        )
        try:
            for slot in count():
                self._lock = folders.producer_caches() / f"{self._stem}.{slot}.lock"
                with suppress(Timeout):
                    resources.enter_context(_locked(self._lock))
                    break
        except OSError as error:
            raise CacheError(error.strerror) from None
        self.state_store = self._lock.with_suffix(".sqlite")
        self.parse_cache = self._lock.with_suffix(".memo")

    def remove_state_store(self) -> None:
        _remove(self._lock, _STATE_STORE_SUFFIXES)

    def remove_obsolete(self) -> int:
        """Remove the files of this cluster's deleted topics, unless a process has locked them.

        Returns the highest sequence number that they recorded for an earlier topic of this name.
        """
        highest = 0
        for lock in self._obsolete():
            with suppress(OSError), _locked(lock):
                if (match := _NAME.fullmatch(lock.name)) and match["topic"] == self._topic.name:
                    highest = max(highest, _sequence_in(lock.with_suffix(".sqlite")))
                _remove(lock, (*_STATE_STORE_SUFFIXES, *_PARSE_CACHE_SUFFIXES, ".lock"))
        return highest

    def _obsolete(self) -> list[Path]:
        folder, topic = folders.producer_caches(), self._topic
        # File names of format 2 do not include the cluster, so only those of the current topic can be recognised.
        obsolete = list(folder.glob(f"{topic.name}.{fingerprint(2, topic.name, topic.id, self._start_offsets)}.*.lock"))
        for lock in folder.glob("*.lock"):
            match = _NAME.fullmatch(lock.name)
            if not match or match["cluster"] != self._cluster_tag:
                continue
            if match["topic"] != topic.name:
                # This login may not be allowed to ask about another project's topic. Its files then stay.
                with suppress(GraphfeedError):
                    (current,) = topics.ids(self._cluster, [match["topic"]])
                    if match["id"] != fingerprint(current):
                        obsolete.append(lock)
            elif not lock.name.startswith(self._stem):
                obsolete.append(lock)
        return obsolete


def _locked(file: Path) -> FileLock:
    return FileLock(file, timeout=0, thread_local=False)


def _remove(lock: Path, suffixes: tuple[str, ...]) -> None:
    for suffix in suffixes:
        lock.with_suffix(suffix).unlink(missing_ok=True)


def _sequence_in(state_store: Path) -> int:
    with suppress(sqlite3.Error), closing(sqlite3.connect(state_store)) as db:
        return int(db.execute("SELECT coalesce(max(stamp), 0) FROM synced").fetchone()[0])
    return 0
