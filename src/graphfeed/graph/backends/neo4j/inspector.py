"""Reads Neo4j for the commands that look at a graph. The Inspector protocol in model/inspection.py describes it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import neo4j
from neo4j import exceptions

from graphfeed.errors import GraphfeedError, ProjectError
from graphfeed.graph.backends.neo4j.access import ancestors, grant_paths
from graphfeed.graph.backends.neo4j.bookkeeping import read_load_status, read_progress, read_states
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import RECORD, SIGNATURE, TEAMS, every, pattern, quote, stored_node_type
from graphfeed.graph.backends.neo4j.errors import translate
from graphfeed.graph.backends.neo4j.indexes import SearchIndexes
from graphfeed.graph.backends.neo4j.search import find_matches
from graphfeed.graph.backends.neo4j.store import NodeStore, has_user_data
from graphfeed.graph.backends.neo4j.values import key_in_properties, python_properties, with_iso_times
from graphfeed.graph.backends.neo4j.write import PlannedWrite
from graphfeed.graph.model.changes import Changes
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.inspection import (
    Grant,
    LoadStatus,
    Match,
    Neighbour,
    Query,
    QueryResult,
    SearchScope,
    StoredEdge,
    StoredNode,
)
from graphfeed.graph.model.names import key_in, node_name, type_id_in
from graphfeed.graph.model.progress import Partition, Progress
from graphfeed.graph.model.provenance import BLANK, Provenance, read_provenance
from graphfeed.graph.model.schema import GRANT, MARKER, PROVENANCE, TEAM, Key, NodeType
from graphfeed.graph.model.schema_table import SchemaTable

_EDIT_SECONDS = 60


class Neo4jInspector:
    def __init__(self, connection: Connection, schemas: SchemaTable, teams: str) -> None:
        self._connection, self._schemas, self._teams = connection, schemas, teams
        self._indexes = SearchIndexes(connection)

    def close(self) -> None:
        self._connection.close()

    def consumer_states(self) -> dict[str, ConsumerState]:
        return read_states(self._connection, self._schemas)

    def load_schemas(self) -> None:
        with self.reading() as reader:
            reader.load_schemas()

    def progress(self, group: str) -> dict[Partition, Progress]:
        return read_progress(self._connection, group)

    def nodes(self, node_type: NodeType, key: Key | None = None) -> Iterator[StoredNode]:
        match = every(node_type) if key is None else pattern(node_type, "$key")
        statement = f"MATCH {match} RETURN labels(n), properties(n), COUNT {{ (n)--() }}"
        for labels, properties, edges in self._connection.stream(statement, key=key, teams=self._teams):
            if not (name := _name_in(node_type, properties)):
                continue
            try:
                provenance = read_provenance(properties.pop(PROVENANCE, None))
            except msgspec.DecodeError, TypeError:
                yield StoredNode(name, labels, python_properties(properties), None, False)
                continue
            is_needed = edges or provenance.is_owned() or node_type == MARKER
            orphan = not is_needed and not has_user_data(node_type, provenance, properties, len(labels))
            yield StoredNode(name, labels, python_properties(properties), provenance, orphan)

    def edges(self, type: str, source: NodeType, target: NodeType) -> Iterator[StoredEdge]:
        start = f"(a:{quote(source.label)})" if type == GRANT else every(source, "a")
        statement = (
            f"MATCH {start}-[e:{quote(type)}]->{every(target, 'b')} "
            f"RETURN elementId(e), properties(e), a {_key_projection(source)}, b {_key_projection(target)}"
        )
        for id, properties, first, second in self._connection.stream(statement, teams=self._teams):
            if source == TEAM and first[TEAMS] != self._teams:
                first["name"] = f"{first['name']} (not this project's)"
            source_name, target_name = _name_in(source, first), _name_in(target, second)
            if source_name and target_name:
                signature = str(properties.get(SIGNATURE, ""))
                yield StoredEdge(id, type, source_name, target_name, signature, _edge_properties(properties))

    def neighbours(
        self, node_type: NodeType, key: Key, signature: str | None = None, limit: int | None = None
    ) -> list[Neighbour]:
        statement = (
            f"MATCH {pattern(node_type, '$key')}-[e]-(m) WHERE $signature IS NULL OR e.{SIGNATURE} = $signature "
            "RETURN elementId(e), type(e), properties(e), startNode(e) = n, labels(m), properties(m)"
        )
        if limit is not None:
            statement += f" LIMIT {limit:d}"
        rows = self._connection.ask(statement, key=key, signature=signature, teams=self._teams)
        return [
            Neighbour(id, type, _edge_properties(edge), outgoing, labels, python_properties(node))
            for id, type, edge, outgoing, labels, node in rows
        ]

    def labels(self) -> list[str]:
        return [label for (label,) in self._connection.ask("CALL db.labels()")]

    def property_names(self, label: str) -> list[str]:
        statement = f"MATCH (n:{quote(label)}) UNWIND keys(n) AS name RETURN DISTINCT name ORDER BY name"
        return [name for (name,) in self._connection.ask(statement)]

    def rows(self, label: str, names: Sequence[str], order_by: str | None = None) -> Iterator[list[Any]]:
        statement = f"MATCH (n:{quote(label)}) RETURN [{', '.join(f'n.{quote(name)}' for name in names)}]"
        if order_by:
            statement += f" ORDER BY n.{quote(order_by)}"
        return (with_iso_times(row) for (row,) in self._connection.stream(statement))

    def load_status(self) -> LoadStatus:
        return read_load_status(self._connection)

    def search(self, scope: SearchScope, query: Query) -> list[Match]:
        return find_matches(self._connection, self._schemas, self._indexes, scope, query)

    def grants(self, node_type: NodeType, key: Key, login: str) -> list[Grant]:
        rows = self._connection.ask(grant_paths(pattern(node_type, "$key")), key=key, login=login, teams=self._teams)
        return [Grant(*([(list(n.labels), python_properties(n)) for n in nodes] for nodes in row)) for row in rows]

    def ancestors(self, node_type: NodeType, key: Key) -> list[tuple[list[str], dict[str, Any], Provenance]]:
        statement = f"MATCH {pattern(node_type, '$key')} {ancestors('n')} RETURN _holder LIMIT 100"
        nodes = [node for (node,) in self._connection.ask(statement, key=key, teams=self._teams)]
        return [(list(n.labels), python_properties(n), read_provenance(n.get(PROVENANCE) or BLANK)) for n in nodes]

    @contextmanager
    def query(self, statement: str, write: bool, **parameters: Any) -> Iterator[QueryResult]:
        """The server's message is passed on here, since it answers what the user typed."""
        mode = neo4j.WRITE_ACCESS if write else neo4j.READ_ACCESS
        try:
            with self._connection.session(default_access_mode=mode) as session:
                result = session.run(statement, parameters)
                yield list(result.keys()), (with_iso_times(record.data()) for record in result)
                result.consume()
        except exceptions.ClientError as error:
            if (error.code or "").endswith("AccessMode"):
                raise ProjectError("the statement would change the graph; add --write to allow that") from None
            raise ProjectError(error.message) from None
        except exceptions.Neo4jError as error:
            raise GraphfeedError(error.message) from None
        except exceptions.DriverError as error:
            raise translate(error) from None

    @contextmanager
    def reading(self) -> Iterator[NodeStore]:
        with self._connection.transaction() as transaction:
            yield NodeStore(transaction, self._schemas, self._teams)

    @contextmanager
    def editing(self) -> Iterator[_Editor]:
        with self._connection.transaction(_EDIT_SECONDS) as transaction:
            editor = _Editor(transaction, self._schemas, self._teams)
            editor.exclude_other_writers()
            yield editor


class _Editor(NodeStore):
    def delete_edge(self, edge: StoredEdge) -> None:
        """The statement also names the edge's ends, because Neo4j may have given its id to another edge."""
        source, target = (self.schemas.node_type(type_id_in(name)) for name in (edge.source, edge.target))
        match = f"MATCH (:{quote(source.label)})-[e:{quote(edge.type)}]->{pattern(target, '$key')}"
        self.run(f"{match} WHERE elementId(e) = $id DELETE e RETURN count(*)", key=key_in(edge.target), id=edge.id)

    def apply(self, changes: Changes) -> None:
        PlannedWrite(self, changes).carry_out()


def _name_in(node_type: NodeType, properties: Mapping[str, Any]) -> str | None:
    key = key_in_properties(node_type, properties)
    return None if key is None else node_name(node_type, key)


def _key_projection(node_type: NodeType) -> str:
    return "{" + ", ".join(f".{quote(name)}" for name in stored_node_type(node_type).key_names) + "}"


def _edge_properties(properties: Mapping[str, Any]) -> dict[str, Any]:
    return python_properties({name: value for name, value in properties.items() if name not in (SIGNATURE, RECORD)})
