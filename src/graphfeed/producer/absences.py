"""Decides about the records that a read has not listed: they are kept, deleted, or marked as of unknown state.

A record of unknown state keeps its data in the graph, loses its grants, and has a dead letter.
"""

import logging
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from graphfeed import limits
from graphfeed.config.producer import DeleteGuard
from graphfeed.errors import TooManyDeletes
from graphfeed.kafka.state import ProducerState
from graphfeed.producer.change_detector import ChangeDetector
from graphfeed.producer.state_store import ABSENT, KeyState, StateStore
from graphfeed.producer.transactional_writer import OutgoingBatch
from graphfeed.records.batches import Position, Read

log = logging.getLogger(__name__)

FAILURE_SECONDS = 3600
"""Once a parent's list has failed for this long, its records are of unknown state."""

_NO_PARENT = ""
"""The parent of every record without `each`, and of a record whose last message is of format 1."""
_SHOWN_FAILURES = 5
_DELETES_BLOCKED = (
    "records are absent, but nothing is deleted while a key cannot be read; fix the rows that `graphfeed dlq list` "
    "shows without a key, or if they are no records, use --allow-deletes"
)


@dataclass
class ReadResult:
    """A read that reached its end."""

    read: Read
    from_start: bool
    rows: int = 0
    unreadable_keys: int = 0
    position: Position | None = None
    """Where the next read may start, once all deletes are sent."""

    def failure(self) -> str:
        messages = list(dict.fromkeys(self.read.failed.values()))
        if len(messages) > _SHOWN_FAILURES:
            messages[_SHOWN_FAILURES:] = [f"and {len(messages) - _SHOWN_FAILURES:,} more lists failed"]
        return "\n".join(messages)


