"""A consumer's own two nodes in a workspace: one for its mappings and shapes, and one for its progress."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import msgspec

from graphfeed.errors import Behind, GraphfeedError
from graphfeed.graph.backends.curiosity.client import UNLINK, Arc, Client, Operation, Ref, delete, upsert
from graphfeed.graph.backends.curiosity.names import CONSUMER, OWNS, PROGRESS
from graphfeed.graph.backends.curiosity.write import ownership
from graphfeed.graph.model import schema
from graphfeed.graph.model.consumer_state import ConsumerState, resume
from graphfeed.graph.model.layout import Extent, Progress, Span, Stream
from graphfeed.graph.model.provenance import to_json
from graphfeed.graph.model.schema import SchemaElement, as_text

FIELDS = {CONSUMER: ("mappings", "shapes", "unsettled", "version"), PROGRESS: ("streams", "loaded_at")}

_Streams = list[tuple[Stream, str, Progress]]


class Bookkeeping:
    """The two nodes as they were when this was made. Its methods return the operations that change them."""

    def __init__(self, client: Client, group: str) -> None:
        self._consumer, self._progress = Ref(CONSUMER, group), Ref(PROGRESS, group)
        stored: dict[str, Any] = {}
        for found in client.read([self._consumer], FIELDS[CONSUMER]) + client.read([self._progress], ["streams"]):
            if not any(found.content.values()):
                cure = "give them the fields that `graphfeed schema` prints"
                raise GraphfeedError(f"Curiosity returned no fields for the types {CONSUMER} and {PROGRESS}; {cure}")
            stored |= found.content
        self.mappings = ConsumerState.read(stored.get("mappings"))
        self.elements = set(map(schema.learn, msgspec.json.decode(stored.get("shapes") or "[]")))
        self.unsettled: set[str] = set(msgspec.json.decode(stored.get("unsettled") or "[]"))
        """The labels that have gained or lost `access`, while some of their nodes may not show it yet."""
        streams = msgspec.json.decode(stored.get("streams") or "[]", type=_Streams)
        self._identities = {stream: identity for stream, identity, _ in streams}
        self.progress = {stream: progress for stream, _, progress in streams}
        self._restricted = set(self.mappings.restricted)

    def use(self, used: Iterable[SchemaElement]) -> None:
        self.mappings.use(used := list(used))
        self.elements.update(used)

    def store_mappings(self, nobody: Ref) -> list[Operation]:
        self.unsettled |= self._restricted.symmetric_difference(self.mappings.restricted)
        self._restricted = set(self.mappings.restricted)
        content = {
            "id": self._consumer.key,
            "mappings": self.mappings.text(),
            "shapes": to_json(sorted(map(as_text, self.elements))).decode(),
            "unsettled": to_json(sorted(self.unsettled)).decode(),
            "version": version("graphfeed"),
        }
        return [upsert(self._consumer, content), *ownership(self._consumer, nobody)]

    def resume(self, streams: Mapping[Stream, Extent], nobody: Ref) -> list[Operation]:
        self.mappings.note_topics(self._identities, streams)
        self.progress = {
            stream: resume(self.progress.get(stream), self._identities.get(stream), extent)
            for stream, extent in streams.items()
        }
        self._identities = {stream: extent.identity for stream, extent in streams.items()}
        return [self._store_progress(), *ownership(self._progress, nobody)]

    def drop(self, nobody: Ref) -> list[Operation]:
        nodes = self._progress, self._consumer
        return [each for node in nodes for each in (Arc(nobody, OWNS, node).operation(UNLINK), delete(node))]

    def advance(self, spans: Mapping[Stream, Span]) -> list[Operation]:
        """Nothing, if the workspace has got that far."""
        before = dict(self.progress)
        for stream, span in spans.items():
            if stream not in before or before[stream].offset < span.start:
                raise Behind("the graph holds less than was loaded into it")
            offset, until, sequence = before[stream]
            self.progress[stream] = Progress(max(offset, span.end), until, max(sequence, span.sequence))
        return [] if self.progress == before else [self._store_progress()]

    def _store_progress(self) -> Operation:
        streams = [(stream, self._identities[stream], progress) for stream, progress in self.progress.items()]
        now = datetime.now(UTC).isoformat()
        return upsert(
            self._progress, {"id": self._progress.key, "streams": to_json(streams).decode(), "loaded_at": now}
        )
