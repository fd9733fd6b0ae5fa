"""The 14 files of a catalogue, and what each row of them names."""

from typing import NamedTuple


class Level(NamedTuple):
    """A label, and how a row names one of its nodes."""

    label: str
    id_column: str
    name_column: str | None
    parent: "Level | None" = None
    edge: str = ""
    """The type of the edge from the parent."""

    def chain(self) -> list["Level"]:
        """From the top down to this level."""
        return [*(self.parent.chain() if self.parent else ()), self]

    def name_columns(self) -> list[str]:
        return [level.name_column for level in self.chain() if level.name_column]

    def prefixed(self, prefix: str) -> "Level":
        parent = self.parent and self.parent.prefixed(prefix)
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
    """By column. The first of a node's is required."""
    edge: str = ""
    source: Level | None = None
    target: Level | None = None

    def levels(self) -> list[Level]:
        return [level for level in (self.source, self.target) if level]

    def required(self) -> list[str]:
        """The columns that the header must have."""
        named = [self.node] if self.node else self.levels()
        columns = [column for level in named for column in level.name_columns() or [level.id_column]]
        return columns + [column for column in self.properties if self.node][:1]

    def id_columns(self) -> list[str]:
        """The columns that are enough to learn which nodes the file lists."""
        return list(dict.fromkeys([*self.required(), *([self.node.id_column] if self.node else [])]))

    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.required(), *self.properties, *(each.id_column for each in self.levels())]))


def _nodes(file: str, level: Level, properties: dict[str, str]) -> Sheet:
    return Sheet(file, level, properties, level.edge, level.parent, level)


def _named(file: str, level: Level, *same: str, **renamed: str) -> Sheet:
    first = {str(level.name_column): "name"}
    return _nodes(file, level, first | renamed | {name: name for name in (*same, "description")})


def _by_id(level: Level) -> Level:
    return Level(level.label, level.id_column, None)


COLUMNS = _named(
    "column_info.csv", COLUMN, "is_primary_key", "is_foreign_key", data_type="type", is_nullable="nullable"
)
SHEETS = [
    _named("database_info.csv", DATABASE, "platform", "service"),
    _named("schema_info.csv", SCHEMA),
    _named("table_info.csv", TABLE),
    COLUMNS,
    _named("glossary_info.csv", GLOSSARY, name="name"),
    _named("category_info.csv", CATEGORY, name="name"),
    _named("business_term_info.csv", TERM, name="name"),
    _nodes("query_info.csv", QUERY, {"content": "content", "description": "description"}),
    _nodes("value_info.csv", VALUE, {"value": "value"}),
    Sheet(
        "column_references_info.csv",
        None,
        {"criteria": "criteria"},
        "REFERENCES",
        COLUMN.prefixed("source_"),
        COLUMN.prefixed("target_"),
    ),
    Sheet("query_table_info.csv", None, {}, "USES_TABLE", QUERY, _by_id(TABLE)),
    Sheet("query_column_info.csv", None, {}, "USES_COLUMN", QUERY, _by_id(COLUMN)),
    Sheet("table_term_info.csv", None, {}, "TAGGED_WITH", TABLE, TERM),
    Sheet("column_term_info.csv", None, {}, "TAGGED_WITH", COLUMN, TERM),
]
"""Each file comes after those that list the nodes it refers to."""
