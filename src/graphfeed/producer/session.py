"""A producer's session with Kafka. It lasts from fencing the previous instance until Kafka fails or the job stops."""

import sqlite3
import threading
import time
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from typing import NamedTuple

from graphfeed import limits
from graphfeed.avro.columnar_encoder import Encoder
from graphfeed.config.producer import Producer
from graphfeed.errors import Outage, SourceError
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.state import ProducerState, read_state
from graphfeed.producer.absences import AbsentRecords, ReadResult
from graphfeed.producer.cache_files import CacheError, CacheFiles, is_corruption
from graphfeed.producer.change_detector import ChangeDetector, OlderVersions
from graphfeed.producer.dead_letters import DeadLetters
from graphfeed.producer.parse_cache import cached_batches
from graphfeed.producer.read_ahead import read_ahead
from graphfeed.producer.schemas import TopicSchemas
from graphfeed.producer.state_store import StateStore
from graphfeed.producer.transactional_writer import OutgoingBatch, TransactionalWriter
from graphfeed.producer.truncation import TruncationCheck
from graphfeed.records.batches import Batch, Position, Read, Source
from graphfeed.records.rows import RowReader
from graphfeed.sources.registry import source_traits
from graphfeed.util.hashing import fingerprint
from graphfeed.util.tally import OUTCOMES, Tally

_SAVE_SECONDS = 30
_TOPIC_CHECK_SECONDS = 2
_ENVELOPE_BYTES = 16 * 1024


class PollOptions(NamedTuple):
    """The operator's flags for the next poll. Each of them makes it a full read."""

    full: bool = False
    allow_deletes: bool = False
    accept_older: bool = False


