"""Stores the writer schemas of a producer's topic in the state topic, and restores them if that topic is lost."""

from collections.abc import Iterable

import msgspec

from graphfeed.avro.evolution import check_evolution
from graphfeed.avro.schema import Schema, schema_of
from graphfeed.config.producer import Producer
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.schemas import prefix_for
from graphfeed.kafka.state import State
from graphfeed.kafka.topics import Topic
from graphfeed.producer.state_store import StateStore
from graphfeed.producer.transactional_writer import OutgoingBatch

_TOPIC_ID = "graphfeed.topic"


class TopicSchemas:
    """The constructor raises ProjectError if the producer's definition cannot read the topic's existing messages."""

    def __init__(self, cluster: Cluster, name: str, producer: Producer, topic: Topic, state: State) -> None:
        self._definition, self._topic = cluster.project.producers[name], topic
        self._has_version = bool(producer.version)
        self.schema = schema_of(cluster.project.name, name, producer)
        # The schemas of a deleted topic with the same name no longer apply.
        stored = {
            prefix: schema
            for (topic_name, prefix), schema in state.schemas.items()
            if topic_name == topic.name and schema[_TOPIC_ID] == topic.id
        }
        self._check(stored.values())
        self.prefix = prefix_for(cluster, topic.name, self.schema, stored)
        self._stored = {prefix: msgspec.json.encode(schema) for prefix, schema in stored.items()}
        self._unsent = {self.prefix: msgspec.json.encode(self.schema | {_TOPIC_ID: topic.id})}

    def restore(self, store: StateStore) -> OutgoingBatch:
        """The schemas that the state topic has lost. Without copies in `store`, only the current one is known."""
        copies = store.schemas()
        lost = {prefix: schema for prefix, schema in copies.items() if prefix not in self._stored}
        self._check(map(msgspec.json.decode, lost.values()))
        if not self._stored and store.has_live():
            lost = self._unsent | lost
        known = self._stored | lost
        if known != copies:
            store.record_schemas(known)
            store.commit()
        if self.prefix in known and not self._has_version:
            # Keep the stored schema: it may name a version field, whose values still order the records.
            self._unsent = {}
        return OutgoingBatch(schemas=lost)

    def attach(self, outgoing: OutgoingBatch, store: StateStore) -> None:
        """Store the schema with its first record. One that only ever rejected rows must not restrict later edits."""
        if self._unsent and any(value is not None for _, value, _ in outgoing.messages):
            store.record_schemas(self._unsent)
            outgoing.schemas, self._unsent = self._unsent, {}

    def _check(self, stored: Iterable[Schema]) -> None:
        with self._definition.locating():
            for earlier in stored:
                check_evolution(earlier, self.schema, f"the messages of {self._topic.name}")
