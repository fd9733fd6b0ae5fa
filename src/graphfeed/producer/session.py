"""One producer's hold on its topic, from fencing the earlier copy until Kafka fails or the producer stops."""

import sqlite3
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from graphfeed import limits
from graphfeed.avro.codec import Encoder
from graphfeed.config.producer import Producer
from graphfeed.errors import Outage, SourceError
from graphfeed.formats import registry
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.state import ProducerState, read_state
from graphfeed.producer.absences import Absences, ReadResult
from graphfeed.producer.cache_files import CacheError, CacheFiles, is_damage
from graphfeed.producer.change_detector import ChangeDetector, Older
from graphfeed.producer.dead_letters import Rejects
from graphfeed.producer.parse_cache import ParseCache
from graphfeed.producer.read_ahead import read_ahead
from graphfeed.producer.schemas import TopicSchemas
from graphfeed.producer.stalls import StallCheck
from graphfeed.producer.state_store import StateStore, origin_of
from graphfeed.producer.transactional_writer import OutgoingBatch, TransactionalWriter
from graphfeed.records.batches import Batch, Position, Read, Source
from graphfeed.records.rows import RowReader
from graphfeed.util.hashing import fingerprint
from graphfeed.util.tally import OUTCOMES, Tally

_SAVE_SECONDS = 30
_TOPIC_CHECK_SECONDS = 2
_ENVELOPE_BYTES = 16 * 1024


class PollOptions(NamedTuple):
    """What the operator has asked of the next poll. Each of them makes it a full read."""

    full: bool = False
    allow_deletes: bool = False
    accept_older: bool = False


