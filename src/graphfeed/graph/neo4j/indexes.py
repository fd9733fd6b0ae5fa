"""The constraints and indexes that a mapping needs, online before the first write."""

import logging
from collections.abc import Iterable

from graphfeed.errors import BadRecord, GraphfeedError, ServerError
from graphfeed.graph.base import Layout
from graphfeed.graph.neo4j.connection import Connection
from graphfeed.graph.neo4j.cypher import quote, stored_kind
from graphfeed.graph.shapes import TEAM, Column, Kind
from graphfeed.hashing import fingerprint

log = logging.getLogger(__name__)


def text_index(project: str, label: str) -> str:
    return f"graphfeed_{project}_{label}_text"


def _constraint(kind: Kind) -> str:
    return f"graphfeed_key_{fingerprint(kind.label, [column.name for column in kind.key])}"


class Keys:
    """The uniqueness constraints, as read when this is made. They are what makes a race to create a node fail."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._read()

    def constrained(self, kinds: Iterable[Kind]) -> set[Kind]:
        unique = {(kind.label, _names(kind)) for kind in self._found.values()}
        return {kind for kind in kinds if (kind.label, _names(stored_kind(kind))) in unique}

    def ensure(self, kinds: Iterable[Kind]) -> None:
        wanted = set(kinds)
        for kind in sorted(wanted - self.constrained(wanted), key=_constraint):
            self._create(stored_kind(kind))
            self._found[_constraint(stored_kind(kind))] = stored_kind(kind)
        if TEAM in wanted and _constraint(TEAM) in self._found:
            # Format 1 had one team of each name for all projects.
            self.drop(TEAM)

    def drop(self, kind: Kind) -> None:
        self._connection.ask(f"DROP CONSTRAINT {quote(_constraint(kind))} IF EXISTS")
        self._found.pop(_constraint(kind), None)

    def drop_idle_narrower(self, kinds: Iterable[Kind]) -> None:
        """Emptying a graph leaves its constraints, and one of ours on part of today's key would refuse good nodes."""
        for kind in kinds:
            for other in list(self._found.values()):
                narrower = other.label == kind.label and _names(other) < _names(kind)
                if narrower and not self._connection.ask(f"MATCH (n:{quote(kind.label)}) RETURN 1 LIMIT 1"):
                    self.drop(other)

    def warn_of_others(self, kinds: Iterable[Kind]) -> None:
        """A constraint outlives the mapping that made it, and still binds the label's nodes."""
        own = {_constraint(stored_kind(kind)): kind.label for kind in kinds}
        for name, other in self._found.items():
            if name.startswith("graphfeed_key_") and name not in own and other.label in own.values():
                cure = f"rename the label, or if nothing uses that key any more, DROP CONSTRAINT {quote(name)}"
                key = [column.name for column in other.key]
                log.warning("another mapping has keyed %s by %s, which must be unique too; %s", other.label, key, cure)

    def _read(self) -> None:
        self._found = {
            row["name"]: Kind(row["labelsOrTypes"][0], tuple(map(Column, row["properties"])))
            for row in self._connection.ask("SHOW CONSTRAINTS")
            if row["entityType"] == "NODE" and ("UNIQUENESS" in row["type"] or "KEY" in row["type"])
        }

    def _create(self, kind: Kind) -> None:
        names = ", ".join(f"n.{quote(column.name)}" for column in kind.key)
        statement = f"CREATE CONSTRAINT {quote(_constraint(kind))} IF NOT EXISTS FOR (n:{quote(kind.label)})"
        try:
            self._connection.ask(f"{statement} REQUIRE ({names}) IS UNIQUE")
        except GraphfeedError as error:
            self._read()
            if self.constrained([kind]):
                return
            key = f"{kind.label}({', '.join(column.name for column in kind.key)})"
            if "IndexAlreadyExists" in str(error):
                raise GraphfeedError(
                    f"a plain index on {key} is in the way of its unique key; drop that index"
                ) from None
            if isinstance(error, BadRecord) or "ConstraintCreationFailed" in str(error):
                if _has_twins(self._connection, kind):
                    raise GraphfeedError(f"the graph has two {key} with one key; merge or delete them") from None
                raise ServerError(f"Neo4j has not made the unique key {key} yet") from None
            raise


def ensure_search(connection: Connection, layout: Layout) -> None:
    """The full-text and vector indexes. One of ours that no longer matches the mapping is made again."""
    if not (layout.text or layout.vectors):
        return
    rows = connection.ask("SHOW INDEXES YIELD name, type, labelsOrTypes, properties, options RETURN *")
    found = {row["name"]: row for row in rows}
    for label, properties in layout.text.items():
        name = text_index(layout.project, label)
        listed = ", ".join(f"n.{quote(each)}" for each in properties)
        if name not in found or found[name]["properties"] != properties:
            _replace(connection, name, name in found, "FULLTEXT", f"(n:{quote(label)}) ON EACH [{listed}]")
    for (label, vector), dimensions in layout.vectors.items():
        name = f"graphfeed_{label}_{vector}_vector"
        options = f"{{indexConfig: {{`vector.dimensions`: {dimensions:d}, `vector.similarity_function`: 'cosine'}}}}"
        if name not in found or found[name]["options"]["indexConfig"]["vector.dimensions"] != dimensions:
            _replace(
                connection, name, name in found, "VECTOR", f"(n:{quote(label)}) ON n.{quote(vector)} OPTIONS {options}"
            )


def _replace(connection: Connection, name: str, exists: bool, kind: str, target: str) -> None:
    if exists:
        connection.ask(f"DROP INDEX {quote(name)} IF EXISTS")
    try:
        connection.ask(f"CREATE {kind} INDEX {quote(name)} IF NOT EXISTS FOR {target}")
    except GraphfeedError as error:
        if "AlreadyExists" not in str(error):
            raise


def _names(kind: Kind) -> frozenset[str]:
    return frozenset(column.name for column in kind.key)


def _has_twins(connection: Connection, kind: Kind) -> bool:
    key = ", ".join(f"n.{quote(column.name)}" for column in kind.key)
    statement = f"MATCH (n:{quote(kind.label)}) WITH [{key}] AS key, count(*) AS nodes"
    return bool(connection.ask(f"{statement} WHERE nodes > 1 AND all(k IN key WHERE k IS NOT NULL) RETURN 1 LIMIT 1"))
