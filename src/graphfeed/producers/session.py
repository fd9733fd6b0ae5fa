"""One producer's hold on its topic, from fencing the earlier copy until Kafka fails or the producer stops."""

import logging
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NamedTuple

import msgspec

from graphfeed import limits
from graphfeed.avro.codec import Encoder
from graphfeed.avro.evolution import check_evolution
from graphfeed.avro.schema import Schema, schema_of
from graphfeed.errors import Outage, SourceError, TooManyDeletes
from graphfeed.hashing import fingerprint
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.schemas import prefix_for
from graphfeed.kafka.state import ProducerState, State, read_state, schema_key
from graphfeed.producers.differ import Differ
from graphfeed.producers.ledger import Ledger, origin_of
from graphfeed.producers.memo import Memo
from graphfeed.producers.outbox import Outbox, Parcel
from graphfeed.producers.records import Reading
from graphfeed.producers.rejects import Rejects
from graphfeed.producers.source import Batch, Position, Read, Source
from graphfeed.project.producer import Producer
from graphfeed.tally import Tally

log = logging.getLogger(__name__)

_SAVE_SECONDS = 30
_TOPIC_CHECK_SECONDS = 2
_DELETES_WAIT = "records are absent, but nothing is deleted while a key cannot be read; see `graphfeed dlq list`"
_TOPIC_ID = "graphfeed.topic"
_ENVELOPE_BYTES = 16 * 1024


class PollOptions(NamedTuple):
    """What the operator has asked of the next poll. Each of them makes it a full read."""

    full: bool = False
    allow_deletes: bool = False
    accept_older: bool = False


