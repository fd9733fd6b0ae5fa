"""Turns Kafka messages into changes to the graph: reads the envelope, decodes the Avro value, and maps the record."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from confluent_kafka import Message

from graphfeed import limits
from graphfeed.avro.codec import Decoder
from graphfeed.avro.schema import schema_of
from graphfeed.config.project import Project
from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.changes import DELETED, PURGE, Change, Content, Mapper
from graphfeed.graph.model.schema import Key
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import REJECT_SUFFIX, Event, unpack
from graphfeed.kafka.schemas import Schemas
from graphfeed.records.keys import key_reader

Reject = tuple[Message, Change | None, BadRecord]
"""A message, its change if its key and sequence number could be read, and the reason."""

_INT64 = range(-(2**63), 2**63)
_BAD_KEY = "the message's key does not fit the producer's `key`"


@dataclass
class DecodedBatch:
    changes: list[Change] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    """The message of each change."""
    rejects: list[Reject] = field(default_factory=list)
    """A reject's change, if it has one, is also in `changes`. It has no content, so it only revokes grants."""
    reject_markers: int = 0
    """How many messages only say that their producer has rejected a record."""


class MessageDecoder:
    """Thread-safe. Blocks to look up a schema that it has not seen, and raises Outage if Kafka cannot answer."""

    def __init__(self, cluster: Cluster, model: ProjectMappings) -> None:
        project, schemas = cluster.project, Schemas(cluster)
        self._topics = {
            project.topic(name): _TopicDecoder(project, name, mapper, schemas) for name, mapper in model.mappers.items()
        }

    def decode(
        self, groups: Iterable[list[Message]], find_loaded: Callable[[list[Change]], set[int]] | None = None
    ) -> DecodedBatch:
        """Each group has messages of one topic. Upserts whose indexes `find_loaded` returns are dropped undecoded."""
        batch = DecodedBatch()
        for messages in filter(None, groups):
            decoder = self._topics[messages[0].topic() or ""]
            upserts = decoder.read_envelopes(messages, batch)
            if find_loaded and upserts:
                loaded = find_loaded([change for _, change in upserts])
                upserts = [upsert for index, upsert in enumerate(upserts) if index not in loaded]
            decoder.map_values(upserts, batch)
        return batch

    def node_key(self, message: Message) -> Key | None:
        """Return the key of the node that a message is about, or None if it cannot be read."""
        try:
            return self._topics[message.topic() or ""].node_key(message, is_upsert=False)
        except BadRecord:
            return None


class _TopicDecoder:
    def __init__(self, project: Project, producer: str, mapper: Mapper, schemas: Schemas) -> None:
        contract, topic = project.contract(producer), project.topic(producer)
        self._mapper = mapper
        self._avro = Decoder(schema_of(project.name, producer, contract), partial(schemas.find, topic))
        key_types = [contract.fields[name].type for name in contract.key]
        self._parse_key = key_reader(key_types)
        self._key_classes = [str if each in ("string", "decimal") else int for each in key_types]

    def node_key(self, message: Message, is_upsert: bool) -> Key:
        """Raises BadRecord for a key that no producer sends, under which the graph could not even store a reject."""
        data = message.key() or b""
        if not is_upsert:
            data = data.removesuffix(REJECT_SUFFIX.encode())
        if not 0 < len(data) <= limits.KEY_BYTES:
            raise BadRecord(f"the message's key is empty, or over {limits.KEY_BYTES:,} bytes")
        try:
            key = self._parse_key(data.decode())
        except TypeError, ValueError, RecursionError:
            raise BadRecord(_BAD_KEY) from None
        if type(key) is tuple:
            fits = list(map(type, key)) == self._key_classes and all(type(n) is str or n in _INT64 for n in key)
        else:
            fits = type(key) is str or key in _INT64
        if not fits:
            raise BadRecord(_BAD_KEY)
        return self._mapper.key(key)

    def read_envelopes(self, messages: list[Message], batch: DecodedBatch) -> list[tuple[Message, Change]]:
        """Return the upserts, whose changes have no content yet. All other messages are added to `batch`."""
        record_type, upserts = self._mapper.record_type.id, []
        for message in messages:
            try:
                envelope = unpack(message.headers())
                is_upsert = envelope.event is Event.UPSERT
                key = self.node_key(message, is_upsert)
                if not 0 < envelope.sequence < PURGE:
                    raise BadRecord("the message's `graphfeed` header has a sequence number that no producer gives")
            except BadRecord as error:
                batch.rejects.append((message, None, error))
                continue
            change = Change(record_type, key, envelope.sequence, envelope.version, None, envelope.restarted)
            if is_upsert:
                upserts.append((message, change))
                continue
            if envelope.event is Event.DELETE:
                change.content = DELETED
            else:
                batch.reject_markers += 1
            batch.messages.append(message)
            batch.changes.append(change)
        return upserts

    def map_values(self, upserts: list[tuple[Message, Change]], batch: DecodedBatch) -> None:
        """Decode and map the upserts' values, and add the upserts to `batch`."""
        decoded = self._avro.decode([message.value() or b"" for message, _ in upserts])
        records = [record for record in decoded if type(record) is dict]
        keys = [change.key for (_, change), record in zip(upserts, decoded, strict=True) if type(record) is dict]
        contents = iter(self._mapper.map(records, keys))
        for (message, change), record in zip(upserts, decoded, strict=True):
            result = record if isinstance(record, BadRecord) else next(contents)
            if isinstance(result, Content):
                change.content = result
            else:
                batch.rejects.append((message, change, result))
            batch.messages.append(message)
            batch.changes.append(change)
