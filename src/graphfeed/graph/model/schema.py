"""Shapes: the names in what a mapping writes, apart from the values.

A record's bookkeeping refers to shapes by id, and the graph stores each shape once. That is how a later mapping,
which knows nothing of an earlier one, can remove what the earlier one wrote.
"""

from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from graphfeed.util.hashing import fingerprint

Key = Any
"""A key's value, or a tuple of values in the order of its columns."""

PROVENANCE = "_gf"
PUBLIC = "_public"
GRANT = "CAN_READ"
MEMBERSHIP = "MEMBER_OF"


class Column(NamedTuple):
    name: str
    type: Literal["", "timestamp", "date", "timestamps", "dates"] = ""
    """Times travel as microseconds and dates as days since 1970. Every other value stands for itself."""


class NodeType(NamedTuple):
    """A label and its key."""

    label: str
    key: tuple[Column, ...]


PARENT = Column("_of")
"""Part of the key of a child that nothing else refers to, so that two records can each have a child number 1."""

USER = NodeType("User", (Column("login"),))
TEAM = NodeType("Team", (Column("name"),))
MARKER = NodeType("_Record", (Column("id"),))
"""Stands in for a record that has no node: a deleted one, or one that is only edges or children."""


_STORED_NAMES = {"node_type": "kind", "root": "home"}


class SchemaElement(msgspec.Struct, frozen=True, dict=True, tag=True, tag_field="shape", rename=_STORED_NAMES):
    @cached_property
    def id(self) -> str:
        ELEMENTS.setdefault(name := fingerprint(self)[:8], self)
        return name


class RecordType(SchemaElement, frozen=True, tag="Owner"):
    """One producer's records, as one mapping places them."""

    project: str
    producer: str
    node_type: NodeType
    has_node: bool


class NodeSchema(SchemaElement, frozen=True, tag="NodeShape"):
    """A record's own node, or a child that it owns."""

    node_type: NodeType
    columns: tuple[Column, ...]
    labels: tuple[str, ...] = ()
    """Labels beside the kind's own."""


class SharedSchema(SchemaElement, frozen=True, tag="GiftShape"):
    """Properties that a record gives to a node it does not own."""

    node_type: NodeType
    columns: tuple[Column, ...]


class EdgeSchema(SchemaElement, frozen=True, tag="EdgeShape"):
    type: str
    source: NodeType
    target: NodeType
    root: Literal["source", "target", ""]
    """The end that is the record's own node. Such an edge is known by the other end's key, any other by both keys."""
    columns: tuple[Column, ...] = ()
    reverse: str | None = None

    @property
    def grants(self) -> bool:
        return self.type in (GRANT, MEMBERSHIP)

    @property
    def signed(self) -> bool:
        """Whether each edge names its record, because another could not stand in for it when it is removed."""
        return bool(self.columns) or not self.root

    @property
    def names_record(self) -> bool:
        """Whether each edge holds its record's key, because neither end leads to that record."""
        return not self.root and self.type != GRANT

    @property
    def other(self) -> NodeType:
        return self.target if self.root == "source" else self.source


ELEMENTS: dict[str, Any] = {}
"""Every shape this process has met, by id. An id is a hash of the shape, so an entry never changes."""

_decode = msgspec.json.Decoder(RecordType | NodeSchema | SharedSchema | EdgeSchema).decode


def learn(text: str) -> SchemaElement:
    """Take in a shape that a graph has stored."""
    element: SchemaElement = _decode(text)
    assert element.id
    return element


def as_text(element: SchemaElement) -> str:
    return msgspec.json.encode(element).decode()


@lru_cache(4096)
def is_global_child(id: str) -> bool:
    """Whether a shape among a record's parts is that of a child whose key counts across the whole graph."""
    element = ELEMENTS[id]
    return type(element) is NodeSchema and PARENT not in element.node_type.key


def node_types_in(element: SchemaElement) -> tuple[NodeType, ...]:
    if isinstance(element, EdgeSchema):
        return element.source, element.target
    if isinstance(element, RecordType):
        return (element.node_type, MARKER) if element.has_node else (MARKER,)
    assert isinstance(element, NodeSchema | SharedSchema)
    return (element.node_type,)
