"""A plan's edges, and how they are made, updated and removed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, count, repeat
from typing import Any, NamedTuple

from graphfeed.graph.backends.neo4j import cypher
from graphfeed.graph.backends.neo4j.connection import Conflict
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.model.nodes import ends_named, record_name, signature
from graphfeed.graph.model.provenance import NodeState
from graphfeed.graph.model.schema import ELEMENTS, EdgeSchema
from graphfeed.graph.plan.planner import Plan


class Edges(NamedTuple):
    """Edges of one shape, as columns."""

    element: EdgeSchema
    sources: list[NodeState]
    targets: list[NodeState]
    more: list[list[Any]]
    """If they are signed: the signatures, the records' names if the shape has them, and a column for each value."""

    def by_id(self) -> Iterator[tuple[Any, ...]]:
        return zip([node.id for node in self.sources], [node.id for node in self.targets], *self.more, strict=True)


def edges_in(plan: Plan, columns: dict[str, list[Any]], values: bool = True) -> list[Edges]:
    """The edges among one of the plan's sets of columns."""
    found = []
    for id, column in sorted(columns.items()):
        if isinstance(element := ELEMENTS[id], EdgeSchema) and (keys := list(chain.from_iterable(column))):
            ends = [
                list(map(plan.nodes.by_node_type[node_type].__getitem__, some))
                for node_type, some in ends_named(element, keys)
            ]
            sizes = list(map(len, column))
            if element.root:
                ends.insert(element.root == "target", _spread(plan.roots, sizes))
            more = []
            if element.signed:
                more = [_of_roots(plan, sizes, signature)]
                if values and element.names_record:
                    more.append(_of_roots(plan, sizes, record_name))
                if values:
                    more += map(list, zip(*chain.from_iterable(map(dict.values, column)), strict=True))
            found.append(Edges(element, ends[0], ends[1], more))
    return found


def ends_of(edges: list[Edges]) -> dict[NodeState, None]:
    return dict.fromkeys(chain.from_iterable(end for each in edges for end in (each.sources, each.targets)))


def link(store: NodeStore, edges: list[Edges], ends: Collection[NodeState]) -> list[Edges]:
    """Make the edges whose ends both exist, and return the others. Each of their `ends` is looked up only once."""
    nodes = [node for node in ends if node.id is not None]
    place, later, sent = dict(zip(nodes, count())).get, [], []
    for each in edges:
        sources, targets = list(map(place, each.sources)), list(map(place, each.targets))
        sent.append([sources, targets, *each.more])
        pairs = enumerate(zip(sources, targets, strict=True)) if len(nodes) < len(ends) else ()
        missed = [index for index, pair in pairs if None in pair]
        rest = [[column[index] for index in missed] for column in (each.sources, each.targets, *each.more)]
        later.append(Edges(each.element, rest[0], rest[1], rest[2:]))
    if any(len(left.sources) < len(each.sources) for left, each in zip(later, edges, strict=True)):
        statement = cypher.link(tuple(each.element.id for each in edges))
        if store.run(statement, ids=[node.id for node in nodes], edges=sent) is None:
            raise Conflict
    return later


def relink(store: NodeStore, edges: Edges) -> None:
    store.run(cypher.relink(edges.element), rows=_by_ends((row, list(row)) for row in edges.by_id()))


def unlink(store: NodeStore, edges: Edges) -> int:
    """Returns how many edges go."""
    going = Counter(row for row in edges.by_id() if row[0] is not None and row[1] is not None)
    if going and edges.element.signed:
        store.run(cypher.unlink_signed(edges.element), rows=_by_ends(going.items()))
    elif going:
        store.run(cypher.unlink(edges.element), rows=[[*row, times] for row, times in going.items()])
    return going.total()


def _by_ends(edges: Iterable[tuple[tuple[Any, ...], Any]]) -> list[list[Any]]:
    """One row for each pair of nodes, so that the many parallel edges at a shared child are read only once."""
    pairs: defaultdict[tuple[Any, ...], dict[str, Any]] = defaultdict(dict)
    for row, value in edges:
        pairs[row[:2]][row[2]] = value
    return [[*ends, by_signature] for ends, by_signature in pairs.items()]


def _of_roots(plan: Plan, sizes: list[int], describe: Callable[[NodeState], str]) -> list[Any]:
    """For each edge, a text that stands for its record. `sizes` has each record's number of edges."""
    return _spread([size and describe(root) for root, size in zip(plan.roots, sizes, strict=True)], sizes)


def _spread(values: list[Any], sizes: list[int]) -> list[Any]:
    return list(chain.from_iterable(map(repeat, values, sizes)))
