"""A plan's edges, and how they are made, updated and removed."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, compress, count, repeat
from operator import and_, not_
from typing import Any, NamedTuple

from graphfeed.graph.books import Node
from graphfeed.graph.neo4j import cypher
from graphfeed.graph.neo4j.connection import Conflict
from graphfeed.graph.neo4j.store import NodeStore
from graphfeed.graph.nodes import ends_named, signature
from graphfeed.graph.reconcile import Plan
from graphfeed.graph.shapes import SHAPES, EdgeShape


class Edges(NamedTuple):
    """Edges of one shape, as columns."""

    shape: EdgeShape
    sources: list[Node]
    targets: list[Node]
    more: list[list[Any]]
    """If they are signed: the signatures, and then a column for each value."""

    def where(self, chosen: list[bool]) -> "Edges":
        sources, targets, *more = (list(compress(each, chosen)) for each in (self.sources, self.targets, *self.more))
        return Edges(self.shape, sources, targets, more)

    def by_id(self) -> Iterator[tuple[Any, ...]]:
        return zip([node.id for node in self.sources], [node.id for node in self.targets], *self.more, strict=True)


def edges_in(plan: Plan, columns: dict[str, list[Any]], values: bool = True) -> list[Edges]:
    """The edges among one of the plan's sets of columns."""
    found = []
    for id, column in sorted(columns.items()):
        if isinstance(shape := SHAPES[id], EdgeShape) and (keys := list(chain.from_iterable(column))):
            ends = [list(map(plan.nodes.by_kind[kind].__getitem__, some)) for kind, some in ends_named(shape, keys)]
            sizes = list(map(len, column))
            if shape.home:
                ends.insert(shape.home == "target", _spread(plan.homes, sizes))
            more = []
            if shape.signed:
                more = [
                    _spread([size and signature(home) for home, size in zip(plan.homes, sizes, strict=True)], sizes)
                ]
                more += map(list, zip(*chain.from_iterable(map(dict.values, column)), strict=True)) if values else ()
            found.append(Edges(shape, ends[0], ends[1], more))
    return found


def ends_of(edges: list[Edges]) -> dict[Node, None]:
    return dict.fromkeys(chain.from_iterable(end for each in edges for end in (each.sources, each.targets)))


def link(store: NodeStore, edges: list[Edges]) -> list[Edges]:
    """Make the edges whose ends both exist, and return the others. Each node is looked up once, however many it has."""
    ends = ends_of(edges)
    nodes = [node for node in ends if node.id is not None]
    places, now, later = dict(zip(nodes, count())), edges, []
    if len(nodes) < len(ends):
        known = places.__contains__
        ready = [list(map(and_, map(known, each.sources), map(known, each.targets))) for each in edges]
        now = [each.where(chosen) for each, chosen in zip(edges, ready, strict=True)]
        later = [each.where(list(map(not_, chosen))) for each, chosen in zip(edges, ready, strict=True)]
    place = places.__getitem__
    rows = [list(zip(map(place, each.sources), map(place, each.targets), *each.more, strict=True)) for each in now]
    if any(rows):
        statement = cypher.link(tuple(each.shape.id for each in now))
        if store.run(statement, ids=[node.id for node in nodes], rows=rows) is None:
            raise Conflict
    return later


def relink(store: NodeStore, edges: Edges) -> None:
    store.run(cypher.relink(edges.shape), rows=list(edges.by_id()))


def unlink(store: NodeStore, edges: Edges) -> int:
    """Returns how many edges go."""
    going = Counter(row for row in edges.by_id() if row[0] is not None and row[1] is not None)
    if going:
        store.run(cypher.unlink(edges.shape), rows=[(*row, times) for row, times in going.items()])
    return going.total()


def _spread(values: list[Any], sizes: list[int]) -> list[Any]:
    return list(chain.from_iterable(map(repeat, values, sizes)))
