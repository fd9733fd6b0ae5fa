"""Finds the records behind a node's edges."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from neo4j import Transaction, time

from graphfeed.graph.backends.neo4j import cypher
from graphfeed.graph.model.nodes import LinkedRecords, key_in, marker_scope
from graphfeed.graph.model.provenance import NodeState, read_provenance
from graphfeed.graph.model.schema import ELEMENTS, GRANT, MARKER, PROVENANCE, Key, NodeType, RecordType

_NODES_AT_ONCE = 200
_SCAN_PAGE = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_HAS_RECORD = f"""n.{PROVENANCE} STARTS WITH '{{"r"'"""
_EDGES = f"""
{cypher.SETTLED}UNWIND $ids AS i MATCH (target) WHERE id(target) = i
CALL {{
  WITH target MATCH (target)-[e]-(n) WHERE type(e) <> '{GRANT}' WITH e, n SKIP $skip LIMIT $limit
  RETURN count(e) AS edges,
    collect(DISTINCT CASE WHEN e.{cypher.RECORD} IS NULL THEN id(n) END) AS neighbours,
    collect(DISTINCT e.{cypher.RECORD}) AS names
}}
RETURN collect([i, edges, neighbours, names])
"""
_RETURN_ROOT = f"id(n), n.{PROVENANCE}, n:{MARKER.label}, [name IN $names | n[name]]"
_ROOTS = f"""{cypher.SETTLED}UNWIND $ids AS i MATCH (n) WHERE id(n) = i AND {_HAS_RECORD}
RETURN collect([{_RETURN_ROOT}])"""


def linked_records(
    run: Callable[..., Any], nodes: list[NodeState], skip: int, limit: int
) -> Iterator[tuple[NodeState, LinkedRecords]]:
    """An edge's record is at its other end, unless the edge names it. Each book is read once for many nodes."""
    for start in range(0, len(nodes), _NODES_AT_ONCE):
        by_id = {node.id: node for node in nodes[start : start + _NODES_AT_ONCE]}
        (pages,) = run(_EDGES, ids=list(by_id), skip=skip, limit=limit)
        ids = list({id for _, _, neighbours, _ in pages for id in neighbours})
        key_names = _key_names()
        by_neighbour = {row[0]: _root(row, key_names) for row in run(_ROOTS, ids=ids, names=list(key_names))[0]}
        by_name = _named(run, {name for *_, names in pages for name in names})
        for id, edges, neighbours, names in pages:
            roots = [by_neighbour[each] for each in neighbours if each in by_neighbour]
            for name in names:
                roots += by_name[name]
            yield by_id[id], LinkedRecords(roots, full=edges == limit, untraced=False)


def records_mentioning(transaction: Transaction, texts: list[str]) -> Iterator[list[NodeState]]:
    key_names = _key_names()
    for label in sorted(
        {record_type.node_type.label if record_type.has_node else MARKER.label for record_type in _record_types()}
    ):
        mentions = f"any(text IN $texts WHERE n.{PROVENANCE} CONTAINS text)"
        statement = f"MATCH (n:{cypher.quote(label)}) WHERE {_HAS_RECORD} AND {mentions} RETURN {_RETURN_ROOT}"
        result = transaction.run(statement, texts=texts, names=key_names)
        try:
            while rows := result.fetch(_SCAN_PAGE):
                yield [_root(row, key_names) for row in rows]
        finally:
            result.consume()


def _record_types() -> list[RecordType]:
    return [element for element in list(ELEMENTS.values()) if isinstance(element, RecordType)]


def _key_names() -> list[str]:
    """Every property that is part of some record's key."""
    node_types = [MARKER, *(record_type.node_type for record_type in _record_types())]
    return sorted({column.name for node_type in node_types for column in node_type.key})


def _root(row: Any, key_names: list[str]) -> NodeState:
    id, stored, is_marker, values = row
    node_type = MARKER if is_marker else ELEMENTS[next(iter(read_provenance(stored).records))].node_type
    return NodeState(node_type, key_of(node_type, dict(zip(key_names, values, strict=True))), id, stored)


def key_of(node_type: NodeType, properties: dict[str, Any]) -> Key:
    key = tuple(plain(properties.get(column.name)) for column in node_type.key)
    return key if len(key) > 1 else key[0]


def plain(value: Any) -> Any:
    """A value from the driver as a mapping gives it: a time in microseconds, and a date in days."""
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, time.DateTime) and value.tzinfo:
        return (value.to_native() - _EPOCH) // timedelta(microseconds=1)
    if isinstance(value, time.Date):
        return (value.to_native() - _EPOCH.date()).days
    return value


def _named(run: Callable[..., Any], names: Iterable[str]) -> defaultdict[str, list[NodeState]]:
    """The homes of records by name. A team's name can stand for one team in each project."""
    record_types = {marker_scope(record_type): record_type for record_type in _record_types()}
    wanted: defaultdict[NodeType, list[tuple[str, Key]]] = defaultdict(list)
    for name in names:
        if record_type := record_types.get(name.partition(" ")[0]):
            wanted[record_type.node_type if record_type.has_node else MARKER].append(
                (name, key_in(name) if record_type.has_node else name)
            )
    roots: defaultdict[str, list[NodeState]] = defaultdict(list)
    for node_type, pairs in wanted.items():
        found = run(cypher.find(node_type, any_project=True), keys=[key for _, key in pairs])
        for index, id, stored in zip(*found, strict=True):
            if stored:
                roots[pairs[index][0]].append(NodeState(node_type, pairs[index][1], id, stored))
    return roots
