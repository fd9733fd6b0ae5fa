"""A difference between the graph and the topics, and what would mend it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from graphfeed.graph.books import Entry
from graphfeed.graph.shapes import Key
from graphfeed.inspecting.held import HeldEdge
from graphfeed.inspecting.said import Spot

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


class Record(NamedTuple):
    """A record as the topics and the graph had it when they were compared."""

    name: str
    owner: str
    entry: Entry | None
    """What the graph's books said."""
    rejects: tuple[Spot, ...] = ()
    """The messages that withhold its grants."""
    winner: Spot | None = None


@dataclass
class Difference:
    fault: Fault
    subject: str
    detail: str

    record: Record | None = None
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
    edge: HeldEdge | None = None
    """An edge to delete."""
