"""Finds the records that wrote a node's edges."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from neo4j import Transaction

from graphfeed.graph.backends.neo4j import cypher
from graphfeed.graph.backends.neo4j.values import key_in_properties
from graphfeed.graph.model.names import key_in, type_id_in
from graphfeed.graph.model.nodes import LinkedRecords
from graphfeed.graph.model.provenance import NodeState, read_provenance
from graphfeed.graph.model.schema import GRANT, MARKER, PROVENANCE, Key, NodeType, RecordType, node_type_id, of_class
from graphfeed.graph.model.schema_table import SchemaTable

_NODES_AT_ONCE = 200
_SCAN_PAGE = 1000

_HAS_RECORD = f"""n.{PROVENANCE} STARTS WITH '{{"r"'"""
_EDGES = f"""
{cypher.FIXED_PLAN}UNWIND $ids AS i MATCH (target) WHERE id(target) = i
CALL {{
  WITH target MATCH (target)-[e]-(n) WHERE type(e) <> '{GRANT}' WITH e, n SKIP $skip LIMIT $limit
  RETURN count(e) AS edges,
    collect(DISTINCT CASE WHEN e.{cypher.RECORD} IS NULL THEN id(n) END) AS neighbours,
    collect(DISTINCT e.{cypher.RECORD}) AS names
}}
RETURN collect([i, edges, neighbours, names])
"""
_ROOT = f"id(n), n.{PROVENANCE}, n:{MARKER.label}, [name IN $names | n[name]]"
_ROOTS = f"{cypher.FIXED_PLAN}UNWIND $ids AS i MATCH (n) WHERE id(n) = i AND {_HAS_RECORD} RETURN collect([{_ROOT}])"


class RootFinder:
    """Reads the root nodes of records of any project. The table must have the graph's record types."""

    def __init__(self, transaction: Transaction, schemas: SchemaTable) -> None:
        self._transaction, self._schemas = transaction, schemas
        self._record_types = of_class(RecordType, schemas)
        node_types = [MARKER, *(record_type.node_type for record_type in self._record_types)]
        self._key_names = sorted({name for node_type in node_types for name in node_type.key_names})

    def linked_to(self, nodes: list[NodeState], skip: int, limit: int) -> Iterator[tuple[NodeState, LinkedRecords]]:
        """An edge's record is at its other end, unless the edge carries the name of its record."""
        for start in range(0, len(nodes), _NODES_AT_ONCE):
            by_id = {node.id: node for node in nodes[start : start + _NODES_AT_ONCE]}
            (pages,) = self._row(_EDGES, ids=list(by_id), skip=skip, limit=limit)
            ids = list({id for _, _, neighbours, _ in pages for id in neighbours})
            by_neighbour = {row[0]: self._root(row) for row in self._row(_ROOTS, ids=ids, names=self._key_names)[0]}
            by_name = self._named({name for *_, names in pages for name in names})
            for id, edges, neighbours, names in pages:
                roots = [by_neighbour[each] for each in neighbours if each in by_neighbour]
                for name in names:
                    roots += by_name[name]
                yield by_id[id], LinkedRecords(roots, has_more=edges == limit, incomplete=False)

    def mentioning(self, texts: list[str]) -> Iterator[list[NodeState]]:
        mentions = f"any(text IN $texts WHERE n.{PROVENANCE} CONTAINS text)"
        for label in sorted({record_type.root_type.label for record_type in self._record_types}):
            statement = f"MATCH (n:{cypher.quote(label)}) WHERE {_HAS_RECORD} AND {mentions} RETURN {_ROOT}"
            result = self._transaction.run(statement, texts=texts, names=self._key_names)
            try:
                while rows := result.fetch(_SCAN_PAGE):
                    yield [self._root(row) for row in rows]
            finally:
                result.consume()

    def _row(self, statement: str, **parameters: Any) -> Any:
        return self._transaction.run(statement, parameters).single(strict=True)

    def _root(self, row: Any) -> NodeState:
        id, stored, is_marker, values = row
        node_type = MARKER
        if not is_marker:
            node_type = self._schemas.record_type(next(iter(read_provenance(stored).records))).node_type
        key = key_in_properties(node_type, dict(zip(self._key_names, values, strict=True)))
        return NodeState(node_type, key, id, stored)

    def _named(self, names: Iterable[str]) -> defaultdict[str, list[NodeState]]:
        """The root nodes of records, by their names. A team's name can stand for one team in each project."""
        record_types = {node_type_id(record_type.node_type): record_type for record_type in self._record_types}
        wanted: defaultdict[NodeType, list[tuple[str, Key]]] = defaultdict(list)
        for name in names:
            if record_type := record_types.get(type_id_in(name)):
                wanted[record_type.root_type].append((name, key_in(name) if record_type.has_node else name))
        roots: defaultdict[str, list[NodeState]] = defaultdict(list)
        for node_type, pairs in wanted.items():
            found = self._row(cypher.find(node_type, any_project=True), keys=[key for _, key in pairs])
            for index, id, stored in zip(*found, strict=True):
                name, key = pairs[index]
                if stored:
                    roots[name].append(NodeState(node_type, key, id, stored))
        return roots
