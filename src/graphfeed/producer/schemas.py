"""Keeps the writer schemas of a producer's topic in the state topic, also after that topic was lost."""

from collections.abc import Iterable

import msgspec

from graphfeed.avro.evolution import check_evolution
from graphfeed.avro.schema import Schema, schema_of
from graphfeed.config.producer import Producer
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.schemas import prefix_for
from graphfeed.kafka.state import State, schema_key
from graphfeed.kafka.topics import Topic
from graphfeed.producer.state_store import StateStore
from graphfeed.producer.transactional_writer import OutgoingBatch

_TOPIC_ID = "graphfeed.topic"


class TopicSchemas:
    """Making one raises ProjectError if the topic's messages would break under the producer's definition."""

    def __init__(self, cluster: Cluster, name: str, producer: Producer, topic: Topic, state: State) -> None:
        self._definition, self._topic = cluster.project.producers[name], topic
        self._has_version = bool(producer.version)
        self.schema = schema_of(cluster.project.name, name, producer)
        # The schemas of a deleted topic with the same name bind nothing.
        stored = {
            prefix: schema
            for (topic_name, prefix), schema in state.schemas.items()
            if topic_name == topic.name and schema[_TOPIC_ID] == topic.id
        }
        self._check(stored.values())
        self.prefix = prefix_for(cluster, topic.name, self.schema, stored)
        self._stored = {prefix: msgspec.json.encode(schema) for prefix, schema in stored.items()}
        self._unsent = {self.prefix: msgspec.json.encode(self.schema | {_TOPIC_ID: topic.id})}

    def restore(self, ledger: StateStore) -> OutgoingBatch:
        """The schemas that the state topic has lost. Where the ledger has no copy, today's is the only one known."""
        copies = ledger.schemas()
        lost = {prefix: schema for prefix, schema in copies.items() if prefix not in self._stored}
        self._check(map(msgspec.json.decode, lost.values()))
        if not self._stored and ledger.has_live():
            lost = self._unsent | lost
        known = self._stored | lost
        if known != copies:
            ledger.note_schemas(known)
            ledger.commit()
        if self.prefix in known and not self._has_version:
            # The stored one may name a version field, whose values still order the records.
            self._unsent = {}
        return OutgoingBatch(schemas=self._by_key(lost))

    def attach(self, parcel: OutgoingBatch, ledger: StateStore) -> None:
        """Today's schema is stored with its first record, so one under which all was rejected binds no later one."""
        if self._unsent and any(value is not None for _, value, _ in parcel.messages):
            ledger.note_schemas(self._unsent)
            parcel.schemas, self._unsent = self._by_key(self._unsent), {}

    def _check(self, stored: Iterable[Schema]) -> None:
        with self._definition.locating():
            for earlier in stored:
                check_evolution(earlier, self.schema, f"the messages of {self._topic.name}")

    def _by_key(self, schemas: dict[bytes, bytes]) -> dict[str, bytes]:
        return {schema_key(self._topic.name, prefix): schema for prefix, schema in schemas.items()}
