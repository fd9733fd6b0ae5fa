"""Delimited text. The header is the first row that best names the producer's columns."""

import csv
import functools
import io
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from graphfeed import limits
from graphfeed.config.base import ConfigError, Location
from graphfeed.config.contract import NUMBER_TYPES, Field
from graphfeed.config.producer import Producer
from graphfeed.errors import ProjectError, SourceError
from graphfeed.formats.csv.ambiguity import DecimalMarks, rows_of_totals, swallows_rows
from graphfeed.formats.text import CHUNK, Text, too_large
from graphfeed.records.batches import Batch, Row
from graphfeed.records.sizes import BATCH_ROWS
from graphfeed.records.values import AMBIGUOUS_DOT

log = logging.getLogger(__name__)

_MARKUP = re.compile(r"\s*<(?:!doctype|!--|\?xml|(?:html|head|body|div|h1|title|meta|script)[\s>])", re.IGNORECASE)


def _plain(name: str) -> str:
    return re.sub(r"[\s_\ufeff-]+", "", name.casefold())


def _columns(fields: dict[str, Field], at: Location = ()) -> Iterator[str]:
    for name, field in fields.items():
        if field.markup or (field.fields and field.many):
            raise ConfigError("a CSV cell holds no markup and no list of objects; see `split`", *at, "fields", name)
        yield from _columns(field.fields, (*at, "fields", name)) if field.fields else [field.path or name]


def _unmarked_numbers(fields: dict[str, Field]) -> Iterator[tuple[str, str]]:
    """The name and the column of each number field that has no `decimal_mark`."""
    for name, field in fields.items():
        if field.fields:
            yield from ((f"{name}.{inner}", column) for inner, column in _unmarked_numbers(field.fields))
        elif field.type in NUMBER_TYPES and field.decimal_mark is None:
            yield name, field.path or name


class _Header:
    def __init__(self, cells: list[str], place: str, marks: DecimalMarks) -> None:
        self.cells, self._place, self.marks = cells, place, marks
        self.headings = {start + cell for cell in cells if cell for start in ("", "\ufeff")}
        self._names = set(map(_plain, cells)) - {""}
        self.width = max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)
        self._known: dict[str, int | None] = {}

    def is_like(self, cells: list[str], needed: list[str]) -> bool:
        """Whether a row is the header of another export in the same file, perhaps with its columns in another order."""
        names = set(map(_plain, cells))
        return names.issuperset(map(_plain, needed)) and 2 * len(names & self._names) > len(self._names)

    def index(self, column: str) -> int | None:
        if column not in self._known:
            found = [index for index, cell in enumerate(self.cells) if cell.strip() == column]
            found = found or [index for index, cell in enumerate(self.cells) if _plain(cell) == _plain(column)]
            if len(found) > 1:
                raise SourceError(f'{self._place}: {len(found)} columns are named "{column}"; rename all but one')
            self._known[column] = found[0] if found else None
        return self._known[column]


_Record = tuple[_Header, list[str], int, str]
"""The header, the cells, the line, and what is wrong with it. A row may have fewer cells than the header."""


class _Table:
    def __init__(self, records: list[_Record]) -> None:
        self._records = records

    def value(self, path: str) -> Any:
        return None

    def records(self, path: str | None) -> list[Any]:
        return self._records


def _rows(fields: dict[str, Field], column: Callable[[str], list[str | None]]) -> list[Row]:
    columns: list[Sequence[Any]] = []
    for name, field in fields.items():
        if field.fields:
            columns.append([row if any(row) else None for row in _rows(field.fields, column)])
        else:
            cells = column(field.path or name)
            columns.append([[cell] if cell else [] for cell in cells] if field.many else cells)
    return list(zip(*columns, strict=True))


