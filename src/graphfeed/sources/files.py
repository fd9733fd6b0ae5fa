"""Files as a source: a path, a glob or a folder."""

import base64
import glob
import logging
import os
import re
import struct
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import xxhash

from graphfeed import limits
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError, Stopped
from graphfeed.formats import registry
from graphfeed.formats.base import stream
from graphfeed.records.batches import Batch, Position, Read, Recall
from graphfeed.sources.compression import unpacked

log = logging.getLogger(__name__)

QUIET_SECONDS = 0.5
"""A file is taken to be fully written once it has not changed for this long."""

_MAX_WAIT_SECONDS = 10.0
_CLOCK_TICK_SECONDS = 2
_POSITION_SECONDS = 2
_HASH_BYTES = 8
_UNFINISHED = re.compile(r"^~\$|(\.(part|partial|filepart|tmp|crdownload|download)|~)$", re.IGNORECASE)


class _FileStatus(NamedTuple):
    name: str
    size: int
    modified: int
    changed: int

    def times_hash(self) -> bytes:
        return xxhash.xxh3_64_digest(ascii(tuple(self)).encode())

    def age(self) -> float:
        return time.time() - max(self.changed, min(self.modified, time.time_ns())) / 1e9


Hashes = dict[bytes, bytes]
"""For each file: from the hash of its name and content to the hash of its size and times."""


def _position(hashes: Hashes) -> Position:
    return {"files": base64.b64encode(b"".join(map(b"".join, sorted(hashes.items())))).decode()}


def _hashes_in(position: Position | None) -> Hashes:
    data = base64.b64decode((position or {}).get("files", ""))
    return dict(struct.iter_unpack(f"{_HASH_BYTES}s" * 2, data))


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


