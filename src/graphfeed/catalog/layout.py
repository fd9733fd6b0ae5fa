"""The 14 files of a catalogue, and what each row of them names."""

from typing import NamedTuple


class Level(NamedTuple):
    """One level of the hierarchy, such as schemas: its label, and the columns that identify a node of it."""

    label: str
    id_column: str
    name_column: str | None
    parent: Level | None = None
    edge: str = ""
    """The type of the edge from the parent."""

    def chain(self) -> list[Level]:
        """The levels from the top of the hierarchy down to this one."""
        return [*(self.parent.chain() if self.parent else ()), self]

    def name_columns(self) -> list[str]:
        return [level.name_column for level in self.chain() if level.name_column]

    def key_columns(self) -> list[str]:
        return self.name_columns() or [self.id_column]

    def prefixed(self, prefix: str) -> Level:
        parent = self.parent.prefixed(prefix) if self.parent else None
        return Level(self.label, prefix + self.id_column, f"{prefix}{self.name_column}", parent, self.edge)


DATABASE = Level("Database", "database_id", "database_name")
SCHEMA = Level("Schema", "schema_id", "schema_name", DATABASE, "HAS_SCHEMA")
TABLE = Level("Table", "table_id", "table_name", SCHEMA, "HAS_TABLE")
COLUMN = Level("Column", "column_id", "column_name", TABLE, "HAS_COLUMN")
VALUE = Level("Value", "value_id", "value", COLUMN, "HAS_VALUE")
GLOSSARY = Level("Glossary", "glossary_id", "glossary_name")
CATEGORY = Level("Category", "category_id", "category_name", GLOSSARY, "HAS_CATEGORY")
TERM = Level("BusinessTerm", "business_term_id", "term_name", CATEGORY, "HAS_BUSINESS_TERM")
QUERY = Level("Query", "query_id", None)


class Sheet(NamedTuple):
    """A file of nodes, each with the edge from its parent, or a file of edges."""

    file: str
    node: Level | None
    properties: dict[str, str]
    """The property that each column gives. In a file of nodes, the first column is required."""
    edge: str = ""
    source: Level | None = None
    target: Level | None = None

    def levels(self) -> list[Level]:
        return [level for level in (self.source, self.target) if level]

    def required(self) -> list[str]:
        """The columns that the header must have."""
        if self.node:
            return [*self.node.key_columns(), next(iter(self.properties))]
        return [column for level in self.levels() for column in level.key_columns()]

    def id_columns(self) -> list[str]:
        """The columns that are enough to learn which nodes the file lists."""
        return list(dict.fromkeys([*self.required(), *([self.node.id_column] if self.node else [])]))

    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.required(), *self.properties, *(each.id_column for each in self.levels())]))


def _nodes(file: str, level: Level, *same: str, **renamed: str) -> Sheet:
    """The columns in `same` give properties of the same name, and those in `renamed` give the property named."""
    name = {level.name_column: "name"} if level.name_column and level is not VALUE else {}
    return Sheet(file, level, name | renamed | {column: column for column in same}, level.edge, level.parent, level)


_COLUMN_FACTS = ("is_primary_key", "is_foreign_key", "description")
_SOURCE, _TARGET = COLUMN.prefixed("source_"), COLUMN.prefixed("target_")

COLUMNS = _nodes("column_info.csv", COLUMN, *_COLUMN_FACTS, data_type="type", is_nullable="nullable")
SHEETS = [
    _nodes("database_info.csv", DATABASE, "platform", "service", "description"),
    _nodes("schema_info.csv", SCHEMA, "description"),
    _nodes("table_info.csv", TABLE, "description"),
    COLUMNS,
    _nodes("glossary_info.csv", GLOSSARY, "name", "description"),
    _nodes("category_info.csv", CATEGORY, "name", "description"),
    _nodes("business_term_info.csv", TERM, "name", "description"),
    _nodes("query_info.csv", QUERY, "content", "description"),
    _nodes("value_info.csv", VALUE, "value"),
    Sheet("column_references_info.csv", None, {"criteria": "criteria"}, "REFERENCES", _SOURCE, _TARGET),
    Sheet("query_table_info.csv", None, {}, "USES_TABLE", QUERY, Level("Table", "table_id", None)),
    Sheet("query_column_info.csv", None, {}, "USES_COLUMN", QUERY, Level("Column", "column_id", None)),
    Sheet("table_term_info.csv", None, {}, "TAGGED_WITH", TABLE, TERM),
    Sheet("column_term_info.csv", None, {}, "TAGGED_WITH", COLUMN, TERM),
]
"""Each file comes after those that list the nodes it refers to."""
