"""Changes: what a batch of records says the graph should hold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Protocol

import msgspec

from graphfeed.errors import BadRecord
from graphfeed.graph.model.schema import ELEMENTS, Key, NodeSchema, RecordType, SchemaElement, is_global_child

Parts = dict[str, dict[Any, Sequence[Any]]]
"""By shape id, then by key: the values of the shape's columns."""

NO_ITEMS: dict[Any, Any] = {}


def by_element(parts: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """For each shape among some records' parts: a column with each record's items of that shape."""
    ids = dict.fromkeys(chain.from_iterable(parts))
    return {id: [each.get(id, NO_ITEMS) for each in parts] for id in ids}


class Content(msgspec.Struct, array_like=True, gc=False):
    """All that one record puts into the graph."""

    element: str | None
    """The id of its own node's shape. None if it has no node."""
    values: Sequence[Any]
    parts: Parts
    """Its edges and children."""
    gifts: Parts
    """The properties it gives to shared nodes."""


NOTHING = Content(None, (), {}, {})
"""The content of a deleted record."""


def shared_in(content: Content) -> dict[str, list[Any]]:
    """The values that a record's entry must keep, because they may have to replace another record's one day."""
    shared = {id: [*items.items()] for id, items in content.gifts.items()}
    # Other records may have a global child too, and with it that child's own children.
    if any(map(is_global_child, content.parts)):
        for id, items in content.parts.items():
            if type(ELEMENTS[id]) is NodeSchema and ELEMENTS[id].columns:
                shared[id] = [*items.items()]
    return shared


FORGET = 2**62
"""The stamp of a delete that leaves no marker: its owner is gone, and may come back with older stamps."""


class Change(msgspec.Struct, gc=False):
    record_type: str
    key: Key
    sequence: int
    version: int | float | None
    content: Content | None
    """None for a rejected version, which only withdraws the record's grants."""
    restarted: int = 0
    """The stamp at which its producer last accepted a lower version of the record."""


class Mapper(Protocol):
    """A mapping, compiled. It is pure: the same records give the same contents."""

    record_type: RecordType
    elements: list[SchemaElement]
    """The shapes that are known before any record is seen."""

    def key(self, key: Key) -> Key:
        """The key of a record's node, from the record's key."""

    def map(self, records: list[dict[str, Any]], keys: list[Key]) -> Sequence[Content | BadRecord]:
        """`keys` are the keys of the records' nodes."""


@dataclass(frozen=True)
class LoadFilter:
    """The labels and edge types that a filtered load writes. None stands for all."""

    labels: frozenset[str] | None = None
    types: frozenset[str] | None = None


@dataclass
class Changes:
    items: list[Change]
    peers: dict[str, dict[str, int]]
    """For each owner: the owners that count as one source with it, itself included, each with its rank in a tie."""
    load_filter: LoadFilter | None = None
    rewrite: bool = False
    """Write each record again, even where the bookkeeping says that the graph holds it."""
    retired: frozenset[str] = frozenset()
    """The ids of shapes whose edges and children each record without a content is to lose."""
    mappings: Mapping[str, str] = field(default_factory=dict)
    """By owner: what stands for its mapping, unless that is Python code, which may depend on anything."""
    unconfirm: bool = False
    """The topics of the items' owners were lost. Each entry that still has its item's stamp becomes UNCONFIRMED."""

    def only_upserts(self) -> bool:
        return self.load_filter is None and not any(
            each.content is None or each.content is NOTHING for each in self.items
        )

    def elements(self, undeclared: bool = False) -> set[str]:
        """The ids of the shapes that the contents use. With `undeclared`, those of YAML mappings may be left out."""
        declared = self.mappings if undeclared else ()
        contents = [
            each.content for each in self.items if each.record_type not in declared and each.content is not None
        ]
        ids = {content.element for content in contents if content.element}
        return ids.union(*[content.parts for content in contents], *[content.gifts for content in contents])


@dataclass
class Outcome:
    records: Counter[str] = field(default_factory=Counter)
    """By "created", "updated", "deleted" and "unchanged"."""
    by_type: Counter[tuple[str, str]] = field(default_factory=Counter)
    superseded: list[tuple[str, Key, int]] = field(default_factory=list)
    """The owner, key and stamp of each reject that a later or mended version has put to rest."""
    restarted: list[Change] = field(default_factory=list)
    """The changes that first told the graph of a lower version. Another producer's version may now be the highest."""

    def add(self, other: "Outcome") -> None:
        self.records.update(other.records)
        self.by_type.update(other.by_type)
        self.superseded += other.superseded
        self.restarted += other.restarted
