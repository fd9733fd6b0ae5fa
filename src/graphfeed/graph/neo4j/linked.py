"""Finds the records behind a node's edges."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from neo4j import Transaction, time

from graphfeed.graph.books import Node, read_book
from graphfeed.graph.neo4j import cypher
from graphfeed.graph.nodes import LinkedRecords, key_in, marker_scope
from graphfeed.graph.shapes import BOOK, GRANT, MARKER, SHAPES, Key, Kind, Owner

_NODES_AT_ONCE = 200
_SCAN_PAGE = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_HAS_RECORD = f"""n.{BOOK} STARTS WITH '{{"r"'"""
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
_RETURN_HOME = f"id(n), n.{BOOK}, n:{MARKER.label}, [name IN $names | n[name]]"
_HOMES = f"""{cypher.SETTLED}UNWIND $ids AS i MATCH (n) WHERE id(n) = i AND {_HAS_RECORD}
RETURN collect([{_RETURN_HOME}])"""


def linked_records(
    run: Callable[..., Any], nodes: list[Node], skip: int, limit: int
) -> Iterator[tuple[Node, LinkedRecords]]:
    """An edge's record is at its other end, unless the edge names it. Each book is read once for many nodes."""
    for start in range(0, len(nodes), _NODES_AT_ONCE):
        by_id = {node.id: node for node in nodes[start : start + _NODES_AT_ONCE]}
        (pages,) = run(_EDGES, ids=list(by_id), skip=skip, limit=limit)
        ids = list({id for _, _, neighbours, _ in pages for id in neighbours})
        key_names = _key_names()
        by_neighbour = {row[0]: _home(row, key_names) for row in run(_HOMES, ids=ids, names=list(key_names))[0]}
        by_name = _named(run, {name for *_, names in pages for name in names})
        for id, edges, neighbours, names in pages:
            homes = [by_neighbour[each] for each in neighbours if each in by_neighbour]
            for name in names:
                homes += by_name[name]
            yield by_id[id], LinkedRecords(homes, full=edges == limit, untraced=False)


def records_mentioning(transaction: Transaction, texts: list[str]) -> Iterator[list[Node]]:
    key_names = _key_names()
    for label in sorted({owner.kind.label if owner.has_node else MARKER.label for owner in _owners()}):
        mentions = f"any(text IN $texts WHERE n.{BOOK} CONTAINS text)"
        statement = f"MATCH (n:{cypher.quote(label)}) WHERE {_HAS_RECORD} AND {mentions} RETURN {_RETURN_HOME}"
        result = transaction.run(statement, texts=texts, names=key_names)
        try:
            while rows := result.fetch(_SCAN_PAGE):
                yield [_home(row, key_names) for row in rows]
        finally:
            result.consume()


def _owners() -> list[Owner]:
    return [shape for shape in list(SHAPES.values()) if isinstance(shape, Owner)]


def _key_names() -> list[str]:
    """Every property that is part of some record's key."""
    kinds = [MARKER, *(owner.kind for owner in _owners())]
    return sorted({column.name for kind in kinds for column in kind.key})


def _home(row: Any, key_names: list[str]) -> Node:
    id, stored, is_marker, values = row
    kind = MARKER if is_marker else SHAPES[next(iter(read_book(stored).records))].kind
    return Node(kind, key_of(kind, dict(zip(key_names, values, strict=True))), id, stored)


def key_of(kind: Kind, properties: dict[str, Any]) -> Key:
    key = tuple(plain(properties.get(column.name)) for column in kind.key)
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


def _named(run: Callable[..., Any], names: Iterable[str]) -> defaultdict[str, list[Node]]:
    """The homes of records by name. A team's name can stand for one team in each project."""
    owners = {marker_scope(owner): owner for owner in _owners()}
    wanted: defaultdict[Kind, list[tuple[str, Key]]] = defaultdict(list)
    for name in names:
        if owner := owners.get(name.partition(" ")[0]):
            wanted[owner.kind if owner.has_node else MARKER].append((name, key_in(name) if owner.has_node else name))
    homes: defaultdict[str, list[Node]] = defaultdict(list)
    for kind, pairs in wanted.items():
        found = run(cypher.find(kind, any_project=True), keys=[key for _, key in pairs])
        for index, id, stored in zip(*found, strict=True):
            if stored:
                homes[pairs[index][0]].append(Node(kind, pairs[index][1], id, stored))
    return homes
