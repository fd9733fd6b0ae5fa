"""Avro writer schemas, which are kept in the state topic, and also in a schema registry if there is one."""

import threading
import time
from collections.abc import Mapping
from contextlib import closing

from graphfeed.avro.codec import REGISTERED, SINGLE_OBJECT, single_object_prefix
from graphfeed.avro.schema import Schema, schema_of
from graphfeed.errors import BadRecord, GraphfeedError
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.state import read_state
lazy from graphfeed.avro.registry import Registry


def prefix_for(cluster: Cluster, topic: str, schema: Schema, stored: Mapping[bytes, Schema]) -> bytes:
    """Return the bytes with which a message names `schema`. `stored` has the topic's earlier schemas, by prefix."""
    if not cluster.project.variables.get("SCHEMA_REGISTRY_URL"):
        return single_object_prefix(schema)
    with closing(Registry(cluster.project.variables, cluster.project.folder)) as registry:
        prefix = registry.register(topic, schema)
    if stored.get(prefix, schema)["fields"] != schema["fields"]:
        cause = f"the schema registry gave the new schema of {topic} an id that stored messages use for another"
        raise GraphfeedError(f"{cause}; restore the registry with its ids, or unset SCHEMA_REGISTRY_URL")
    return prefix


class Schemas:
    """A thread-safe cache that finds a message's writer schema."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._known: dict[tuple[str, bytes], Schema] = {}
        self._missed_until: dict[tuple[str, bytes], float] = {}
        self._lock = threading.Lock()

    def find(self, topic: str, prefix: bytes) -> Schema:
        """Raises BadRecord if there is no such schema, and Outage if the state topic cannot be read now."""
        if not prefix.startswith((SINGLE_OBJECT, REGISTERED)):
            raise BadRecord("the message is not Avro: it does not start by naming a schema")
        with self._lock:
            if (topic, prefix) not in self._known and time.monotonic() > self._missed_until.get((topic, prefix), 0):
                self._look_up(topic, prefix)
            if (topic, prefix) not in self._known:
                raise BadRecord(f"the message names the Avro schema {prefix.hex()}, which no producer has stored")
            return self._known[topic, prefix]

    def _look_up(self, topic: str, prefix: bytes) -> None:
        """A schema is committed before any message that names it, so a miss can be cached. It expires in a second."""
        self._known |= read_state(self._cluster).schemas
        now = time.monotonic()
        self._missed_until = {key: until for key, until in self._missed_until.items() if until > now}
        self._missed_until[topic, prefix] = now + 1
        # After the state topic was lost, the producer may not have stored its current schema again yet.
        project, producer = self._cluster.project, topic.partition(".")[2]
        if (topic, prefix) not in self._known and producer in project.producers:
            current = schema_of(project.name, producer, project.contract(producer))
            if single_object_prefix(current) == prefix:
                self._known[topic, prefix] = current
