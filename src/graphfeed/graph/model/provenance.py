"""The bookkeeping on a node: which records hold it, at which version, and what each has written."""

from collections.abc import Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from graphfeed.graph.model.schema import Key, NodeType

ERASE = "!"
BLANK = "{}"
"""The book of a node that only edges have asked for."""

NO_SETTER = ""
"""In place of a record's signature: the book does not know which record a shared property's value came from."""
UNKNOWN_VALUE, NO_VALUE = 0, -1
"""In place of the hash of a shared property's value."""

UNCONFIRMED = 1
"""The stamp of an entry that came from a lost topic. Any message of the new topic follows it."""

Version = int | float | None
Quarantine = dict[str, tuple[int, Version]]


class RecordState(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One record as the graph holds it."""

    sequence: int = 0
    version: Version = None
    digest: int = 0
    """The hash of the content, or 0 if the graph holds only some of it."""
    element: str | None = None
    parts: dict[str, list[Any]] = {}
    """The keys of its edges and children, by shape id."""
    quarantine: Quarantine = {}
    """By owner: the stamp and version of a newer version that was rejected. While there is one, it has no grants."""
    mapping: str = ""
    """Stands for the mapping that made the content, if nothing else decides it and the graph holds all of it."""
    shared: dict[str, list[Any]] = {}
    """By shape id: the key and values of each node whose properties it sets, and that other records may set too."""
    floors: dict[str, int] = {}
    """By owner: messages with a lower stamp no longer count, since a lower version was accepted after them."""


class Provenance(msgspec.Struct, omit_defaults=True, gc=False):
    records: dict[str, RecordState] = msgspec.field(default={}, name="r")
    """By owner."""
    parents: dict[str, str] = msgspec.field(default={}, name="p")
    """For an owned child: the shape that each of its first records has written, by their signature and that shape."""
    more_parents: dict[str, int] = msgspec.field(default={}, name="m")
    """For a child of many records: how many others there are, by their marker scope and shape."""
    gifts: dict[str, tuple[str, int]] = msgspec.field(default={}, name="g")
    """By shared property: the signature of a record that sets its present value, and a hash of that value."""
    foreign: bool = msgspec.field(default=False, name="f")
    """The node was there before graphfeed wrote to it."""

    def elements(self) -> list[str]:
        """The shapes that records hold on this node."""
        return [entry.element for entry in self.records.values() if entry.element] + self.child_elements()

    def child_elements(self) -> list[str]:
        return [*self.parents.values(), *(counter.partition(" ")[2] for counter in self.more_parents)]

    def parent_count(self) -> int:
        return len(self.parents) + sum(self.more_parents.values())

    def is_held(self) -> bool:
        return bool(self.records or self.parents or self.more_parents)


read_provenance = msgspec.json.Decoder(Provenance).decode
to_json = msgspec.json.Encoder().encode
pack = msgspec.msgpack.Encoder().encode


def sole_provenance(record_type: str, entry: RecordState) -> str:
    """The text of a book that lists one record and nothing else."""
    return f'{{"r":{{"{record_type}":{to_json(entry).decode()}}}}}'


def digest(value: Any, seed: int = 0) -> int:
    return xxh3_64_intdigest(pack(value), seed) >> 1 or 1


def frozen(key: Any) -> Key:
    """A key back from JSON, where its tuples became lists."""
    return tuple(map(frozen, key)) if type(key) is list else key


class NodeState(msgspec.Struct, eq=False, gc=False):
    """A node while one batch is worked out: what the graph holds, and what is to be written."""

    node_type: NodeType
    key: Key
    id: Any = None
    """The graph's own id, or None while the node does not exist."""
    stored: str = ""
    """Its book as the graph holds it."""
    provenance: Provenance | None = None
    dirty: bool = False
    writes: tuple[str, ...] = ()
    """The ids of shapes to write, in order. An id after ERASE is a shape to erase."""
    values: Sequence[Any] = ()
    """The values for all of `writes`."""
    released: tuple[str, ...] = ()
    """Shapes that a record held here, and no longer does."""
    serialized: str = ""
    """Its new book, if that lists a record and no gift. As text, it costs far less to keep than `provenance`."""

    def is_held(self) -> bool:
        return bool(self.serialized) or self.open().is_held()

    def open(self) -> Provenance:
        if self.provenance is None:
            text, self.serialized = self.serialized or self.stored, ""
            self.provenance = read_provenance(text) if text else Provenance(foreign=self.id is not None)
        return self.provenance

    def close(self) -> None:
        """Put the book back into text, if it can be `serialized`."""
        if (provenance := self.provenance) is not None and provenance.records and not provenance.gifts:
            self.serialized, self.provenance = to_json(provenance).decode() if self.dirty else self.stored, None

    def write(self, element: str, values: Sequence[Any]) -> None:
        self.dirty = True
        self.values = [*self.values, *values] if self.writes else values
        self.writes += (element,)

    def text(self) -> str:
        """The book to store. A node that is not ours carries none once we hold nothing on it."""
        if self.provenance is None and (self.serialized or self.id is None):
            return self.serialized or BLANK
        text = to_json(self.provenance or self.open()).decode()
        return "" if text == '{"f":true}' else text

    def reset(self, id: Any, stored: str) -> None:
        self.id, self.stored, self.provenance, self.dirty = id, stored, None, False
        self.writes, self.values, self.released, self.serialized = (), (), (), ""
