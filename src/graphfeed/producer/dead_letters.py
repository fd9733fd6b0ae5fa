"""Opens and closes one producer's dead letters, and finds those that can be redriven."""

import logging
from collections.abc import Iterator
from functools import cached_property

from graphfeed.dlq.dead_letters import DeadLetter, dead_letter_id_of, read_dead_letters
from graphfeed.dlq.flood import RejectRate
from graphfeed.errors import Flood
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import Envelope
from graphfeed.producer.transactional_writer import OutgoingBatch
from graphfeed.records.batches import Batch, Row, file_of
from graphfeed.records.keys import Version
from graphfeed.records.rows import RowReader
from graphfeed.util.hashing import fingerprint

log = logging.getLogger(__name__)

_LOGGED_PER_READ = 5


class DeadLetters:
    def __init__(self, cluster: Cluster, producer: str, reader: RowReader, has_child_requests: bool = False) -> None:
        self._cluster, self._producer, self._reader = cluster, producer, reader
        self._has_child_requests = has_child_requests
        self._reject_rate = RejectRate()
        self._bad_rows: dict[int, DeadLetter] = {}
        """By row index: the rejects since the last call of `flood` that may point to a wrong definition."""
        self.opened = 0
        self.begin_read()

    def begin_read(self) -> None:
        self._listed_keyless: set[str] = set()
        self._logged = 0

    def open_keyed(
        self, outgoing: OutgoingBatch, batch: Batch, index: int, key: str, reason: str, sequence: int
    ) -> None:
        row = None if index in batch.broken else batch.rows[index]
        place = f"{batch.origin}{batch.marks[index]}"
        dead_letter = self._open(outgoing, self._id("key", key), key, row, place, reason, sequence)
        if row is not None or not self._has_child_requests:
            self._bad_rows[index] = dead_letter

    def open_keyless(self, outgoing: OutgoingBatch, batch: Batch, index: int, reason: str, sequence: int) -> bool:
        """Returns whether the dead letter is new. Its id comes from the row's content, or its place if it has none."""
        row, place = batch.rows[index], f"{batch.origin}{batch.marks[index]}"
        id = self._id("content", fingerprint(row if any(row) else place))
        self._listed_keyless.add(id)
        if id in self._keyless_places:
            return False
        self._keyless_places[id] = place
        self._bad_rows[index] = self._open(outgoing, id, None, row, place, batch.broken.get(index, reason), sequence)
        return True

    def open_unknown(self, outgoing: OutgoingBatch, key: str, place: str, reason: str, sequence: int) -> DeadLetter:
        """This cannot be redriven. It is not counted as a flood, since stopping would leave grants in place."""
        return self._open(outgoing, self._id("key", key), key, None, place, reason, sequence)

    def open_older(self, outgoing: OutgoingBatch, key: str, listed: Envelope, sent_version: Version) -> None:
        hint = f"if the source is right, run `graphfeed produce {self._producer} --once --accept-older`"
        reason = f"the source has only a lower version than was loaded; {hint}"
        dead_letter = self.open_unknown(outgoing, key, listed.place, reason, listed.sequence)
        # Versions are record values, which must not reach the log. So they are added once the reason has been logged.
        lower, higher = self._reader.show_version(listed.version), self._reader.show_version(sent_version)
        dead_letter.reason = f"the source has only version {lower}, but version {higher} was loaded; {hint}"

    def close(self, outgoing: OutgoingBatch, key: str) -> None:
        outgoing.dead_letters[self._id("key", key)] = None

    def close_unlisted(self, files: set[str] | None) -> OutgoingBatch:
        """Close the dead letters of keyless rows that are gone from `files`. None stands for the whole source."""
        outgoing = OutgoingBatch()
        if files is not None and not files:
            return outgoing
        for id, place in list(self._keyless_places.items()):
            if id not in self._listed_keyless and (files is None or file_of(place) in files):
                outgoing.dead_letters[id] = None
                del self._keyless_places[id]
        return outgoing

    def has_keyless(self) -> bool:
        return bool(self._keyless_places)

    def flood(self, rows_read: int) -> Flood | None:
        """Count a batch and the rejects since the last call. Returns the error to raise if there are too many."""
        bad_rows, self._bad_rows = self._bad_rows, {}
        if not (self._reject_rate.trips(rows_read, bad_rows) and bad_rows):
            return None
        last = bad_rows[max(bad_rows)]
        hint = f"fix {self._cluster.project.producers[self._producer].where}, or the source"
        return Flood(f"stopped, since most records are rejected, such as {last.place}: {last.reason}; {hint}")

    def read_open(self) -> dict[str, DeadLetter]:
        return read_dead_letters(self._cluster, self._id(""))

    def redrivable(self) -> Iterator[tuple[str, DeadLetter, Row]]:
        """The id, dead letter and row of each rejected record that the current definition accepts."""
        for id, dead_letter in self.read_open().items():
            row = self._reader.from_dead_letter(dead_letter.values)
            if row is not None and self._reader.accepts(row):
                yield id, dead_letter, row

    @cached_property
    def _keyless_places(self) -> dict[str, str]:
        return {id: each.place for id, each in read_dead_letters(self._cluster, self._id("content")).items()}

    def _id(self, *parts: str) -> str:
        return dead_letter_id_of("producer", self._producer, *parts)

    def _open(
        self, outgoing: OutgoingBatch, id: str, key: str | None, row: Row | None, place: str, reason: str, sequence: int
    ) -> DeadLetter:
        outgoing.dead_letters[id] = dead_letter = DeadLetter(
            side="producer",
            name=self._producer,
            producer=self._producer,
            key=key,
            place=place,
            reason=reason,
            sequence=sequence,
            values=None if row is None else self._reader.to_dead_letter(row),
        )
        self.opened += 1
        self._logged += 1
        if self._logged <= _LOGGED_PER_READ:
            log.warning("rejected %s: %s", place, reason)
        return dead_letter
