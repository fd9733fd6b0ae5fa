"""A node's provenance: which records hold the node, at which version, and what each of them has written.

It is stored on the node as JSON, in the property `_gf`. The short field names and the order of RecordState's fields
are part of that format.
"""

from collections.abc import Container, Sequence
from typing import Any

import msgspec

from graphfeed.graph.model.schema import ID_LENGTH, Column, Key, NodeType, PropertyWrite
from graphfeed.graph.model.values import to_json

BLANK = "{}"
"""The provenance of a node that exists only because edges refer to it."""
_RECORDS = '{"r":{"'

NO_SETTER = ""
"""In place of a signature: it is not known which record set the value of a shared property."""
UNKNOWN_VALUE, NO_VALUE = 0, -1
"""In place of a value's hash: the node's owner has written the property, or no other record sets it."""

UNCONFIRMED = 1
"""The sequence number of a record state that came from a lost topic. Any message of the new topic is newer."""

Version = int | float | None
Quarantine = dict[str, tuple[int, Version]]


class RecordState(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """What the graph holds of one record."""

    sequence: int = 0
    version: Version = None
    digest: int = 0
    """The hash of the record's content, or 0 if the graph holds only a part of that content."""
    element: str | None = None
    """The id of the NodeSchema of its own node. It is None for a deleted record, and for one without a node."""
    parts: dict[str, list[Any]] = {}
    """The keys of its edges and children, by schema id."""
    quarantine: Quarantine = {}
    """The sequence number and version of a newer message that was rejected, by record type.

    While a record is quarantined, it keeps its last good content but has no grants.
    """
    mapping: str = ""
    """A hash of the YAML mapping that made the content, if the graph holds all of it. A replay skips such records."""
    shared: dict[str, list[Any]] = {}
    """By schema id: the key and values of each node on which it sets properties that other records may set too."""
    floors: dict[str, int] = {}
    """By record type: messages below this sequence number no longer count, since a lower version was then accepted."""

    def is_live(self) -> bool:
        return bool(self.element or self.parts)


class Provenance(msgspec.Struct, omit_defaults=True, gc=False):
    records: dict[str, RecordState] = msgspec.field(default={}, name="r")
    """The state of each record whose own node or marker this is, by the id of its record type."""
    parents: dict[str, str] = msgspec.field(default={}, name="p")
    """For an owned child: the schema id that each of its first parents wrote, under "<signature> <schema id>"."""
    more_parents: dict[str, int] = msgspec.field(default={}, name="m")
    """For a child of many records: how many further parents it has, under "<node type id> <schema id>"."""
    setters: dict[str, tuple[str, int]] = msgspec.field(default={}, name="g")
    """By shared property: the signature of a record that sets its present value, and the hash of that value."""
    foreign: bool = msgspec.field(default=False, name="f")
    """The node was there before graphfeed wrote to it."""

    def record_elements(self) -> list[str]:
        """The ids of the NodeSchemas that the node's own records have written."""
        return [state.element for state in self.records.values() if state.element]

    def owner_elements(self) -> list[str]:
        """The ids of the NodeSchemas that the node's own records and its parents have written."""
        counted = [counter.partition(" ")[2] for counter in self.more_parents]
        return [*self.record_elements(), *self.parents.values(), *counted]

    def parent_count(self) -> int:
        return len(self.parents) + sum(self.more_parents.values())

    def is_owned(self) -> bool:
        """Whether this is a record's own node, a marker, or a child."""
        return bool(self.records or self.parents or self.more_parents)


read_provenance = msgspec.json.Decoder(Provenance).decode


class NodeState(msgspec.Struct, eq=False, gc=False):
    """A node while one batch is planned: what the graph holds, and what is to be written."""

    node_type: NodeType
    key: Key
    id: Any = None
    """The graph's own id for the node, or None while the node does not exist."""
    stored: str = ""
    """The text of its provenance when it was read. A write fails if the graph no longer has this text."""
    dirty: bool = False
    writes: tuple[PropertyWrite, ...] = ()
    values: Sequence[Any] = ()
    """The values for all columns of `writes`, in order. A write that erases takes none."""
    released: tuple[str, ...] = ()
    """The ids of the NodeSchemas that a record had written here, and no longer does."""
    _provenance: Provenance | str | None = None
    """None until it is first used, and text again after `pack_provenance`."""

    @property
    def provenance(self) -> Provenance:
        """Whoever changes it must set `dirty`."""
        if not isinstance(self._provenance, Provenance):
            text = self._provenance or self.stored
            self._provenance = read_provenance(text) if text else Provenance(foreign=self.id is not None)
        return self._provenance

    def pack_provenance(self) -> None:
        """Turn the provenance of a record's node back into text, once the planner is done with that record.

        A whole batch of decoded provenance is many small objects, which slow the garbage collector down.
        """
        if isinstance(self._provenance, Provenance) and self._provenance.records:
            self._provenance = to_json(self._provenance).decode() if self.dirty else self.stored

    def is_owned(self) -> bool:
        return isinstance(self._provenance, str) or self.provenance.is_owned()

    def has_state(self, record_types: Container[str]) -> bool:
        """Whether the graph holds a record of one of these types here. The start of the text mostly shows that."""
        if len(self.stored) <= len(BLANK):
            return False
        if self.stored.startswith(_RECORDS) and self.stored[len(_RECORDS) : len(_RECORDS) + ID_LENGTH] in record_types:
            return True
        return any(record_type in record_types for record_type in self.provenance.records)

    def provenance_text(self) -> str:
        """The text to store. A user's node carries none once graphfeed has nothing on it."""
        if isinstance(self._provenance, str):
            return self._provenance
        text = to_json(self.provenance).decode()
        return "" if text == '{"f":true}' else text

    def discard_damaged_provenance(self) -> None:
        try:
            read_provenance(self.stored or BLANK)
        except msgspec.DecodeError, TypeError:
            self._provenance, self.dirty = self._provenance or Provenance(), True

    def write(self, write: PropertyWrite, values: Sequence[Any] = ()) -> None:
        self.dirty = True
        self.values = [*self.values, *values] if self.writes else values
        self.writes += (write,)

    def new_properties(self) -> dict[str, tuple[Column, Any]]:
        """The column and the value that `writes` leave for each property. An erased one has the value None."""
        found = {}
        values = iter(self.values)
        for write in self.writes:
            for column in write.columns:
                found[column.name] = column, None if write.erase else next(values)
        return found

    def reset(self, id: Any, stored: str) -> None:
        """Take note that the graph now holds the node with this id and this provenance."""
        self.id, self.stored, self._provenance, self.dirty = id, stored, None, False
        self.writes, self.values, self.released = (), (), ()