class Session:
    """Creating a session fences the previous instance. Use it as a context manager, and call `open` first."""

    def __init__(
        self, cluster: Cluster, name: str, producer: Producer, instance: str, tally: Tally, stop: threading.Event
    ) -> None:
        self._cluster, self._name, self._producer, self._tally, self._stop = cluster, name, producer, tally, stop
        self._traits = source_traits(producer)
        self._topic = topic = topics.ensure(cluster, [name])[name]
        internal = [topics.state_topic(cluster.project.name), topics.dead_letter_topic(cluster.project.name)]
        internal_ids = topics.ids(cluster, internal)
        self._topic_ids = dict(zip([topic.name, *internal], [topic.id, *internal_ids], strict=True))
        self._topics_checked_at = time.monotonic()
        self._files: CacheFiles | None = None
        self._last_read = Read(iter(()))

        # The schemas are checked first, so that a refused definition does not fence the running instance.
        self._schemas = TopicSchemas(cluster, name, producer, topic, read_state(cluster, stable=True))
        with ExitStack() as resources:
            self.writer = resources.enter_context(closing(TransactionalWriter(cluster, name, topic.partitions)))
            self._state = read_state(cluster).producers.get(name, ProducerState())
            self._resources = resources.pop_all()
        self._take_over_state(instance, internal_ids)

    def _take_over_state(self, instance: str, internal_ids: list[str]) -> None:
        """Reset the parts of the stored state that an edited definition or a recreated topic has made invalid."""
        state, topic_id = self._state, self._topic.id
        # The poll interval does not change what is read, and neither do the values of credential variables.
        settings = self._cluster.project.producers[self._name].data
        settings = {key: value for key, value in settings.items() if key != "every"}
        if templates := [field.template for field in self._producer.fields.values() if field.template is not None]:
            settings["templates"] = templates  # A variable in a template changes every record.
        definition = fingerprint(settings, self._traits.address, self._producer.options)
        self._definition_changed = state.definition not in ("", definition)
        self._stored_sequence = state.sequence if state.topic_id == topic_id and state.sequence > 0 else None
        # The second internal topic is the dead-letter topic. Without a stored state, it may have been recreated too.
        if not state.topic_id or state.internal_topic_ids[1:] not in ([], internal_ids[1:]):
            state.dead_letters_lost = True
        if state.topic_id != topic_id:
            state.position, state.has_full_read = None, False
            state.live_before_refusal, state.deletes_blocked_by = 0, None
        # Format 1 recorded waiting deletes only as an error, so a full read has to find out whether they still wait.
        failed_in_format_1 = state.format == 1 and state.error
        if self._definition_changed or state.internal_topic_ids not in ([], internal_ids) or failed_in_format_1:
            state.position = None
        state.instance, state.definition = instance, definition
        state.topic_id, state.internal_topic_ids = topic_id, internal_ids

    def __enter__(self) -> Session:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """A corrupt state store raises Outage, so that the next session rebuilds it. A full disk raises CacheError."""
        with self._resources:
            if isinstance(error, sqlite3.Error) and is_corruption(error) and self._files:
                self._files.remove_state_store()
                path = self._files.state_store
                raise Outage(f"the cache {path} is damaged, so it is rebuilt from the topic") from None
            if isinstance(error, sqlite3.OperationalError | CacheError):
                failure = error if isinstance(error, CacheError) else CacheError(error)
                self.report(failure)
                raise failure from None

    def open(self) -> None:
        """Bring the state store up to date with the topic, and restore the schemas that the state topic has lost."""
        state, traits = self._state, self._traits
        self.writer.send(OutgoingBatch(), state)
        self._files = CacheFiles(self._cluster, self._topic, self._resources)
        sequence_of_deleted_topic = self._files.remove_obsolete()
        store = self._store = StateStore(self._files.state_store, tracks_files=traits.may_be_truncated)
        self._resources.callback(store.close)
        self._saved_sequence = store.catch_up(self._cluster, self._topic, self._stored_sequence)
        self._saved_at = time.monotonic()
        state.sequence = max(state.sequence, self._saved_sequence, sequence_of_deleted_topic)
        state.dead_letters_lost = state.dead_letters_lost and not store.is_empty()
        if lost_schemas := self._schemas.restore(store):
            self.writer.send(lost_schemas, state)

        self._reader = RowReader(self._producer)
        self._dead_letters = DeadLetters(self._cluster, self._name, self._reader, traits.has_child_requests)
        max_bytes = min(limits.RECORD_BYTES, self._topic.message_bytes - _ENVELOPE_BYTES)
        encoder = Encoder(self._schemas.schema, self._schemas.prefix)
        self._detector = ChangeDetector(self._reader, encoder, store, self._dead_letters, state.sequence, max_bytes)
        deletes, guard = self._producer.delete_missing, self._producer.delete_guard
        self._absent = AbsentRecords(self._name, deletes, store, self._detector, state, guard)
        if self._definition_changed:
            self.redrive()

    def poll(self, source: Source, options: PollOptions) -> SourceError | None:
        """Read the source once. When this returns, Kafka has committed the records and the position.

        Raises if the read fails. Returns an error if the read ended, but some parents failed or deletes are waiting.
        """
        self.check()
        result = self._send_changes(source, options)
        self._send_all(self._absent.handle(result, options.allow_deletes))
        self._commit_poll(result, options)
        # While deletes wait for an unreadable key, that row's dead letter reports the problem, unless it was cleared.
        if result.read.failed or (self._state.deletes_blocked_by and not self._dead_letters.has_keyless()):
            return SourceError(self._state.error)
        return None

    def _send_changes(self, source: Source, options: PollOptions) -> ReadResult:
        """Read the source, and read it again from the start if that is needed to judge the absent records."""
        state = self._state
        # Only a full read shows whether refused deletes are still due, and which lost dead letters to open again.
        full = any(options) or state.live_before_refusal or state.dead_letters_lost
        self._store.resend_rejects = state.dead_letters_lost
        self._detector.begin_read()
        result = self._read(source, None if full else state.position, options)
        self._absent.track_failures(result)
        if self._absent.needs_full_read(result):
            self._detector.begin_read()
            incremental, result = result, self._read(source, None, options)
            self._absent.compare_reads(incremental, result)
        if self._absent.needs_second_read(result):
            # Without `begin_read`, a record counts as listed if either read lists it.
            first, result = result.read, self._read(source, None, options)
            result.read.failed = first.failed | result.read.failed
            result.read.ignored = first.ignored | result.read.ignored
        return result

    def _read(self, source: Source, start: Position | None, options: PollOptions) -> ReadResult:
        """Make one pass from `start`, and send the changes among the records that it lists."""
        detector, traits = self._detector, self._traits
        read = self._last_read = source.read(start)
        result = ReadResult(read, from_start=not start)
        detector.unreadable_keys = 0
        older = OlderVersions.ACCEPT if options.accept_older else OlderVersions.REJECT
        if read.continues_log:
            older = OlderVersions.REJECT_IF_DELETED

        resolved_at = time.monotonic()
        with closing(self._checked_batches(read, options)) as batches:
            for batch in batches:
                self._send_batch(batch, result)
                if traits.is_stream and batch.position and time.monotonic() - resolved_at > _SAVE_SECONDS:
                    # The end of the read may never come, so deferred rows cannot wait for it.
                    self._send_all(detector.resolve_deferred(older))
                    resolved_at = time.monotonic()

        self._send_all(detector.flush_repeated())
        if read.skips_unchanged:
            self._confirm_in_skipped_files(source)
        self._send_all(detector.resolve_deferred(older))

        listed_all = read.complete or (traits.is_stream and not start)
        checked_files = None if listed_all and not (read.failed or read.ignored) else read.finished_files
        self._send(self._dead_letters.close_unlisted(checked_files))
        result.from_start |= read.complete
        result.unreadable_keys = detector.unreadable_keys
        return result

    def _batches(self, read: Read) -> Generator[Batch]:
        assert self._files is not None
        return read_ahead(cached_batches(read, self._files.parse_cache, self._reader), self._stop, self.check)

    def _checked_batches(self, read: Read, options: PollOptions) -> Generator[Batch]:
        if not self._traits.may_be_truncated:
            return self._batches(read)
        folder, has_footer = self._cluster.project.folder, self._state.keyless_rows > 0
        check = TruncationCheck(self._store, self._reader, folder, self._producer.delete_missing, has_footer)
        return check.filter(self._batches(read), read, trusted=options.allow_deletes)

    def _send_batch(self, batch: Batch, result: ReadResult) -> None:
        detector, deletes = self._detector, self._producer.delete_missing
        result.rows += len(batch.rows)
        outgoing = detector.diff(batch)
        if outgoing and (deletes or self._traits.position_is_checksum) and "cursor" not in (self._state.position or {}):
            # Such a position claims that the topic matches the source's earlier content, which is no longer true.
            self._state.position = None
        if flood := self._dead_letters.flood(len(batch.rows)):
            self._send(outgoing)
            raise flood
        if batch.position is not None:
            result.position = batch.position
            if detector.repeated and not self._traits.has_independent_parts:
                self._send(outgoing)
                self._send_all(detector.flush_repeated())
                outgoing = OutgoingBatch()
        # A stored position means that everything before it was sent, so it waits for deletes and for buffered rows.
        must_wait = deletes or detector.repeated or detector.deferred
        self._send(outgoing, None if must_wait else batch.position)

    def _confirm_in_skipped_files(self, source: Source) -> None:
        """A lower version in a changed file is a harmless old copy if an unchanged file still has the higher one."""
        unconfirmed = self._detector.count_unconfirmed()
        if not unconfirmed:
            return
        with closing(self._batches(source.read(None))) as batches:
            for batch in batches:
                unconfirmed -= self._detector.confirm(batch)
                if not unconfirmed:
                    return

    def _commit_poll(self, result: ReadResult, options: PollOptions) -> None:
        """Store the position after the read, its error if any, and whether the topic now has the whole source."""
        state, read = self._state, result.read
        state_changed = state.dead_letters_lost
        listed_all = (read.complete or not self._traits.may_skip_history) and not read.failed
        if listed_all and not state.has_full_read and (options.allow_deletes or not self._store.is_empty()):
            state.has_full_read = state_changed = True
            state.has_gaps = bool(read.ignored or result.unreadable_keys)
        state.dead_letters_lost = False
        state.error = result.failure() or state.deletes_blocked_by
        if not read.failed:
            state.polled_at = time.time()
        self._send(OutgoingBatch(), result.position)
        if state_changed:
            self.writer.send(OutgoingBatch(), state)
        self._save()

    def fail(self, error: Exception) -> None:
        """End a poll that raised `error`: send what it had read, and store the error for `status`."""
        trusted_files: set[str] | None = None
        if self._traits.has_independent_parts:
            trusted_files = self._last_read.files_after_failure if isinstance(error, SourceError) else set()
        self._send_all(self._detector.flush_repeated(trusted_files))
        self._send_all(self._detector.resolve_deferred(OlderVersions.COUNT))
        self._send(self._dead_letters.close_unlisted(self._last_read.finished_files))
        self.report(error)
        self._save()

    def report(self, error: Exception | str) -> None:
        """Store why the producer failed, for `status`."""
        self._state.error = str(error)
        self.writer.commit(self._state)

    def redrive(self) -> None:
        """Send the rejected records that the current definition accepts, unless a later message has their key."""
        for dead_letter_id, dead_letter, row in self._dead_letters.redrivable():
            outgoing = self._detector.resend(Batch([row], "", [dead_letter.place]), dead_letter.sequence)
            outgoing.dead_letters.setdefault(dead_letter_id, None)
            self._send(outgoing)
        self._save()

    def finish(self) -> None:
        """Store the final state, which has the time of the last poll."""
        self.writer.send(OutgoingBatch(), self._state)
        self._save()

    def check(self) -> None:
        """Raises the error of a failed transaction, or Outage if a topic was deleted."""
        self.writer.check()
        if time.monotonic() - self._topics_checked_at < _TOPIC_CHECK_SECONDS:
            return
        current_ids = topics.ids(self._cluster, list(self._topic_ids))
        self._topics_checked_at = time.monotonic()
        for name, current_id in zip(self._topic_ids, current_ids, strict=True):
            if current_id != self._topic_ids[name]:
                raise Outage(f"the topic {name} was deleted, so the whole source is read again")

    def _send_all(self, batches: Iterable[OutgoingBatch]) -> None:
        for outgoing in batches:
            self._send(outgoing)
            self._dead_letters.flood(0)  # These rejects count toward a flood, but only a source's batch raises one.

    def _send(self, outgoing: OutgoingBatch, position: Position | None = None) -> None:
        """Queue messages and the position after them, which Kafka will commit in one transaction."""
        self.check()
        state = self._state
        moved = position is not None and position != state.position
        if moved:
            state.position = position
        state.sequence = self._detector.sequence
        self._schemas.attach(outgoing, self._store)
        # The count of unchanged rows waits for the next save, because a later row with the same key can lower it.
        self._publish_counts(skip="unchanged")
        if outgoing or moved:
            self.writer.send(outgoing, state)
        else:
            self.writer.update_state(state)
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._save()

    def _publish_counts(self, skip: str = "") -> None:
        counts = self._detector.counts
        counts["rejected"], self._dead_letters.opened = self._dead_letters.opened, 0
        for name in ("read", *OUTCOMES, "absent", "unknown"):
            if name != skip and counts[name]:
                self._tally.counts[name] += counts.pop(name)

    def _save(self) -> None:
        """Wait for Kafka to commit, and only then commit the state store, which must never be ahead of the topic."""
        self._publish_counts()
        if self._saved_sequence != self._state.sequence:
            # If a commit succeeds after the end offsets were fetched, no newer instance wrote before those offsets.
            ends = self._cluster.ends(self._topic.partitions)
            self.writer.commit(self._state)
            self._store.save(self._state.sequence, ends)
        self.writer.flush()
        if self._store.tracks_files:
            self._store.commit()
        self._saved_sequence, self._saved_at = self._state.sequence, time.monotonic()
