"""A producer's dead letters: opening each once, closing the mended, and finding those that an edit has mended."""

import logging
from collections.abc import Iterator
from functools import cached_property

from graphfeed.errors import Flood
from graphfeed.flood import FloodGauge
from graphfeed.hashing import fingerprint
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import Version
from graphfeed.kafka.letters import Letter, letter_id, read_letters
from graphfeed.producers.ledger import origin_of
from graphfeed.producers.outbox import Parcel
from graphfeed.producers.records import Reading
from graphfeed.producers.source import Row

log = logging.getLogger(__name__)

_LOGGED = 5


class Rejects:
    def __init__(self, cluster: Cluster, producer: str, reading: Reading, has_children: bool = False) -> None:
        """`has_children` says that a row is broken when one of its child requests has failed."""
        self._has_children = has_children
        self._cluster, self._producer, self._reading = cluster, producer, reading
        self._gauge = FloodGauge()
        self._fresh: dict[int, Letter] = {}
        self._listed: set[str] = set()
        self._logged = 0
        self.count = 0

    def begin(self) -> None:
        """Start a read."""
        self._listed.clear()
        self._logged = 0

    def keyed(self, parcel: Parcel, index: int, key: str, row: Row | None, place: str, reason: str, stamp: int) -> None:
        if row is None and self._has_children:
            self.unknown(parcel, key, place, reason, stamp)
        else:
            self._fresh[index] = self._open(parcel, self._id("key", key), key, row, place, reason, stamp)

    def keyless(self, parcel: Parcel, index: int, row: Row, place: str, reason: str, stamp: int) -> bool:
        """Without a key, a record is known by its content. A row of which nothing was read is known by its place.

        Returns whether its letter is new.
        """
        name = self._id("content", fingerprint(row if any(row) else place))
        self._listed.add(name)
        if name in self._keyless:
            return False
        self._keyless[name] = place
        self._fresh[index] = self._open(parcel, name, None, row, place, reason, stamp)
        return True

    def unknown(self, parcel: Parcel, key: str, place: str, reason: str, stamp: int) -> None:
        """A letter that only a later read can settle. It is no sign of a flood, which would leave other grants open."""
        self._open(parcel, self._id("key", key), key, None, place, reason, stamp)

    def older(self, parcel: Parcel, key: str, place: str, listed: Version, loaded: Version, stamp: int) -> None:
        """Versions are record values, so only the letter has them, and not the log."""
        hint = f"if the source is right, run `graphfeed produce {self._producer} --once --accept-older`"
        self.unknown(parcel, key, place, f"the source has only a lower version than was loaded; {hint}", stamp)
        lower, higher = map(self._reading.show_version, (listed, loaded))
        if letter := parcel.letters[self._id("key", key)]:
            letter.reason = f"the source has only version {lower}, but version {higher} was loaded; {hint}"

    def close(self, parcel: Parcel, key: str) -> None:
        parcel.letters[self._id("key", key)] = None

    def close_unlisted(self, files: set[str] | None) -> Parcel:
        """Close the keyless letters that the read did not find in `files`, which it read whole. None stands for all."""
        parcel = Parcel()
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

    def letters(self) -> dict[str, Letter]:
        return read_letters(self._cluster, self._id(""))

    def mended(self) -> Iterator[tuple[str, Letter, Row]]:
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
        self, parcel: Parcel, name: str, key: str | None, row: Row | None, place: str, why: str, stamp: int
    ) -> Letter:
        producer, values = self._producer, None if row is None else self._reading.keep(row)
        parcel.letters[name] = letter = Letter(
            side="producer",
            name=producer,
            producer=producer,
            key=key,
            place=place,
            reason=why,
            stamp=stamp,
            values=values,
        )
        self.count += 1
        self._logged += 1
        if self._logged <= _LOGGED:
            log.warning("rejected %s: %s", place, why)
        return letter
