"""A folder of catalogue CSV files as a source. Their rows become entries, one batch at a time."""

import logging
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from graphfeed.catalog.entries import Edge, options_of
from graphfeed.catalog.ids import IdRegistry, collision, hashed_id, make_id
from graphfeed.catalog.layout import COLUMNS, SHEETS, VALUE, Level, Sheet
from graphfeed.config.base import Model, Name
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.formats.csv.reader import Csv, _Header
from graphfeed.records.batches import Batch, Position, Read, part
from graphfeed.sources.files import FileSource
from graphfeed.util.spreadsheets import unguard

log = logging.getLogger(__name__)

ByColumn = dict[str, Sequence[Any]]

_SHEET_BY_FILE = {sheet.file: sheet for sheet in SHEETS}


class _Options(Model):
    folder: Name


class Folder(FileSource):
    """Produces the records of every file but column_info.csv, which it reads only to learn which columns exist."""

    _read = SHEETS
    _produced = [sheet for sheet in SHEETS if sheet is not COLUMNS]

    def __init__(self, producer: Producer, folder: Path, where: str, stop: threading.Event) -> None:
        files = {"file": options_of(producer, _Options).folder, "format": "csv", "fields": {}, "delete_missing": True}
        super().__init__(producer.model_copy(update=files), folder, where, stop)
        self._producer = producer

    def read(self, position: Position | None) -> Read:
        self._format: Any = _SheetReader(self._producer, self._where, self._produced)
        return super().read(position)

    def _names(self, ever_matched: bool) -> list[str]:
        hint = f"check CATALOG_DIR, or `folder` in {self._where}"
        try:
            present = {name.lower(): name for name in sorted(os.listdir(self._folder / self._pattern))}
        except OSError as error:
            raise SourceError(f"{self._pattern}: cannot list the folder: {error.strerror}; {hint}") from None
        if not any(sheet.file in present for sheet in SHEETS):
            raise SourceError(f"{self._pattern}: no file of a catalogue, such as {COLUMNS.file}, is there; {hint}")
        return [os.path.join(self._pattern, present[sheet.file]) for sheet in self._read if sheet.file in present]


class Columns(Folder):
    """The columns are most of a catalogue, so they have their own producer, which has a YAML mapping."""

    _read = _produced = [COLUMNS]


class _SheetCsv(Csv):
    """Most of a sheet's columns are optional, so it warns of an unknown column, and not of a missing one."""

    def __init__(self, producer: Producer, where: str, reads_all_columns: bool) -> None:
        super().__init__(producer, where)
        self._reads_all_columns = reads_all_columns

    def batch(self, records: list[Any], origin: str) -> Batch:
        """Removes the apostrophe that `export` puts before text that looks like a formula."""
        batch = super().batch(records, origin)
        batch.rows = [[unguard(cell) if cell else cell for cell in row] for row in batch.rows]
        return batch

    def _warn_of_absent(self, header: _Header, name: str) -> None:
        used = set(map(header.index, self._wanted))
        unused = [str(index + 1) for index, cell in enumerate(header.cells) if cell.strip() and index not in used]
        if unused and self._reads_all_columns:
            log.warning("%s: column %s is not read; the known ones are %s", name, ", ".join(unused), self._wanted)


