"""A consumer's own two nodes in a workspace: one for its state and schema elements, and one for its progress."""

from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import msgspec

from graphfeed.errors import Behind, GraphfeedError
from graphfeed.graph.backends.curiosity.client import UNLINK, Arc, Client, Operation, Ref, delete, upsert
from graphfeed.graph.backends.curiosity.names import CONSUMER, OWNS, PROGRESS
from graphfeed.graph.backends.curiosity.write import ownership
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.progress import Partition, PartitionInfo, Progress, Span, resume
from graphfeed.graph.model.schema import SchemaElement
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.graph.model.values import to_json

FIELDS = {CONSUMER: ("mappings", "shapes", "unsettled", "version"), PROGRESS: ("streams", "loaded_at")}

_StoredProgress = list[tuple[Partition, str, Progress]]


class Bookkeeping:
    """The two nodes as they were when this was created. Its methods return the operations that change them."""

    def __init__(self, client: Client, group: str, schemas: SchemaTable) -> None:
        self._consumer, self._progress = Ref(CONSUMER, group), Ref(PROGRESS, group)
        stored: dict[str, Any] = {}
        for found in client.read([self._consumer], FIELDS[CONSUMER]) + client.read([self._progress], ["streams"]):
            if not any(found.content.values()):
                hint = "give them the fields that `graphfeed schema` prints"
                raise GraphfeedError(f"Curiosity returned no fields for the types {CONSUMER} and {PROGRESS}; {hint}")
            stored |= found.content
        self.state = ConsumerState.read(stored.get("mappings"))
        self.elements = set(map(schemas.add_stored, msgspec.json.decode(stored.get("shapes") or "[]")))
        self.pending_labels: set[str] = set(msgspec.json.decode(stored.get("unsettled") or "[]"))
        """The labels that have gained or lost `access`, while some of their nodes may not show it yet."""
        rows = msgspec.json.decode(stored.get("streams") or "[]", type=_StoredProgress)
        self._topic_ids = {partition: topic_id for partition, topic_id, _ in rows}
        self.progress = {partition: progress for partition, _, progress in rows}
        self._restricted = set(self.state.restricted)

    def use(self, used: list[SchemaElement]) -> None:
        self.state.use(used)
        self.elements.update(used)

    def store_state(self, nobody: Ref) -> list[Operation]:
        self.pending_labels |= self._restricted.symmetric_difference(self.state.restricted)
        self._restricted = set(self.state.restricted)
        content = {
            "id": self._consumer.key,
            "mappings": self.state.to_text(),
            "shapes": to_json(sorted(element.to_text() for element in self.elements)).decode(),
            "unsettled": to_json(sorted(self.pending_labels)).decode(),
            "version": version("graphfeed"),
        }
        return [upsert(self._consumer, content), *ownership(self._consumer, nobody)]

    def resume(self, partitions: Mapping[Partition, PartitionInfo], nobody: Ref) -> list[Operation]:
        self.state.note_lost_topics(self._topic_ids, partitions)
        self.progress = {
            partition: resume(self.progress.get(partition), self._topic_ids.get(partition), info)
            for partition, info in partitions.items()
        }
        self._topic_ids = {partition: info.topic_id for partition, info in partitions.items()}
        return [self._store_progress(), *ownership(self._progress, nobody)]

    def drop(self, nobody: Ref) -> list[Operation]:
        nodes = self._progress, self._consumer
        return [each for node in nodes for each in (Arc(nobody, OWNS, node).operation(UNLINK), delete(node))]

    def advance(self, spans: Mapping[Partition, Span]) -> list[Operation]:
        """Returns no operation if the workspace has already got that far."""
        before = dict(self.progress)
        for partition, span in spans.items():
            if partition not in before or before[partition].offset < span.start:
                raise Behind("the graph holds less than was loaded into it")
            offset, until, sequence = before[partition]
            self.progress[partition] = Progress(max(offset, span.end), until, max(sequence, span.sequence))
        return [] if self.progress == before else [self._store_progress()]

    def _store_progress(self) -> Operation:
        rows = [(partition, self._topic_ids[partition], progress) for partition, progress in self.progress.items()]
        content = {"streams": to_json(rows).decode(), "loaded_at": datetime.now(UTC).isoformat()}
        return upsert(self._progress, {"id": self._progress.key} | content)
