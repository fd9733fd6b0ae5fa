"""Decides what to send: new, changed, deleted and newly rejected records, and never an older version."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import compress, count, repeat
from typing import Any

from graphfeed.avro.codec import Encoder
from graphfeed.kafka.envelope import FORMAT, REJECT_SUFFIX, Envelope, Event, Version, pack
from graphfeed.producers.ledger import Known, Ledger, origin_of
from graphfeed.producers.newest import Newest, part
from graphfeed.producers.outbox import Parcel
from graphfeed.producers.records import LOWEST, Reading
from graphfeed.producers.rejects import Rejects
from graphfeed.producers.source import Batch

_NEW = Known("")


class Differ:
    """Turns rows into a parcel, and notes in the ledger what the parcel holds.

    A key that a source repeats is held back until the read ends, since each earlier occurrence would undo the last.
    """

    def __init__(
        self, reading: Reading, encoder: Encoder, ledger: Ledger, rejects: Rejects, stamp: int, largest: int
    ) -> None:
        self.reading, self._encoder, self._ledger, self._rejects = reading, encoder, ledger, rejects
        self._largest = largest
        self._held: Newest | None = None
        self.stamp = stamp
        """The highest stamp given to a message."""
        self.counts: Counter[str] = Counter()
        self.begin()

    def begin(self) -> None:
        """Start a read, and drop what a broken one held back."""
        self._ledger.read = time.time_ns()
        self.added = self.unreadable = 0
        if self._held:
            self._held.close()
            self._held = None

    @property
    def holding(self) -> bool:
        return self._held is not None

    def diff(self, batch: Batch) -> Parcel:
        parcel, stamp = Parcel(rows=len(batch.rows)), self._next_stamp()
        if not batch.rows:
            return parcel
        keys, contents, unreadable, unusable = self.reading.identity(batch)
        self.unreadable += len(unreadable)
        if keyless := unreadable | unusable:
            for index, reason in keyless.items():
                place = f"{batch.origin}{batch.marks[index]}"
                self._rejects.keyless(parcel, index, batch.rows[index], place, batch.broken.get(index, reason), stamp)
        usable = [index for index in range(len(keys)) if index not in keyless] if keyless else range(len(keys))
        last = {keys[index]: contents[index] for index in usable} if keyless else dict(zip(keys, contents, strict=True))
        unchanged, known = self._ledger.meet(last)
        repeated = {key for key, each in known.items() if each.repeated}
        chosen: Iterable[int] = usable
        if len(last) < len(usable):
            repeated.update(keys[index] for index in usable if contents[index] != last[keys[index]])
            chosen = {keys[index]: index for index in usable}.values()
        if repeated:
            self._held = self._held or Newest(self.reading)
            self._held.add(part(batch, [index for index in usable if keys[index] in repeated]))
        if skipped := unchanged | repeated:
            chosen = [index for index in chosen if keys[index] not in skipped]
        self._send(parcel, batch, list(chosen), keys, contents, known)
        return parcel

    def release(self, doubtful: Callable[[str], bool] = lambda _: False) -> Iterator[Parcel]:
        """The last occurrence of each key that was held back.

        After a broken read it may lie in what was not read, so from a `doubtful` origin only a higher version goes.
        """
        held, self._held = self._held, None
        if held is None:
            return
        with closing(held):
            for batch in held.batches():
                parcel, keys, contents = Parcel(), self.reading.keys(batch.rows)[0], self.reading.hashes(batch)
                known = self._ledger.find(keys)
                chosen = [index for index, key in enumerate(keys) if known.get(key, _NEW).content != contents[index]]
                self._send(
                    parcel, batch, chosen, keys, contents, known, repeated=True, only_newer=doubtful(batch.origin)
                )
                yield parcel

    def resend(self, batch: Batch, rejected_at: int) -> Parcel:
        """Send a record that was rejected, unless a later message has its key."""
        parcel, keys = Parcel(), self.reading.keys(batch.rows)[0]
        known = self._ledger.find(keys)
        if all(max(each.stamp, each.rejected) <= rejected_at for each in known.values()):
            self._send(parcel, batch, [0], keys, self.reading.hashes(batch), known)
        return parcel

    def delete(self, missing: list[Known]) -> Parcel:
        parcel = Parcel()
        stamp = self.stamp = self._next_stamp()
        for each in missing:
            envelope = Envelope(FORMAT, Event.DELETE, stamp, -1, each.version, "absent from a full read")
            parcel.messages.append((each.key, None, pack(envelope)))
            self.counts["deleted"] += each.live
            if each.is_rejected:
                self._rejects.close(parcel, each.key)
        self._ledger.note_good([(each.key, -1, each.version) for each in missing], stamp, False, False)
        return parcel

    def _next_stamp(self) -> int:
        return max(self.stamp + 1, time.time_ns() // 1000)

    def _send(
        self,
        parcel: Parcel,
        batch: Batch,
        chosen: list[int],
        keys: list[str],
        contents: list[int],
        known: dict[str, Known],
        repeated: bool = False,
        only_newer: bool = False,
    ) -> None:
        if not chosen:
            return
        stamp = self.stamp = self._next_stamp()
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
        origin = batch.origin
        places = [f"{origin}{mark}" for mark in batch.marks]
        # Most rows are good records of new keys. Only the others are looked at one by one, and taken out of `plain`.
        plain, others = [True] * len(keys), defaultdict(list)
        special = {*deleted, *reasons, *compress(count(), map(known.__contains__, keys) if known else ())}
        if LOWEST in versions:
            special.update(at for at, version in enumerate(versions) if version == LOWEST)
        for at in sorted(special):
            plain[at] = False
            key, version, place, again = keys[at], versions[at], places[at], repeated
            if (last := known.get(key)) is not None:
                version = last.version if version is None else version
                if _is_older(version, last, place) or (only_newer and version == last.version):
                    continue
                again = repeated or last.repeated or last.again
            if version == LOWEST:
                version = None
            if at in reasons:
                row = None if at in batch.broken else batch.rows[at]
                self._rejects.keyed(parcel, chosen[at], key, row, place, reasons[at], stamp)
                envelope = Envelope(FORMAT, Event.REJECT, stamp, contents[at], version, place, again)
                parcel.messages.append((key + REJECT_SUFFIX, None, pack(envelope)))
                self._ledger.note_rejected(key, envelope)
                continue
            live = at not in deleted
            others[live, again].append((key, values[at] if live else None, contents[at], version, place))
            self.added += live and (last is None or not last.live)
            if last is not None and last.is_rejected:
                self._rejects.close(parcel, key)
        good: list[Sequence[Any]] = [keys, values, contents, versions, places]
        self.added += len(keys) - len(special)
        self._add(parcel, [list(compress(column, plain)) for column in good] if special else good, True, repeated)
        for (live, again), rows in others.items():
            self._add(parcel, list(zip(*rows, strict=True)), live, again)

    def _add(self, parcel: Parcel, good: list[Sequence[Any]], live: bool, repeated: bool) -> None:
        """Upserts or deletes of distinct keys."""
        keys, values, contents, versions, places = good
        head: list[Iterable[Any]] = [repeat(FORMAT), repeat(int(Event.UPSERT if live else Event.DELETE))]
        envelopes = map(Envelope, *head, repeat(self.stamp), contents, versions, places, repeat(repeated))
        parcel.messages += zip(keys, values, map(pack, envelopes), strict=True)
        self._ledger.note_good(zip(keys, contents, versions, strict=True), self.stamp, live, repeated)
        self.counts["sent" if live else "deleted"] += len(keys)


def _is_older(version: Version, last: Known, place: str) -> bool:
    """Below a rejected version, a row is a mend only if it has taken the reject's place in the source."""
    if version is None:
        return False
    if last.version is not None and version < last.version:
        return True
    below_reject = last.is_rejected and last.rejected_version is not None and version < last.rejected_version
    return below_reject and (last.again or last.rejected_in != origin_of(place))
