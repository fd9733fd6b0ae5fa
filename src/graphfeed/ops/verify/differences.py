"""A difference between the graph and the topics, and what would mend it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import Key
from graphfeed.ops.verify.actual import ActualEdge
from graphfeed.ops.verify.expected import MessagePosition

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
    entry: RecordState | None
    """What the graph's books said."""
    rejects: tuple[MessagePosition, ...] = ()
    """The messages that withhold its grants."""
    winner: MessagePosition | None = None


@dataclass
class Difference:
    fault: Fault
    subject: str
    detail: str

    record: ComparedRecord | None = None
    """Write this record again,"""
    unlist: tuple[str, Key] | None = None
    """after striking this edge from its entry."""
    node: str | None = None
    """The node to erase `properties` from, and to release from `parent`. It goes if nothing holds it then."""
    properties: tuple[str, ...] = ()
    parent: str | None = None
    stale: tuple[str, ...] = ()
    """Properties of `node` whose values are not what its book says, if they are shared."""
    recount: tuple[str, int, int] | None = None
    """A counter of `node`'s parents, its value as it was seen, and the right value."""
    edge: ActualEdge | None = None
    """An edge to delete."""
