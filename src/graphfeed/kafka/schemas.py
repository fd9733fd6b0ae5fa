"""Where writer schemas are kept: always in the state topic, and in a registry too if there is one."""

import threading
import time
from collections.abc import Mapping
from contextlib import closing

from graphfeed.avro.codec import REGISTERED, SINGLE_OBJECT, single_object_prefix
from graphfeed.avro.schema import Schema, schema_of
from graphfeed.errors import BadRecord, GraphfeedError
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.state import read_state


def prefix_for(cluster: Cluster, topic: str, schema: Schema, stored: Mapping[bytes, Schema]) -> bytes:
    """How a producer's messages name their schema. `stored` has the schemas of the topic's messages, by prefix."""
    if not cluster.project.variables.get("SCHEMA_REGISTRY_URL"):
        return single_object_prefix(schema)
    from graphfeed.avro.registry import Registry

    with closing(Registry(cluster.project.variables, cluster.project.folder)) as registry:
        prefix = registry.register(topic, schema)
    if stored.get(prefix, schema)["fields"] != schema["fields"]:
        cause = f"the schema registry gave the new schema of {topic} an id that stored messages use for another"
        raise GraphfeedError(f"{cause}; restore the registry with its ids, or unset SCHEMA_REGISTRY_URL")
    return prefix


class Schemas:
    """Finds a message's writer schema. Safe to share between threads."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._known: dict[tuple[str, bytes], Schema] = {}
        self._missed: dict[tuple[str, bytes], float] = {}
        self._lock = threading.Lock()

    def find(self, topic: str, prefix: bytes) -> Schema:
        """Raises BadRecord if there is no such schema, and Outage if that cannot be known now."""
        if not prefix.startswith((SINGLE_OBJECT, REGISTERED)):
            raise BadRecord("the message is not Avro: it does not start by naming a schema")
        with self._lock:
            # A schema is committed before the first message that names it, so one look settles a miss.
            if (topic, prefix) not in self._known and time.monotonic() > self._missed.get((topic, prefix), 0):
                self._known |= read_state(self._cluster).schemas
                now = time.monotonic()
                self._missed = {name: until for name, until in self._missed.items() if until > now}
                self._missed[topic, prefix] = now + 1
                if (topic, prefix) not in self._known and (own := self._defined(topic, prefix)):
                    self._known[topic, prefix] = own
            if (topic, prefix) not in self._known:
                raise BadRecord(f"the message names the Avro schema {prefix.hex()}, which no producer has stored")
            return self._known[topic, prefix]

    def _defined(self, topic: str, prefix: bytes) -> Schema | None:
        """After the state topic was lost, a reader may come before the producer has stored its schema again."""
        project = self._cluster.project
        for name in project.producers:
            if project.topic(name) == topic:
                schema = schema_of(project.name, name, project.contract(name))
                return schema if single_object_prefix(schema) == prefix else None
        return None
