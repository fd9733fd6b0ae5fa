"""Creates, updates and deletes a plan's edges. A batch has many, so they are handled as lists and not one by one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, count, repeat
from typing import Any, NamedTuple

from graphfeed.graph.backends.neo4j import cypher
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.model.names import record_name, signature
from graphfeed.graph.model.protocols import Conflict
from graphfeed.graph.model.provenance import NodeState
from graphfeed.graph.model.schema import EdgeSchema, Key, NodeType, nodes_named
from graphfeed.graph.plan.plan import Plan


class Edges(NamedTuple):
    """The edges of one schema. Each list has one item for each edge."""

    element: EdgeSchema
    sources: list[NodeState]
    targets: list[NodeState]
    properties: list[list[Any]]
    """For signed edges: the signatures, the records' names if the schema has them, and a list for each column."""

    def rows(self) -> Iterator[tuple[Any, ...]]:
        source_ids, target_ids = [node.id for node in self.sources], [node.id for node in self.targets]
        return zip(source_ids, target_ids, *self.properties, strict=True)

    def pick(self, indexes: list[int]) -> Edges:
        lists = [[items[index] for index in indexes] for items in (self.sources, self.targets, *self.properties)]
        return Edges(self.element, lists[0], lists[1], lists[2:])


def edges_in(plan: Plan, field: str) -> list[Edges]:
    """The edges that the plan's deltas have in the field "added", "kept" or "removed"."""
    found = []
    for id, column in sorted(plan.columns[field].items()):
        element = plan.nodes.schemas[id]
        if not isinstance(element, EdgeSchema) or not any(column):
            continue
        counts = list(map(len, column))
        ends = []
        for node_type, keys in nodes_named(element, list(chain.from_iterable(column))):
            ends.append(list(map(plan.nodes.by_type[node_type].__getitem__, keys)))
        if element.root:
            ends.insert(0 if element.root == "source" else 1, _repeated(plan.roots, counts))
        properties = []
        if element.signed:
            properties.append(_for_each_edge(signature, plan.roots, counts))
        if element.signed and field != "removed":
            if element.names_record:
                properties.append(_for_each_edge(record_name, plan.roots, counts))
            rows = chain.from_iterable(map(dict.values, column))
            properties += map(list, zip(*rows, strict=True))
        found.append(Edges(element, ends[0], ends[1], properties))
    return found


def ends_of(edges: list[Edges]) -> dict[NodeState, None]:
    return dict.fromkeys(chain.from_iterable(end for each in edges for end in (each.sources, each.targets)))


def create(store: NodeStore, edges: list[Edges], ends: Collection[NodeState]) -> list[Edges]:
    """Create the edges whose ends both exist, and return the others. Neo4j looks up each of the `ends` only once."""
    nodes = [node for node in ends if node.id is not None]
    index_of = dict(zip(nodes, count())).get
    lists, waiting, ready = [], [], 0
    for each in edges:
        sources, targets = list(map(index_of, each.sources)), list(map(index_of, each.targets))
        lists.append([sources, targets, *each.properties])
        missed = []
        if len(nodes) < len(ends):
            missed = [index for index, pair in enumerate(zip(sources, targets, strict=True)) if None in pair]
        waiting.append(each.pick(missed))
        ready += len(sources) - len(missed)
    statement = cypher.link(tuple(each.element for each in edges))
    if ready and store.run(statement, ids=[node.id for node in nodes], edges=lists) is None:
        raise Conflict
    return waiting


def update(store: NodeStore, edges: Edges) -> None:
    store.run(cypher.update_edges(edges.element), rows=_by_ends((row, list(row)) for row in edges.rows()))


def delete(store: NodeStore, edges: Edges) -> int:
    """Returns how many edges were to be deleted."""
    counts = Counter(row for row in edges.rows() if row[0] is not None and row[1] is not None)
    if counts and edges.element.signed:
        store.run(cypher.unlink_signed(edges.element), rows=_by_ends(counts.items()))
    elif counts:
        store.run(cypher.unlink(edges.element), rows=[[*row, times] for row, times in counts.items()])
    return counts.total()


def _by_ends(edges: Iterable[tuple[tuple[Any, ...], Any]]) -> list[list[Any]]:
    """One row for each pair of nodes, so that the many parallel edges at a shared child are read only once."""
    pairs: defaultdict[tuple[Any, ...], dict[str, Any]] = defaultdict(dict)
    for row, value in edges:
        pairs[row[:2]][row[2]] = value
    return [[*ends, by_signature] for ends, by_signature in pairs.items()]


def _for_each_edge(identify: Callable[[NodeType, Key], str], roots: list[NodeState], counts: list[int]) -> list[Any]:
    """A text that identifies each edge's record. `counts` has the number of edges of each of the `roots`."""
    texts = [identify(root.node_type, root.key) if edges else "" for root, edges in zip(roots, counts, strict=True)]
    return _repeated(texts, counts)


def _repeated(values: list[Any], counts: list[int]) -> list[Any]:
    return list(chain.from_iterable(map(repeat, values, counts, strict=False)))
