"""Follows one record: its messages with their places in the source, its dead letters, and its part of the graph."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from confluent_kafka import Message

from graphfeed.avro.codec import Decoder
from graphfeed.avro.schema import schema_of
from graphfeed.config.contract import Contract
from graphfeed.dlq.dead_letters import DeadLetter
from graphfeed.errors import BadRecord
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import REJECT_SUFFIX, unpack
from graphfeed.kafka.scan import offset_of, partition_of, scan
from graphfeed.kafka.schemas import Schemas
from graphfeed.ops.dead_letters import open_dead_letters
from graphfeed.ops.record_view import RecordView, record_view
from graphfeed.records.keys import key_reader, key_texts
from graphfeed.records.times import parse_date, parse_time
from graphfeed.util.epoch import iso_millis

log = logging.getLogger(__name__)

_MESSAGES = 20
_TIMES = {"timestamp": parse_time, "date": parse_date}


@dataclass
class TracedMessage:
    partition: int
    offset: int
    event: str
    sent: str | None = None
    version: int | float | None = None
    place: str | None = None


@dataclass
class Trace:
    producer: str
    key: str
    messages: list[TracedMessage]
    """The last ones that the topic still has, oldest first."""
    record: dict[str, Any] | None
    """The value of the newest upsert, with times as in Avro."""
    dead_letters: list[DeadLetter]
    graphs: dict[str, RecordView] = field(default_factory=dict)
    """By consumer."""


def trace(cluster: Cluster, key: str, producers: list[str], consumers: list[str]) -> Iterator[Trace]:
    """Yields a trace for each producer that has a record with the key."""
    project = cluster.project
    letters = open_dead_letters(cluster, producers, consumers).values()
    for producer in producers:
        contract = project.contract(producer)
        if (text := _key_text(key, contract)) is None:
            continue
        rejected = [each for each in letters if each.producer == producer and each.key == text]
        found = Trace(producer, key, *_messages(cluster, producer, text), rejected)
        own_key = key_reader([contract.fields[name].type for name in contract.key])(text)
        for name in [name for name in consumers if producer in project.consumer(name).map]:
            if registry.can_inspect(project, name):
                model = ProjectMappings(project, name)
                with closing(registry.inspect(project, model.schemas)) as graph:
                    found.graphs[name] = record_view(graph, model, producer, own_key)
            elif found.messages:
                log.warning("consumer %s: trace reads only Neo4j, so look the record up in Curiosity itself", name)
        if found.messages or rejected or any(each.sent for each in found.graphs.values()):
            yield found


def _key_text(given: str, contract: Contract) -> str | None:
    """The key as its messages spell it, or None if this producer can have no such key."""
    types = [contract.fields[name].type for name in contract.key]
    try:
        parts = msgspec.json.decode(given, type=list[str | int]) if len(types) > 1 else [given]
        return key_texts([[_typed(part, type, contract.timezone)] for part, type in zip(parts, types, strict=True)])[0]
    except ValueError, msgspec.DecodeError:
        return None


def _typed(part: str | int, type: str, zone: str) -> str | int:
    if type in _TIMES and not str(part).removeprefix("-").isdecimal():
        return _TIMES[type](part, None, zone)
    return str(part) if type in ("string", "decimal") else int(part)


def _messages(cluster: Cluster, producer: str, key: str) -> tuple[list[TracedMessage], dict[str, Any] | None]:
    project = cluster.project
    topic, partitions = project.topic(producer), topics.partitions(cluster, [producer])
    keys = {each.encode(errors="replace") for each in (key, key + REJECT_SUFFIX)}
    # A reject's marker has a key of its own, and so may lie in another partition.
    last: dict[int, deque[TracedMessage]] = {number: deque(maxlen=_MESSAGES) for _, number in partitions}
    newest = "", b""
    for messages in scan(cluster, {}, cluster.ends(partitions)):
        for message in [each for each in messages if each.key() in keys]:
            sent = _traced(message)
            last[sent.partition].append(sent)
            if sent.event == "upsert" and (sent.sent or "") >= newest[0]:
                newest = sent.sent or "", message.value() or b""
    found = sorted((each for some in last.values() for each in some), key=lambda each: each.sent or "")
    schema = schema_of(project.name, producer, project.contract(producer))
    records = Decoder(schema, partial(Schemas(cluster).find, topic)).decode([newest[1]] if newest[1] else [])
    return found[-_MESSAGES:], next((each for each in records if isinstance(each, dict)), None)


def _traced(message: Message) -> TracedMessage:
    position = partition_of(message)[1], offset_of(message)
    try:
        envelope = unpack(message.headers())
    except BadRecord:
        return TracedMessage(*position, "unreadable")
    event, sent = envelope.event.name.lower(), iso_millis(envelope.sequence)
    return TracedMessage(*position, event, sent, envelope.version, envelope.place)
