"""CSV and other delimited text. The delimiter and the header are found by looking for the producer's columns."""

import csv
import functools
import io
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from graphfeed import limits
from graphfeed.config.base import ConfigError, Location
from graphfeed.config.contract import NUMBER_TYPES, Field
from graphfeed.config.producer import Producer
from graphfeed.errors import ProjectError, SourceError
from graphfeed.formats.csv.ambiguity import DecimalMarks, rows_of_totals, swallows_rows
from graphfeed.formats.text import CHUNK, TextDecoder, too_large
from graphfeed.records.batches import Batch, Row
from graphfeed.records.sizes import BATCH_ROWS
from graphfeed.records.values import AMBIGUOUS_DOT

log = logging.getLogger(__name__)

_BATCH_CHARS = 4 * CHUNK
_MARKUP = re.compile(r"\s*<(?:!doctype|!--|\?xml|(?:html|head|body|div|h1|title|meta|script)[\s>])", re.IGNORECASE)


def _normalize(heading: str) -> str:
    return re.sub(r"[\s_\ufeff-]+", "", heading.casefold())


def _scalar_fields(fields: dict[str, Field], at: Location = ()) -> Iterator[tuple[str, str, Field]]:
    """Yield each field that reads one column, at any depth, with its dotted name and that column."""
    for name, field in fields.items():
        if field.markup or (field.fields and field.many):
            raise ConfigError("a CSV cell holds no markup and no list of objects; see `split`", *at, "fields", name)
        if not field.fields:
            yield name, field.path or name, field
        for inner_name, column, inner in _scalar_fields(field.fields or {}, (*at, "fields", name)):
            yield f"{name}.{inner_name}", column, inner


def _columns(fields: dict[str, Field]) -> list[str]:
    return [column for _, column, _ in _scalar_fields(fields)]


class _Header:
    def __init__(self, cells: list[str], place: str, decimal_marks: DecimalMarks) -> None:
        self.cells, self._place, self.decimal_marks = cells, place, decimal_marks
        self.headings = {bom + cell for cell in cells if cell for bom in ("", "\ufeff")}
        self._names = set(map(_normalize, cells)) - {""}
        self.width = max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)
        self._indexes: dict[str, int | None] = {}

    def is_like(self, cells: list[str], required: list[str]) -> bool:
        """Whether a row is the header of another export in the same file, perhaps with its columns in another order."""
        names = set(map(_normalize, cells))
        return names.issuperset(map(_normalize, required)) and 2 * len(names & self._names) > len(self._names)

    def index(self, column: str) -> int | None:
        """Find a column by its exact heading, or else ignoring case, spaces, _ and -."""
        if column not in self._indexes:
            found = [index for index, cell in enumerate(self.cells) if cell.strip() == column]
            found = found or [index for index, cell in enumerate(self.cells) if _normalize(cell) == _normalize(column)]
            if len(found) > 1:
                raise SourceError(f'{self._place}: {len(found)} columns are named "{column}"; rename all but one')
            self._indexes[column] = found[0] if found else None
        return self._indexes[column]


_Record = tuple[_Header, list[str], int, str]
"""A row's header, cells, first line, and reason for rejection or "". It may have fewer cells than its header."""


class _Table(NamedTuple):
    """A CSV response as a `Document`. It has nothing but records."""

    rows: list[_Record]

    def value(self, path: str) -> Any:
        return None

    def records(self, path: str | None) -> list[Any]:
        return self.rows


class _Input:
    """The lines of one file, counted as the csv module pulls them."""

    def __init__(self, chunks: Iterator[list[str]], name: str) -> None:
        self.name = name
        self.lines = chain.from_iterable(self._count(chunks))
        self.pending = 0
        """The characters read since the last batch."""
        self.unterminated_line = 0
        """The number of the last line, once it is read and if it has no line break."""

    def _count(self, chunks: Iterator[list[str]]) -> Iterator[list[str]]:
        count = 0
        for lines in chunks:
            if self.pending > limits.PARSE_BYTES + 5 * CHUNK:
                raise too_large(self.name, "one row, or a quote that is never closed,")
            self.pending += sum(map(len, lines))
            count += len(lines)
            if not lines[-1].endswith("\n"):
                self.unterminated_line = count
            yield lines

    def read_head(self) -> list[str]:
        """Read the lines among which the header must be."""
        head = []
        for line in islice(self.lines, limits.CSV_HEADER_ROWS):
            head.append(line)
            if self.pending > _BATCH_CHARS:
                break
        return head


