"""Turns the rows of a catalogue's files into entries, a batch at a time."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import Any, BinaryIO

from graphfeed.catalog.entries import Edge
from graphfeed.catalog.ids import Claims, collision, hashed_id, make_id
from graphfeed.catalog.layout import COLUMNS, SHEETS, VALUE, Level, Sheet
from graphfeed.config.producer import Producer
from graphfeed.formats.csv.reader import Csv, _Header
from graphfeed.records.batches import Batch
from graphfeed.util.spreadsheets import unguard

log = logging.getLogger(__name__)

Columns = dict[str, Sequence[Any]]

_BY_FILE = {sheet.file: sheet for sheet in SHEETS}
_UPPER_CASE = ("platform", "service")


class _SheetCsv(Csv):
    """Most of a sheet's columns are optional, so it is an unknown one that hints at a typo."""

    def __init__(self, producer: Producer, where: str, whole: bool) -> None:
        """`whole`: the producer's fields are all of the sheet's columns."""
        super().__init__(producer, where)
        self._whole = whole

    def batch(self, records: list[Any], origin: str) -> Batch:
        """`export` writes these files too, with an apostrophe before text that looks like a formula."""
        batch = super().batch(records, origin)
        if "'" in "".join(filter(None, chain.from_iterable(batch.rows))):
            batch.rows = [[cell and unguard(cell) for cell in row] for row in batch.rows]
        return batch

    def _warn_of_absent(self, header: _Header, name: str) -> None:
        used = set(map(header.index, self._wanted))
        unused = [str(index + 1) for index, cell in enumerate(header.cells) if cell.strip() and index not in used]
        if unused and self._whole:
            log.warning("%s: column %s is not read; the known ones are %s", name, ", ".join(unused), self._wanted)


class Sheets:
    """One read of a folder's files, in the order of SHEETS. Those not in `sent` only say which nodes exist."""

    def __init__(self, producer: Producer, where: str, sent: list[Sheet]) -> None:
        self._producer, self._where, self._sent = producer, where, sent
        self._claims: defaultdict[str, Claims] = defaultdict(Claims)
        self._roots: defaultdict[str, set[str]] = defaultdict(set)

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        sheet = _BY_FILE[os.path.basename(name).lower()]
        sent = sheet in self._sent
        header = sheet.columns() if sent else sheet.id_columns()
        text = self._producer.model_dump(include={"encoding", "delimiter", "quoting"})
        table = Producer.model_validate({"file": name, "key": sheet.required(), "fields": dict.fromkeys(header)} | text)
        skipped: list[int | str] = []
        for batch in _SheetCsv(table, self._where, whole=sent).stream(file, name):
            cells: Columns = dict(zip(header, zip(*batch.rows, strict=True), strict=True))
            targets = _ids(sheet.target, cells)
            keys = self._claim(sheet, cells, targets, batch) if sheet.node else None
            if not sent:
                continue
            sources = _ids(sheet.source, cells)
            entries = _entries(sheet, cells, sources, targets, keys, batch)
            nulls = [None] * len(batch.rows)
            batch.rows = list(zip(*(entries.get(field, nulls) for field in self._producer.fields), strict=True))
            if sheet.node in (None, VALUE):
                skipped += self._drop_dangling(sheet, sources, targets, batch)
            yield batch
        if skipped:
            cause = "names a node that the catalogue does not list"
            log.warning("%s:%s: the row %s, so it is left out (%d such in all)", name, skipped[0], cause, len(skipped))

    def _claim(self, sheet: Sheet, cells: Columns, ids: list[Any], batch: Batch) -> list[Any]:
        """The records' keys. Marks the rows whose id an earlier row has taken."""
        assert sheet.node is not None
        claims, keys = self._claims[sheet.node.label], list(ids)
        self._roots[sheet.node.label].update(map(_root, filter(None, ids)))
        names = zip(*(cells[column] for column in sheet.node.name_columns() or [sheet.node.id_column]), strict=True)
        for index, (id, named, line) in enumerate(zip(ids, names, batch.marks, strict=True)):
            if id and (earlier := claims.rival(id, named, line)):
                keys[index], reason = collision(id, named, f"line {earlier}")
                batch.broken.setdefault(index, f"{reason}, or give it a {sheet.node.id_column} of its own")
        return keys

    def _drop_dangling(self, sheet: Sheet, sources: list[Any], targets: list[Any], batch: Batch) -> list[int | str]:
        """Take out the rows that name a node which is not listed, though others of its database are. Gives their lines.

        A node of any other database may come from another connector, so its edge stays.
        """
        kept = [True] * len(batch.rows)
        for level, ids in ((sheet.source, sources), (sheet.target, targets)):
            assert level is not None
            claims, roots = self._claims[level.label], self._roots[level.label]
            for index, id in enumerate(ids):
                if id and id not in claims and _root(id) in roots and index not in batch.broken:
                    kept[index] = False
        lines = [line for line, keep in zip(batch.marks, kept, strict=True) if not keep]
        if lines:
            batch.unterminated &= kept[-1]
            indexes = enumerate(compress(range(len(kept)), kept))
            batch.broken = {new: batch.broken[old] for new, old in indexes if old in batch.broken}
            batch.rows, batch.marks = list(compress(batch.rows, kept)), list(compress(batch.marks, kept))
        return lines


def _root(id: str) -> str:
    return id[: id.find(".") + 1]


def _ids(level: Level | None, cells: Columns) -> list[Any]:
    """Each row's id for a level: the one it gives, or else the one that its names make. None if it has neither."""
    if level is None:
        return []
    given, columns = cells[level.id_column], [cells[column] for column in level.name_columns()]
    if not columns:
        return list(given)
    make = _value_id if level is VALUE else make_id
    return [
        id or (make(*names) if all(names) else None)
        for id, names in zip(given, zip(*columns, strict=True), strict=True)
    ]


def _value_id(*names: str) -> str:
    return hashed_id(make_id(*names[:-1]), names[-1])


def _entries(
    sheet: Sheet, cells: Columns, sources: list[Any], targets: list[Any], keys: list[Any] | None, batch: Batch
) -> Columns:
    """The fields of the rows' records. Marks the rows that lack a cell."""
    entries: Columns = {}
    for column, name in sheet.properties.items():
        values = [cell and cell.upper() for cell in cells[column]] if name in _UPPER_CASE else cells[column]
        entries[name] = [a or b for a, b in zip(values, entries[name], strict=True)] if name in entries else values
    edges: list[Edge | None] = [None] * len(targets)
    if sheet.source and sheet.target and sheet is not COLUMNS:
        kind, near, far = sheet.edge, sheet.source.label, sheet.target.label
        ends = zip(sources, targets, entries.get("criteria") or [None] * len(targets), strict=True)
        edges = [Edge(kind, near, a, far, b, criteria) if a and b else None for a, b, criteria in ends]
    keys = keys or [edge and edge.id for edge in edges]
    required = sheet.required()
    for index, (key, first) in enumerate(zip(keys, cells[required[-1]] if sheet.node else keys, strict=True)):
        if not (key and first):
            blank = [column for column in required if not cells[column][index]]
            batch.broken.setdefault(index, f'the cell under "{blank[-1]}" is blank; fill it in, or remove the row')
    kinds = [sheet.node.label if sheet.node else sheet.edge] * len(keys)
    return (
        entries
        | {"kind": kinds, "id": keys, "edges": [[tuple(edge)] if edge else [] for edge in edges]}
        | ({"table_id": sources} if sheet is COLUMNS else {})
    )