class AbsentRecords:
    def __init__(
        self,
        name: str,
        delete_missing: bool,
        store: StateStore,
        detector: ChangeDetector,
        state: ProducerState,
        guard: DeleteGuard = "keep",
    ) -> None:
        self._delete_missing, self._guard = delete_missing, guard
        self._store, self._detector, self._state = store, detector, state
        command = f"graphfeed produce {name} --once --allow-deletes"
        self._hint = f"it opens again once the source lists it; if it is gone, run `{command}`"
        self._ignored_when_empty: set[str] = set()

    def track_failures(self, result: ReadResult) -> None:
        since, now = self._state.failing_since, time.time()
        self._state.failing_since = {parent: since.get(parent, now) for parent in result.read.failed}

    def needs_full_read(self, result: ReadResult) -> bool:
        """Whether a parent's state has become unknown or known again. Only a full read can act on either."""
        if result.from_start:
            return False
        read, was_unknown = result.read, set(self._state.unknown_parents)
        only_empty = self._ignored_when_empty - read.failed.keys()
        newly_unknown = self._reasons_unknown(read).keys() - was_unknown - only_empty
        recovered = was_unknown - read.ignored.keys() - read.failed.keys()
        return bool(newly_unknown or recovered)

    def compare_reads(self, incremental: ReadResult, full: ReadResult) -> None:
        """Some APIs answer 404 when nothing has changed. Remember those parents, to avoid a full read at each poll."""
        self._ignored_when_empty |= incremental.read.ignored.keys() - full.read.ignored.keys()

    def needs_second_read(self, result: ReadResult) -> bool:
        """With unstable pagination a read can miss a record, so a record is deleted only if two reads lack it."""
        read = result.read
        if not (self._delete_missing and read.complete and read.is_unstable):
            return False
        _, absent = self._store.count_live(_possible_parents(read.failed | read.ignored))
        return absent > 0

    def handle(self, result: ReadResult, allow_deletes: bool) -> Iterator[OutgoingBatch]:
        """The messages for the absent records. Raises TooManyDeletes only after marking those of unknown state."""
        if not result.from_start:
            return
        yield from self._handle_unknown_parents(result, allow_deletes)
        if self._delete_missing and result.read.complete:
            yield from self._delete_absent(result, allow_deletes)
        elif not self._delete_missing or allow_deletes:
            self._state.live_before_refusal, self._state.deletes_blocked_by = 0, None

    def _needs_dead_letter(self, record: KeyState) -> bool:
        return not record.is_rejected or self._store.resend_rejects

    def _reasons_unknown(self, read: Read) -> dict[str, str]:
        """By parent: why the state of its records is unknown."""
        reasons, now = dict(read.ignored), time.time()
        for parent, cause in read.failed.items():
            if now - self._state.failing_since.get(parent, now) >= FAILURE_SECONDS:
                reasons[parent] = f"its list has failed for over {FAILURE_SECONDS // 60} minutes ({cause})"
        return reasons

    def _handle_unknown_parents(self, result: ReadResult, allow_deletes: bool) -> Iterator[OutgoingBatch]:
        """Mark the records of ignored or long failing parents. With `allow_deletes`, delete those that may be gone."""
        read, state = result.read, self._state
        unknown = self._reasons_unknown(read)
        failed, ignored = _possible_parents(read.failed), _possible_parents(read.ignored)
        state.unknown_parents = sorted({*unknown, *failed.intersection(state.unknown_parents)})
        if not (unknown or allow_deletes):
            return
        # If the producer stops between these messages, its next read must be a full one again.
        if result.position is None:
            result.position = state.position
        state.position = None
        for page in self._store.absent(set()):
            to_delete, to_mark = [], []
            for record in page:
                reason = unknown.get(record.parent) or unknown.get(_NO_PARENT)
                if record.parent == _NO_PARENT and not reason:
                    reason = next(iter(unknown.values()), None)
                is_ignored = record.parent in ignored or _NO_PARENT in read.ignored
                was_marked = record.is_rejected and record.content == ABSENT
                if allow_deletes and record.parent not in failed and (is_ignored or was_marked):
                    to_delete.append(record)
                elif reason and self._needs_dead_letter(record):
                    to_mark.append((record, f"{reason}, so the record's state is unknown; {self._hint}"))
            yield self._detector.delete(to_delete)
            yield self._detector.mark_unknown(to_mark)

    def _delete_absent(self, result: ReadResult, allow_deletes: bool) -> Iterator[OutgoingBatch]:
        """Delete what a complete read lacks, unless a key was unreadable or the read looks broken."""
        if _NO_PARENT in result.read.ignored:
            return
        state, unread_parents = self._state, _possible_parents(result.read.failed | result.read.ignored)
        live, absent = self._store.count_live(unread_parents)
        # A refused read still sends its upserts. They must not make the same read look harmless the next time.
        live_before = state.live_before_refusal or live - self._detector.new_records
        if absent and not allow_deletes:
            too_many = self._guard != "off" and (not result.rows or absent > limits.most_deletes(live_before))
            # A row that already had no key when every record was listed cannot be one of the absent records.
            if result.unreadable_keys > state.keyless_rows:
                log.warning(_DELETES_BLOCKED)
                state.deletes_blocked_by = _DELETES_BLOCKED
                if not too_many or self._guard == "close":
                    cause = "the record is absent, or is one of the rows whose key cannot be read"
                    yield from self._mark_absent(unread_parents, cause)
                return
            if too_many:
                state.live_before_refusal = live_before
                if self._guard == "close":
                    yield from self._mark_absent(unread_parents, "the delete guard has kept this absent record")
                cause = f"would delete {absent:,} of {live_before:,} records" if result.rows else "came back empty"
                refusal = f"the read {cause}, so nothing was deleted; if it is right, use --allow-deletes"
                raise TooManyDeletes(f"{refusal}\n{result.failure()}".strip())
        state.live_before_refusal, state.deletes_blocked_by, state.keyless_rows = 0, None, result.unreadable_keys
        for page in self._store.absent(unread_parents):
            yield self._detector.delete(page)
        self._store.forget_unread_files()

    def _mark_absent(self, unread_parents: set[str], cause: str) -> Iterator[OutgoingBatch]:
        reason = f"{cause}, so its state is unknown; {self._hint}"
        for page in self._store.absent(unread_parents):
            yield self._detector.mark_unknown([(record, reason) for record in page if self._needs_dead_letter(record)])


def _possible_parents(parents: Collection[str]) -> set[str]:
    """`parents`, and if there are any, `_NO_PARENT` too, since such a record could belong to any of them."""
    return {*parents, _NO_PARENT} if parents else set()
