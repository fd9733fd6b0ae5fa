"""A difference between the graph and the topics, and what would repair it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from graphfeed.graph.model.inspection import StoredEdge
from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import Key
from graphfeed.ops.verify.topics import MessagePosition

Fault = Literal[
    "not loaded",
    "out of date",
    "missing node",
    "revived",
    "in no topic",
    "property",
    "label",
    "missing edge",
    "extra edge",
    "extra grant",
    "orphan",
]


class ComparedRecord(NamedTuple):
    """A record as the topics and the graph had it when they were compared."""

    name: str
    record_type: str
    state: RecordState | None
    rejects: tuple[MessagePosition, ...] = ()
    """The messages that quarantine it."""
    winner: MessagePosition | None = None


@dataclass
class Difference:
    """The first three fields are shown to the user. The others tell `repair` what to do."""

    fault: Fault
    subject: str
    detail: str

    record: ComparedRecord | None = None
    """A record to write again."""
    missing_edge: tuple[str, Key] | None = None
    """The schema id and key of an edge to remove from that record's state first, so that it is added anew."""
    node: str | None = None
    """A node to erase `properties` from, and to remove `parent` from. It is deleted if that leaves it an orphan."""
    properties: tuple[str, ...] = ()
    parent: str | None = None
    stale: tuple[str, ...] = ()
    """The properties of `node` whose hashes in its provenance cannot be trusted, if they are shared properties."""
    recount: tuple[str, int, int] | None = None
    """One of the node's counts of further parents, its value as it was seen, and its right value."""
    edge: StoredEdge | None = None
    """An edge to delete."""
