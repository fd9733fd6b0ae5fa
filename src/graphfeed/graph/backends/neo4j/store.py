"""Reads and writes nodes and their books in one transaction."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, groupby
from operator import attrgetter
from typing import Any

from neo4j import Transaction

from graphfeed.errors import BadRecord
from graphfeed.graph.backends.neo4j import cypher, linked
from graphfeed.graph.backends.neo4j.connection import Conflict
from graphfeed.graph.model import schema
from graphfeed.graph.model.nodes import LinkedRecords, Nodes
from graphfeed.graph.model.provenance import NodeState
from graphfeed.graph.model.schema import PROVENANCE, Key, NodeType

_LANES = [f"lane {number}" for number in range(32)]
"""Cypher has no shared lock, so these nodes stand in for one: each batch locks one lane, and an exclusive one all."""
_LOCK_LANES = cypher.SETTLED + cypher.locking("UNWIND $lanes AS lane MERGE (n:_Turn {id: lane})")
_next_lane = count(random.randrange(len(_LANES)))


class _Unprinted(list[Any]):
    """The driver prints every parameter for its debug log, even when that is off, which costs as much as sending it."""

    def __repr__(self) -> str:
        return "[...]"


class NodeStore:
    """Ids are safe within the transaction: Neo4j reuses none while it is open.

    Rows are lists, which the driver packs three times as fast as tuples.
    """

    def __init__(self, transaction: Transaction, teams: str = "") -> None:
        """`teams` is the scope of the Team nodes that it reads and writes."""
        self._transaction, self._teams = transaction, teams

    def run(self, statement: str, **parameters: Any) -> Any:
        quiet = {name: _Unprinted(value) if type(value) is list else value for name, value in parameters.items()}
        try:
            return self._transaction.run(statement, quiet, teams=self._teams).single()
        except (OverflowError, TypeError) as error:
            raise BadRecord(f"a value cannot be sent to Neo4j ({type(error).__name__})") from None
        finally:
            # The driver keeps parameters in a cycle, so whole batches would pile up until the collector came.
            for value in quiet.values():
                if type(value) is _Unprinted:
                    value.clear()

    def find(self, node_type: NodeType, keys: list[Key]) -> Iterable[tuple[int, Any, str]]:
        return zip(*self.run(cypher.find(node_type), keys=keys), strict=True)

    def may_have_markers(self, scope: str) -> bool:
        return self.run(cypher.ANY_MARKER, scope=scope) is not None

    def learn(self) -> None:
        for text in self.run("MATCH (n:_Shape) RETURN collect(n.shape)")[0]:
            schema.learn(text)

    def take_lane(self) -> None:
        """Lock one of the lanes until the transaction ends. Writers in different lanes do not wait for each other."""
        self.run(_LOCK_LANES, lanes=[_LANES[next(_next_lane) % len(_LANES)]])

    def exclude_other_writers(self) -> None:
        self.run(_LOCK_LANES, lanes=list(_LANES))

    def linked_records(
        self, nodes: list[NodeState], skip: int, limit: int
    ) -> Iterable[tuple[NodeState, LinkedRecords]]:
        return linked.linked_records(self.run, nodes, skip, limit)

    def records_mentioning(self, texts: list[str]) -> Iterator[list[NodeState]]:
        return linked.records_mentioning(self._transaction, texts)

    def create(self, nodes: Iterable[NodeState]) -> None:
        """A key's constraint refuses a node that exists."""
        for (node_type, writes), group in _alike(nodes).items():
            rows = [[node.key, node.text(), *node.values] for node in group]
            (ids,) = self.run(cypher.create(node_type, writes), rows=rows)
            for node, id, row in zip(group, ids, rows, strict=True):
                node.reset(id, row[1])

    def merge(self, nodes: Iterable[NodeState]) -> list[NodeState]:
        """Create nodes unless another writer has just done so. Returns those that it has made otherwise."""
        others = []
        for (node_type, writes), group in sorted(_alike(nodes).items(), key=lambda item: item[0]):
            group.sort(key=attrgetter("key"))
            rows = [[node.key, node.text(), *node.values] for node in group]
            ids, provenances = self.run(cypher.merge(node_type, writes), rows=rows)
            for node, row, id, stored in zip(group, rows, ids, provenances, strict=True):
                node.reset(id, row[1] if stored == 0 else stored)
                if stored != 0:
                    others.append(node)
        return others

    def update(self, nodes: Iterable[NodeState]) -> None:
        """Write existing nodes under their locks. Raises Conflict if one has changed since it was read."""
        groups: defaultdict[tuple[str, ...], list[list[Any]]] = defaultdict(list)
        nodes = sorted(nodes, key=attrgetter("id"))
        if nodes:
            self.run(cypher.LOCK, ids=[node.id for node in nodes])
        for node in nodes:
            text = node.text()
            groups[node.writes].append([node.id, node.stored, text or None, *node.values])
            node.reset(node.id, text)
        for writes, rows in groups.items():
            if self.run(cypher.update(writes), rows=rows)[0] != len(rows):
                raise Conflict

    def release(self, nodes: Nodes, orphan_candidates: Iterable[NodeState]) -> list[NodeState]:
        """Delete the candidates that nothing refers to, and return them."""
        by_id = {node.id: node for node in orphan_candidates if node.id is not None}
        if not by_id:
            return []
        deleted, stripped = [], []
        # Under the lock, the later of two writers sees both their removals.
        self.run(cypher.LOCK, ids=sorted(by_id))
        for id, stored, names, labels in self.run(cypher.UNHELD, ids=sorted(by_id))[0]:
            node = by_id[id]
            node.reset(id, stored)
            provenance = node.open()
            if provenance.is_held():
                continue
            if users_hold(node, names, labels):
                nodes.take_back(node, provenance.gifts)
                stripped += [node] * node.dirty
            else:
                deleted.append(node)
        self.update(stripped)
        if deleted:
            self.run(cypher.DELETE, ids=[node.id for node in deleted])
        return deleted


def _alike(nodes: Iterable[NodeState]) -> dict[tuple[NodeType, tuple[str, ...]], list[NodeState]]:
    """The nodes that one statement can make."""
    groups: defaultdict[tuple[NodeType, tuple[str, ...]], list[NodeState]] = defaultdict(list)
    for name, run in groupby(nodes, attrgetter("node_type", "writes")):
        groups[name] += run
    return groups


def users_hold(node: NodeState, names: list[str], labels: int) -> bool:
    """Whether a node that no record holds, with these properties and so many labels, has something of a user's."""
    provenance = node.open()
    key = [column.name for column in cypher.stored_node_type(node.node_type).key]
    return provenance.foreign or labels > 1 or not {PROVENANCE, *provenance.gifts, *key} >= set(names)
