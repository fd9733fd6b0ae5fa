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
from graphfeed.graph.model.inspection import Inspector
from graphfeed.graph.model.names import node_name
from graphfeed.graph.model.provenance import Provenance, RecordState
from graphfeed.graph.model.schema import (
    GRANT,
    INHERITS,
    MARKER,
    MEMBERSHIP,
    USER,
    VECTOR,
    EdgeSchema,
    Key,
    NodeSchema,
    NodeType,
    node_types_of,
)
from graphfeed.graph.model.values import from_native, key_from_json
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import REJECT_SUFFIX, unpack
from graphfeed.kafka.scan import offset_of, partition_of, scan
from graphfeed.kafka.schemas import Schemas
from graphfeed.ops.dead_letters import open_dead_letters
from graphfeed.ops.search.scope import restricted_labels
from graphfeed.ops.verify.names import NodeNames, signature_of
from graphfeed.records.keys import key_reader, key_texts
from graphfeed.records.times import parse_date, parse_time
from graphfeed.util.epoch import iso_millis

log = logging.getLogger(__name__)

_MESSAGES = 20
_MOST_EDGES = 200
_TIMES = {"timestamp": parse_time, "date": parse_date}


@dataclass
class TracedMessage:
    partition: int
    offset: int
    event: str
    sent: str | None = None
    version: int | float | None = None
    place: str | None = None


class AccessView(msgspec.Struct):
    login: str
    may_read: bool
    reasons: list[str]
    """Each grant that lets the user read the record, or else why none does."""


class RecordView(msgspec.Struct):
    """What a graph holds of the record."""

    sent: str | None = msgspec.field(default=None, name="stamp")
    """When the message that the graph holds was sent."""
    state: str = "not loaded"
    nodes: list[dict[str, Any]] = []
    """The record's own node and its children."""
    edges: list[dict[str, Any]] = []
    """All edges of those nodes, whoever wrote them, and the record's edges between other nodes."""
    access: AccessView | msgspec.UnsetType = msgspec.UNSET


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


def trace(
    cluster: Cluster, key: str, producers: list[str], consumers: list[str], login: str | None = None
) -> Iterator[Trace]:
    """Yields a trace for each producer that has a record with the key. With `login`, it explains that user's access."""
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
                    found.graphs[name] = _record_view(graph, model, producer, own_key)
                    if login is not None:
                        found.graphs[name].access = _access_view(graph, model, producer, own_key, login)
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


def _record_view(graph: Inspector, model: ProjectMappings, producer: str, record_key: Key) -> RecordView:
    mapper, names, view = model.mappers[producer], NodeNames(model.schemas), RecordView()
    record_type, key = mapper.record_type, mapper.key(record_key)
    name = node_name(record_type.node_type, key)
    graph.load_schemas()

    # Each node whose edges are shown, with the signature that those edges must carry, if any.
    starts: dict[tuple[NodeType, Key], str | None] = {}
    holders = list(graph.nodes(MARKER, name))
    if record_type.has_node and (roots := list(graph.nodes(record_type.node_type, key))):
        holders, starts[record_type.node_type, key] = roots + holders, None
    states = [each.provenance.records for each in holders if each.provenance]
    for state in [records[peer] for records in states for peer in model.peers[record_type.id] if peer in records]:
        view.sent, view.state = iso_millis(state.sequence) if state.sequence else None, _describe(state)
        for id, keys in state.parts.items():
            element = model.schemas[id]
            for part in map(key_from_json, keys):
                if isinstance(element, NodeSchema):
                    starts[element.node_type, part] = None
                elif isinstance(element, EdgeSchema) and not element.root:
                    starts.setdefault((element.source, part[0]), signature_of(record_type, name))

    node_types = _node_types(model)
    edges: dict[str, dict[str, Any]] = {}
    for (node_type, node_key), signature in starts.items():
        here = names.show(node_name(node_type, node_key))
        if signature is None:
            for node in graph.nodes(node_type, node_key):
                if node_type.is_chunk and VECTOR in node.properties:
                    node.properties[VECTOR] = f"{len(node.properties[VECTOR])} dimensions"
                view.nodes.append({"node": here, "labels": node.labels, "properties": node.properties})
        for each in graph.neighbours(node_type, node_key, signature, _MOST_EDGES):
            there = _show_node(each.labels, each.properties, node_types, names)
            source, target = (here, there) if each.outgoing else (there, here)
            edges[each.edge_id] = {"from": source, "type": each.edge_type, "to": target}
            edges[each.edge_id]["properties"] = each.edge_properties
    view.edges = sorted(edges.values(), key=lambda edge: (edge["type"], edge["from"], edge["to"]))
    return view


def _describe(state: RecordState) -> str:
    text = "not loaded"
    if state.is_live():
        text = "loaded"
    elif state.sequence:
        text = "deleted"
    if state.quarantine:
        text += ", and its grants are withheld since a newer version was rejected"
    return text


def _access_view(graph: Inspector, model: ProjectMappings, producer: str, record_key: Key, login: str) -> AccessView:
    mapper, names, node_types = model.mappers[producer], NodeNames(model.schemas), _node_types(model)
    node_type, key = mapper.record_type.node_type, mapper.key(record_key)
    if not (mapper.record_type.has_node and list(graph.nodes(node_type, key))):
        return AccessView(login, False, ["the record has no node in the graph"])
    if node_type.label not in restricted_labels([model.layout], graph.consumer_states()):
        return AccessView(login, True, [f"{node_type.label} has no `access`, so anyone may read it"])
    reasons = []
    for grant in graph.grants(node_type, key, login):
        readers = f"-[:{MEMBERSHIP}]->".join(_show_node(*node, node_types, names) for node in grant.readers)
        heirs = f"<-[:{INHERITS}]-".join(_show_node(*node, node_types, names) for node in grant.heirs)
        reasons.append(f"{readers}-[:{GRANT}]->{heirs}" if readers else f"public: {heirs}")
    if reasons:
        return AccessView(login, True, reasons)
    if not list(graph.nodes(USER, login)):
        reasons.append("no grant or team has this login; check its spelling and case")
    for number, (labels, properties, provenance) in enumerate(graph.ancestors(node_type, key)):
        node, why = _show_node(labels, properties, node_types, names), _why_closed(provenance)
        reasons.append(f"it inherits from {node}, which {why}" if number else f"{node} {why}")
    return AccessView(login, False, reasons)


def _why_closed(provenance: Provenance) -> str:
    if not provenance.is_owned():
        return "has no record: that has not arrived, or is deleted"
    if any(state.quarantine for state in provenance.records.values()):
        return "has lost its grants, since a newer version was rejected"
    return "is not public, and not granted to the user or to a team of theirs"


def _node_types(model: ProjectMappings) -> dict[str, NodeType]:
    """By label. Where a label has had several keys, the current one comes last and wins."""
    return {each.label: each for each in (*node_types_of(model.schemas), *node_types_of(model.layout.elements))}


def _show_node(labels: list[str], properties: dict[str, Any], node_types: dict[str, NodeType], names: NodeNames) -> str:
    for node_type in [node_types[label] for label in labels if label in node_types]:
        values = [from_native(properties.get(name)) for name in node_type.key_names]
        if None not in values:
            return names.show(node_name(node_type, node_type.join_key(values)))
    return f"(:{':'.join(labels)})"
