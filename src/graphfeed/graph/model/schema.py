"""Schema elements: the labels, edge types and property names that a mapping writes, without any values.

A node's provenance refers to schema elements by id, and the graph stores each element once. That is how a later
mapping, which knows nothing of an earlier one, can remove what the earlier one wrote.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from graphfeed.util.hashing import fingerprint

Key = Any
"""The value of a node's key. A key of several properties is a tuple, in the order of its columns."""

ID_LENGTH = 8
PROVENANCE = "_gf"
PUBLIC = "_public"
GRANT = "CAN_READ"
MEMBERSHIP = "MEMBER_OF"
INHERITS = "_INHERITS"
"""Leads from a node to one whose readers may read it too. No mapping can name this type, so only `access` writes it."""


class Column(NamedTuple):
    """One property of a node or an edge."""

    name: str
    type: Literal["", "timestamp", "date", "timestamps", "dates"] = ""
    """Only times and dates need a type, because mappings give them as numbers. See values.py."""


class NodeType(NamedTuple):
    """A label and the properties of its key."""

    label: str
    key: tuple[Column, ...]

    @property
    def key_names(self) -> list[str]:
        return [column.name for column in self.key]

    @property
    def is_chunk(self) -> bool:
        return TEXT_HASH in self.key

    def split_key(self, key: Key) -> Sequence[Any]:
        """Returns one value for each column of the key."""
        return key if len(self.key) > 1 else (key,)

    def join_key(self, values: Sequence[Any]) -> Key:
        return tuple(values) if len(self.key) > 1 else values[0]


PARENT = Column("_of")
"""Part of the key of a child that nothing else refers to, so that two records can each have a child number 1."""

TEXT_HASH = Column("_hash")
"""Part of the key of a chunk, so that a chunk's text never changes."""
HAS_CHUNK, CHUNK_SUFFIX = "HAS_CHUNK", "Chunk"
VECTOR, MODEL = "embedding", "_model"
"""The embedder's properties on a chunk. MODEL has the id of the model that has seen the text, or "" until one has."""

USER = NodeType("User", (Column("login"),))
TEAM = NodeType("Team", (Column("name"),))
MARKER = NodeType("_Record", (Column("id"),))
"""A marker holds the state of a record that has no node: a deleted one, or one that is only edges or children."""


class PropertyWrite(msgspec.Struct, frozen=True, cache_hash=True, order=True):
    """The properties and labels that one step sets on a node, or erases from it."""

    columns: tuple[Column, ...]
    labels: tuple[str, ...] = ()
    erase: bool = False
    needs_vector: bool = False
    """The node is a chunk. Unless it has a vector, it is marked for the embedder."""


# The tags and these field names are stored in graphs, and an element's id is a hash of them. They must not change.
_STORED_NAMES = {"node_type": "kind", "root": "home"}


class _Element(msgspec.Struct, frozen=True, dict=True, cache_hash=True, tag_field="shape", rename=_STORED_NAMES):
    @cached_property
    def id(self) -> str:
        return fingerprint(self)[:ID_LENGTH]

    def to_text(self) -> str:
        return msgspec.json.encode(self).decode()


class RecordType(_Element, frozen=True, tag="Owner"):
    """The records of one producer, as one mapping places them in the graph."""

    project: str
    producer: str
    node_type: NodeType
    """For records without a node, this has a made-up label between dashes, such as `-CITES-`."""
    has_node: bool

    @property
    def node_types(self) -> tuple[NodeType, ...]:
        """The types of the nodes that can hold the state of these records."""
        return (self.node_type, MARKER) if self.has_node else (MARKER,)

    @property
    def root_type(self) -> NodeType:
        """The type of a record's root node, which is its own node or, if it has none, its marker."""
        return self.node_type if self.has_node else MARKER


class PropertySchema(_Element, frozen=True):
    """Properties that a record sets on nodes of one type."""

    node_type: NodeType
    columns: tuple[Column, ...]

    @property
    def node_types(self) -> tuple[NodeType, ...]:
        return (self.node_type,)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


