"""Reads and writes nodes with their provenance, in one transaction."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, groupby
from operator import attrgetter
from typing import Any

from neo4j import Transaction

from graphfeed.errors import BadRecord
from graphfeed.graph.backends.neo4j import cypher, linked
from graphfeed.graph.model.nodes import LinkedRecords, erase_shared
from graphfeed.graph.model.protocols import Conflict
from graphfeed.graph.model.provenance import NodeState, Provenance
from graphfeed.graph.model.schema import PROVENANCE, Key, NodeType, PropertyWrite
from graphfeed.graph.model.schema_table import SchemaTable

# Cypher has no shared lock, so these nodes make a striped one: a batch locks one stripe, and an exclusive writer all.
_STRIPES = [f"lane {number}" for number in range(32)]
_LOCK_STRIPES = cypher.FIXED_PLAN + cypher.locking("UNWIND $stripes AS stripe MERGE (n:_Turn {id: stripe})")
_next_stripe = count(random.randrange(len(_STRIPES)))

_Alike = tuple[NodeType, tuple[PropertyWrite, ...]]


class _Unprinted(list[Any]):
    """The driver prints every parameter for its debug log, even when that is off, which costs as much as sending it."""

    def __repr__(self) -> str:
        return "[...]"


class NodeStore:
    """The planner's NodeReader, and the writes of nodes.

    Node ids are safe within the transaction, because Neo4j reuses none while it is open. Rows are lists, which the
    driver packs three times as fast as tuples.
    """

    def __init__(self, transaction: Transaction, schemas: SchemaTable, teams: str = "") -> None:
        """`teams` is the scope of the Team nodes that it reads and writes."""
        self._transaction, self._teams = transaction, teams
        self.schemas = schemas.reloading(partial(_load_schemas, transaction, schemas))

    def run(self, statement: str, **parameters: Any) -> Any:
        """Returns the statement's only row, or None."""
        unprinted = {name: _Unprinted(value) for name, value in parameters.items() if type(value) is list}
        try:
            return self._transaction.run(statement, parameters | unprinted, teams=self._teams).single()
        except (OverflowError, TypeError) as error:
            raise BadRecord(f"a value cannot be sent to Neo4j ({type(error).__name__})") from None
        finally:
            # The driver keeps parameters in a reference cycle, so whole batches would pile up between collections.
            for value in unprinted.values():
                value.clear()

    def find(self, node_type: NodeType, keys: list[Key]) -> Iterable[tuple[int, Any, str]]:
        return zip(*self.run(cypher.find(node_type), keys=keys), strict=True)

    def may_have_markers(self, type_id: str) -> bool:
        return self.run(cypher.ANY_MARKER, prefix=type_id) is not None

    def load_schemas(self) -> None:
        _load_schemas(self._transaction, self.schemas)

    def take_shared_lock(self) -> None:
        """Until the transaction ends, this blocks `exclude_other_writers`, but not other batches."""
        self.run(_LOCK_STRIPES, stripes=[_STRIPES[next(_next_stripe) % len(_STRIPES)]])

    def exclude_other_writers(self) -> None:
        self.run(_LOCK_STRIPES, stripes=_STRIPES)

    def linked_records(
        self, nodes: list[NodeState], skip: int, limit: int
    ) -> Iterable[tuple[NodeState, LinkedRecords]]:
        return linked.RootFinder(self._transaction, self.schemas).linked_to(nodes, skip, limit)

    def records_mentioning(self, texts: list[str]) -> Iterator[list[NodeState]]:
        return linked.RootFinder(self._transaction, self.schemas).mentioning(texts)

    def create(self, nodes: Iterable[NodeState]) -> None:
        """If another writer has just created one of the nodes, its key's constraint raises Violation."""
        for (node_type, writes), group in _grouped(nodes).items():
            rows = [[node.key, node.provenance_text(), *node.values] for node in group]
            (ids,) = self.run(cypher.create(node_type, writes), rows=rows)
            for node, id, row in zip(group, ids, rows, strict=True):
                node.reset(id, row[1])

    def merge(self, nodes: Iterable[NodeState]) -> list[NodeState]:
        """Create nodes unless another writer has just done so. Returns those that then got another provenance."""
        differing = []
        # All writers lock in the same order, which avoids deadlocks.
        for (node_type, writes), group in sorted(_grouped(nodes).items(), key=lambda item: item[0]):
            group.sort(key=attrgetter("key"))
            rows = [[node.key, node.provenance_text(), *node.values] for node in group]
            ids, provenances = self.run(cypher.merge(node_type, writes), rows=rows)
            for node, row, id, stored in zip(group, rows, ids, provenances, strict=True):
                if stored == 0:
                    node.reset(id, row[1])
                else:
                    node.reset(id, stored)
                    differing.append(node)
        return differing

    def update(self, nodes: Iterable[NodeState]) -> None:
        """Lock and write existing nodes. Raises Conflict if one has changed since it was read."""
        groups: defaultdict[tuple[PropertyWrite, ...], list[list[Any]]] = defaultdict(list)
        nodes = sorted(nodes, key=attrgetter("id"))
        if nodes:
            self.run(cypher.LOCK, ids=[node.id for node in nodes])
        for node in nodes:
            text = node.provenance_text()
            groups[node.writes].append([node.id, node.stored, text or None, *node.values])
            node.reset(node.id, text)
        for writes, rows in groups.items():
            if self.run(cypher.update(writes), rows=rows)[0] != len(rows):
                raise Conflict

    def delete_orphans(self, candidates: Iterable[NodeState]) -> list[NodeState]:
        """Delete and return the candidates that have no owner and no edge. A user's node only loses shared values."""
        by_id = {node.id: node for node in candidates if node.id is not None}
        if not by_id:
            return []
        deleted, kept = [], []
        # Under the lock, the later of two writers sees the removals of both.
        self.run(cypher.LOCK, ids=sorted(by_id))
        for id, stored, names, labels in self.run(cypher.WITHOUT_EDGES, ids=sorted(by_id))[0]:
            node = by_id[id]
            node.reset(id, stored)
            if node.provenance.is_owned():
                continue
            if has_user_data(node.node_type, node.provenance, names, labels):
                erase_shared(node)
                kept.append(node)
            else:
                deleted.append(node)
        self.update(node for node in kept if node.dirty)
        if deleted:
            self.run(cypher.DELETE, ids=[node.id for node in deleted])
        return deleted


def has_user_data(node_type: NodeType, provenance: Provenance, names: Iterable[str], labels: int) -> bool:
    """Whether a node without an owner, which has these properties and so many labels, has something of a user's."""
    ours = {PROVENANCE, *provenance.setters, *cypher.stored_node_type(node_type).key_names}
    return provenance.foreign or labels > 1 or not ours.issuperset(names)


def _load_schemas(transaction: Transaction, schemas: SchemaTable) -> None:
    for text in transaction.run("MATCH (n:_Shape) RETURN collect(n.shape)").single(strict=True)[0]:
        schemas.add_stored(text)


def _grouped(nodes: Iterable[NodeState]) -> dict[_Alike, list[NodeState]]:
    """Groups the nodes that one statement can create."""
    groups: defaultdict[_Alike, list[NodeState]] = defaultdict(list)
    for alike, run in groupby(nodes, attrgetter("node_type", "writes")):
        groups[alike] += run
    return groups
