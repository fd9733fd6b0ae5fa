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
"""A file is whole once it has not changed for this long."""
PATIENCE_SECONDS = 10.0
"""How long one read waits for files that keep changing."""

_CLOCK_TICK_SECONDS = 2
_POSITION_SECONDS = 2
_TOKEN_BYTES = 8
_UNFINISHED = re.compile(r"^~\$|(\.(part|partial|filepart|tmp|crdownload|download)|~)$", re.IGNORECASE)


class _File(NamedTuple):
    """One state of a file."""

    name: str
    size: int
    modified: int
    changed: int

    def token(self) -> bytes:
        return xxhash.xxh3_64_digest(ascii(tuple(self)).encode())

    def age(self) -> float:
        return time.time() - max(self.changed, min(self.modified, time.time_ns())) / 1e9


Tokens = dict[bytes, bytes]
"""For each file's content token, that of its times."""


def _position(tokens: Tokens) -> Position:
    return {"files": base64.b64encode(b"".join(map(b"".join, sorted(tokens.items())))).decode()}


def _tokens(position: Position | None) -> Tokens:
    data = base64.b64decode((position or {}).get("files", ""))
    return dict(struct.iter_unpack(f"{_TOKEN_BYTES}s" * 2, data))


def _natural(name: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


class FileSource:
    """The position is a set of tokens for each finished file: a hash of its content, and one of its size and times.

    The second only saves reading the file again. A file system's clock can be coarse, so a file has that token only
    once it is too old to change and keep its times.
    """

    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        self._format = registry.build(producer, folder, where)
        self._format_name = registry.name_of(producer)
        self._pattern = os.path.expanduser(producer.file or "")
        self._reads_all = producer.delete_missing
        self._folder, self._where, self._stop = folder, where, stop
        self._hashed: dict[_File, Tokens] = {}

    def read(self, position: Position | None) -> Read:
        read = Read(iter(()))
        read.batches = self._batches(position, read)
        return read

    def close(self) -> None:
        """No file stays open between reads."""

    def _batches(self, position: Position | None, read: Read) -> Iterator[Batch]:
        before = _tokens(position)
        by_times = {times: content for content, times in before.items()}
        done: Tokens = {}
        due: list[str] = []
        unchanged = 0
        names = self._names(ever_matched=position is not None)
        for name in names:
            if tokens := self._recognise(name, before, by_times):
                done |= tokens
                unchanged += 1
            else:
                due.append(name)
        if self._reads_all and (due or position is None or unchanged != position.get("count")):
            due, done, read.complete = names, {}, True
        read.every_file = len(due) == len(names)
        failures: list[str] = []
        deadline, saved = time.monotonic() + PATIENCE_SECONDS, 0.0
        if due and not self._reads_all and before.keys() - done.keys():
            # A file that is put back after a broken read of its successor must be read again.
            yield Batch(position=_position(done))
        for name in due:
            try:
                done |= yield from self._read_file(name, deadline, read.recall)
                read.final.add(name)
                read.finished.add(name)
            except SourceError as error:
                read.complete = False
                read.final.clear()
                failures.append(str(error))
                continue
            if not self._reads_all and name != due[-1] and time.monotonic() > saved + _POSITION_SECONDS:
                saved = time.monotonic()
                yield Batch(position=_position(done))
        if read.complete or (done != before and not (self._reads_all and failures)):
            yield Batch(position=_position(done) | {"count": len(names)})
        if failures:
            more = [f"and {len(failures) - 5} more files failed"] if len(failures) > 5 else []
            raise SourceError("\n".join(failures[:5] + more))

    def _names(self, ever_matched: bool) -> list[str]:
        path = self._folder / self._pattern
        parts = Path(self._pattern).parts
        base = Path(*takewhile(lambda part: not glob.has_magic(part), parts))
        cure = f"check `file:` in {self._where}"
        if path.is_dir():
            base, pattern = Path(self._pattern), os.path.join(glob.escape(self._pattern), "*")
        elif path.exists():
            return [self._pattern]
        elif not (self._folder / base).is_dir():
            raise SourceError(f"{base}: no such file or folder; {cure}")
        else:
            pattern = self._pattern
        try:
            held = os.listdir(self._folder / base)
        except OSError as error:
            raise SourceError(f"{base}: cannot list the folder: {error.strerror}; {cure}") from None
        whole_folder = path.is_dir()
        if self._reads_all:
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
            if any(not name.startswith(".") and not _UNFINISHED.search(name) for name in held):
                raise SourceError(f"{self._pattern}: no {self._format_name} file matches; {cure}")
            log.info("%s: no file yet", self._pattern)
        return sorted(names, key=_natural)

    def _require_readable(self, pattern: str) -> None:
        """A glob passes over a folder that it cannot list, whose records would then count as deleted."""
        for level in (Path(pattern), *Path(pattern).parents):
            for name in (
                glob.iglob(f"{level}/", root_dir=self._folder, recursive=True) if glob.has_magic(str(level)) else ()
            ):
                if not os.access(self._folder / name, os.R_OK | os.X_OK):
                    raise SourceError(f"{name}: cannot list the folder; check its permissions")

    def _look(self, name: str) -> _File:
        status = os.stat(os.path.join(self._folder, name))
        return _File(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def _content_token(self, file: _File) -> bytes:
        digest = xxhash.xxh3_64(ascii(file.name).encode())
        with open(self._folder / file.name, "rb") as raw:
            while piece := raw.read(limits.MIB):
                digest.update(piece)
        return digest.digest()

    def _pair(self, file: _File) -> Tokens:
        if file.age() <= _CLOCK_TICK_SECONDS:
            return {self._content_token(file): bytes(_TOKEN_BYTES)}
        if file not in self._hashed:  # A changed dump is asked for twice in a row.
            self._hashed = {file: {self._content_token(file): file.token()}}
        return self._hashed[file]

    def _recognise(self, name: str, before: Tokens, by_times: Tokens) -> Tokens:
        """The file's tokens if it was finished as it now is, and else none."""
        with suppress(OSError):  # Reading it will say why.
            file = self._look(name)
            if (times := file.token()) in by_times:
                return {by_times[times]: times}
            if before and (tokens := self._pair(file)).keys() <= before.keys():
                return tokens
        return {}

    def _settled(self, name: str, deadline: float) -> _File:
        file = self._look(name)
        while (age := file.age()) < QUIET_SECONDS:
            if self._stop.wait(QUIET_SECONDS - max(age, 0)):
                raise Stopped
            earlier, file = file, self._look(name)
            if file == earlier:
                break
            if time.monotonic() > deadline:
                raise self._still_written(name)
        return file

    def _still_written(self, name: str) -> SourceError:
        return SourceError(f"{name}: the file is still being written; it is read again once it has stopped changing")

    def _read_file(self, name: str, deadline: float, recall: Recall | None) -> Generator[Batch, None, Tokens]:
        """Yields the file's rows, and returns its tokens."""
        try:
            file = self._settled(name, deadline)
            tokens = self._pair(file)
            with unpacked(self._folder / name, name, self._stop) as data:
                yield from stream(self._format, data, name, recall)
            if self._look(name) != file:
                raise self._still_written(name)
        except OSError as error:
            raise SourceError(f"{name}: cannot read the file: {error.strerror}; check it and its permissions") from None
        return tokens
