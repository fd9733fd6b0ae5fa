"""Changes: what a batch of messages says that the graph should hold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from graphfeed.errors import BadRecord
from graphfeed.graph.model.schema import Key, NodeSchema, RecordType, SchemaElement
from graphfeed.graph.model.schema_table import SchemaTable

Parts = dict[str, dict[Any, Sequence[Any]]]
"""By schema id and then by key: the values of that schema element's columns."""


class Content(msgspec.Struct, array_like=True, gc=False):
    """All that one version of a record puts into the graph."""

    element: str | None
    """The id of the NodeSchema of its own node, or None if it has no node."""
    values: Sequence[Any]
    parts: Parts
    """Its edges and children."""
    shared: Parts
    """The properties that it sets on shared nodes."""


DELETED = Content(None, (), {}, {})
"""The content of a deleted record. It is recognized by its identity, because a live record can be empty too."""


def shared_values(content: Content, schemas: SchemaTable) -> dict[str, list[Any]]:
    """The values that a record's state must keep, because they may have to replace another record's one day."""
    shared = {id: [*items.items()] for id, items in content.shared.items()}
    # Other records may own a child with a global key too, and with it that child's own children.
    if not schemas.global_nodes.isdisjoint(content.parts):
        for id, items in content.parts.items():
            element = schemas[id]
            if isinstance(element, NodeSchema) and element.columns:
                shared[id] = [*items.items()]
    return shared


PURGE = 2**62
"""The sequence number of a delete that leaves no marker. Its producer is gone, and may return with lower numbers."""


class Change(msgspec.Struct, gc=False):
    """One message, mapped."""

    record_type: str
    key: Key
    sequence: int
    version: int | float | None
    content: Content | None
    """None for a rejected message, which only quarantines the record."""
    restarted: int = 0
    """The sequence number at which the producer last accepted a lower version of the record."""


class Mapper(Protocol):
    """A compiled mapping. It is pure: the same records give the same contents."""

    record_type: RecordType
    elements: list[SchemaElement]
    """The schema elements that are known before any record is seen."""

    def key(self, key: Key) -> Key:
        """Returns the key of a record's node, given the record's key."""

    def map(self, records: list[dict[str, Any]], keys: list[Key]) -> Sequence[Content | BadRecord]:
        """`keys` are the keys of the records' nodes."""


@dataclass(frozen=True)
class LoadFilter:
    """The labels and edge types that a filtered load writes. None stands for all."""

    labels: frozenset[str] | None = None
    types: frozenset[str] | None = None


@dataclass
class Changes:
    """One batch of changes, and how to apply it."""

    items: list[Change]
    peers: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each record type: the record types that count as one source with it, each with its rank in a tie.

    An API and a dump of the same records are such peers. A record type that is left out has no peer but itself.
    """
    load_filter: LoadFilter | None = None
    rewrite: bool = False
    """Write each record again, even where its provenance says that the graph holds it."""
    retired: frozenset[str] = frozenset()
    """Each record whose change has no content loses its edges and children of these schema ids."""
    mappings: Mapping[str, str] = field(default_factory=dict)
    """A hash of each record type's YAML mapping. Python mappings have none, since they may depend on anything."""
    unconfirm: bool = False
    """The items' topics were lost. Each record state that still has its item's sequence number becomes UNCONFIRMED."""

    def peers_of(self, record_type: str) -> dict[str, int]:
        return self.peers.get(record_type) or {record_type: 0}

    def by_record(self) -> dict[str, dict[Key, list[Change]]]:
        """Groups the changes by source and key, in the order of each key's last change. One peer names a source."""
        sources: dict[str, dict[Key, list[Change]]] = {}
        by_record_type: dict[str, dict[Key, list[Change]]] = {}
        for change in self.items:
            records = by_record_type.get(change.record_type)
            if records is None:
                records = sources.setdefault(min(self.peers_of(change.record_type)), {})
                by_record_type[change.record_type] = records
            records[change.key] = versions = records.pop(change.key, [])
            versions.append(change)
        return sources


def elements_used(changes: list[Change]) -> set[str]:
    """The ids of the schema elements that the changes' contents use."""
    ids: set[str] = set()
    for change in changes:
        if content := change.content:
            ids.update(content.parts, content.shared)
            if content.element:
                ids.add(content.element)
    return ids


@dataclass
class Outcome:
    """What a batch has done to the graph."""

    records: Counter[str] = field(default_factory=Counter)
    """How many records were "created", "updated", "deleted" and "unchanged"."""
    by_type: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The same for nodes and edges, by label or edge type."""
    superseded: list[tuple[str, Key, int]] = field(default_factory=list)
    """The record type, key and sequence number of each rejected message that a newer or fixed one has replaced."""
    restarted: list[Change] = field(default_factory=list)
    """The changes that first told the graph of a lower version. Another producer's version may now be the highest."""

    def add(self, other: Outcome) -> None:
        self.records.update(other.records)
        self.by_type.update(other.by_type)
        self.superseded += other.superseded
        self.restarted += other.restarted
