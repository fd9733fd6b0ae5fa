"""Decides which rows to send, by comparing each with what the state store says was last sent for its key."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from enum import Enum, auto
from typing import Any, NamedTuple

from graphfeed.avro.columnar_encoder import Encoder
from graphfeed.kafka.envelope import FORMAT, REJECT_SUFFIX, Envelope, Event
from graphfeed.producer.dead_letters import DeadLetters
from graphfeed.producer.state_store import ABSENT, KeyState, StateStore
from graphfeed.producer.transactional_writer import OutgoingBatch
from graphfeed.records.batches import Batch, file_of, part
from graphfeed.records.keys import Version
from graphfeed.records.newest import NewestRows
from graphfeed.records.rows import LOWEST, RowReader

log = logging.getLogger(__name__)

_ABSENT_PLACE = "absent from a full read"


class OlderVersions(Enum):
    """What to do with a record that the read has listed only at a lower version than was sent."""

    COUNT = auto()
    """The read failed, so the higher version may be in the part that was not read."""
    REJECT_IF_DELETED = auto()
    """The source is a log, which still has the higher version unless the record was deleted."""
    REJECT = auto()
    ACCEPT = auto()


class _Rows(NamedTuple):
    """A batch, with each row's key and content hash, and the state of those keys that were sent before."""

    batch: Batch
    keys: list[str]
    hashes: list[int]
    states: dict[str, KeyState]


