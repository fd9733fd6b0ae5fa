"""One poll of a list: every parent in turn, and the position that the next poll starts from.

All parents share one cursor. A parent that has not delivered everything up to it is listed under "behind" in the
position, with a cursor of its own, so that it neither loses changes nor holds the others back.
"""

import itertools
import time
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import xxhash

from graphfeed.errors import SourceError
from graphfeed.records.batches import Batch, Position
from graphfeed.sources.http.breaker import Breaker
from graphfeed.sources.http.calls import text
from graphfeed.sources.http.cursor import Mark, Scale
from graphfeed.sources.http.listing import Job, Lister, Progress, Retry
from graphfeed.sources.http.parents import Parent

_STORED_KEYS = 1000
"""The most keys of records to try again that a position holds. Past it, whole spans of the list are read again."""

Span = tuple[Mark | None, Mark | None]
Lag = dict[str, Any]
"""A parent's own cursor, or none for the start. "keys": below the shared cursor, only these records are owed.
"full": the parent has missed a full read."""


class Poll:
    def __init__(self, lister: Lister, parents: list[Parent], progress: Progress) -> None:
        self._lister, self._parents, self._progress = lister, parents, progress
        self._read = progress.read
        self._breaker = Breaker()

    def batches(self) -> Iterator[Batch]:
        for parent in self._parents:
            yield from self._read_parent(Job(parent), [(None, None)])

    def _read_parent(self, job: Job, spans: Iterable[Span]) -> Iterator[Batch]:
        """Under `each`, a list that breaks fails only its parent."""
        try:
            with self._breaker.attempt() as job.patient:
                for since, until in spans:
                    self._read.slippery |= until is not None
                    yield from self._lister.batches(job, since, until, self._progress)
        except SourceError as error:
            if not job.key:
                raise
            self._read.failed[job.key] = job.parent.named(error)


class CursorPoll(Poll):
    """`now` is the time at which the poll began. `may_delete`: a full read would lead to deletes."""

    def __init__(
        self,
        lister: Lister,
        parents: list[Parent],
        progress: Progress,
        scale: Scale,
        position: Position,
        now: int,
        *,
        full: bool,
        may_delete: bool,
    ) -> None:
        super().__init__(lister, parents, progress)
        self._scale, self._now, self._may_delete = scale, now, may_delete
        self._lists: Position = {}
        if not parents or parents[0].values:
            names = sorted(text(parent.values) for parent in parents)
            self._lists = {"lists": xxhash.xxh3_64_hexdigest(repr(names).encode())}
        # A parent that is new has old records, which the cursor has never covered. One that has left takes its own.
        if self._lists.get("lists") != position.get("lists"):
            full, position = True, {}
        self._position, self._held = position, scale.restored(position)
        self.full = full
        self._lags: dict[str, Lag] = {} if full else position.get("behind", {})
        self._jobs = [Job(parent) for parent in parents]

    def batches(self) -> Iterator[Batch]:
        on_time = yield from self._catch_up()
        scale, position = self._scale, self._position
        windows, ahead = itertools.tee(
            scale.windows(self._start() if self.full else self._since(self._held), self._now)
        )
        for (since, until, covered), later in itertools.zip_longest(windows, itertools.islice(ahead, 1, None)):
            for job in on_time:
                if job.key not in self._read.failed:
                    yield from self._read_parent(job, [(since, until)])
            ends_full_read = self.full and later is None
            if mark := self._reached(since, covered, ends_full_read):
                done = int(time.time())
                full_read = done if ends_full_read else position.get("full_read", done)
                moved = scale.stored(mark) | {"full_read": full_read} | self._lists | self._behind()
                if moved != position:
                    yield Batch(position=moved)

    def _catch_up(self) -> Generator[Batch, None, list[Job]]:
        """Read the parents that are behind, each from its own cursor. Returns the others."""
        rest = []
        for job in self._jobs:
            if self._lags.get(job.key, {}).get("full"):
                yield from self._read_parent(job, self._spans(self._start()))
                # Only a read of all parents can delete what this one lost while it was away.
                self.full |= self._may_delete and job.answered and job.key not in self._read.failed
            else:
                rest.append(job)
        if self.full:
            return rest
        shared = self._since(self._held)
        for job in rest:
            if (lag := self._lags.get(job.key)) is not None:
                if "keys" in lag and shared:
                    job.retry = Retry(shared.value, frozenset(lag["keys"]))
                yield from self._read_parent(job, self._spans(self._since(self._own_cursor(job))))
        return [job for job in rest if job.key not in self._lags]

    def _start(self) -> Mark | None:
        """Where a full read starts."""
        start, held = self._scale.start, self._held
        return Mark(start.value, held.like or start.like) if start and held else start

    def _since(self, cursor: Mark | None) -> Mark | None:
        return self._scale.since(cursor) if cursor else self._start()

    def _spans(self, low: Mark | None) -> Iterator[Span]:
        return ((since, until) for since, until, _ in self._scale.windows(low, self._now))

    def _own_cursor(self, job: Job) -> Mark | None:
        """How far a parent had delivered everything before this poll. None: nothing is certain."""
        if job.key not in self._lags:
            return self._held
        own = self._scale.restored(self._lags[job.key])
        return min(own, self._held, key=lambda mark: mark.value) if own and self._held else None

    def _reached(self, since: Mark | None, covered: int | None, ends_full_read: bool) -> Mark | None:
        """The shared cursor after a window."""
        mark, held = self._progress.highest, self._held
        if covered is not None and since:
            mark = Mark(covered, (mark or since).like)
        if mark and self._scale.timed:
            mark = mark._replace(value=min(mark.value, self._now))
        elif mark and ends_full_read:
            return mark  # One wrong number, or a source that counts from 1 again, must not hide changes for good.
        return held if mark is None or (held and held.value >= mark.value) else mark

    def _behind(self) -> Position:
        lags: dict[str, Lag] = {}
        room = _STORED_KEYS
        for job in self._jobs:
            if job.key in self._read.failed or (job.key in self._read.ignored and not job.answered):
                if self.full or self._lags.get(job.key, {}).get("full"):
                    lags[job.key] = {"full": True}
                else:
                    lags[job.key] = self._stored(self._own_cursor(job))
            elif job.unfilled:
                marks = [mark for mark in job.unfilled.values() if mark]
                lowest = min(marks, key=lambda mark: mark.value) if len(marks) == len(job.unfilled) else None
                lags[job.key] = self._stored(lowest)
                if len(job.unfilled) <= room:
                    room -= len(job.unfilled)
                    lags[job.key]["keys"] = sorted(job.unfilled)
        return {"behind": lags} if lags else {}

    def _stored(self, mark: Mark | None) -> Lag:
        return self._scale.stored(mark) if mark else {}
