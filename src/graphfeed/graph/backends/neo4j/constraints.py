"""Creates the constraints on the keys of a mapping's labels, before its first write."""

import logging
from collections.abc import Iterable

from graphfeed.errors import BadRecord, GraphfeedError, ServerError
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import properties_of, quote, stored_node_type
from graphfeed.graph.backends.neo4j.errors import SchemaError
from graphfeed.graph.model.schema import TEAM, Column, NodeType
from graphfeed.util.hashing import fingerprint

log = logging.getLogger(__name__)


def _constraint(node_type: NodeType) -> str:
    return f"graphfeed_key_{fingerprint(node_type.label, node_type.key_names)}"


class KeyConstraints:
    """The graph's uniqueness constraints. When two writers create the same node, these make one of them fail."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._read()

    def constrained(self, node_types: Iterable[NodeType]) -> set[NodeType]:
        unique = {(each.label, _names(each)) for each in self._found.values()}
        return {each for each in node_types if (each.label, _names(stored_node_type(each))) in unique}

    def ensure(self, node_types: Iterable[NodeType]) -> None:
        wanted = set(node_types)
        for node_type in sorted(wanted - self.constrained(wanted), key=_constraint):
            self._create(stored_node_type(node_type))
            self._found[_constraint(stored_node_type(node_type))] = stored_node_type(node_type)
        if TEAM in wanted and _constraint(TEAM) in self._found:
            # Format 1 had one team of each name for all projects.
            self.drop(TEAM)

    def drop(self, node_type: NodeType) -> None:
        self._connection.ask(f"DROP CONSTRAINT {quote(_constraint(node_type))} IF EXISTS")
        self._found.pop(_constraint(node_type), None)

    def drop_unused_narrower(self, node_types: Iterable[NodeType]) -> None:
        """An emptied graph keeps its constraints, and one on a part of the current key would refuse good nodes."""
        for node_type in node_types:
            for other in list(self._found.values()):
                narrower = other.label == node_type.label and _names(other) < _names(node_type)
                if narrower and not self._connection.ask(f"MATCH (n:{quote(node_type.label)}) RETURN 1 LIMIT 1"):
                    self.drop(other)

    def warn_of_others(self, node_types: Iterable[NodeType]) -> None:
        """A constraint outlives the mapping that made it, and still binds the label's nodes."""
        own = {_constraint(stored_node_type(node_type)): node_type.label for node_type in node_types}
        for name, other in self._found.items():
            if name.startswith("graphfeed_key_") and name not in own and other.label in own.values():
                hint = f"rename the label, or if nothing uses that key any more, DROP CONSTRAINT {quote(name)}"
                key = other.key_names
                log.warning("another mapping has keyed %s by %s, which must be unique too; %s", other.label, key, hint)

    def _read(self) -> None:
        self._found = {
            row["name"]: NodeType(row["labelsOrTypes"][0], tuple(map(Column, row["properties"])))
            for row in self._connection.ask("SHOW CONSTRAINTS")
            if row["entityType"] == "NODE" and ("UNIQUENESS" in row["type"] or "KEY" in row["type"])
        }

    def _create(self, node_type: NodeType) -> None:
        names = properties_of(node_type.key_names)
        statement = f"CREATE CONSTRAINT {quote(_constraint(node_type))} IF NOT EXISTS FOR (n:{quote(node_type.label)})"
        try:
            self._connection.ask(f"{statement} REQUIRE ({names}) IS UNIQUE")
        except GraphfeedError as error:
            self._read()
            if self.constrained([node_type]):
                return
            key = f"{node_type.label}({', '.join(node_type.key_names)})"
            title = error.title if isinstance(error, SchemaError) else None
            if title == "IndexAlreadyExists":
                message = f"a plain index on {key} is in the way of its unique key; drop that index"
                raise GraphfeedError(message) from None
            if title == "ConstraintCreationFailed" or isinstance(error, BadRecord):
                if _has_duplicates(self._connection, node_type):
                    raise GraphfeedError(f"the graph has two {key} with one key; merge or delete them") from None
                raise ServerError(f"Neo4j has not made the unique key {key} yet") from None
            raise


def _names(node_type: NodeType) -> frozenset[str]:
    return frozenset(node_type.key_names)


def _has_duplicates(connection: Connection, node_type: NodeType) -> bool:
    key = properties_of(node_type.key_names)
    statement = f"MATCH (n:{quote(node_type.label)}) WITH [{key}] AS key, count(*) AS nodes"
    return bool(connection.ask(f"{statement} WHERE nodes > 1 AND all(k IN key WHERE k IS NOT NULL) RETURN 1 LIMIT 1"))
