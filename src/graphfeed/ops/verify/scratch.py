"""The temporary file in which `verify` keeps its copies of the topics and of the graph."""

import pickle
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from graphfeed.graph.model.inspection import StoredNode

_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA temp_store = FILE;
PRAGMA cache_size = -16000;
CREATE TABLE messages (source, name, type, rejected, sequence, data, PRIMARY KEY (source, name, type, rejected));
CREATE TABLE nodes (name PRIMARY KEY, data);
CREATE TABLE states (source, name, data);
CREATE TABLE edges (type, source, target, signature, data);
CREATE TABLE records (source, name, signature, compared, PRIMARY KEY (source, name));
CREATE INDEX by_name ON records (name);
CREATE INDEX by_signature ON records (signature);
CREATE TABLE expected_nodes (name, data);
CREATE TABLE expected_edges (type, source, target, signature, data);
CREATE TABLE setters (name, property, hash, required, data, PRIMARY KEY (name, property, hash, required));
CREATE TABLE reloads (good, consumer, topic, part, at, PRIMARY KEY (good, consumer, topic, part, at));
CREATE TABLE differences (round, identity, data, PRIMARY KEY (round, identity));
"""
_TABLES_OF_ONE_ROUND = ("nodes", "states", "edges", "records", "expected_nodes", "expected_edges", "setters")


class Scratch(sqlite3.Connection):
    """SQLite keeps a database without a name in a private file, and deletes that however the process ends."""

    def __init__(self) -> None:
        super().__init__("")
        self.executescript(_TABLES)

    def clear_round(self) -> None:
        for table in _TABLES_OF_ONE_ROUND:
            self.execute(f"DELETE FROM {table}")

    def add(self, table: str, *row: Any, conflict: str = "DO NOTHING") -> None:
        """The last value of a row is its `data`, which can be any object."""
        statement = f"INSERT INTO {table} VALUES ({'?, ' * (len(row) - 1)}?) ON CONFLICT {conflict}"
        self.execute(statement, (*row[:-1], pickle.dumps(row[-1])))

    def objects(self, statement: str, *parameters: Any) -> Iterator[Any]:
        return (pickle.loads(data) for (data,) in self.execute(statement, parameters))

    def node(self, name: str) -> StoredNode | None:
        return next(self.objects("SELECT data FROM nodes WHERE name = ?", name), None)

    def pairs(self, columns: str, left: str, right: str) -> Iterator[tuple[Sequence[Any], list[Any], list[Any]]]:
        """A full outer join: each value of `columns` in either table, with the objects that each table has for it."""
        sides = f"SELECT 0, data, {columns} FROM {left} UNION ALL SELECT 1, data, {columns} FROM {right}"
        for key, group in groupby(self.execute(f"{sides} ORDER BY {columns}"), lambda row: row[2:]):
            found: tuple[list[Any], list[Any]] = [], []
            for side, data, *_ in group:
                found[side].append(pickle.loads(data))
            yield key, *found
