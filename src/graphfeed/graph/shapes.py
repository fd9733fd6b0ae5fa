"""Shapes: the names in what a mapping writes, apart from the values.

A record's bookkeeping refers to shapes by id, and the graph stores each shape once. That is how a later mapping,
which knows nothing of an earlier one, can remove what the earlier one wrote.
"""

from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from graphfeed.hashing import fingerprint

Key = Any
"""A key's value, or a tuple of values in the order of its columns."""

BOOK = "_gf"
PUBLIC = "_public"
GRANT = "CAN_READ"
MEMBERSHIP = "MEMBER_OF"


class Column(NamedTuple):
    name: str
    type: Literal["", "timestamp", "date", "timestamps", "dates"] = ""
    """Times travel as microseconds and dates as days since 1970. Every other value stands for itself."""


class Kind(NamedTuple):
    """A label and its key."""

    label: str
    key: tuple[Column, ...]


PARENT = Column("_of")
"""Part of the key of a child that nothing else refers to, so that two records can each have a child number 1."""

USER = Kind("User", (Column("login"),))
TEAM = Kind("Team", (Column("name"),))
MARKER = Kind("_Record", (Column("id"),))
"""Stands in for a record that has no node: a deleted one, or one that is only edges or children."""


class Shape(msgspec.Struct, frozen=True, dict=True, tag=True, tag_field="shape"):
    @cached_property
    def id(self) -> str:
        SHAPES.setdefault(name := fingerprint(self)[:8], self)
        return name


class Owner(Shape, frozen=True):
    """One producer's records, as one mapping places them."""

    project: str
    producer: str
    kind: Kind
    has_node: bool


class NodeShape(Shape, frozen=True):
    """A record's own node, or a child that it owns."""

    kind: Kind
    columns: tuple[Column, ...]
    labels: tuple[str, ...] = ()
    """Labels beside the kind's own."""


class GiftShape(Shape, frozen=True):
    """Properties that a record gives to a node it does not own."""

    kind: Kind
    columns: tuple[Column, ...]


class EdgeShape(Shape, frozen=True):
    type: str
    source: Kind
    target: Kind
    home: Literal["source", "target", ""]
    """The end that is the record's own node. Such an edge is known by the other end's key, any other by both keys."""
    columns: tuple[Column, ...] = ()
    reverse: str | None = None

    @property
    def grants(self) -> bool:
        return self.type in (GRANT, MEMBERSHIP)

    @property
    def signed(self) -> bool:
        """Whether each edge names its record, because another could not stand in for it when it is removed."""
        return bool(self.columns) or not self.home

    @property
    def names_record(self) -> bool:
        """Whether each edge holds its record's key, because neither end leads to that record."""
        return not self.home and self.type != GRANT

    @property
    def other(self) -> Kind:
        return self.target if self.home == "source" else self.source


SHAPES: dict[str, Any] = {}
"""Every shape this process has met, by id. An id is a hash of the shape, so an entry never changes."""

_decode = msgspec.json.Decoder(Owner | NodeShape | GiftShape | EdgeShape).decode


def learn(text: str) -> Shape:
    """Take in a shape that a graph has stored."""
    shape: Shape = _decode(text)
    assert shape.id
    return shape


def as_text(shape: Shape) -> str:
    return msgspec.json.encode(shape).decode()


@lru_cache(4096)
def is_global_child(id: str) -> bool:
    """Whether a shape among a record's parts is that of a child whose key counts across the whole graph."""
    shape = SHAPES[id]
    return type(shape) is NodeShape and PARENT not in shape.kind.key


def kinds_in(shape: Shape) -> tuple[Kind, ...]:
    if isinstance(shape, EdgeShape):
        return shape.source, shape.target
    if isinstance(shape, Owner):
        return (shape.kind, MARKER) if shape.has_node else (MARKER,)
    assert isinstance(shape, NodeShape | GiftShape)
    return (shape.kind,)