class NodeSchema(PropertySchema, frozen=True, tag="NodeShape"):
    """The properties and further labels of a record's own node, or of a child that the record owns."""

    labels: tuple[str, ...] = ()

    @cached_property
    def write(self) -> PropertyWrite:
        return PropertyWrite(self.columns, self.labels, needs_vector=self.node_type.is_chunk)


class SharedSchema(PropertySchema, frozen=True, tag="GiftShape"):
    """Properties that a record sets on a shared node, such as an author's name."""


class EdgeSchema(_Element, frozen=True, tag="EdgeShape"):
    type: str
    source: NodeType
    target: NodeType
    root: Literal["source", "target", ""]
    """The end that is the record's own node, if any. The edge's key is then the other end's key, and else both keys."""
    columns: tuple[Column, ...] = ()
    reverse: str | None = None

    @property
    def node_types(self) -> tuple[NodeType, ...]:
        return self.source, self.target

    @property
    def other(self) -> NodeType:
        """For an edge at the record's own node: the type of its other end."""
        return self.target if self.root == "source" else self.source

    @property
    def protected(self) -> NodeType:
        """For a grant: the end that it opens."""
        return self.source if self.type == INHERITS else self.target

    @property
    def is_from_access(self) -> bool:
        """Whether it shows that the protected end has `access`. A chunk inherits even if its record is open."""
        return self.type == GRANT or (self.type == INHERITS and self.root == "source")

    @property
    def is_of_chunk(self) -> bool:
        return self.other.is_chunk

    @property
    def signed(self) -> bool:
        """Whether each edge carries its record's signature, to tell it from other records' edges between its ends."""
        return bool(self.columns) or not self.root

    @property
    def names_record(self) -> bool:
        """Whether each edge carries its record's name, because neither end leads to that record."""
        return not self.root and self.type != GRANT

    def ends[T](self, root: T, key: Key, find: Callable[[NodeType, Key], T]) -> tuple[T, T]:
        """Returns the source and target of one edge of the record at `root`. `find` looks up any other node."""
        if self.root == "source":
            return root, find(self.target, key)
        if self.root == "target":
            return find(self.source, key), root
        return find(self.source, key[0]), find(self.target, key[1])


SchemaElement = RecordType | NodeSchema | SharedSchema | EdgeSchema


def grant_schema(reader: NodeType, node_type: NodeType, is_root: bool) -> EdgeSchema:
    """The edge that lets a user or team read a record's own node, or else one of its children."""
    return EdgeSchema(GRANT, reader, node_type, "target" if is_root else "")


def inherit_schema(heir: NodeType, parent: NodeType, heir_is_root: bool) -> EdgeSchema:
    """The edge by which a record inherits from its parent, or else by which a child inherits from its record."""
    return EdgeSchema(INHERITS, heir, parent, "source" if heir_is_root else "target")


def is_grant(element: SchemaElement) -> bool:
    """Whether the element is an edge that gives access. A team's membership and inheritance do that too."""
    return isinstance(element, EdgeSchema) and element.type in (GRANT, MEMBERSHIP, INHERITS)


def can_be_public(element: SchemaElement) -> bool:
    return isinstance(element, NodeSchema) and PUBLIC in element.names


def of_class[T](wanted: type[T], elements: Iterable[SchemaElement]) -> list[T]:
    return [element for element in elements if isinstance(element, wanted)]


def node_types_of(elements: Iterable[SchemaElement]) -> set[NodeType]:
    return {node_type for element in elements for node_type in element.node_types}


def nodes_named(element: SchemaElement, keys: Collection[Key]) -> list[tuple[NodeType, Iterable[Key]]]:
    """Returns the types and keys of the nodes that these keys of a record's edges or children refer to."""
    if not isinstance(element, EdgeSchema):
        return [(element.node_type, keys)]
    if element.root:
        return [(element.other, keys)]
    return [(element.source, [source for source, _ in keys]), (element.target, [target for _, target in keys])]


@lru_cache(4096)
def node_type_id(node_type: NodeType) -> str:
    """A short id for a node type. Node names start with it; see names.py."""
    return NodeSchema(node_type, ()).id