class Session:
    """Making one fences the earlier copy. Use it as a context manager, and `open` it before anything else."""

    def __init__(
        self, cluster: Cluster, name: str, producer: Producer, copy: str, tally: Tally, stop: threading.Event
    ) -> None:
        project = cluster.project
        self._cluster, self._name, self._producer, self._tally, self._stop = cluster, name, producer, tally, stop
        self._topic = topic = topics.ensure(cluster, [name])[name]
        own_topics = [topics.state_topic(project.name), topics.letters_topic(project.name)]
        own_ids = topics.ids(cluster, own_topics)
        self._topic_ids = dict(zip([topic.name, *own_topics], [topic.id, *own_ids], strict=True))
        self._topics_checked = time.monotonic()
        # A definition that is refused must not fence the copy that is running.
        before = read_state(cluster, stable=True)
        self._schemas = TopicSchemas(cluster, name, producer, topic, before)

        with ExitStack() as held:
            self.outbox = held.enter_context(closing(TransactionalWriter(cluster, name, topic.partitions)))
            self._state = state = read_state(cluster, earlier=before).producers.get(name, ProducerState())
            self._held = held.pop_all()
        definition = _fingerprint(project.producers[name].data, producer)
        self._edited = state.definition not in ("", definition)
        self._sequence_is_known = state.topic_id == topic.id and state.sequence > 0
        if not state.topic_id or state.own_topic_ids[1:] not in ([], own_ids[1:]):
            state.letters_lost = True
        if state.topic_id != topic.id:
            state.position, state.whole, state.refused_among, state.deletes_wait = None, False, 0, None
        if self._edited or state.own_topic_ids not in ([], own_ids) or (state.format == 1 and state.error):
            state.position = None
        state.copy, state.definition, state.topic_id, state.own_topic_ids = copy, definition, topic.id, own_ids
        self._files: CacheFiles | None = None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Turns an error of the local files into Outage if a new ledger fixes it, and else into CacheError."""
        with self._held:
            if isinstance(error, sqlite3.Error) and is_damage(error) and self._files:
                self._files.discard_ledger()
                raise Outage(f"the cache {self._files.ledger} is damaged, so it is rebuilt from the topic") from None
            if isinstance(error, sqlite3.OperationalError | CacheError):
                failure = error if isinstance(error, CacheError) else CacheError(error)
                self.report(failure)
                raise failure from None

    def open(self) -> None:
        """Bring the ledger up to date, and store again what a lost state topic held."""
        state, producer = self._state, self._producer
        self.outbox.send(OutgoingBatch(), state)
        self._files = CacheFiles(self._cluster, self._topic, self._held)
        earlier_sequence = self._files.remove_obsolete()
        # In the other formats, a line that is cut short does not parse.
        can_stall = bool(producer.file or producer.http) and registry.name_of(producer) in ("csv", "yaml")
        self._ledger = self._held.enter_context(closing(StateStore(self._files.ledger, tracks_files=can_stall)))
        sequence = self._ledger.catch_up(
            self._cluster, self._topic, state.sequence if self._sequence_is_known else None
        )
        self._saved, self._read = (sequence, time.monotonic()), Read(iter(()))
        state.sequence = max(state.sequence, sequence, earlier_sequence)
        state.letters_lost = state.letters_lost and not self._ledger.is_empty()
        if lost_schemas := self._schemas.restore(self._ledger):
            self.outbox.send(lost_schemas, state)

        reading = RowReader(producer)
        self._rejects = Rejects(self._cluster, self._name, reading, bool(producer.http and producer.http.children))
        largest = min(limits.RECORD_BYTES, self._topic.message_bytes - _ENVELOPE_BYTES)
        encoder = Encoder(self._schemas.schema, self._schemas.prefix)
        self._differ = ChangeDetector(reading, encoder, self._ledger, self._rejects, state.sequence, largest)
        self._absences = Absences(self._name, producer.delete_missing, self._ledger, self._differ, state)
        if self._edited:
            self.redrive()

    def check(self) -> None:
        """Raises if a transaction has failed, or Outage if a topic is gone, after which a new session reads all."""
        self.outbox.check()
        if time.monotonic() - self._topics_checked < _TOPIC_CHECK_SECONDS:
            return
        current = topics.ids(self._cluster, list(self._topic_ids))
        self._topics_checked = time.monotonic()
        for (name, known), now in zip(self._topic_ids.items(), current, strict=True):
            if now != known:
                raise Outage(f"the topic {name} was deleted, so the whole source is read again")

    def poll(self, source: Source, options: PollOptions) -> SourceError | None:
        """Read the source once. When this returns, Kafka has committed the records and the cursor.

        Raises if the read broke. Returns the error if it came to its end, but some parents failed or deletes wait.
        """
        self.check()
        state, absences = self._state, self._absences
        # Only a full read shows whether refused deletes are still due.
        full = any(options) or state.refused_among or state.letters_lost
        self._ledger.reject_again = state.letters_lost
        self._differ.begin()
        result = self._send(source, None if full else state.position, options)
        absences.note_failures(result)
        if absences.needs_full_read(result):
            self._differ.begin()
            from_cursor, result = result, self._send(source, None, options)
            absences.compare(from_cursor, result)
        if absences.needs_second_read(result):
            first, result = result, self._send(source, None, options)
            result.failed, result.ignored = first.failed | result.failed, first.ignored | result.ignored
        for parcel in absences.settle(result, options.allow_deletes):
            self._post(parcel)

        # Only an HTTP source can start in the middle. Any other has given all it has once a read ends cleanly.
        listed_all = (result.complete or not self._producer.http) and not result.failed
        became_whole = listed_all and not state.whole and (options.allow_deletes or not self._ledger.is_empty())
        if became_whole:
            state.has_gaps = bool(result.ignored or result.unreadable_keys)
        must_store = became_whole or state.letters_lost
        state.whole, state.letters_lost = state.whole or became_whole, False
        state.error = result.failure() or state.deletes_wait
        if not result.failed:
            state.polled_at = time.time()
        self._post(OutgoingBatch(), result.position)
        if must_store:
            self.outbox.send(OutgoingBatch(), state)
        self._save()
        # While deletes wait for a key, its dead letter makes the run end with status 3, unless it was cleared.
        if result.failed or (state.deletes_wait and not self._rejects.has_keyless()):
            return SourceError(state.error)
        return None

    def fail(self, error: Exception) -> None:
        """Store what was read before `error`, and the error for `status`."""
        final = self._read.final if isinstance(error, SourceError) else set()
        for parcel in self._differ.release(
            lambda origin: bool(self._producer.file) and origin_of(f"{origin}0") not in final
        ):
            self._post(parcel)
        for parcel in self._differ.resolve(Older.COUNT):
            self._post(parcel)
        self._post(self._rejects.close_unlisted(self._read.finished))
        self.report(error)
        self._save()

    def report(self, error: Exception | str) -> None:
        """Store why the producer failed, for `status`."""
        self._state.error = str(error)
        self.outbox.send(OutgoingBatch(), self._state)
        self.outbox.drain()

    def redrive(self) -> None:
        """Send the rejected records that today's definition accepts, unless a later message has their key."""
        for name, letter, row in self._rejects.mended():
            parcel = self._differ.resend(Batch([row], "", [letter.place]), letter.sequence)
            parcel.letters.setdefault(name, None)
            self._post(parcel)
        self._save()

    def finish(self) -> None:
        """Store the state as it stands, with the time of the last poll."""
        self.outbox.send(OutgoingBatch(), self._state)
        self._save()

    def _send(self, source: Source, start: Position | None, options: PollOptions) -> ReadResult:
        """Read from `start`, and send the changes among the records that the source lists."""
        producer, differ = self._producer, self._differ
        self._read = read = source.read(start)
        result, differ.unreadable = ReadResult(from_start=not start), 0
        folder, has_footer = self._cluster.project.folder, self._state.keyless_rows > 0
        stalls = StallCheck(self._ledger, differ.reading, folder, producer.delete_missing, has_footer)
        older = Older.ACCEPT if options.accept_older else Older.REJECT
        if producer.topic and start:
            older = Older.REJECT_IF_DELETED
        resolved_at = time.monotonic()
        try:
            with closing(self._batches(read)) as batches:
                for batch in batches:
                    if self._ledger.tracks_files:
                        if not options.allow_deletes and stalls.has_lost_columns(batch):
                            continue
                        batch, last = stalls.split(batch)
                        if last:
                            self._send_batch(batch, result, may_move=False)
                            if not options.allow_deletes and stalls.refuses(last):
                                continue
                            batch = last
                    self._send_batch(batch, result, may_move=not stalls.stalled)
                    if producer.python and batch.position and time.monotonic() - resolved_at > _SAVE_SECONDS:
                        # A generator may never end.
                        self._post_all(differ.resolve(older))
                        resolved_at = time.monotonic()
        except SourceError:
            stalls.finish(read.finished)
            raise
        finally:
            if stalls.stalled:
                read.final.clear()
                read.finished.clear()
        stalls.finish(None)
        if stalls.stalled:
            raise stalls.error()

        self._post_all(differ.release())
        if producer.file and not read.every_file:
            self._look_in_skipped_files(source)
        self._post_all(differ.resolve(older))
        result.from_start = result.from_start or read.complete
        result.complete, result.slippery = read.complete, read.slippery
        result.failed, result.ignored, result.unreadable_keys = read.failed, read.ignored, differ.unreadable
        listed_all = read.complete or (bool(producer.python) and not start)
        self._post(
            self._rejects.close_unlisted(None if listed_all and not read.failed | read.ignored else read.finished)
        )
        return result

    def _send_batch(self, batch: Batch, result: ReadResult, may_move: bool) -> None:
        producer, differ = self._producer, self._differ
        result.rows += len(batch.rows)
        parcel = differ.diff(batch)
        if parcel and (producer.delete_missing or producer.http) and "cursor" not in (self._state.position or {}):
            # It stood for the source's whole content, which the topic no longer equals should this read break.
            self._state.position = None
        if flood := self._rejects.flood(len(batch.rows)):
            self._post(parcel)
            raise flood
        if batch.position is None or not may_move:
            self._post(parcel)
            return
        result.position = batch.position
        if differ.holding and not producer.file:
            self._post(parcel)
            self._post_all(differ.release())
            parcel = OutgoingBatch()
        # A position vouches for all before it, so it waits for deletes and for rows that are held back.
        waits = producer.delete_missing or differ.holding or differ.deferring
        self._post(parcel, None if waits else batch.position)

    def _look_in_skipped_files(self, source: Source) -> None:
        """A lower version in a changed file is only an older copy if an unchanged file still has the higher one."""
        wanted = self._differ.count_unconfirmed()
        if not wanted:
            return
        with closing(self._batches(source.read(None))) as batches:
            for batch in batches:
                wanted -= self._differ.confirm(batch)
                if not wanted:
                    return

    def _batches(self, read: Read) -> Generator[Batch, None, None]:
        def remembered(files: CacheFiles) -> Iterator[Batch]:
            with closing(ParseCache(files.memo, self._differ.reading)) as memo:
                read.recall = memo.batch
                yield from read.batches

        assert self._files is not None
        return read_ahead(remembered(self._files), self._stop, self.check)

    def _post_all(self, parcels: Iterable[OutgoingBatch]) -> None:
        for parcel in parcels:
            self._post(parcel)
            self._rejects.flood(0)

    def _post(self, parcel: OutgoingBatch, position: Position | None = None) -> None:
        """The records and the position after them go into one transaction."""
        self.check()
        state = self._state
        moved = position is not None and position != state.position
        if moved:
            state.position = position
        state.sequence = self._differ.sequence
        self._schemas.attach(parcel, self._ledger)
        # "unchanged" waits for the next save, since a later row of the same key can take one back.
        self._publish_counts(but="unchanged")
        if parcel or moved:
            self.outbox.send(parcel, state)
        else:
            self.outbox.restate(state)
        if time.monotonic() - self._saved[1] > _SAVE_SECONDS:
            self._save()

    def _publish_counts(self, but: str = "") -> None:
        counts = self._differ.counts
        counts["rejected"], self._rejects.count = self._rejects.count, 0
        for name in ("read", *OUTCOMES, "absent", "unknown"):
            if name != but and counts[name]:
                self._tally.counts[name] += counts.pop(name)

    def _save(self) -> None:
        self._publish_counts()
        if self._saved[0] != self._state.sequence:
            # A commit after the ends are known shows that no newer copy had written before them.
            ends = self._cluster.ends(self._topic.partitions)
            self.outbox.send(OutgoingBatch(), self._state)
            self.outbox.drain()
            self._ledger.save(self._state.sequence, ends)
        self.outbox.drain()
        if self._ledger.tracks_files:
            self._ledger.commit()
        self._saved = self._state.sequence, time.monotonic()


def _fingerprint(written: dict[str, object], producer: Producer) -> str:
    """Changes when the producer would read something else, but not with its pace or credentials."""
    address = [producer.http.url, producer.http.params] if producer.http else producer.file
    settings = {key: value for key, value in written.items() if key != "every"}
    return fingerprint(settings, address, producer.options)