class ChangeDetector:
    """Turns rows into messages, records those in the state store, and counts each row under one outcome.

    Two kinds of row are buffered until the read ends. A *repeated* row has a key that the source lists more than once:
    only the last occurrence is sent, since an earlier one would undo it on every read. A *deferred* row has a lower
    version or another parent than was sent: it waits, since the read may still list the record as it was sent.
    """

    def __init__(
        self, reader: RowReader, encoder: Encoder, store: StateStore, dlq: DeadLetters, sequence: int, max_bytes: int
    ) -> None:
        self._reader, self._encoder, self._store, self._dead_letters = reader, encoder, store, dlq
        self._max_bytes = max_bytes
        self.repeated: NewestRows | None = None
        self.deferred: NewestRows | None = None
        """The two buffers. Each is None while it is empty."""
        self._warned_of_repeats = False
        self.sequence = sequence
        """The highest sequence number that a message has been given."""
        self.counts: Counter[str] = Counter()
        self.begin_read()

    def begin_read(self) -> None:
        """Start a read, and drop the rows that a failed one left in the buffers."""
        self._store.begin_read(self.sequence)
        self._dead_letters.begin_read()
        self.new_records = self.unreadable_keys = 0
        for buffer in (self.repeated, self.deferred):
            if buffer:
                buffer.close()
        self.repeated = self.deferred = None

    def diff(self, batch: Batch) -> OutgoingBatch:
        """The messages and dead letters for the rows of `batch` that have changed and need not be buffered."""
        outgoing = OutgoingBatch(rows=len(batch.rows))
        if not batch.rows:
            return outgoing
        keys, hashes, unreadable, unusable = self._reader.identity(batch)
        self.unreadable_keys += len(unreadable)
        keyed: Sequence[int] = range(len(keys))
        if keyless := unreadable | unusable:
            sequence = self._next_sequence()
            for index, reason in keyless.items():
                if not self._dead_letters.open_keyless(outgoing, batch, index, reason, sequence):
                    self.counts["unchanged"] += 1
            keyed = [index for index in keyed if index not in keyless]

        last_hashes = {keys[index]: hashes[index] for index in keyed}
        unchanged, states = self._store.mark_listed(last_hashes, batch.parent, batch.file)
        repeated = {key for key, state in states.items() if state.repeated}
        last_rows = keyed
        if len(last_hashes) < len(keyed):
            repeated.update(keys[index] for index in keyed if hashes[index] != last_hashes[keys[index]])
            last_rows = list({keys[index]: index for index in keyed}.values())
        buffered = [index for index in keyed if keys[index] in repeated] if repeated else []
        if buffered:
            self.repeated = self.repeated or NewestRows(self._reader)
            self.repeated.add(part(batch, buffered))

        skipped = unchanged | repeated
        changed = [index for index in last_rows if keys[index] not in skipped] if skipped else list(last_rows)
        self._send(outgoing, _Rows(batch, keys, hashes, states), changed)
        # Identical rows with one key are not buffered. One of them is sent or unchanged, and the rest are repeats.
        exact_copies = len(keyed) - len(buffered) - (len(last_hashes) - len(repeated))
        self.counts.update(read=len(keys), unchanged=len(skipped) - len(repeated), repeated=exact_copies)
        return outgoing

    def flush_repeated(self, trusted_files: set[str] | None = None) -> Iterator[OutgoingBatch]:
        """Send the last occurrence of each repeated key.

        After a failed read, that may be in a file that was not read. So a row from outside `trusted_files` is sent
        only if its version is higher. None trusts every row.
        """
        buffer, self.repeated = self.repeated, None
        if buffer and buffer.dropped()["repeated"]:
            self._warn_of_repeats()
        for rows in self._drain(buffer):
            unchanged, changed = [], []
            for index, key in enumerate(rows.keys):
                if key in rows.states and self._is_unchanged(rows.states[key], rows.hashes[index], rows.batch.parent):
                    unchanged.append(key)
                else:
                    changed.append(index)
            self._store.confirm(unchanged)
            self.counts["unchanged"] += len(unchanged)
            only_newer = trusted_files is not None and rows.batch.file not in trusted_files
            yield self._send(OutgoingBatch(), rows, changed, repeated=True, only_newer=only_newer)

    def count_unconfirmed(self) -> int:
        """How many of the deferred records the read has not also listed as they were sent."""
        count = 0
        if self.deferred:
            for batch in self.deferred.batches():
                count += sum(not state.confirmed for state in self._look_up(batch).states.values())
        return count

    def confirm(self, batch: Batch) -> int:
        """Search rows that the read skipped for the higher versions of deferred records. Returns how many it found."""
        if not (batch.rows and self.deferred):
            return 0
        keys = self._reader.identity(batch).keys
        states = self._store.find(self.deferred.keys_among(keys))
        if not states:
            return 0
        indexes = [index for index, key in enumerate(keys) if key in states]
        confirmed = set()
        for index, version in zip(indexes, self._reader.typed(part(batch, indexes)).versions, strict=True):
            state = states[keys[index]]
            if not state.confirmed and not _is_below(version, state.highest_version):
                confirmed.add(state.key)
        self._store.confirm(list(confirmed))
        return len(confirmed)

    def resolve_deferred(self, older: OlderVersions) -> Iterator[OutgoingBatch]:
        """Send, reject or only count the deferred rows. Call it after `flush_repeated`, which can defer more."""
        buffer, self.deferred = self.deferred, None
        for rows in self._drain(buffer):
            changed = []
            for index, key in enumerate(rows.keys):
                state = rows.states[key]
                still_in_source = state.live if older is OlderVersions.REJECT_IF_DELETED else state.confirmed
                if still_in_source or older is OlderVersions.COUNT:
                    self.counts["unchanged" if state.content == rows.hashes[index] else "older"] += 1
                else:
                    changed.append(index)
            yield self._send(OutgoingBatch(), rows, changed, older=older)

    def resend(self, batch: Batch, rejected_sequence: int) -> OutgoingBatch:
        """Send the one row of `batch`, which comes from a dead letter, unless a later message has its key."""
        rows = self._look_up(batch)
        if state := rows.states.get(rows.keys[0]):
            if state.last_sequence > rejected_sequence:
                return OutgoingBatch()
            batch.parent = state.parent
        self.counts["read"] += 1
        return self._send(OutgoingBatch(), rows, [0], older=OlderVersions.REJECT)

    def delete(self, absent: list[KeyState]) -> OutgoingBatch:
        """The tombstones for records that a full read did not list."""
        outgoing = OutgoingBatch()
        if absent:
            self.sequence = self._next_sequence()
        for state in absent:
            envelope = Envelope(FORMAT, Event.DELETE, self.sequence, ABSENT, state.version, _ABSENT_PLACE)
            envelope.restarted = state.restarted
            outgoing.messages.append((state.key, None, envelope))
            if state.is_rejected:
                self._dead_letters.close(outgoing, state.key)
            if state.live:
                self.counts.update(deleted=1, absent=1)
        self._store.record(outgoing.messages)
        return outgoing

    def mark_unknown(self, absent: list[tuple[KeyState, str]]) -> OutgoingBatch:
        """Reject unlisted records that may still exist, which revokes their grants. Each comes with the reason."""
        outgoing = OutgoingBatch()
        if absent:
            self.sequence = self._next_sequence()
        for state, reason in absent:
            self._dead_letters.open_unknown(outgoing, state.key, _ABSENT_PLACE, reason, self.sequence)
            marker = Envelope(FORMAT, Event.REJECT, self.sequence, ABSENT, state.version, _ABSENT_PLACE)
            marker.repeated, marker.restarted, marker.parent = state.repeated, state.restarted, state.parent
            outgoing.messages.append((state.key + REJECT_SUFFIX, None, marker))
        self.counts["unknown"] += len(absent)
        self._store.record(outgoing.messages)
        return outgoing

    def _next_sequence(self) -> int:
        return max(self.sequence + 1, time.time_ns() // 1000)

    def _look_up(self, batch: Batch) -> _Rows:
        keys, hashes, _, _ = self._reader.identity(batch)
        return _Rows(batch, keys, hashes, self._store.find(keys))

    def _drain(self, buffer: NewestRows | None) -> Iterator[_Rows]:
        if buffer:
            with closing(buffer):
                self.counts.update(buffer.dropped())
                yield from map(self._look_up, buffer.batches())

    def _is_unchanged(self, state: KeyState, content: int, parent: str) -> bool:
        if self._store.resend_rejects and state.is_rejected:
            return False
        return state.content == content and state.parent == parent

    def _send(
        self,
        outgoing: OutgoingBatch,
        rows: _Rows,
        indexes: list[int],
        repeated: bool = False,
        only_newer: bool = False,
        older: OlderVersions | None = None,
    ) -> OutgoingBatch:
        """Add a message for each of the rows at `indexes`. Without `older`, a row that has to wait is deferred.

        `repeated` marks the keys as listed more than once. `only_newer` skips a row at the version that was last sent.
        """
        if not indexes:
            return outgoing
        self.sequence = self._next_sequence()
        values, envelopes, reasons = self._encode(rows, indexes, repeated)
        deferred, upserts = [], 0
        for index, value, envelope in zip(indexes, values, envelopes, strict=True):
            key = rows.keys[index]
            if state := rows.states.get(key):
                if envelope.version is None:
                    envelope.version = state.version
                envelope.restarted = state.restarted
                if older is None and _must_defer(envelope, state):
                    deferred.append(index)
                    continue
                if only_newer and envelope.version == state.version:
                    self.counts["repeated"] += 1
                    continue
                if older and not self._accept_version(outgoing, envelope, state, older):
                    continue
                if older is None and state.listed_twice and not repeated:
                    self._recount_replaced_row(envelope, state)
                envelope.repeated = repeated or state.repeated or state.listed_twice
                if state.is_rejected:
                    self._dead_letters.close(outgoing, key)
            if envelope.version == LOWEST:
                envelope.version = None
            if value is not None:
                upserts += 1
                outgoing.size += len(value)
                if not (state and state.live):
                    self.new_records += 1
            elif envelope.event is Event.REJECT:
                self._dead_letters.open_keyed(outgoing, rows.batch, index, key, reasons[index], self.sequence)
                key += REJECT_SUFFIX
            else:
                self.counts["deleted"] += 1
            outgoing.messages.append((key, value, envelope))
        self.counts["sent"] += upserts
        self._store.record(outgoing.messages, rows.batch.file)
        if deferred:
            self.deferred = self.deferred or NewestRows(self._reader)
            self.deferred.add(part(rows.batch, deferred))
        return outgoing

    def _encode(
        self, rows: _Rows, indexes: list[int], repeated: bool
    ) -> tuple[list[Any], list[Envelope], dict[int, str]]:
        """Each row's value or None, its envelope as if its key were new, and by row index, why a row is rejected."""
        batch = part(rows.batch, indexes) if rows.batch.fill or len(indexes) < len(rows.keys) else rows.batch
        columns, versions, deleted, reasons = self._reader.typed(batch)
        values: list[Any] = self._encoder.encode(columns)
        envelopes, event = [], Event.UPSERT
        for number, index in enumerate(indexes):
            if (size := len(values[number])) > self._max_bytes:
                reasons[number] = f"the record takes {size:,} bytes, over the limit of {self._max_bytes:,}"
            content, version, place = rows.hashes[index], versions[number], f"{batch.origin}{batch.marks[number]}"
            envelopes.append(Envelope(FORMAT, event, self.sequence, content, version, place, repeated, 0, batch.parent))
        for number in deleted.union(reasons):
            values[number] = None
            envelopes[number].event = Event.DELETE if number in deleted else Event.REJECT
        return values, envelopes, {indexes[number]: reason for number, reason in reasons.items()}

    def _accept_version(
        self, outgoing: OutgoingBatch, envelope: Envelope, state: KeyState, older: OlderVersions
    ) -> bool:
        """Whether a row's version allows sending it. If not, the row is counted or rejected here."""
        if not _is_below(envelope.version, state.version):
            return True
        if envelope.event is Event.DELETE and not state.live and not state.is_rejected:
            self.counts["older"] += 1
            return False
        if older is OlderVersions.ACCEPT:
            envelope.restarted = envelope.sequence
            return True
        # This value is derived from the row's hash but equals no hash. So every read examines the row again, and can
        # still tell that it has already been rejected.
        envelope.content = ABSENT - 1 - envelope.content // 2
        if state.content == envelope.content and state.parent == envelope.parent and not self._store.resend_rejects:
            self.counts["older"] += 1
            return False
        self._dead_letters.open_older(outgoing, state.key, envelope, state.version)
        # The marker carries the higher version, since it must also win against other producers of the record.
        envelope.event, envelope.version, envelope.repeated = Event.REJECT, state.highest_version, state.repeated
        outgoing.messages.append((state.key + REJECT_SUFFIX, None, envelope))
        return False

    def _recount_replaced_row(self, envelope: Envelope, state: KeyState) -> None:
        """A row replaces one from an earlier batch of this read, so move that one to "older" or "repeated"."""
        if not state.confirmed:
            return
        outcome = "older" if _is_below(state.version, envelope.version) else "repeated"
        if outcome == "repeated":
            self._warn_of_repeats()
        last_event = Event.UPSERT if state.live else Event.DELETE
        if state.sequence > self._store.sequence_before_read and not state.is_rejected and envelope.event is last_event:
            self.counts.update({"sent" if state.live else "deleted": -1, outcome: 1})
        elif state.last_sequence <= self._store.sequence_before_read and self.counts["unchanged"]:
            self.counts.update({"unchanged": -1, outcome: 1})

    def _warn_of_repeats(self) -> None:
        if not self._warned_of_repeats:
            self._warned_of_repeats = True
            log.warning(
                "the source lists the same key (%s) more than once, and the last one wins; if these are different "
                "records, `key` needs another field",
                ", ".join(self._reader.key_fields),
            )


def _is_below(version: Version, other: Version) -> bool:
    return version is not None and other is not None and version < other


def _must_defer(envelope: Envelope, state: KeyState) -> bool:
    only_moved = envelope.parent != state.parent and envelope.content == state.content and not envelope.repeated
    if only_moved or _is_below(envelope.version, state.version):
        return True
    # A row below a rejected version is a correction only if it has replaced the rejected row, in the same file.
    below_reject = state.is_rejected and _is_below(envelope.version, state.rejected_version)
    return below_reject and (state.listed_twice or state.rejected_file != file_of(envelope.place))
