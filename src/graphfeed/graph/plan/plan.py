"""A plan: the writes that one batch needs. The planner fills it in, and a back end carries it out."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from graphfeed.graph.model.changes import Outcome, Parts
from graphfeed.graph.model.nodes import NodeCache
from graphfeed.graph.model.provenance import NodeState
from graphfeed.graph.model.schema import EdgeSchema, Key
from graphfeed.graph.plan.shared_properties import SharedProperties

Keys = dict[str, list[Key]]
"""Keys by schema id."""
ByElement = dict[str, list[Any]]

_NONE: Any = frozendict()


class Delta(msgspec.Struct, gc=False):
    """How one record's edges, children and shared properties change."""

    root: NodeState
    """The record's own node, or its marker if its mapping gives it no node."""
    added: Parts = _NONE
    shared: Parts = _NONE
    """All properties that the record now sets on shared nodes."""
    kept: Parts = _NONE
    """The edges and children that stay, and whose properties may have changed."""
    removed: Keys = _NONE
    retracted: Keys = _NONE
    """The shared nodes on which the record no longer sets the values that it did."""
    made_private: Keys = _NONE
    """The children that stay, but that the record no longer makes public."""


class DeltasByElement(NamedTuple):
    """The deltas of a whole batch, by schema id. Each list has one item for each of the plan's `roots`."""

    added: ByElement
    shared: ByElement
    kept: ByElement
    removed: ByElement
    retracted: ByElement
    made_private: ByElement


class PlannedEdge(NamedTuple):
    element: EdgeSchema
    source: NodeState
    target: NodeState
    root: NodeState
    key: Key


class Plan:
    """It is valid only if none of its nodes changes between the planner's reads and the commit."""

    def __init__(self, nodes: NodeCache) -> None:
        self.nodes = nodes
        """Each node that is `dirty` must be written, with its `writes` and its provenance."""
        self.deltas: list[Delta] = []
        self.shared = SharedProperties(nodes)
        self.orphan_candidates: dict[NodeState, None] = {}
        """The nodes that have lost a record or a parent. Each is to be deleted if nothing else refers to it."""
        self.marker_reads: Keys = {}
        """By node type id: the keys of the records whose markers, or lack of markers, the plan relies on."""
        self.outcome = Outcome()

    @cached_property
    def roots(self) -> list[NodeState]:
        return [delta.root for delta in self.deltas]

    @cached_property
    def by_element(self) -> DeltasByElement:
        fields = [list(map(attrgetter(name), self.deltas)) for name in DeltasByElement._fields]
        return DeltasByElement(*map(_by_element, fields))

    def edges(self, root: NodeState, parts: Parts | Keys) -> Iterator[PlannedEdge]:
        """The edges among one record's added, kept or removed parts."""
        for id, keys in parts.items():
            element = self.nodes.schemas[id]
            if isinstance(element, EdgeSchema):
                for key in keys:
                    yield PlannedEdge(element, *element.ends(root, key, self.nodes.get), root, key)


def _by_element(parts: Sequence[Mapping[str, Any]]) -> ByElement:
    ids = dict.fromkeys(chain.from_iterable(parts))
    return {id: [each.get(id, _NONE) for each in parts] for id in ids}
