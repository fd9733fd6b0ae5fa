"""Writes the graph's catalogue back to its 14 files."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from graphfeed.catalog.layout import GLOSSARY, SHEETS, VALUE, Level, Sheet
from graphfeed.graph.model.inspection import Inspector
from graphfeed.graph.model.names import key_in
from graphfeed.graph.model.schema import Column, NodeType
from graphfeed.ops.export import opened, write_csv


def keyed_by_id(label: str) -> NodeType:
    return NodeType(label, (Column("id"),))


def export_folder(graph: Inspector, folder: Path) -> int:
    """No file is replaced until all are written. Returns the number of rows."""
    catalog, count = _Catalog(graph), 0
    with ExitStack() as files:
        for sheet in SHEETS:
            file, columns = files.enter_context(opened(folder / sheet.file)), sheet.columns()
            count += write_csv(file, columns, ([row.get(name) for name in columns] for row in catalog.rows(sheet)))
            file.flush()
    return count


class _Catalog:
    """A row names its node's ancestors too, so the name and parent of each node are kept once they have been read."""

    def __init__(self, graph: Inspector) -> None:
        self._graph = graph
        self._names: dict[str, dict[Any, Any]] = {}
        self._parents: dict[str, dict[Any, Any]] = {}

    def rows(self, sheet: Sheet) -> Iterator[dict[str, Any]]:
        if sheet.node:
            for id, *values in self._graph.rows(sheet.node.label, ["id", *sheet.properties.values()], order_by="id"):
                # A node that is only a key has no row, because the edges to it create it again.
                if id is not None and values[0] is not None:
                    yield dict(zip(sheet.properties, values, strict=True)) | self._cells(sheet.node, id)
            return
        source, target = sheet.levels()
        for (start, end), criteria in sorted(self._edges(sheet.edge, source, target).items()):
            yield {"criteria": criteria} | self._cells(source, start) | self._cells(target, end)

    def _edges(self, type: str, source: Level, target: Level) -> dict[tuple[Any, Any], Any]:
        """The `criteria` of each edge, by the ids of its ends. Parallel edges count as one."""
        found: dict[tuple[Any, Any], Any] = {}
        for edge in self._graph.edges(type, keyed_by_id(source.label), keyed_by_id(target.label)):
            ends = key_in(edge.source), key_in(edge.target)
            found[ends] = max(filter(None, [found.get(ends), edge.properties.get("criteria")]), default=None)
        return found

    def _cells(self, level: Level, id: Any) -> dict[str, Any]:
        """The ids and names of a node and of its ancestors, by column."""
        cells, parent = {level.id_column: id}, None
        if level.parent:
            if level.label not in self._parents:
                self._parents[level.label] = {end: start for start, end in self._edges(level.edge, level.parent, level)}
            parent = self._parents[level.label].get(id)
            cells |= self._cells(level.parent, parent)
        if level.name_column:
            cells[level.name_column] = self._name(level, id, parent)
        return cells

    def _name(self, level: Level, id: Any, parent: Any) -> Any:
        """In a glossary, `name` is a display name. The name that the files use is left only in the id."""
        if level is GLOSSARY:
            return id
        if level.chain()[0] is GLOSSARY and parent is not None and id.startswith(f"{parent}."):
            return id.removeprefix(f"{parent}.")
        if level.label not in self._names:
            rows = self._graph.rows(level.label, ["id", "value" if level is VALUE else "name"])
            self._names[level.label] = {row[0]: row[1] for row in rows}
        return self._names[level.label].get(id)
