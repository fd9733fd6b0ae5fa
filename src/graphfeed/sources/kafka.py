"""Another team's Avro topic as a source."""

import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from itertools import groupby
from typing import Any

import msgspec
from confluent_kafka import Message

from graphfeed.avro.registry import Registry, is_registered
from graphfeed.config.base import ConfigError
from graphfeed.config.producer import Producer
from graphfeed.config.project import Project
from graphfeed.devstack import servers
from graphfeed.errors import BadRecord, SourceError, Stopped
from graphfeed.formats.objects import Objects, keys_of
from graphfeed.kafka.cluster import Cluster, Offsets
from graphfeed.kafka.scan import offset_of, partition_of, scan
from graphfeed.records.batches import Batch, Position, Read, Row, part
from graphfeed.records.newest import NewestRows
from graphfeed.records.rows import RowReader
from graphfeed.records.sizes import groups
from graphfeed.util.retry import retry_through_outages


class KafkaSource:
    """A read covers the messages from the position to the topic's current end, and lists the newest of each key.

    So no key repeats within a read, and a read from the beginning never sends a record's old versions again.
    The constructor connects to nothing, and raises ConfigError for a wrong definition.
    """

    def __init__(self, project: Project, producer: Producer, where: str, stop: threading.Event) -> None:
        for key in ("format", "records", "encoding", "delimiter", "quoting", "dtd", "namespaces"):
            if getattr(producer, key):
                cause = f"each message of a `topic` is one Avro record, so `{key}` has no use"
                raise ConfigError(f"{cause}; remove it", key)
        self._project, self._producer, self._where, self._stop = project, producer, where, stop
        self._topic = producer.topic or ""
        self._objects = Objects(producer, where)
        self._reader = RowReader(producer)
        self._has_other_keys = False
        """The key of the last message checked differs from its record's key, so tombstones identify no record."""

    def read(self, position: Position | None) -> Read:
        servers.required("SCHEMA_REGISTRY_URL", self._project.variables)
        start = position if position and position["topic"] == self._topic else None
        return Read(self._batches(start), complete=start is None, continues_log=bool(position))

    def close(self) -> None:
        if "_registry" in vars(self):
            self._registry.close()

    @cached_property
    def _cluster(self) -> Cluster:
        return Cluster(self._project)

    @cached_property
    def _registry(self) -> Registry:
        return Registry(self._project.variables, self._project.folder)

    def _batches(self, position: Position | None) -> Iterator[Batch]:
        starts, ends, after = self._offset_range(position)
        if after == position:
            return
        with closing(NewestRows(self._reader)) as newest:
            for messages in scan(self._cluster, starts, ends):
                if self._stop.is_set():
                    raise Stopped
                for batch in self._decoded(messages):
                    yield newest.add(batch)
                    if position and self._producer.version:
                        # A later message may lose to a version that was already sent, so it must not hide a tombstone.
                        yield part(batch, sorted(batch.deleted))
            for batch in newest.batches():
                if self._stop.is_set():
                    raise Stopped
                yield batch
        yield Batch(position=after)

    def _offset_range(self, position: Position | None) -> tuple[Offsets, Offsets, Position]:
        """The offsets at which this read starts and ends, and the position after it."""
        described = self._cluster.layout(self._topic)
        if described is None:
            raise SourceError(f"the topic {self._topic} does not exist; check `topic:` in {self._where}")
        id, partitions = described
        beginnings, ends = self._cluster.beginnings(partitions), self._cluster.ends(partitions, stable=True)
        after = {"topic": self._topic, "id": id, "cursor": [ends[partition] for partition in partitions]}
        if position is None:
            return beginnings, ends, after
        hint = "produce it once with --full to go on from what the topic holds now"
        if position["id"] != id:
            raise SourceError(f"the topic {self._topic} was deleted and made again; {hint}")
        starts = dict.fromkeys(partitions, 0) | dict(zip(partitions, position["cursor"], strict=False))
        for partition, start in starts.items():
            place = f"{self._topic} partition {partition[1]}"
            if start < beginnings[partition]:
                raise SourceError(f"{place}: offsets {start} to {beginnings[partition] - 1} are gone unread; {hint}")
            if start > ends[partition]:
                raise SourceError(f"{place}: it ends at offset {ends[partition]}, but was read to {start}; {hint}")
        return starts, ends, after

    def _decoded(self, messages: list[Message]) -> Iterator[Batch]:
        for _, run in groupby(sorted(messages, key=partition_of), partition_of):
            for group in groups(run, len):
                yield self._batch(group)

    def _batch(self, messages: list[Message]) -> Batch:
        """The rows for messages from one partition. One without a readable value gives a row with only its key."""
        records: list[Any] = [None] * len(messages)
        broken, deleted = {}, set()
        for index, message in enumerate(messages):
            value = message.value()
            if value is None:
                deleted.add(index)
                continue
            try:
                records[index] = self._decode(value)
            except BadRecord as error:
                broken[index] = str(error)
        batch = self._objects.batch(records, f"{self._topic} partition {messages[0].partition()} offset ")
        self._compare_keys(messages, batch, broken.keys() | deleted | batch.broken.keys())
        for index in broken.keys() | deleted:
            batch.broken.pop(index, None)
            key = self._key(messages[index].key() or b"")
            if key is not None and self._has_other_keys:
                key = None
                cause = "the topic's message keys are not the producer's `key`, so this tombstone names no record"
                broken.setdefault(index, f"{cause}; key the producer as the messages are keyed")
            batch.rows[index] = self._row_with_key(key)
            if key is None:
                broken.setdefault(index, "the tombstone's key is neither text nor Avro that gives the producer's `key`")
        batch.marks = [offset_of(message) for message in messages]
        batch.broken |= broken
        batch.deleted = frozenset(deleted - broken.keys())
        return batch

    def _compare_keys(self, messages: list[Message], batch: Batch, unread: set[int]) -> None:
        """Check that message keys are record keys. One message is enough, as a topic is keyed in one way."""
        index = next((index for index in range(len(messages)) if index not in unread), None)
        if index is None or (key := self._key(messages[index].key() or b"")) is None:
            return
        (own, given), unreadable, _ = self._reader.keys([batch.rows[index], self._row_with_key(key)])
        if 0 not in unreadable:
            self._has_other_keys = own != given

    def _decode(self, data: bytes) -> Any:
        """Decode to JSON's types: times become ISO 8601, decimals and UUIDs text, and bytes Base64."""
        return msgspec.to_builtins(retry_through_outages(lambda: self._registry.decode(data), self._stop))

    def _key(self, data: bytes) -> dict[str, Any] | None:
        """The values of the producer's key fields, from a message's key."""
        names, key = self._producer.key, None
        with suppress(BadRecord, UnicodeDecodeError):
            key = self._decode(data) if is_registered(data) else data.decode() or None
        if not isinstance(key, dict):
            values = [key]
        elif len(key) == len(names) == 1:
            values = list(key.values())
        else:
            paths = [keys_of(self._producer.fields[name].path) or [name] for name in names]
            values = [key.get(path[-1], key.get(name)) for name, path in zip(names, paths, strict=True)]
        return dict(zip(names, values, strict=True)) if len(values) == len(names) and None not in values else None

    def _row_with_key(self, key: dict[str, Any] | None) -> Row:
        return [[] if field.many else (key or {}).get(name) for name, field in self._producer.fields.items()]