class FileSource:
    """The position has two hashes for each finished file: one of its content, and one of its size and times.

    The second only saves hashing the content again. A file system's clock can be coarse, so that hash is stored only
    once the file is old enough that another change would give it other times.
    """

    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        self._format = registry.build(producer, folder, where)
        self._format_name = registry.name_of(producer)
        self._pattern = os.path.expanduser(producer.file or "")
        self._delete_missing = producer.delete_missing
        self._folder, self._where, self._stop = folder, where, stop

    def read(self, position: Position | None) -> Read:
        read = Read(iter(()))
        read.batches = self._batches(position, read)
        return read

    def close(self) -> None:
        """No file stays open between reads."""

    def _batches(self, position: Position | None, read: Read) -> Iterator[Batch]:
        before = _hashes_in(position)
        names = self._names(ever_matched=position is not None)
        finished, changed = self._find_changed(names, before)
        if self._delete_missing and (changed or position is None or len(names) != position.get("count")):
            finished, changed, read.complete = {}, names, True
        read.skips_unchanged = len(changed) < len(names)
        if changed and not self._delete_missing and before.keys() - finished.keys():
            # Forget the old contents now. If this read fails and an old file is put back, it must be read again.
            yield Batch(position=_position(finished))

        failures: list[str] = []
        deadline, saved_at = time.monotonic() + _MAX_WAIT_SECONDS, 0.0
        for name in changed:
            try:
                finished |= yield from self._read_file(name, deadline, read.recall)
            except SourceError as error:
                read.complete = False
                read.files_after_failure.clear()
                failures.append(str(error))
                continue
            read.files_after_failure.add(name)
            read.finished_files.add(name)
            if not self._delete_missing and name != changed[-1] and time.monotonic() > saved_at + _POSITION_SECONDS:
                saved_at = time.monotonic()
                yield Batch(position=_position(finished))
        if read.complete or (finished != before and not (self._delete_missing and failures)):
            yield Batch(position=_position(finished) | {"count": len(names)})
        if len(failures) > 5:
            failures[5:] = [f"and {len(failures) - 5} more files failed"]
        if failures:
            raise SourceError("\n".join(failures))

    def _names(self, ever_matched: bool) -> list[str]:
        """The files that `file:` names, in the order in which they are read."""
        path, pattern = self._folder / self._pattern, self._pattern
        base = Path(*takewhile(lambda part: not glob.has_magic(part), Path(pattern).parts))
        hint = f"check `file:` in {self._where}"
        whole_folder = path.is_dir()
        if whole_folder:
            base, pattern = Path(pattern), os.path.join(glob.escape(pattern), "*")
        elif path.exists():
            return [pattern]
        elif not (self._folder / base).is_dir():
            raise SourceError(f"{base}: no such file or folder; {hint}")
        try:
            entries = os.listdir(self._folder / base)
        except OSError as error:
            raise SourceError(f"{base}: cannot list the folder: {error.strerror}; {hint}") from None
        if self._delete_missing:
            self._require_readable(os.path.dirname(pattern))
        found = (
            name
            for name in glob.iglob(pattern, root_dir=self._folder, recursive=True)
            if not _UNFINISHED.search(os.path.basename(name))
            and (not whole_folder or registry.by_suffix(name) == self._format_name)
            and not os.path.isdir(os.path.join(self._folder, name))
        )
        names = list(islice(found, limits.FILES + 1))
        if len(names) > limits.FILES:
            raise SourceError(f"{self._pattern}: more files than the limit of {limits.FILES:,}; move old ones away")
        if not names and not ever_matched:
            # An empty folder is waiting for its first file. One that holds only other things hints at a typo.
            if any(not name.startswith(".") and not _UNFINISHED.search(name) for name in entries):
                raise SourceError(f"{self._pattern}: no {self._format_name} file matches; {hint}")
            log.info("%s: no file yet", self._pattern)
        return sorted(names, key=_natural_order)

    def _require_readable(self, pattern: str) -> None:
        """A glob silently skips a folder that it cannot list, whose records would then count as deleted."""
        for level in filter(glob.has_magic, map(str, (Path(pattern), *Path(pattern).parents))):
            for name in glob.iglob(f"{level}/", root_dir=self._folder, recursive=True):
                if not os.access(self._folder / name, os.R_OK | os.X_OK):
                    raise SourceError(f"{name}: cannot list the folder; check its permissions")

    def _stat(self, name: str) -> _FileStatus:
        status = os.stat(os.path.join(self._folder, name))
        return _FileStatus(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def _hash(self, file: _FileStatus) -> Hashes:
        times = file.times_hash() if file.age() > _CLOCK_TICK_SECONDS else bytes(_HASH_BYTES)
        digest = xxhash.xxh3_64(ascii(file.name).encode())
        with open(self._folder / file.name, "rb") as raw:
            while piece := raw.read(limits.MIB):
                digest.update(piece)
        return {digest.digest(): times}

    def _find_changed(self, names: list[str], before: Hashes) -> tuple[Hashes, list[str]]:
        """The hashes of the files that are as they were `before`, and the names of the others."""
        content_by_times = {times: content for content, times in before.items()}
        unchanged: Hashes = {}
        changed = []
        for name in names:
            with suppress(OSError):  # The file then counts as changed, and reading it reports the error.
                file = self._stat(name)
                times = file.times_hash()
                if times in content_by_times:
                    unchanged[content_by_times[times]] = times
                    continue
                if before and (hashes := self._hash(file)).keys() <= before.keys():
                    unchanged |= hashes
                    continue
            changed.append(name)
        return unchanged, changed

    def _wait_until_written(self, name: str, deadline: float) -> _FileStatus:
        file = self._stat(name)
        while (age := file.age()) < QUIET_SECONDS:
            if self._stop.wait(QUIET_SECONDS - max(age, 0)):
                raise Stopped
            earlier, file = file, self._stat(name)
            if file == earlier:
                break
            if time.monotonic() > deadline:
                raise self._still_written(name)
        return file

    def _still_written(self, name: str) -> SourceError:
        return SourceError(f"{name}: the file is still being written; it is read again once it has stopped changing")

    def _read_file(self, name: str, deadline: float, recall: Recall | None) -> Generator[Batch, None, Hashes]:
        try:
            file = self._wait_until_written(name, deadline)
            hashes = self._hash(file)
            with unpacked(self._folder / name, name, self._stop) as data:
                yield from stream(self._format, data, name, recall)
            if self._stat(name) != file:
                raise self._still_written(name)
        except OSError as error:
            raise SourceError(f"{name}: cannot read the file: {error.strerror}; check it and its permissions") from None
        return hashes
