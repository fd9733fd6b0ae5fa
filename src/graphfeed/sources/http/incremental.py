"""A poll that has a cursor: where each parent's list is read from, and the position that the next poll starts at.

All parents share one cursor. A parent that has not delivered everything up to it is lagging. The position lists it
under "behind", with a cursor of its own, so that it loses no changes and does not delay the others.
"""

import time
from collections.abc import Generator, Iterator
from typing import Any

import xxhash

from graphfeed.records.batches import Batch, Position
from graphfeed.sources.http.cursor import CursorCodec, CursorValue, Window
from graphfeed.sources.http.list_reader import ListReader
from graphfeed.sources.http.parents import Parent
from graphfeed.sources.http.request import to_text

_MAX_STORED_KEYS = 1000
"""The most keys of failed records that a position holds. Beyond that, all records since the failed ones are reread."""

Lag = dict[str, Any]
"""A lagging parent's own cursor, or no cursor if it must be read from the start. "keys" lists the only records that
are missing below the shared cursor. "full" means that the parent has missed a full read."""


class IncrementalPoll:
    """`started` is the time at which the poll began, in microseconds. `full` means that a full read is due."""

    def __init__(
        self,
        reader: ListReader,
        parents: list[Parent],
        codec: CursorCodec,
        position: Position,
        started: int,
        full: bool,
    ) -> None:
        self._reader, self._read, self._parents = reader, reader.read, parents
        self._codec, self._started = codec, started
        self._parents_hash = _hash_of(parents)
        # A new parent has old records that the cursor never covered, and a removed parent's records must be deleted.
        if self._parents_hash != position.get("lists"):
            full, position = True, {}
        self._position, self._cursor = position, codec.from_position(position)
        self._lags: dict[str, Lag] = {} if full else dict(position.get("behind", {}))
        self._details = _hash_details(parents)
        # A value that is taken from a parent must also reach its records below the cursor.
        for parent in parents:
            group = _group_of(parent)
            has_changed = self._details.get(group) != position.get("details", {}).get(group)
            if has_changed and not full and not self._missed_full_read(parent):
                self._lags[parent.key] = {}
        self.is_full = full

    def batches(self, may_delete: bool) -> Iterator[Batch]:
        """`may_delete` means that a full read would delete the records that it does not list."""
        parents = yield from self._read_missed_full_reads(may_delete)
        if not self.is_full:
            parents = yield from self._read_lagging(parents)
        for window in self._windows_from(None if self.is_full else self._cursor):
            for parent in parents:
                if parent.key not in self._read.failed:
                    yield from self._reader.batches(parent, [window])
            position = self._position_after(window)
            if position and position != self._position:
                yield Batch(position=position)

    def _read_missed_full_reads(self, may_delete: bool) -> Generator[Batch, None, list[Parent]]:
        """Read the parents that have missed a full read, from the start. Returns the other parents."""
        others = []
        for parent in self._parents:
            if not self._missed_full_read(parent):
                others.append(parent)
                continue
            yield from self._reader.batches(parent, self._windows_from(None))
            # Only a full read of all parents can delete the records that this one lost while it was failing.
            if may_delete and parent.answered and parent.key not in self._read.failed:
                self.is_full = True
        return others

    def _read_lagging(self, parents: list[Parent]) -> Generator[Batch, None, list[Parent]]:
        """Read each lagging parent from its own cursor. Returns the other parents."""
        for parent in parents:
            if parent.key in self._lags:
                if "keys" in self._lags[parent.key]:
                    parent.skip_below = self._lower_bound(self._cursor)
                    parent.keys_to_retry = frozenset(self._lags[parent.key]["keys"])
                yield from self._reader.batches(parent, self._windows_from(self._own_cursor(parent)))
        return [parent for parent in parents if parent.key not in self._lags]

    def _missed_full_read(self, parent: Parent) -> bool:
        return bool(self._lags.get(parent.key, {}).get("full"))

    def _windows_from(self, cursor: CursorValue | None) -> Iterator[Window]:
        return self._codec.windows(self._lower_bound(cursor), self._started)

    def _lower_bound(self, cursor: CursorValue | None) -> CursorValue | None:
        """The value to ask from: the cursor less the lookback, or the configured `start` if there is no cursor."""
        if cursor:
            return self._codec.with_lookback(cursor)
        start = self._codec.start
        return CursorValue(start.value, self._cursor.example or start.example) if start and self._cursor else start

    def _own_cursor(self, parent: Parent) -> CursorValue | None:
        """The value up to which a parent had delivered everything before this poll, if there is one."""
        if parent.key not in self._lags:
            return self._cursor
        own = self._codec.from_position(self._lags[parent.key])
        return min(own, self._cursor) if own and self._cursor else None

    def _position_after(self, window: Window) -> Position | None:
        ends_full_read = self.is_full and window.is_last
        cursor = self._cursor_after(window, ends_full_read)
        if cursor is None:
            return None
        now = int(time.time())
        position = self._codec.to_position(cursor)
        position["full_read"] = now if ends_full_read else self._position.get("full_read", now)
        if self._parents_hash:
            position["lists"] = self._parents_hash
        if self._details:
            position["details"] = self._details
        if lags := self._current_lags():
            position["behind"] = lags
        return position

    def _cursor_after(self, window: Window, ends_full_read: bool) -> CursorValue | None:
        reached = self._reader.highest
        if window.covers_until is not None and window.low:
            reached = CursorValue(window.covers_until, (reached or window.low).example)
        if reached is None:
            return self._cursor
        if self._codec.is_time:
            reached = CursorValue(min(reached.value, self._started), reached.example)
        elif ends_full_read:
            return reached  # One wrong number, or a source that counts from 1 again, must not hide changes forever.
        return max(self._cursor, reached) if self._cursor else reached

    def _current_lags(self) -> dict[str, Lag]:
        lags: dict[str, Lag] = {}
        room = _MAX_STORED_KEYS
        for parent in self._parents:
            key, failed_records = parent.key, parent.failed_records
            if key in self._read.failed or (key in self._read.ignored and not parent.answered):
                needs_full_read = self.is_full or self._missed_full_read(parent)
                lags[key] = {"full": True} if needs_full_read else self._codec.to_position(self._own_cursor(parent))
            elif failed_records:
                # If one of the records has no cursor value, only a read from the start will list it again.
                values = [value for value in failed_records.values() if value]
                lags[key] = self._codec.to_position(min(values) if len(values) == len(failed_records) else None)
                if len(failed_records) <= room:
                    room -= len(failed_records)
                    lags[key]["keys"] = sorted(failed_records)
        return lags


def _hash_of(parents: list[Parent]) -> str | None:
    """A stored hash of the set of parents, or None if the request has no `each`."""
    if parents and not parents[0].identity:
        return None
    return xxhash.xxh3_64_hexdigest(repr(sorted(to_text(parent.identity) for parent in parents)).encode())


def _group_of(parent: Parent) -> str:
    """One of 256 groups. A position has a hash for each group, so its size does not grow with the parents."""
    return parent.key[:2]


def _hash_details(parents: list[Parent]) -> dict[str, str]:
    groups: dict[str, list[str]] = {}
    for parent in parents:
        if details := parent.details:
            groups.setdefault(_group_of(parent), []).append(to_text([parent.key, details]))
    return {group: xxhash.xxh3_64_hexdigest(to_text(sorted(texts)).encode()) for group, texts in groups.items()}
