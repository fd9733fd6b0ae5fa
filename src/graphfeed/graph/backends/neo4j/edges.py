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
from graphfeed.graph.plan.plan import ByElement, Plan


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


def edges_in(plan: Plan, by_element: ByElement, with_values: bool = True) -> list[Edges]:
    """The edges among the parts that a plan adds, keeps or removes. Those that it removes have no values."""
    found = []
    for id, per_record in sorted(by_element.items()):
        element = plan.nodes.schemas[id]
        if not isinstance(element, EdgeSchema) or not any(per_record):
            continue
        counts = list(map(len, per_record))
        ends = []
        for node_type, keys in nodes_named(element, list(chain.from_iterable(per_record))):
            ends.append(list(map(plan.nodes.by_type[node_type].__getitem__, keys)))
        if element.root:
            ends.insert(0 if element.root == "source" else 1, _repeated(plan.roots, counts))
        properties = []
        if element.signed:
            properties.append(_for_each_edge(signature, plan.roots, counts))
        if element.signed and with_values:
            if element.names_record:
                properties.append(_for_each_edge(record_name, plan.roots, counts))
            rows = [*items.values() for items in per_record]
            properties += map(list, zip(*rows, strict=True))
        found.append(Edges(element, ends[0], ends[1], properties))
    return found


def create(store: NodeStore, edges: list[Edges], ends: Collection[NodeState]) -> None:
    """`ends` has each node of the edges once, so that Neo4j looks it up only once."""
    if not edges:
        return
    index_of = dict(zip(ends, count())).__getitem__
    lists = [[list(map(index_of, each.sources)), list(map(index_of, each.targets)), *each.properties] for each in edges]
    statement = cypher.link(tuple(each.element for each in edges))
    if store.run(statement, ids=[node.id for node in ends], edges=lists) is None:
        raise Conflict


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
