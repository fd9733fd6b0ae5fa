"""Decides what to send: new, changed, deleted and newly rejected records, and an older version only if asked to."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from enum import Enum, auto
from itertools import compress, count, repeat
from typing import Any

from graphfeed.avro.codec import Encoder
from graphfeed.kafka.envelope import FORMAT, REJECT_SUFFIX, Envelope, Event, pack
from graphfeed.producer.dead_letters import Rejects
from graphfeed.producer.state_store import ABSENT, KeyState, Sent, StateStore, origin_of
from graphfeed.producer.transactional_writer import OutgoingBatch
from graphfeed.records.batches import Batch
from graphfeed.records.keys import Version
from graphfeed.records.newest import Newest, part
from graphfeed.records.rows import LOWEST, RowReader

log = logging.getLogger(__name__)

_NEW = KeyState("")
_ABSENT_PLACE = "absent from a full read"


class Older(Enum):
    """What to do with a record that the read has listed only at a lower version."""

    COUNT = auto()
    """The read broke, so the higher version may be in what was not read."""
    REJECT_IF_DELETED = auto()
    """The source is a log, which still has the higher version."""
    REJECT = auto()
    ACCEPT = auto()


class ChangeDetector:
    """Turns rows into a parcel, notes in the ledger what the parcel holds, and counts each row under one outcome.

    Two kinds of rows wait until the read ends. A key that the source repeats is *held*, since each earlier occurrence
    would undo the last. A lower version, or a record under another parent, is *deferred*, since the read may still list
    the record as it was sent.
    """

    def __init__(
        self, reading: RowReader, encoder: Encoder, ledger: StateStore, rejects: Rejects, sequence: int, largest: int
    ) -> None:
        self.reading, self._encoder, self._ledger, self._rejects = reading, encoder, ledger, rejects
        self._largest = largest
        self._held: Newest | None = None
        self._deferred: Newest | None = None
        self._warned_of_repeats = False
        self.sequence = sequence
        """The highest stamp given to a message."""
        self.counts: Counter[str] = Counter()
        self.begin()

    def begin(self) -> None:
        """Start a read, and drop what a broken one held back."""
        self._ledger.read, self._ledger.began = max(time.time_ns(), self._ledger.read + 1), self.sequence
        self._rejects.begin()
        self.added = self.unreadable = 0
        for waiting in filter(None, (self._held, self._deferred)):
            waiting.close()
        self._held = self._deferred = None

    @property
    def holding(self) -> bool:
        return self._held is not None

    @property
    def deferring(self) -> bool:
        return self._deferred is not None

    def diff(self, batch: Batch) -> OutgoingBatch:
        parcel, sequence = OutgoingBatch(rows=len(batch.rows)), self._next_sequence()
        if not batch.rows:
            return parcel
        keys, contents, unreadable, unusable = self.reading.identity(batch)
        self.unreadable += len(unreadable)
        keyless = unreadable | unusable
        for index, reason in keyless.items():
            place, why = f"{batch.origin}{batch.marks[index]}", batch.broken.get(index, reason)
            if not self._rejects.keyless(parcel, index, batch.rows[index], place, why, sequence):
                self.counts["unchanged"] += 1
        usable = [index for index in range(len(keys)) if index not in keyless] if keyless else range(len(keys))
        last = {keys[index]: contents[index] for index in usable} if keyless else dict(zip(keys, contents, strict=True))
        unchanged, known = self._ledger.meet(last, batch.parent, origin_of(f"{batch.origin}0"))
        repeated = {key for key, each in known.items() if each.repeated}
        chosen: Iterable[int] = usable
        if len(last) < len(usable):
            repeated.update(keys[index] for index in usable if contents[index] != last[keys[index]])
            chosen = {keys[index]: index for index in usable}.values()
        held = [index for index in usable if keys[index] in repeated] if repeated else []
        if held:
            self._held = self._held or Newest(self.reading)
            self._held.add(part(batch, held))
        if skipped := unchanged | repeated:
            chosen = [index for index in chosen if keys[index] not in skipped]
        self._send(parcel, batch, list(chosen), keys, contents, known)
        exact_copies = len(usable) - len(held) - (len(last) - len(repeated))
        self.counts.update(read=len(keys), unchanged=len(unchanged) - len(unchanged & repeated), repeated=exact_copies)
        return parcel

    def release(self, doubtful: Callable[[str], bool] = lambda _: False) -> Iterator[OutgoingBatch]:
        """The last occurrence of each key that was held back.

        After a broken read it may lie in what was not read, so from a `doubtful` origin only a higher version goes.
        """
        held, self._held = self._held, None
        if held is None:
            return
        with closing(held):
            older, repeated = held.dropped()
            self.counts.update(older=older, repeated=repeated)
            if repeated:
                self._warn_of_repeats()
            for batch in held.batches():
                parcel, keys, contents = OutgoingBatch(), self.reading.keys(batch.rows)[0], self.reading.hashes(batch)
                known = self._ledger.find(keys)
                same = [self._is_same(known.get(key, _NEW), contents[at], batch) for at, key in enumerate(keys)]
                self._ledger.confirm(list(compress(keys, same)))
                self.counts["unchanged"] += sum(same)
                chosen = [index for index in range(len(keys)) if not same[index]]
                self._send(
                    parcel, batch, chosen, keys, contents, known, repeated=True, only_newer=doubtful(batch.origin)
                )
                yield parcel

    def count_unconfirmed(self) -> int:
        """How many deferred records the read has not also listed as they were sent."""
        batches = self._deferred.batches() if self._deferred else ()
        found = (self._ledger.find(self.reading.keys(batch.rows)[0]) for batch in batches)
        return sum(not each.confirmed for known in found for each in known.values())

    def confirm(self, batch: Batch) -> int:
        """Look for the higher versions of deferred records in rows that the read skipped. Returns how many it found."""
        if not (batch.rows and self._deferred):
            return 0
        keys = self.reading.identity(batch).keys
        wanted = self._deferred.among(keys)
        if not wanted:
            return 0
        indexes = [index for index, key in enumerate(keys) if key in wanted]
        known, found = self._ledger.find(list(wanted)), set()
        for index, version in zip(indexes, self.reading.typed(part(batch, indexes)).versions, strict=True):
            last = known[keys[index]]
            if not last.confirmed and not _is_below(version, last.highest_version):
                found.add(last.key)
        self._ledger.confirm(list(found))
        return len(found)

    def resolve(self, older: Older) -> Iterator[OutgoingBatch]:
        """Decide on the deferred rows. Call it after `release`."""
        deferred, self._deferred = self._deferred, None
        if deferred is None:
            return
        with closing(deferred):
            lower, repeated = deferred.dropped()
            self.counts.update(older=lower, repeated=repeated)
            for batch in deferred.batches():
                parcel, keys, contents = OutgoingBatch(), self.reading.keys(batch.rows)[0], self.reading.hashes(batch)
                known, chosen = self._ledger.find(keys), []
                for index, key in enumerate(keys):
                    last = known[key]
                    stands = last.live if older is Older.REJECT_IF_DELETED else last.confirmed
                    if stands or older is Older.COUNT:
                        self.counts["unchanged" if last.content == contents[index] else "older"] += 1
                    else:
                        chosen.append(index)
                self._send(parcel, batch, chosen, keys, contents, known, older=older)
                yield parcel

    def resend(self, batch: Batch, rejected_at: int) -> OutgoingBatch:
        """Send a record that was rejected, unless a later message has its key."""
        parcel, keys = OutgoingBatch(), self.reading.keys(batch.rows)[0]
        known = self._ledger.find(keys)
        if all(max(each.sequence, each.rejected) <= rejected_at for each in known.values()):
            batch.parent = known.get(keys[0], _NEW).parent
            self.counts["read"] += 1
            self._send(parcel, batch, [0], keys, self.reading.hashes(batch), known, older=Older.REJECT)
        return parcel

    def delete(self, missing: list[KeyState]) -> OutgoingBatch:
        parcel = OutgoingBatch()
        if not missing:
            return parcel
        sequence = self.sequence = self._next_sequence()
        for each in missing:
            envelope = Envelope(
                FORMAT, Event.DELETE, sequence, ABSENT, each.version, _ABSENT_PLACE, False, each.restarted
            )
            parcel.messages.append((each.key, None, pack(envelope)))
            if each.is_rejected:
                self._rejects.close(parcel, each.key)
        live = sum(each.live for each in missing)
        self.counts.update(deleted=live, absent=live)
        self._ledger.note_good([(each.key, ABSENT, each.version) for each in missing], Sent(sequence, live=False))
        return parcel

    def withhold(self, missing: list[tuple[KeyState, str]]) -> OutgoingBatch:
        """Withdraw the grants of records that the read has not listed, each with the reason for its dead letter."""
        parcel = OutgoingBatch()
        if not missing:
            return parcel
        sequence = self.sequence = self._next_sequence()
        for each, reason in missing:
            self._rejects.unknown(parcel, each.key, _ABSENT_PLACE, reason, sequence)
            marker = sequence, ABSENT, each.version, _ABSENT_PLACE, each.repeated, each.restarted, each.parent
            self._mark_rejected(parcel, each.key, Envelope(FORMAT, Event.REJECT, *marker))
        self.counts["unknown"] += len(missing)
        return parcel

    def _next_sequence(self) -> int:
        return max(self.sequence + 1, time.time_ns() // 1000)

    def _is_same(self, last: KeyState, content: int, batch: Batch) -> bool:
        if self._ledger.reject_again and last.is_rejected:
            return False
        return last.content == content and last.parent == batch.parent

    def _send(
        self,
        parcel: OutgoingBatch,
        batch: Batch,
        chosen: list[int],
        keys: list[str],
        contents: list[int],
        known: dict[str, KeyState],
        repeated: bool = False,
        only_newer: bool = False,
        older: Older | None = None,
    ) -> None:
        """Without `older`, rows that cannot be decided yet are deferred."""
        if not chosen:
            return
        sequence = self.sequence = self._next_sequence()
        if batch.fill or chosen != list(range(len(keys))):
            batch, keys, contents = part(batch, chosen), [keys[at] for at in chosen], [contents[at] for at in chosen]
        columns, versions, deleted, reasons = self.reading.typed(batch)
        values: list[Any] = self._encoder.encode(columns)
        parcel.size += sum(sizes := list(map(len, values)))
        if max(sizes) > self._largest:
            over = {at: size for at, size in enumerate(sizes) if size > self._largest and at not in deleted}
            reasons |= {
                at: f"the record takes {n:,} bytes, over the limit of {self._largest:,}" for at, n in over.items()
            }
        origin, parent = batch.origin, batch.parent
        places = [f"{origin}{mark}" for mark in batch.marks]
        # Most rows are good records of new keys. Only the others are looked at one by one, and taken out of `plain`.
        plain, others, deferred = [True] * len(keys), defaultdict(list), []
        special = {*deleted, *reasons, *compress(count(), map(known.__contains__, keys) if known else ())}
        if LOWEST in versions:
            special.update(at for at, version in enumerate(versions) if version == LOWEST)
        for at in sorted(special):
            plain[at] = False
            key, version, place, again, restarted = keys[at], versions[at], places[at], repeated, 0
            live = at not in deleted
            if (last := known.get(key)) is not None:
                version, restarted = last.version if version is None else version, last.restarted
                if older is None:
                    moved = last.parent != parent and last.content == contents[at] and not repeated
                    if moved or _is_older(version, last, place):
                        deferred.append(at)
                        continue
                    if only_newer and version == last.version:
                        self.counts["repeated"] += 1
                        continue
                    if last.again and not repeated:
                        self._count_repeat(
                            last, version, "rejected" if at in reasons else "sent" if live else "deleted"
                        )
                elif _is_below(version, last.version):
                    if not (live or last.live or last.is_rejected):
                        self.counts["older"] += 1
                        continue
                    if older is not Older.ACCEPT:
                        self._reject_older(parcel, last, version, contents[at], place, parent)
                        continue
                    restarted = sequence
                again = repeated or last.repeated or last.again
            if version == LOWEST:
                version = None
            if at in reasons:
                row = None if at in batch.broken else batch.rows[at]
                self._rejects.keyed(parcel, chosen[at], key, row, place, reasons[at], sequence)
                envelope = Envelope(
                    FORMAT, Event.REJECT, sequence, contents[at], version, place, again, restarted, parent
                )
                self._mark_rejected(parcel, key, envelope)
                continue
            others[live, again, restarted].append((key, values[at] if live else None, contents[at], version, place))
            self.added += live and (last is None or not last.live)
            if last is not None and last.is_rejected:
                self._rejects.close(parcel, key)
        if deferred:
            self._deferred = self._deferred or Newest(self.reading)
            self._deferred.add(part(batch, deferred))
        good: list[Sequence[Any]] = [keys, values, contents, versions, places]
        if special:
            good = [list(compress(column, plain)) for column in good]
        self.added += len(keys) - len(special)
        file = origin_of(f"{origin}0")
        self._add(parcel, good, Sent(sequence, True, repeated, parent, 0, file))
        for (live, again, restarted), rows in others.items():
            self._add(parcel, list(zip(*rows, strict=True)), Sent(sequence, live, again, parent, restarted, file))

    def _add(self, parcel: OutgoingBatch, good: list[Sequence[Any]], sent: Sent) -> None:
        """Upserts or deletes of distinct keys."""
        keys, values, contents, versions, places = good
        event = int(Event.UPSERT if sent.live else Event.DELETE)
        head: list[Iterable[Any]] = [repeat(FORMAT), repeat(event), repeat(sent.sequence)]
        tail: list[Iterable[Any]] = [repeat(sent.repeated), repeat(sent.restarted), repeat(sent.parent)]
        envelopes = map(Envelope, *head, contents, versions, places, *tail)
        parcel.messages += zip(keys, values, map(pack, envelopes), strict=True)
        self._ledger.note_good(zip(keys, contents, versions, strict=True), sent)
        self.counts["sent" if sent.live else "deleted"] += len(keys)

    def _mark_rejected(self, parcel: OutgoingBatch, key: str, envelope: Envelope) -> None:
        parcel.messages.append((key + REJECT_SUFFIX, None, pack(envelope)))
        self._ledger.note_rejected(key, envelope)

    def _reject_older(
        self, parcel: OutgoingBatch, last: KeyState, version: Version, content: int, place: str, parent: str
    ) -> None:
        """The marker has the higher version, so that the graph takes it.

        Its content is made from the row's hash but equals no hash, so every read weighs the row again.
        """
        content = ABSENT - 1 - content // 2
        if last.content == content and last.parent == parent and not self._ledger.reject_again:
            self.counts["older"] += 1
            return
        self._rejects.older(parcel, last.key, place, version, last.version, self.sequence)
        marker = self.sequence, content, last.highest_version, place, last.repeated, last.restarted, parent
        self._mark_rejected(parcel, last.key, Envelope(FORMAT, Event.REJECT, *marker))

    def _count_repeat(self, last: KeyState, version: Version, outcome: str) -> None:
        """A row replaces one that an earlier batch of this read had, so that one's outcome is corrected."""
        if not last.confirmed:
            return
        lost = "older" if _is_below(last.version, version) else "repeated"
        if lost == "repeated":
            self._warn_of_repeats()
        if (
            last.sequence > self._ledger.began
            and not last.is_rejected
            and outcome == ("sent" if last.live else "deleted")
        ):
            self.counts.update({outcome: -1, lost: 1})
        elif max(last.sequence, last.rejected) <= self._ledger.began and self.counts["unchanged"]:
            self.counts.update({"unchanged": -1, lost: 1})

    def _warn_of_repeats(self) -> None:
        if not self._warned_of_repeats:
            self._warned_of_repeats = True
            log.warning(
                "the source lists the same key (%s) more than once, and the last one wins; if these are different "
                "records, `key` needs another field",
                ", ".join(self.reading.key_fields),
            )


def _is_below(version: Version, other: Version) -> bool:
    return version is not None and other is not None and version < other


def _is_older(version: Version, last: KeyState, place: str) -> bool:
    """Below a rejected version, a row is a mend at once only if it has taken the reject's place in the source."""
    if _is_below(version, last.version):
        return True
    below_reject = last.is_rejected and _is_below(version, last.rejected_version)
    return below_reject and (last.again or last.rejected_in != origin_of(place))