class Csv:
    def __init__(self, producer: Producer, where: str) -> None:
        if producer.records:
            raise ConfigError("each row of a CSV is a record; remove `records`", "records")
        self._fields, self._where = producer.fields, where
        self._text = Text(producer.encoding, where)
        self._delimiters = producer.delimiter or ",;\t|"
        self._quoting = producer.quoting
        self._key_columns = list(_columns({n: f for n, f in self._fields.items() if n in producer.key}))
        self._numbers = list(_unmarked_numbers(producer.fields))
        self._wanted = list(_columns(producer.fields))
        self._needed = list(_columns({n: f for n, f in self._fields.items() if f.required or n in producer.key}))
        self._warned: set[str] = set()
        csv.field_size_limit(max(csv.field_size_limit(), limits.PARSE_BYTES))

    def _reader(self, lines: Iterable[str], delimiter: str, strict: bool) -> Any:
        quoting: Any = csv.QUOTE_NONE if self._quoting is False else csv.QUOTE_MINIMAL
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict, quoting=quoting)

    def _find_header(self, head: list[str], name: str) -> tuple[str, int]:
        """The delimiter, and the number of lines above the header."""
        if not head:
            raise SourceError(f"{name}: it is empty, without even a header; get the whole file")
        if _MARKUP.match("".join(head)):
            raise SourceError(f"{name}: this is a web page or XML, and not CSV; check the source in {self._where}")
        wanted, needed = set(map(_plain, self._wanted)), set(map(_plain, self._needed))
        best, found = (False, 0, False), ("", 0)
        for above, line in enumerate(head):
            for delimiter in self._delimiters:
                # A heading may hold a line break.
                lines = head[above : above + 10] if line.count('"') % 2 else [line]
                cells = next(self._reader((text[: 4 * CHUNK] for text in lines), delimiter, strict=False))
                names = set(map(_plain, cells)) - {""}
                score = (needed <= names, len(wanted & names), len(names) > 1)
                if score > best and score[1]:
                    best, found = score, (delimiter, above)
            if best[1] == len(wanted) and best[2]:
                break
        if not best[0]:
            cure = f"check the fields' paths, `delimiter:` and `encoding:` in {self._where}"
            columns = ", ".join(f'"{column}"' for column in self._needed)
            raise SourceError(f"{name}: no header naming {columns} is in the first {len(head)} lines; {cure}")
        return found

    def _records(self, file: BinaryIO, name: str) -> Iterator[tuple[list[_Record], bool]]:
        """Batches of records, each with whether its last record ends the file without a line break."""
        size = count = open_line = 0

        def chunks() -> Iterator[list[str]]:
            nonlocal size, count, open_line
            for lines in self._text.lines(file, name):
                if size > limits.PARSE_BYTES + 5 * CHUNK:
                    raise too_large(name, "one row, or a quote that is never closed,")
                size, count = size + sum(map(len, lines)), count + len(lines)
                if not lines[-1].endswith("\n"):
                    open_line = count
                yield lines

        lines = chain.from_iterable(chunks())
        head = []
        for text in islice(lines, limits.CSV_HEADER_ROWS):
            head.append(text)
            if size > 4 * CHUNK:
                break
        delimiter, above = self._find_header(head, name)
        reader = self._reader(chain(head[above:], lines), delimiter, strict=True)
        spaced, needed = f"{delimiter} " in head[above], self._needed
        records: list[_Record] = []
        line, unterminated = above + 1, False
        try:
            header = _Header(next(reader), f"{name}:{line}", DecimalMarks(delimiter))
            self._warn_of_absent(header, name)
            line = above + reader.line_num + 1
            for cells in reader:
                last_line = above + reader.line_num
                if last_line > line and self._quoting is None and swallows_rows(cells, delimiter, header.width, spaced):
                    raise self._stray_quote(name, line, last_line)
                if not "".join(cells).strip() or cells == header.cells:
                    pass
                elif (cells[0] in header.headings or cells[-1] in header.headings) and header.is_like(cells, needed):
                    header = _Header(cells, f"{name}:{line}", header.marks)
                    self._warn_of_absent(header, name)
                    if records:
                        yield records, False
                        records, size = [], 0
                else:
                    fault, unterminated = "", last_line == open_line
                    if len(cells) < header.width:
                        if unterminated:
                            raise SourceError(f"{name}:{line}: the file ends inside a row; get the whole file")
                        if delimiter == "\t" and self._quoting is None and "\t" in "".join(cells):
                            raise self._stray_quote(name, line, last_line)
                        if len(cells) == 1 and header.width > 2:
                            fault = "the line has no delimiter, like a note under the table; remove it"
                    elif len(cells) > len(header.cells) and "".join(cells[len(header.cells) :]).strip():
                        fault = "the row has more cells than the header; quote each cell that holds the delimiter"
                    records.append((header, cells, line, fault))
                if len(records) == BATCH_ROWS or size > 4 * CHUNK:
                    yield records, unterminated
                    records, size = [], 0
                line = last_line + 1
        except csv.Error as error:
            if "limit" in str(error):
                raise too_large(f"{name}:{line}", "one cell") from None
            why = "a quoted cell is not closed, or has text after its closing quote"
            cure = f'write a quote inside a cell as "", or set `quoting: false` in {self._where} if no cell is quoted'
            raise SourceError(f"{name}:{line}: {why}; get the whole file, {cure}") from None
        yield records, unterminated

    def _stray_quote(self, name: str, line: int, last_line: int) -> SourceError:
        why = f"a quote opens a cell that runs to line {last_line}, over what look like other cells"
        cure = (
            f"in {self._where}, set `quoting: false` if quotes are plain text, or `quoting: true` if that is one cell"
        )
        return SourceError(f"{name}:{line}: {why}; {cure}")

    def _warn_of_absent(self, header: _Header, name: str) -> None:
        for column in self._wanted:
            if header.index(column) is None and column not in self._warned:
                self._warned.add(column)
                log.warning('%s has no column "%s", so that field is null; check %s', name, column, self._where)

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        for records, unterminated in self._records(file, name):
            if records:
                batch = self.batch(records, f"{name}:")
                batch.marks = [record[2] for record in records]
                batch.unterminated = unterminated
                batch.columns = {column: records[0][0].index(column) is not None for column in self._wanted}
                yield batch

    def parse(self, body: bytes, name: str) -> _Table:
        return _Table([record for records, _ in self._records(io.BytesIO(body), name) for record in records])

    def lookup(self, record: Any, path: str) -> Any:
        index = record[0].index(path)
        return None if index is None or index >= len(record[1]) else record[1][index].strip() or None

    def fold(self, record: Any, name: str, children: list[Any]) -> None:
        raise ProjectError(f"{self._where}: a CSV row cannot hold the records of a child request; use JSON or XML")

    def batch(self, records: list[Any], origin: str) -> Batch:
        @functools.cache
        def column(path: str) -> list[str | None]:
            if not records or records[0][0] is not records[-1][0]:
                return [self.lookup(record, path) for record in records]
            index = records[0][0].index(path)
            if index is None:
                return [None] * len(records)
            try:
                return [record[1][index].strip() or None for record in records]
            except IndexError:
                return [self.lookup(record, path) for record in records]

        broken = {index: record[3] for index, record in enumerate(records) if record[3]}
        for index in rows_of_totals(column(self._key_columns[0]), (record[1] for record in records)):
            broken.setdefault(
                index, "the row looks like totals; remove it, or fill in its empty cells if it is a record"
            )
        for name, path in self._numbers if records else ():
            for index in records[0][0].marks.ambiguous(path, column(path), (record[1] for record in records)):
                broken.setdefault(index, f'field "{name}": {AMBIGUOUS_DOT}')
        return Batch(_rows(self._fields, column), origin, range(1, len(records) + 1), broken)


def build(producer: Producer, folder: Path, where: str) -> Csv:
    return Csv(producer, where)
