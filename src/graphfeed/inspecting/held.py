"""What Neo4j really holds, read with statements that write nothing."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

import msgspec
from neo4j import time

from graphfeed.graph.books import Book, Node, frozen, read_book
from graphfeed.graph.neo4j.connection import Connection
from graphfeed.graph.neo4j.cypher import RECORD, SIGNATURE, TEAMS, every, quote, stored_kind
from graphfeed.graph.neo4j.store import NodeStore, users_hold
from graphfeed.graph.shapes import BOOK, GRANT, MARKER, TEAM, Kind
from graphfeed.inspecting.names import name_of, plain


class HeldNode(NamedTuple):
    name: str
    labels: list[str]
    properties: dict[str, Any]
    book: Book | None
    """None if it has none that can be read."""
    orphan: bool
    """graphfeed made it, and nothing holds it."""


class HeldEdge(NamedTuple):
    id: str
    type: str
    source: str
    target: str
    signature: str
    properties: dict[str, Any]


def learn_shapes(connection: Connection) -> None:
    with connection.transaction() as transaction:
        NodeStore(transaction).learn()


def nodes_of(connection: Connection, teams: str, kind: Kind, match: str = "", **parameters: Any) -> Iterator[HeldNode]:
    """All nodes of a kind that have their key, or those that the pattern `match` binds to n."""
    match = match or every(kind)
    statement = f"MATCH {match} RETURN labels(n), properties(n), COUNT {{ (n)--() }}"
    for labels, stored, edges in _stream(connection, statement, parameters | {"teams": teams}):
        properties = natives(stored)
        if (name := name_in(kind, properties)) is not None:
            book = book_in(properties.pop(BOOK, None))
            loose = book is not None and not (edges or book.is_held() or kind == MARKER)
            orphan = loose and not users_hold(Node(kind, None, book=book), list(properties), len(labels))
            yield HeldNode(name, labels, properties, book, orphan)


def edges_of(connection: Connection, teams: str, type: str, source: Kind, target: Kind) -> Iterator[HeldEdge]:
    """The edges at other projects' teams are left out, unless they are grants. Those open the project's own nodes."""
    keys = [", ".join(f".{quote(column.name)}" for column in stored_kind(kind).key) for kind in (source, target)]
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
            yield HeldEdge(id, type, start, end, str(properties.pop(SIGNATURE, "")), properties)


def name_in(kind: Kind, properties: Mapping[str, Any]) -> str | None:
    key = frozen([plain(properties.get(column.name)) for column in kind.key])
    return None if None in key else name_of(kind, key if len(key) > 1 else key[0])


def book_in(stored: Any) -> Book | None:
    try:
        return read_book(stored)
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