def _rows(fields: dict[str, Field], column: Callable[[str], list[str | None]]) -> list[Row]:
    columns: list[Sequence[Any]] = []
    for name, field in fields.items():
        if field.fields:
            columns.append([row if any(row) else None for row in _rows(field.fields, column)])
        elif field.many:
            columns.append([[cell] if cell else [] for cell in column(field.path or name)])
        else:
            columns.append(column(field.path or name))
    return list(zip(*columns, strict=True))


class Csv:
    def __init__(self, producer: Producer, where: str, folder: Path = Path()) -> None:
        if producer.records:
            raise ConfigError("each row of a CSV is a record; remove `records`", "records")
        self._fields, self._where = producer.fields, where
        self._text = TextDecoder(producer.encoding, where)
        self._delimiters = producer.delimiter or ",;\t|"
        self._quoting = producer.quoting
        self._key_columns = _columns({n: f for n, f in self._fields.items() if n in producer.key})
        self._wanted = _columns(self._fields)
        self._required = _columns({n: f for n, f in self._fields.items() if f.required or n in producer.key})
        self._unmarked_numbers = {
            name: column
            for name, column, field in _scalar_fields(self._fields)
            if field.type in NUMBER_TYPES and field.decimal_mark is None
        }
        self._warned: set[str] = set()
        csv.field_size_limit(max(csv.field_size_limit(), limits.PARSE_BYTES))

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
        header, cells, _, _ = record
        index = header.index(path)
        return None if index is None or index >= len(cells) else cells[index].strip() or None

    def fold(self, record: Any, name: str, children: list[Any]) -> None:
        raise ProjectError(f"{self._where}: a CSV row cannot hold the records of a child request; use JSON or XML")

    def batch(self, records: list[Any], origin: str) -> Batch:
        if not records:
            return Batch(origin=origin)
        header, table = records[0][0], [record[1] for record in records]

        @functools.cache
        def column(path: str) -> list[str | None]:
            # Without a call for each cell, a wide file is read in 30% less time.
            if header is records[-1][0]:
                index = header.index(path)
                if index is None:
                    return [None] * len(table)
                with suppress(IndexError):
                    return [cells[index].strip() or None for cells in table]
            return [self.lookup(record, path) for record in records]

        broken = {index: record[3] for index, record in enumerate(records) if record[3]}
        for index in rows_of_totals(column(self._key_columns[0]), table):
            why = "the row looks like totals; remove it, or fill in its empty cells if it is a record"
            broken.setdefault(index, why)
        for name, path in self._unmarked_numbers.items():
            for index in header.decimal_marks.ambiguous(path, column(path), table):
                broken.setdefault(index, f'field "{name}": {AMBIGUOUS_DOT}')
        return Batch(_rows(self._fields, column), origin, range(1, len(records) + 1), broken)

    def _reader(self, lines: Iterable[str], delimiter: str, strict: bool) -> Any:
        quoting: Any = csv.QUOTE_NONE if self._quoting is False else csv.QUOTE_MINIMAL
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict, quoting=quoting)

    def _find_header(self, head: list[str], name: str) -> tuple[str, int]:
        """Return the delimiter, and the number of lines above the first row that best matches the wanted columns."""
        if not head:
            raise SourceError(f"{name}: it is empty, without even a header; get the whole file")
        if _MARKUP.match("".join(head)):
            raise SourceError(f"{name}: this is a web page or XML, and not CSV; check the source in {self._where}")
        wanted, required = set(map(_normalize, self._wanted)), set(map(_normalize, self._required))
        # A score is: whether a row has all required columns, how many wanted ones it has, and whether it has several.
        best, found = (False, 0, False), ("", 0)
        for above, line in enumerate(head):
            # An odd number of quotes means that a heading may go on in the next lines.
            lines = head[above : above + 10] if line.count('"') % 2 else [line]
            for delimiter in self._delimiters:
                cells = next(self._reader((text[:_BATCH_CHARS] for text in lines), delimiter, strict=False))
                names = set(map(_normalize, cells)) - {""}
                score = (required <= names, len(wanted & names), len(names) > 1)
                if score > best and wanted & names:
                    best, found = score, (delimiter, above)
            if best == (True, len(wanted), True):
                break
        if not best[0]:
            hint = f"check the fields' paths, `delimiter:` and `encoding:` in {self._where}"
            columns = ", ".join(f'"{column}"' for column in self._required)
            raise SourceError(f"{name}: no header naming {columns} is in the first {len(head)} lines; {hint}")
        return found

    def _records(self, file: BinaryIO, name: str) -> Iterator[tuple[list[_Record], bool]]:
        """Yield lists of records that share a header, each with whether its last record lacks a line break."""
        source = _Input(self._text.lines(file, name), name)
        head = source.read_head()
        delimiter, above = self._find_header(head, name)
        reader = self._reader(chain(head[above:], source.lines), delimiter, strict=True)
        spaced, required = f"{delimiter} " in head[above], self._required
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
                # Looking at one or two cells nearly always rules out a blank row and a header, which keeps this quick.
                if not cells or not (cells[0].strip() or "".join(cells).strip()) or cells == header.cells:
                    pass
                elif (cells[0] in header.headings or cells[-1] in header.headings) and header.is_like(cells, required):
                    header = _Header(cells, f"{name}:{line}", header.decimal_marks)
                    self._warn_of_absent(header, name)
                    if records:
                        yield records, False
                        records, source.pending = [], 0
                else:
                    fault, unterminated = "", last_line == source.unterminated_line
                    if len(cells) != header.width:
                        fault = self._check_width(cells, header, delimiter, source, line, last_line)
                    records.append((header, cells, line, fault))
                if len(records) == BATCH_ROWS or source.pending > _BATCH_CHARS:
                    yield records, unterminated
                    records, source.pending = [], 0
                line = last_line + 1
        except csv.Error as error:
            if "limit" in str(error):  # The csv module has one type for all its errors.
                raise too_large(f"{name}:{line}", "one cell") from None
            why = "a quoted cell is not closed, or has text after its closing quote"
            hint = f'write a quote inside a cell as "", or set `quoting: false` in {self._where} if no cell is quoted'
            raise SourceError(f"{name}:{line}: {why}; get the whole file, {hint}") from None
        yield records, unterminated

    def _check_width(
        self, cells: list[str], header: _Header, delimiter: str, source: _Input, line: int, last_line: int
    ) -> str:
        """Return why a row with too few or too many cells is rejected, or "". Raise if the whole file is suspect."""
        if len(cells) < header.width:
            if last_line == source.unterminated_line:
                raise SourceError(f"{source.name}:{line}: the file ends inside a row; get the whole file")
            if delimiter == "\t" and self._quoting is None and "\t" in "".join(cells):
                raise self._stray_quote(source.name, line, last_line)
            if len(cells) == 1 and header.width > 2:
                return "the line has no delimiter, like a note under the table; remove it"
        elif "".join(cells[len(header.cells) :]).strip():
            return "the row has more cells than the header; quote each cell that holds the delimiter"
        return ""

    def _stray_quote(self, name: str, line: int, last_line: int) -> SourceError:
        why = f"a quote opens a cell that runs to line {last_line}, over what look like other cells"
        hint = "set `quoting: false` if quotes are plain text, or `quoting: true` if that is one cell"
        return SourceError(f"{name}:{line}: {why}; in {self._where}, {hint}")

    def _warn_of_absent(self, header: _Header, name: str) -> None:
        for column in self._wanted:
            if header.index(column) is None and column not in self._warned:
                self._warned.add(column)
                log.warning('%s has no column "%s", so that field is null; check %s', name, column, self._where)
