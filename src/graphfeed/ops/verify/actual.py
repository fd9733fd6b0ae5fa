"""What Neo4j really holds, read with statements that write nothing."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

import msgspec
from neo4j import time

from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import RECORD, SIGNATURE, TEAMS, every, quote, stored_node_type
from graphfeed.graph.backends.neo4j.store import NodeStore, users_hold
from graphfeed.graph.model.provenance import NodeState, Provenance, frozen, read_provenance
from graphfeed.graph.model.schema import GRANT, MARKER, PROVENANCE, TEAM, NodeType
from graphfeed.ops.verify.names import name_of, plain


class ActualNode(NamedTuple):
    name: str
    labels: list[str]
    properties: dict[str, Any]
    provenance: Provenance | None
    """None if it has none that can be read."""
    orphan: bool
    """graphfeed made it, and nothing holds it."""


class ActualEdge(NamedTuple):
    id: str
    type: str
    source: str
    target: str
    signature: str
    properties: dict[str, Any]


def learn_elements(connection: Connection) -> None:
    with connection.transaction() as transaction:
        NodeStore(transaction).learn()


def nodes_of(
    connection: Connection, teams: str, node_type: NodeType, match: str = "", **parameters: Any
) -> Iterator[ActualNode]:
    """All nodes of a kind that have their key, or those that the pattern `match` binds to n."""
    match = match or every(node_type)
    statement = f"MATCH {match} RETURN labels(n), properties(n), COUNT {{ (n)--() }}"
    for labels, stored, edges in _stream(connection, statement, parameters | {"teams": teams}):
        properties = natives(stored)
        if (name := name_in(node_type, properties)) is not None:
            provenance = provenance_in(properties.pop(PROVENANCE, None))
            orphan_candidates = provenance is not None and not (edges or provenance.is_held() or node_type == MARKER)
            orphan = orphan_candidates and not users_hold(
                NodeState(node_type, None, provenance=provenance), list(properties), len(labels)
            )
            yield ActualNode(name, labels, properties, provenance, orphan)


def edges_of(connection: Connection, teams: str, type: str, source: NodeType, target: NodeType) -> Iterator[ActualEdge]:
    """The edges at other projects' teams are left out, unless they are grants. Those open the project's own nodes."""
    keys = [
        ", ".join(f".{quote(column.name)}" for column in stored_node_type(node_type).key)
        for node_type in (source, target)
    ]
    first_end = f"(a:{quote(source.label)})" if type == GRANT else every(source, "a")
    statement = (
        f"MATCH {first_end}-[e:{quote(type)}]->{every(target, 'b')} "
        f"RETURN elementId(e), properties(e), a {{{keys[0]}}}, b {{{keys[1]}}}"
    )
    for id, stored, first, second in _stream(connection, statement, {"teams": teams}):
        if source == TEAM and first[TEAMS] != teams:
            first["name"] = f"{first['name']} (not this project's)"
        start, end, properties = name_in(source, natives(first)), name_in(target, natives(second)), natives(stored)
        properties.pop(RECORD, None)
        if start is not None and end is not None:
            yield ActualEdge(id, type, start, end, str(properties.pop(SIGNATURE, "")), properties)


def name_in(node_type: NodeType, properties: Mapping[str, Any]) -> str | None:
    key = frozen([plain(properties.get(column.name)) for column in node_type.key])
    return None if None in key else name_of(node_type, key if len(key) > 1 else key[0])


def provenance_in(stored: Any) -> Provenance | None:
    try:
        return read_provenance(stored)
    except (msgspec.DecodeError, TypeError):
        return None


def natives(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _native(value) for name, value in properties.items()}


def _native(value: Any) -> Any:
    """A value of a type that no mapping writes becomes text."""
    if isinstance(value, list):
        return list(map(_native, value))
    if isinstance(value, time.Date) or (isinstance(value, time.DateTime) and value.tzinfo):
        converted: date | datetime = value.to_native()
        return converted
    return value if isinstance(value, str | int | float | bytes | None) else str(value)


def _stream(connection: Connection, statement: str, parameters: dict[str, Any]) -> Iterable[Any]:
    with connection.transaction() as transaction:
        yield from transaction.run(statement, parameters)