class Session:
    def __init__(self, cluster: Cluster, name: str, producer: Producer, copy: str, tally: Tally, held: ExitStack):
        """`held` closes what this opens."""
        project = cluster.project
        self._producer, self._tally = producer, tally
        topic = topics.ensure(cluster, [name])[name]
        self._cluster, self._partitions = cluster, topic.partitions
        own_topics = [topics.state_topic(project.name), topics.letters_topic(project.name)]
        own_ids = topics.ids(cluster, own_topics)
        self._topic_ids = dict(zip([topic.name, *own_topics], [topic.id, *own_ids], strict=True))
        self._topics_checked = time.monotonic()
        schema = schema_of(project.name, name, producer)
        # A definition that is refused must not fence the copy that is running.
        before = read_state(cluster, stable=True)
        stored = _stored_schemas(topic, before)
        with project.producers[name].locating():
            for earlier in stored.values():
                check_evolution(earlier, schema, f"the messages of {topic.name}")
        prefix = prefix_for(cluster, topic.name, schema, stored)

        self.outbox = held.enter_context(closing(Outbox(cluster, name, topic.partitions)))
        self._state = state = read_state(cluster, earlier=before).producers.get(name, ProducerState())
        definition = _fingerprint(project.producers[name].data, producer)
        edited = state.definition not in ("", definition)
        if state.topic_id != topic.id:
            state.position, state.whole, state.refused_among = None, False, 0
        if edited or state.own_topic_ids not in ([], own_ids):
            state.position = None
        state.copy, state.definition, state.topic_id, state.own_topic_ids = copy, definition, topic.id, own_ids
        self.outbox.send(Parcel(), state)
        self._unsent_schema = {schema_key(topic.name, prefix): msgspec.json.encode(schema | {_TOPIC_ID: topic.id})}
        if prefix in stored and not producer.version:
            # The stored one may name a version field, whose values still order the records.
            self._unsent_schema = {}

        self._ledger = held.enter_context(closing(Ledger(cluster, topic, state.stamp)))
        self._saved, self._read = (state.stamp, time.monotonic()), Read(iter(()))
        reading = Reading(producer)
        self._rejects = Rejects(cluster, name, reading)
        largest = min(limits.RECORD_BYTES, topic.message_bytes - _ENVELOPE_BYTES)
        self._differ = Differ(reading, Encoder(schema, prefix), self._ledger, self._rejects, state.stamp, largest)
        if edited:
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

    def poll(self, source: Source, options: PollOptions) -> None:
        """Read the source once. When this returns, Kafka has committed the records and the cursor."""
        self.check()
        self._differ.begin()
        trouble = None
        read = source.read(None if any(options) else self._state.position)
        count, position = self._send(read)
        if self._producer.delete_missing and read.complete:
            if read.slippery and self._ledger.count_live()[1]:
                # Only what a second read lacks too counts as absent.
                self._send(read := source.read(None))
            if read.complete:
                trouble = self._delete_missing(count, options.allow_deletes)
        if read.complete or self._state.error != _DELETES_WAIT:
            self._state.error = trouble
        self._state.polled_at = time.time()
        # Only an HTTP source can start in the middle. Any other has given all it has once a read ends cleanly.
        listed_all = (read.complete or not self._producer.http) and not read.failed
        if listed_all and not self._state.whole and (options.allow_deletes or not self._ledger.is_empty()):
            self._state.whole = True
            self.outbox.send(Parcel(), self._state)
        self._post(Parcel(), position)
        self._save()

    def fail(self, error: Exception) -> None:
        """Store what was read before `error`, and the error for `status`."""
        final = self._read.final if isinstance(error, SourceError) else set()
        for parcel in self._differ.release(
            lambda origin: bool(self._producer.file) and origin_of(f"{origin}0") not in final
        ):
            self._post(parcel)
        self._state.error = str(error)
        self.outbox.send(Parcel(), self._state)
        self._save()

    def redrive(self) -> None:
        """Send the rejected records that today's definition accepts, unless a later message has their key."""
        for name, letter, row in self._rejects.mended():
            parcel = self._differ.resend(Batch([row], "", [letter.place]), letter.stamp)
            parcel.letters.setdefault(name, None)
            self._post(parcel)
        self._save()

    def _send(self, read: Read) -> tuple[int, Position | None]:
        """Send a read's changes. Returns how many records it listed, and a position that is not stored yet."""
        deletes, self._read = self._producer.delete_missing, read
        count, held, origins = 0, None, set()
        with closing(_ahead(self._remembered(read))) as batches:
            for batch in batches:
                count += len(batch.rows)
                self._tally.counts["read"] += len(batch.rows)
                parcel = self._differ.diff(batch)
                if parcel and (deletes or self._producer.http) and "cursor" not in (self._state.position or {}):
                    # It stood for the source's whole content, which the topic no longer equals should this read break.
                    self._state.position = None
                if flood := self._rejects.flood(len(batch.rows)):
                    self._post(parcel)
                    raise flood
                held = held if batch.position is None else batch.position
                if batch.position is not None and self._differ.holding and not self._producer.file:
                    self._post(parcel)
                    self._release()
                    parcel = Parcel()
                # A position vouches for all before it, so it waits for deletes and for rows that are held back.
                self._post(parcel, None if deletes or self._differ.holding else batch.position)
                if self._producer.file and batch.origin:
                    origins.add(batch.origin)
        self._release()
        self._post(self._rejects.close_unlisted(("",) if deletes and read.complete else tuple(origins)))
        return count, held

    def _remembered(self, read: Read) -> Iterator[Batch]:
        with closing(Memo(self._ledger.file.with_suffix(".memo"), self._differ.reading)) as memo:
            read.recall = memo.batch
            yield from read.batches

    def _release(self) -> None:
        for parcel in self._differ.release():
            self._post(parcel)
            self._rejects.flood(0)

    def _delete_missing(self, listed: int, allowed: bool) -> str | None:
        """Returns why deletes are waiting, for `status`."""
        live, missing = self._ledger.count_live()
        if self._differ.unreadable:
            if missing:
                log.warning(_DELETES_WAIT)
            return _DELETES_WAIT if missing else None
        # The upserts of a refused read land, and must not make the same read look harmless the next time.
        before = self._state.refused_among or live - self._differ.added
        if missing and not allowed and (not listed or missing > limits.most_deletes(before)):
            self._state.refused_among = before
            cause = f"would delete {missing:,} of {before:,} records" if listed else "came back empty"
            raise TooManyDeletes(f"the read {cause}, so nothing was deleted; if it is right, use --allow-deletes")
        self._state.refused_among = 0
        for absent in self._ledger.missing():
            self._post(self._differ.delete(absent))
        return None

    def _post(self, parcel: Parcel, position: Position | None = None) -> None:
        """The records and the position after them go into one transaction."""
        self.check()
        state = self._state
        moved = position is not None and position != state.position
        if moved:
            state.position = position
        state.stamp = self._differ.stamp
        if self._differ.counts["sent"]:
            # Stored with its first record, so a schema under which all was rejected binds no later one.
            parcel.schemas, self._unsent_schema = self._unsent_schema, {}
        self._tally.counts.update(self._differ.counts, rejected=self._rejects.count)
        self._differ.counts.clear()
        self._rejects.count = 0
        if parcel or moved:
            self.outbox.send(parcel, state)
        else:
            self.outbox.restate(state)
        if time.monotonic() - self._saved[1] > _SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        if self._saved[0] != self._state.stamp:
            # A commit after the ends are known shows that no newer copy had written before them.
            ends = self._cluster.ends(self._partitions)
            self.outbox.send(Parcel(), self._state)
            self.outbox.drain()
            self._ledger.save(self._state.stamp, ends)
        self.outbox.drain()
        self._saved = self._state.stamp, time.monotonic()

    def finish(self) -> None:
        """Store the state as it stands, with the time of the last poll."""
        self.outbox.send(Parcel(), self._state)
        self._save()


def _stored_schemas(topic: topics.Topic, state: State) -> dict[bytes, Schema]:
    """By prefix. Those of a deleted topic with the same name bind nothing."""
    named = {prefix: schema for (name, prefix), schema in state.schemas.items() if name == topic.name}
    return {prefix: schema for prefix, schema in named.items() if schema[_TOPIC_ID] == topic.id}


def _fingerprint(written: dict[str, object], producer: Producer) -> str:
    """Changes when the producer would read something else, but not with its pace or credentials."""
    address = [producer.http.url, producer.http.params] if producer.http else producer.file
    settings = {key: value for key, value in written.items() if key != "every"}
    return fingerprint(settings, address, producer.options)


def _ahead(batches: Iterator[Batch]) -> Generator[Batch, None, None]:
    """Fetch each batch in a thread of its own while the one before it is sent."""
    reader = ThreadPoolExecutor(1, "source")
    try:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch
    finally:
        reader.submit(getattr(batches, "close", int))
        reader.shutdown(wait=False)
