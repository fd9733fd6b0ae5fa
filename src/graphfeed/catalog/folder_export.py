"""Writes the graph's catalogue back to its 14 files."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from graphfeed.catalog.layout import GLOSSARY, SHEETS, VALUE, Level, Sheet
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.ops.export.labels import stream
from graphfeed.ops.export.output import opened, write_csv


def export_folder(connection: Connection, folder: Path) -> int:
    """No file is replaced until all are written. Returns the number of rows."""
    count = 0
    with ExitStack() as files:
        for sheet in SHEETS:
            file = files.enter_context(opened(folder / sheet.file))
            count += write_csv(file, sheet.columns(), (row for (row,) in stream(connection, _statement(sheet))))
            file.flush()
    return count


def _statement(sheet: Sheet) -> str:
    """A node that is only a key has no row: the edges to it bring it back."""
    if sheet.node:
        first = next(iter(sheet.properties.values()))
        lines = [f"MATCH (n:{sheet.node.label}) WHERE n.id IS NOT NULL AND n.{first} IS NOT NULL WITH n ORDER BY n.id"]
        ends = {"n": sheet.node}
    else:
        assert sheet.source is not None
        assert sheet.target is not None
        edge = f"(a:{sheet.source.label})-[e:{sheet.edge}]->(b:{sheet.target.label})"
        lines = [f"MATCH {edge} WITH a, b, {{criteria: max(e.criteria)}} AS n ORDER BY a.id, b.id"]
        ends = {"a": sheet.source, "b": sheet.target}
    cells = {column: f"n.{name}" for column, name in sheet.properties.items()}
    for variable, end in ends.items():
        for node, level in _upwards(variable, end):
            cells[level.id_column] = f"{node}.id"
            if level.name_column:
                cells[level.name_column] = _name(node, level)
            if level.parent:
                parent = f"head([(p:{level.parent.label})-[:{level.edge}]->({node}) | p])"
                lines.append(f"WITH *, {parent} AS {node}_")
    return "\n".join([*lines, f"RETURN [{', '.join(cells[column] for column in sheet.columns())}]"])


def _upwards(variable: str, end: Level) -> Iterator[tuple[str, Level]]:
    for height, level in enumerate(reversed(end.chain())):
        yield variable + "_" * height, level


def _name(node: str, level: Level) -> str:
    """In a glossary, `name` is what is shown, and the name that makes the id is left only in the id."""
    if level.chain()[0] is not GLOSSARY:
        return f"{node}.value" if level is VALUE else f"{node}.name"
    if level.parent is None:
        return f"{node}.id"
    rest = f"substring({node}.id, size({node}_.id) + 1)"
    return f"CASE WHEN {node}.id STARTS WITH {node}_.id + '.' THEN {rest} ELSE {node}.name END"
