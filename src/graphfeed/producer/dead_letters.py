"""A producer's dead letters: opening each once, closing the mended, and finding those that an edit has mended."""

import logging
from collections.abc import Iterator
from functools import cached_property

from graphfeed.dlq.flood import FloodGauge
from graphfeed.dlq.letters import DeadLetter, letter_id, read_letters
from graphfeed.errors import Flood
from graphfeed.kafka.cluster import Cluster
from graphfeed.producer.state_store import origin_of
from graphfeed.producer.transactional_writer import OutgoingBatch
from graphfeed.records.batches import Row
from graphfeed.records.keys import Version
from graphfeed.records.rows import RowReader
from graphfeed.util.hashing import fingerprint

log = logging.getLogger(__name__)

_LOGGED = 5


class Rejects:
    def __init__(self, cluster: Cluster, producer: str, reading: RowReader, has_children: bool = False) -> None:
        """`has_children` says that a row is broken when one of its child requests has failed."""
        self._has_children = has_children
        self._cluster, self._producer, self._reading = cluster, producer, reading
        self._gauge = FloodGauge()
        self._fresh: dict[int, DeadLetter] = {}
        self._listed: set[str] = set()
        self._logged = 0
        self.count = 0

    def begin(self) -> None:
        """Start a read."""
        self._listed.clear()
        self._logged = 0

    def keyed(
        self, parcel: OutgoingBatch, index: int, key: str, row: Row | None, place: str, reason: str, sequence: int
    ) -> None:
        if row is None and self._has_children:
            self.unknown(parcel, key, place, reason, sequence)
        else:
            self._fresh[index] = self._open(parcel, self._id("key", key), key, row, place, reason, sequence)

    def keyless(self, parcel: OutgoingBatch, index: int, row: Row, place: str, reason: str, sequence: int) -> bool:
        """Without a key, a record is known by its content. A row of which nothing was read is known by its place.

        Returns whether its letter is new.
        """
        name = self._id("content", fingerprint(row if any(row) else place))
        self._listed.add(name)
        if name in self._keyless:
            return False
        self._keyless[name] = place
        self._fresh[index] = self._open(parcel, name, None, row, place, reason, sequence)
        return True

    def unknown(self, parcel: OutgoingBatch, key: str, place: str, reason: str, sequence: int) -> None:
        """A letter that only a later read can settle. It is no sign of a flood, which would leave other grants open."""
        self._open(parcel, self._id("key", key), key, None, place, reason, sequence)

    def older(
        self, parcel: OutgoingBatch, key: str, place: str, listed: Version, loaded: Version, sequence: int
    ) -> None:
        """Versions are record values, so only the letter has them, and not the log."""
        hint = f"if the source is right, run `graphfeed produce {self._producer} --once --accept-older`"
        self.unknown(parcel, key, place, f"the source has only a lower version than was loaded; {hint}", sequence)
        lower, higher = map(self._reading.show_version, (listed, loaded))
        if letter := parcel.letters[self._id("key", key)]:
            letter.reason = f"the source has only version {lower}, but version {higher} was loaded; {hint}"

    def close(self, parcel: OutgoingBatch, key: str) -> None:
        parcel.letters[self._id("key", key)] = None

    def close_unlisted(self, files: set[str] | None) -> OutgoingBatch:
        """Close the keyless letters that the read did not find in `files`, which it read whole. None stands for all."""
        parcel = OutgoingBatch()
        if files is not None and not files:
            return parcel
        for name, place in list(self._keyless.items()):
            if name not in self._listed and (files is None or origin_of(place) in files):
                parcel.letters[name] = None
                del self._keyless[name]
        return parcel

    def has_keyless(self) -> bool:
        return bool(self._keyless)

    def flood(self, records: int) -> Flood | None:
        """Count a batch of `records` with the rejects made since the last call."""
        fresh, self._fresh = self._fresh, {}
        if not (self._gauge.trips(records, fresh) and fresh):
            return None
        last = fresh[max(fresh)]
        cure = f"mend {self._cluster.project.producers[self._producer].where}, or the source"
        return Flood(f"stopped, since most records are rejected, such as {last.place}: {last.reason}; {cure}")

    def letters(self) -> dict[str, DeadLetter]:
        return read_letters(self._cluster, self._id(""))

    def mended(self) -> Iterator[tuple[str, DeadLetter, Row]]:
        """The open letters whose records today's definition accepts."""
        for name, letter in self.letters().items():
            row = self._reading.restore(letter.values)
            if row is not None and not self._reading.typer.columns([row])[1] and not self._reading.keys([row])[2]:
                yield name, letter, row

    @cached_property
    def _keyless(self) -> dict[str, str]:
        return {name: letter.place for name, letter in read_letters(self._cluster, self._id("content")).items()}

    def _id(self, *parts: str) -> str:
        return letter_id("producer", self._producer, *parts)

    def _open(
        self, parcel: OutgoingBatch, name: str, key: str | None, row: Row | None, place: str, why: str, sequence: int
    ) -> DeadLetter:
        producer, values = self._producer, None if row is None else self._reading.keep(row)
        parcel.letters[name] = letter = DeadLetter(
            side="producer",
            name=producer,
            producer=producer,
            key=key,
            place=place,
            reason=why,
            sequence=sequence,
            values=values,
        )
        self.count += 1
        self._logged += 1
        if self._logged <= _LOGGED:
            log.warning("rejected %s: %s", place, why)
        return letter
