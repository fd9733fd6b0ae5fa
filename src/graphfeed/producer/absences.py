"""What becomes of the records that a read has not listed: they are kept, deleted, or lose their grants."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from graphfeed import limits
from graphfeed.errors import TooManyDeletes
from graphfeed.kafka.state import ProducerState
from graphfeed.producer.change_detector import ChangeDetector
from graphfeed.producer.state_store import ABSENT, KeyState, StateStore
from graphfeed.producer.transactional_writer import OutgoingBatch
from graphfeed.records.batches import Position

log = logging.getLogger(__name__)

FAILURE_SECONDS = 3600
"""Once a parent's list has failed for this long, its records are of unknown state."""

_SHOWN_FAILURES = 5
_DELETES_WAIT = (
    "records are absent, but nothing is deleted while a key cannot be read; fix the rows that `graphfeed dlq list` "
    "shows without a key, or if they are no records, use --allow-deletes"
)


@dataclass
class ReadResult:
    """What a read that came to its end has shown. `Read` explains `complete`, `slippery`, `failed` and `ignored`."""

    from_start: bool
    complete: bool = False
    slippery: bool = False
    failed: dict[str, str] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)
    rows: int = 0
    unreadable_keys: int = 0
    position: Position | None = None
    """Where the next read may start, once all deletes are sent."""

    def failure(self) -> str:
        messages = list(dict.fromkeys(self.failed.values()))
        more = len(messages) - _SHOWN_FAILURES
        return "\n".join(messages[:_SHOWN_FAILURES] + ([f"and {more:,} more lists failed"] if more > 0 else []))


class Absences:
    """A record's parent is "" without `each`, and also under `each` if a message of format 1 was its last."""

    def __init__(
        self, name: str, deletes: bool, ledger: StateStore, differ: ChangeDetector, state: ProducerState
    ) -> None:
        self._deletes, self._ledger, self._differ, self._state = deletes, ledger, differ, state
        self._hint = f"it opens again once the source lists it; if it is gone, run `graphfeed produce {name} --once "
        self._hint += "--allow-deletes`"
        self._ignored_when_empty: set[str] = set()

    def note_failures(self, result: ReadResult) -> None:
        since, now = self._state.failing_since, time.time()
        self._state.failing_since = {parent: since.get(parent, now) for parent in result.failed}

    def needs_full_read(self, result: ReadResult) -> bool:
        """A read from a cursor can neither tell which records are of unknown state, nor list them again."""
        if result.from_start:
            return False
        closed = set(self._state.closed_parents)
        newly_unknown = self._unknown(result).keys() - closed - (self._ignored_when_empty - result.failed.keys())
        return bool(newly_unknown or closed - result.ignored.keys() - result.failed.keys())

    def compare(self, from_cursor: ReadResult, full: ReadResult) -> None:
        """Some APIs answer 404 when nothing has changed. That must not cause a full read at each poll."""
        self._ignored_when_empty |= from_cursor.ignored.keys() - full.ignored.keys()

    def needs_second_read(self, result: ReadResult) -> bool:
        """A record can slide between pages, so only what a second read lacks too counts as absent."""
        if not (self._deletes and result.complete and result.slippery):
            return False
        return self._ledger.count_live(_with_unnamed({*result.failed, *result.ignored}))[1] > 0

    def settle(self, result: ReadResult, allow_deletes: bool) -> Iterator[OutgoingBatch]:
        """Raises TooManyDeletes, after it has withdrawn the grants of the records of unknown state."""
        if not result.from_start:
            return
        yield from self._settle_unknown(result, allow_deletes)
        if self._deletes and result.complete:
            yield from self._delete_missing(result, allow_deletes)
        elif not self._deletes or allow_deletes:
            self._state.refused_among, self._state.deletes_wait = 0, None

    def _needs_letter(self, record: KeyState) -> bool:
        return not record.is_rejected or self._ledger.reject_again

    def _unknown(self, result: ReadResult) -> dict[str, str]:
        """By parent: why the state of its records is unknown."""
        since, now = self._state.failing_since, time.time()
        lasting = {
            parent: f"its list has failed for over {FAILURE_SECONDS // 60} minutes ({why})"
            for parent, why in result.failed.items()
            if now - since.get(parent, now) >= FAILURE_SECONDS
        }
        return result.ignored | lasting

    def _settle_unknown(self, result: ReadResult, allow_deletes: bool) -> Iterator[OutgoingBatch]:
        unknown, failed = self._unknown(result), _with_unnamed({*result.failed})
        self._state.closed_parents = sorted({*unknown, *failed.intersection(self._state.closed_parents)})
        if not (unknown or allow_deletes):
            return
        # Should the producer stop among these messages, its next read must be a full one again.
        if result.position is None:
            result.position = self._state.position
        self._state.position = None
        ignored = _with_unnamed({*result.ignored})
        for absent in self._ledger.missing(set()):
            deleted: list[KeyState] = []
            closed: list[tuple[KeyState, str]] = []
            for each in absent:
                is_ignored = each.parent in ignored or "" in result.ignored
                why = unknown.get(each.parent) or unknown.get("")
                if not each.parent and not why:
                    why = next(iter(unknown.values()), None)
                was_closed = each.is_rejected and each.content == ABSENT
                if allow_deletes and each.parent not in failed and (is_ignored or was_closed):
                    deleted.append(each)
                elif why and self._needs_letter(each):
                    closed.append((each, f"{why}, so the record's state is unknown; {self._hint}"))
            yield self._differ.delete(deleted)
            yield self._differ.withhold(closed)

    def _delete_missing(self, result: ReadResult, allowed: bool) -> Iterator[OutgoingBatch]:
        if "" in result.ignored:
            return
        state, spared = self._state, _with_unnamed({*result.failed, *result.ignored})
        live, missing = self._ledger.count_live(spared)
        # The upserts of a refused read land, and must not make the same read look harmless the next time.
        before = state.refused_among or live - self._differ.added
        too_many = missing > 0 and (not result.rows or missing > limits.most_deletes(before))
        # Rows that had no key while every record was listed are none of those records.
        if missing and not allowed and result.unreadable_keys > state.keyless_rows:
            log.warning(_DELETES_WAIT)
            state.deletes_wait = _DELETES_WAIT
            if not too_many:
                why = "the record is absent, or is one of the rows whose key cannot be read, so its state is unknown"
                for absent in self._ledger.missing(spared):
                    yield self._differ.withhold(
                        [(each, f"{why}; {self._hint}") for each in absent if self._needs_letter(each)]
                    )
            return
        if too_many and not allowed:
            state.refused_among = before
            cause = f"would delete {missing:,} of {before:,} records" if result.rows else "came back empty"
            refusal = f"the read {cause}, so nothing was deleted; if it is right, use --allow-deletes"
            raise TooManyDeletes(f"{refusal}\n{result.failure()}".strip())
        state.refused_among, state.deletes_wait, state.keyless_rows = 0, None, result.unreadable_keys
        for absent in self._ledger.missing(spared):
            yield self._differ.delete(absent)
        self._ledger.forget_unread_files()


def _with_unnamed(parents: set[str]) -> set[str]:
    """A record whose parent is not known could belong to any of `parents`."""
    return parents | {""} if parents else parents
