"""From messages to changes."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import compress
from typing import Any

from confluent_kafka import Message

from graphfeed.avro.codec import Decoder
from graphfeed.avro.schema import schema_of
from graphfeed.errors import BadRecord
from graphfeed.graph.changes import NOTHING, Change, Content, Mapper
from graphfeed.graph.model import Model
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import REJECT_SUFFIX, Event, key_reader, unpack
from graphfeed.kafka.schemas import Schemas

Reject = tuple[Message, Change | None, str]
"""A message, its change if its key and stamp could be read, and the reason."""

Held = Callable[[list[Change]], set[int]]


class Translated:
    """A batch of messages: the change of each that could be read, and why the others could not."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.messages: list[Message] = []
        """The message of each change."""
        self.rejects: list[Reject] = []
        """A reject's change, if it has one, is among `changes` and only withdraws grants."""
        self.skipped = 0


class Translator:
    """Raises Outage if a schema cannot be looked up now. Safe to share between threads."""

    def __init__(self, cluster: Cluster, model: Model) -> None:
        project, schemas = cluster.project, Schemas(cluster)
        self._topics: dict[str, tuple[Mapper, Decoder, Callable[[str], Any]]] = {}
        for producer, mapper in model.mappers.items():
            contract, topic = project.contract(producer), project.topic(producer)
            decoder = Decoder(schema_of(project.name, producer, contract), partial(schemas.find, topic))
            self._topics[topic] = mapper, decoder, key_reader([contract.fields[name].type for name in contract.key])

    def translate(self, runs: Iterable[list[Message]], held: Held | None = None) -> Translated:
        """Each run holds messages of one topic. Upserts that `held` picks are left out, and are not decoded."""
        result = Translated()
        for messages in filter(None, runs):
            mapper, decoder, read_key = self._topics[messages[0].topic() or ""]
            upserts, changes = _open(messages, result, mapper, read_key)
            if held and changes and (skipped := held(changes)):
                result.skipped += len(skipped)
                kept = [index for index in range(len(changes)) if index not in skipped]
                upserts, changes = [upserts[index] for index in kept], [changes[index] for index in kept]
            _fill(upserts, changes, result, mapper, decoder)
        return result


def _open(
    messages: list[Message], result: Translated, mapper: Mapper, read_key: Callable[[str], Any]
) -> tuple[list[Message], list[Change]]:
    """Read the envelopes. Returns the upserts, whose changes still lack a content, and puts the rest in `result`."""
    owner, node_key, upserts, changes = mapper.owner.id, mapper.key, [], []
    for message in messages:
        try:
            envelope, text = unpack(message.headers()), (message.key() or b"").decode()
            event = envelope.event
            key = node_key(read_key(text if event is _UPSERT else text.removesuffix(REJECT_SUFFIX)))
        except (BadRecord, ValueError, TypeError, IndexError) as error:
            result.rejects.append((message, None, str(error) if isinstance(error, BadRecord) else _BAD_KEY))
            continue
        change = Change(owner, key, envelope.stamp, envelope.version, None)
        if event is _UPSERT:
            upserts.append(message)
            changes.append(change)
        else:
            change.content = NOTHING if event is Event.DELETE else None
            result.messages.append(message)
            result.changes.append(change)
    return upserts, changes


def _fill(messages: list[Message], changes: list[Change], result: Translated, mapper: Mapper, decoder: Decoder) -> None:
    records: list[Any] = decoder.decode([message.value() or b"" for message in messages])
    read = [type(record) is dict for record in records]
    contents = iter(mapper.map(list(compress(records, read)), [change.key for change in compress(changes, read)]))
    for message, change, record, good in zip(messages, changes, records, read, strict=True):
        if type(outcome := next(contents) if good else record) is Content:
            change.content = outcome
        else:
            result.rejects.append((message, change, str(outcome)))
    result.messages += messages
    result.changes += changes


_UPSERT = Event.UPSERT
_BAD_KEY = "the message's key does not fit the producer's `key`"