class _SheetReader:
    """The format for one read of a folder. Files that are not in `produced` only tell it which nodes exist."""

    def __init__(self, producer: Producer, where: str, produced: list[Sheet]) -> None:
        self._producer, self._where, self._produced = producer, where, produced
        self._ids: defaultdict[str, IdRegistry] = defaultdict(IdRegistry)
        self._roots: defaultdict[str, set[str]] = defaultdict(set)

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        sheet = _SHEET_BY_FILE[os.path.basename(name).lower()]
        is_produced = sheet in self._produced
        header = sheet.columns() if is_produced else sheet.id_columns()
        definition = self._producer.model_dump(include={"encoding", "delimiter", "quoting"})
        definition |= {"file": name, "key": sheet.required(), "fields": dict.fromkeys(header)}
        dropped: list[int | str] = []
        for batch in _SheetCsv(Producer.model_validate(definition), self._where, is_produced).stream(file, name):
            cells: ByColumn = dict(zip(header, zip(*batch.rows, strict=True), strict=True))
            targets = _row_ids(sheet.target, cells)
            keys = self._register(sheet.node, cells, targets, batch) if sheet.node else None
            if not is_produced:
                continue
            sources = _row_ids(sheet.source, cells)
            fields = _entry_fields(sheet, cells, sources, targets, keys)
            _reject_blank_rows(sheet, cells, fields["id"], batch)
            nulls = [None] * len(batch.rows)
            batch.rows = list(zip(*(fields.get(field, nulls) for field in self._producer.fields), strict=True))
            if sheet.node in (None, VALUE):
                dangling = self._unlisted(sheet.source, sources) | self._unlisted(sheet.target, targets)
                dangling.difference_update(batch.broken)
                dropped += [batch.marks[index] for index in sorted(dangling)]
                batch = _without_rows(batch, dangling)
            yield batch
        if dropped:
            cause = "names a node that the catalogue does not list"
            log.warning("%s:%s: the row %s, so it is left out (%d such in all)", name, dropped[0], cause, len(dropped))

    def _register(self, level: Level, cells: ByColumn, ids: list[Any], batch: Batch) -> list[Any]:
        """Returns the records' keys, and rejects each row whose id an earlier row has taken."""
        registry, keys = self._ids[level.label], list(ids)
        self._roots[level.label].update(map(_root, filter(None, ids)))
        all_names = zip(*(cells[column] for column in level.key_columns()), strict=True)
        for index, (id, names, line) in enumerate(zip(ids, all_names, batch.marks, strict=True)):
            if id and (earlier := registry.register(id, names, line)):
                keys[index], reason = collision(id, names, f"line {earlier}")
                batch.broken.setdefault(index, f"{reason}, or give it a {level.id_column} of its own")
        return keys

    def _unlisted(self, level: Level | None, ids: list[Any]) -> set[int]:
        """The indexes of the ids that no file lists. Those in another database may come from another connector."""
        assert level is not None
        registry, roots = self._ids[level.label], self._roots[level.label]
        return {index for index, id in enumerate(ids) if id and id not in registry and _root(id) in roots}


def _root(id: str) -> str:
    """The part of an id that names its database or glossary."""
    return id[: id.find(".") + 1]


def _row_ids(level: Level | None, cells: ByColumn) -> list[Any]:
    """Each row's id for a level: the one in its id column, or else one made from its names, or else None."""
    if level is None:
        return []
    ids = list(cells[level.id_column])
    for index, names in enumerate(zip(*(cells[column] for column in level.name_columns()), strict=True)):
        if not ids[index] and all(names):
            ids[index] = hashed_id(make_id(*names[:-1]), names[-1]) if level is VALUE else make_id(*names)
    return ids


def _entry_fields(sheet: Sheet, cells: ByColumn, sources: list[Any], targets: list[Any], keys: Any) -> ByColumn:
    """The fields of the rows' entries. `keys` is None for a file of edges."""
    fields: ByColumn = {}
    for column, name in sheet.properties.items():
        values = cells[column]
        if name in ("platform", "service"):
            values = [value.upper() if value else value for value in values]
        if name in fields:  # Two columns give this property. The later one wins where it is filled in.
            values = [value or earlier for value, earlier in zip(values, fields[name], strict=True)]
        fields[name] = values
    edges: list[Edge | None] = [None] * len(targets)
    if sheet is COLUMNS:
        fields["table_id"] = sources
    elif sheet.source and sheet.target:
        type, from_label, to_label = sheet.edge, sheet.source.label, sheet.target.label
        ends = zip(sources, targets, fields.get("criteria") or [None] * len(targets), strict=True)
        edges = [Edge(type, from_label, a, to_label, b, criteria) if a and b else None for a, b, criteria in ends]
    fields["kind"] = [sheet.node.label if sheet.node else sheet.edge] * len(edges)
    fields["id"] = keys or [edge.id if edge else None for edge in edges]
    fields["edges"] = [[tuple(edge)] if edge else [] for edge in edges]
    return fields


def _reject_blank_rows(sheet: Sheet, cells: ByColumn, keys: Sequence[Any], batch: Batch) -> None:
    """Every row needs a key, and a node's row also needs its first property."""
    required = sheet.required()
    for index, key in enumerate(keys):
        if not key or (sheet.node and not cells[required[-1]][index]):
            blank = [column for column in required if not cells[column][index]]
            batch.broken.setdefault(index, f'the cell under "{blank[-1]}" is blank; fill it in, or remove the row')


def _without_rows(batch: Batch, indexes: set[int]) -> Batch:
    kept = part(batch, [index for index in range(len(batch.rows)) if index not in indexes])
    kept.unterminated = batch.unterminated and len(batch.rows) - 1 not in indexes
    return kept
