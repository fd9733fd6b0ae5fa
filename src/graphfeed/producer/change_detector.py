"""Decides which rows to send, by comparing each with what the state store says was last sent for its key."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from enum import Enum, auto
from typing import Any, NamedTuple

from graphfeed.avro.codec import Encoder
from graphfeed.kafka.envelope import FORMAT, REJECT_SUFFIX, Envelope, Event
from graphfeed.producer.dead_letters import DeadLetters
from graphfeed.producer.state_store import ABSENT, KeyState, SharedFields, StateStore
from graphfeed.producer.transactional_writer import OutgoingBatch, OutgoingMessage
from graphfeed.records.batches import Batch, file_of
from graphfeed.records.keys import Version
from graphfeed.records.newest import NewestRows, part
from graphfeed.records.rows import LOWEST, RowReader

log = logging.getLogger(__name__)

_ABSENT_PLACE = "absent from a full read"
_Messages = dict[int, OutgoingMessage]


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


class _Encoded(NamedTuple):
    """Some rows as messages, as if their keys were new. `reasons` says by row index why some are rejected."""

    keys: list[str]
    hashes: list[int]
    versions: list[Version]
    values: list[Any]
    envelopes: list[Envelope]
    reasons: dict[int, str]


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
        self._repeated: NewestRows | None = None
        self._deferred: NewestRows | None = None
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
        for buffer in (self._repeated, self._deferred):
            if buffer:
                buffer.close()
        self._repeated = self._deferred = None

    @property
    def has_repeated(self) -> bool:
        return self._repeated is not None

    @property
    def has_deferred(self) -> bool:
        return self._deferred is not None

    def diff(self, batch: Batch) -> OutgoingBatch:
        """The messages and dead letters for the rows of `batch` that have changed and need not be buffered."""
        outgoing = OutgoingBatch(rows=len(batch.rows))
        if not batch.rows:
            return outgoing
        keys, hashes, unreadable, unusable = self._reader.identity(batch)
        self.unreadable_keys += len(unreadable)
        keyed: Sequence[int] = range(len(keys))
        if keyless := unreadable | unusable:
            self._reject_keyless(outgoing, batch, keyless)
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
            self._repeated = self._repeated or NewestRows(self._reader)
            self._repeated.add(part(batch, buffered))

        skipped = unchanged | repeated
        changed = [index for index in last_rows if keys[index] not in skipped] if skipped else list(last_rows)
        self._send(outgoing, _Rows(batch, keys, hashes, states), changed)
        exact_copies = len(keyed) - len(buffered) - (len(last_hashes) - len(repeated))
        self.counts.update(read=len(keys), unchanged=len(skipped) - len(repeated), repeated=exact_copies)
        return outgoing

    def flush_repeated(self, trusted_files: set[str] | None = None) -> Iterator[OutgoingBatch]:
        """Send the last occurrence of each repeated key.

        After a failed read, that may be in a file that was not read. So a row from outside `trusted_files` is sent
        only if its version is higher. None trusts every row.
        """
        buffer, self._repeated = self._repeated, None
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
        if self._deferred:
            for batch in self._deferred.batches():
                count += sum(not state.confirmed for state in self._look_up(batch).states.values())
        return count

    def confirm(self, batch: Batch) -> int:
        """Search rows that the read skipped for the higher versions of deferred records. Returns how many it found."""
        if not (batch.rows and self._deferred):
            return 0
        keys = self._reader.identity(batch).keys
        states = self._store.find(self._deferred.keys_among(keys))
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
        buffer, self._deferred = self._deferred, None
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

    def _reject_keyless(self, outgoing: OutgoingBatch, batch: Batch, reasons: dict[int, str]) -> None:
        sequence = self._next_sequence()
        for index, reason in reasons.items():
            if not self._dead_letters.open_keyless(outgoing, batch, index, batch.broken.get(index, reason), sequence):
                self.counts["unchanged"] += 1

    def _send(
        self,
        outgoing: OutgoingBatch,
        rows: _Rows,
        indexes: list[int],
        repeated: bool = False,
        only_newer: bool = False,
        older: OlderVersions | None = None,
    ) -> OutgoingBatch:
        """Add a message for each of the rows at `indexes`. Without `older`, a row that has to wait is deferred."""
        if not indexes:
            return outgoing
        self.sequence = self._next_sequence()
        encoded = self._encode(rows, indexes, repeated)
        if not rows.states and None not in encoded.values and LOWEST not in encoded.versions:
            self._add_new_records(outgoing, rows.batch, encoded, repeated)
            return outgoing
        messages = dict(zip(indexes, zip(encoded.keys, encoded.values, encoded.envelopes, strict=True), strict=True))
        deferred = []
        for index in [index for index in indexes if rows.keys[index] in rows.states]:
            key, _, envelope = messages[index]
            state = rows.states[key]
            if envelope.version is None:
                envelope.version = state.version
            envelope.restarted = state.restarted
            if older is None and _must_defer(envelope, state):
                deferred.append(index)
                del messages[index]
            elif only_newer and envelope.version == state.version:
                self.counts["repeated"] += 1
                del messages[index]
            elif older and not self._accept_version(outgoing, envelope, state, older):
                del messages[index]
            else:
                if older is None and state.listed_twice and not repeated:
                    self._recount_replaced_row(envelope, state)
                self._supersede(outgoing, envelope, state)
        if deferred:
            self._deferred = self._deferred or NewestRows(self._reader)
            self._deferred.add(part(rows.batch, deferred))
        self._add_messages(outgoing, rows.batch, messages, encoded.reasons)
        return outgoing

    def _encode(self, rows: _Rows, indexes: list[int], repeated: bool) -> _Encoded:
        batch, keys, hashes, _ = rows
        if batch.fill or indexes != list(range(len(keys))):
            batch, keys, hashes = part(batch, indexes), [keys[at] for at in indexes], [hashes[at] for at in indexes]
        columns, versions, deleted, reasons = self._reader.typed(batch)
        values: list[Any] = self._encoder.encode(columns)
        if max(map(len, values)) > self._max_bytes:
            for number, size in enumerate(map(len, values)):
                if size > self._max_bytes and number not in deleted:
                    reasons[number] = f"the record takes {size:,} bytes, over the limit of {self._max_bytes:,}"
        upsert, sequence, origin, parent = Event.UPSERT, self.sequence, batch.origin, batch.parent
        envelopes = [
            Envelope(FORMAT, upsert, sequence, content, version, f"{origin}{mark}", repeated, 0, parent)
            for content, version, mark in zip(hashes, versions, batch.marks, strict=True)
        ]
        for number in deleted.union(reasons):
            values[number] = None
            envelopes[number].event = Event.DELETE if number in deleted else Event.REJECT
        by_index = {indexes[number]: reason for number, reason in reasons.items()}
        return _Encoded(keys, hashes, versions, values, envelopes, by_index)

    def _add_new_records(self, outgoing: OutgoingBatch, batch: Batch, encoded: _Encoded, repeated: bool) -> None:
        """`_add_messages` for valid records with new keys. It saves 3% of the instructions of a first load."""
        outgoing.messages += zip(encoded.keys, encoded.values, encoded.envelopes, strict=True)
        outgoing.size += sum(map(len, encoded.values))
        self.counts["sent"] += len(encoded.keys)
        self.new_records += len(encoded.keys)
        rows = zip(encoded.keys, encoded.hashes, encoded.versions, strict=True)
        self._store.record_accepted(rows, SharedFields(self.sequence, True, repeated, batch.parent, 0), batch.file)

    def _supersede(self, outgoing: OutgoingBatch, envelope: Envelope, state: KeyState) -> None:
        envelope.repeated = envelope.repeated or state.repeated or state.listed_twice
        if state.is_rejected:
            self._dead_letters.close(outgoing, state.key)
        if state.live and envelope.event is Event.UPSERT:
            self.new_records -= 1  # `_add_messages` counts every upsert as a new record.

    def _add_messages(
        self, outgoing: OutgoingBatch, batch: Batch, messages: _Messages, reasons: dict[int, str]
    ) -> None:
        upserts = 0
        for index, (key, value, envelope) in messages.items():
            if envelope.version == LOWEST:
                envelope.version = None
            if value is not None:
                upserts += 1
                outgoing.size += len(value)
            elif index in reasons:
                self._dead_letters.open_keyed(outgoing, batch, index, key, reasons[index], self.sequence)
                messages[index] = (key + REJECT_SUFFIX, None, envelope)
            else:
                self.counts["deleted"] += 1
        self.counts["sent"] += upserts
        self.new_records += upserts
        outgoing.messages += messages.values()
        self._store.record(outgoing.messages, batch.file)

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
        # The marker carries the higher version, since the consumer would ignore a lower one.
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
