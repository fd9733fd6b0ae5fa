"""From messages to changes."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import compress
from typing import Any

from confluent_kafka import Message

from graphfeed import limits
from graphfeed.avro.codec import Decoder
from graphfeed.avro.schema import schema_of
from graphfeed.config.contract import Contract
from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import FORGET, NOTHING, Change, Content, Mapper
from graphfeed.graph.model.schema import Key
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import REJECT_SUFFIX, Event, unpack
from graphfeed.kafka.schemas import Schemas
from graphfeed.records.keys import key_reader

Reject = tuple[Message, Change | None, BadRecord]
"""A message, its change if its key and stamp could be read, and the reason."""

Held = Callable[[list[Change]], set[int]]


class DecodedBatch:
    """A batch of messages: the change of each that could be read, and why the others could not."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.messages: list[Message] = []
        """The message of each change."""
        self.rejects: list[Reject] = []
        """A reject's change, if it has one, is among `changes` and only withdraws grants."""
        self.quarantine = 0
        """How many messages are the markers of records that their producer has rejected."""


class MessageDecoder:
    """Raises Outage if a schema cannot be looked up now. Safe to share between threads."""

    def __init__(self, cluster: Cluster, model: ProjectMappings) -> None:
        project, schemas = cluster.project, Schemas(cluster)
        self._topics: dict[str, tuple[Mapper, Decoder, Callable[[str], Any]]] = {}
        for producer, mapper in model.mappers.items():
            contract, topic = project.contract(producer), project.topic(producer)
            decoder = Decoder(schema_of(project.name, producer, contract), partial(schemas.find, topic))
            self._topics[topic] = mapper, decoder, _storable(contract)

    def translate(self, runs: Iterable[list[Message]], held: Held | None = None) -> DecodedBatch:
        """Each run holds messages of one topic. Upserts that `held` picks are left out, and are not decoded."""
        result = DecodedBatch()
        for messages in filter(None, runs):
            mapper, decoder, read_key = self._topics[messages[0].topic() or ""]
            upserts, changes = _open(messages, result, mapper, read_key)
            if held and changes and (skipped := held(changes)):
                kept = [index for index in range(len(changes)) if index not in skipped]
                upserts, changes = [upserts[index] for index in kept], [changes[index] for index in kept]
            _fill(upserts, changes, result, mapper, decoder)
        return result

    def node_key(self, message: Message) -> Key | None:
        """The key of the node that a message is about, or None if it cannot be read."""
        mapper, _, read_key = self._topics[message.topic() or ""]
        try:
            return mapper.key(read_key((message.key() or b"").decode().removesuffix(REJECT_SUFFIX)))
        except (BadRecord, ValueError):
            return None


def _storable(contract: Contract) -> Callable[[str], Key]:
    """Reads a key, and refuses one that no producer sends. The graph could not even note that it was rejected."""
    types = [contract.fields[name].type for name in contract.key]
    read_key, classes = key_reader(types), [str if kind in ("string", "decimal") else int for kind in types]

    def read(text: str) -> Key:
        if not text or (len(text) * 4 > limits.KEY_BYTES and len(text.encode()) > limits.KEY_BYTES):
            raise BadRecord(f"the message's key is empty, or over {limits.KEY_BYTES:,} bytes")
        if classes == [str]:
            return text
        try:
            key = read_key(text)
        except TypeError:
            raise BadRecord(_BAD_KEY) from None
        parts = key if len(types) > 1 else [key]
        if list(map(type, parts)) != classes or any(type(part) is int and part not in _INTEGERS for part in parts):
            raise BadRecord(_BAD_KEY)
        return key

    return read


def _open(
    messages: list[Message], result: DecodedBatch, mapper: Mapper, read_key: Callable[[str], Any]
) -> tuple[list[Message], list[Change]]:
    """Read the envelopes. Returns the upserts, whose changes still lack a content, and puts the rest in `result`."""
    record_type, node_key, upserts, changes = mapper.record_type.id, mapper.key, [], []
    for message in messages:
        try:
            envelope, text = unpack(message.headers()), (message.key() or b"").decode()
            event = envelope.event
            key = node_key(read_key(text if event is _UPSERT else text.removesuffix(REJECT_SUFFIX)))
            if not 0 < envelope.sequence < FORGET:
                raise BadRecord("the message's `graphfeed` header has a stamp that no producer gives")
        except (BadRecord, ValueError) as error:
            result.rejects.append((message, None, error if isinstance(error, BadRecord) else BadRecord(_BAD_KEY)))
            continue
        change = Change(record_type, key, envelope.sequence, envelope.version, None, envelope.restarted)
        if event is _UPSERT:
            upserts.append(message)
            changes.append(change)
        else:
            change.content = NOTHING if event is Event.DELETE else None
            result.quarantine += event is Event.REJECT
            result.messages.append(message)
            result.changes.append(change)
    return upserts, changes


def _fill(
    messages: list[Message], changes: list[Change], result: DecodedBatch, mapper: Mapper, decoder: Decoder
) -> None:
    records: list[Any] = decoder.decode([message.value() or b"" for message in messages])
    read = [type(record) is dict for record in records]
    contents = iter(mapper.map(list(compress(records, read)), [change.key for change in compress(changes, read)]))
    for message, change, record, good in zip(messages, changes, records, read, strict=True):
        outcome = next(contents) if good else record
        if isinstance(outcome, Content):
            change.content = outcome
        else:
            result.rejects.append((message, change, outcome))
    result.messages += messages
    result.changes += changes


_UPSERT = Event.UPSERT
_INTEGERS = range(-(2**63), 2**63)
_BAD_KEY = "the message's key does not fit the producer's `key`"
