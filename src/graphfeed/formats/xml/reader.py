"""Reads XML of any size.

parser.py builds a tree a chunk at a time, extractor.py takes the finished records out of it, and rows.py turns each
record into a row. For a large file splitter.py goes first, and leaves to the others whatever it cannot split.
"""

import copy
import re
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

from graphfeed import limits
from graphfeed.config.base import ConfigError
from graphfeed.config.contract import Field
from graphfeed.config.producer import Producer
from graphfeed.formats.text import read_chunks, too_large
from graphfeed.formats.xml.extractor import RecordExtractor, paths_of
from graphfeed.formats.xml.parser import Element, Parser
from graphfeed.formats.xml.rows import NAME, RowBuilder, local_name, without_literals
from graphfeed.formats.xml.splitter import RecordSplitter, Remainder, paths_stay_inside
from graphfeed.records.batches import Batch, Recall
from graphfeed.records.sizes import groups, size_of


def _names_outside(fields: dict[str, Field], outside: bool = False) -> Iterator[str]:
    """Yield the element names in the paths that can leave their record."""
    for name, field in fields.items():
        path = without_literals(field.path or name)
        leaves = outside or bool(re.search(r"\.\.|(^|[(\[,|=\s])/|(ancestor|parent|preceding)[\w-]*::", path))
        if leaves:
            yield from re.findall(NAME, re.sub(rf"@{NAME}", "", path))
        yield from _names_outside(field.fields or {}, leaves)


def _sized_batch(rows: list[tuple[list[Any], int]], origin: str, marks: Sequence[int]) -> Batch:
    why = f"the record's fields are over the limit of {limits.RECORD_BYTES // limits.MIB} MiB; read less of it"
    broken = {index: why for index, (_, size) in enumerate(rows) if size > limits.PARSE_BYTES}
    return Batch([row for row, _ in rows], origin, marks, broken)


class _Document:
    def __init__(self, xml: Xml, root: Element, name: str, where: str) -> None:
        self._xml, self._root, self._name, self._where = xml, root, name, where

    def value(self, path: str) -> Any:
        """The path may start with the root's name, as a records path does, or just below the root."""
        first, _, rest = path.removeprefix("/").partition("/")
        if rest and first.rpartition(":")[2] in ("*", local_name(self._root.tag)):
            path = f"./{rest}"
        return self._xml.lookup(self._root, path)

    def records(self, path: str | None) -> list[Any]:
        return RecordExtractor(paths_of(path), self._name, self._where).finished_records(self._root, complete=True)


class Xml:
    def __init__(self, producer: Producer, where: str, folder: Path) -> None:
        try:
            dtd = (folder / Path(producer.dtd).expanduser()).read_bytes() if producer.dtd else b""
        except OSError as error:
            hint = "name a local file, from the project's folder"
            raise ConfigError(f'cannot read the DTD "{producer.dtd}": {error.strerror}; {hint}', "dtd") from None
        if not all(prefix and uri for prefix, uri in producer.namespaces.items()):
            raise ConfigError("each namespace needs a prefix and a URI", "namespaces")
        self._where, self._namespaces = where, producer.namespaces
        self._is_key = [name in producer.key for name in producer.fields]
        self._parser = Parser(producer.encoding, dtd, where)
        self._paths = paths_of(producer.records)
        self._builder = RowBuilder(producer.fields, producer.namespaces)
        self._builder_lock = threading.Lock()  # Another thread may parse the records that the parse cache skipped.
        self._referenced = frozenset(_names_outside(producer.fields))
        self._can_split = len(self._paths) == 1 and paths_stay_inside(producer.fields)
        self._lookups: dict[str, RowBuilder] = {}

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        return self.stream_cached(file, name, None)

    def stream_cached(self, file: BinaryIO, name: str, recall: Recall | None) -> Iterator[Batch]:
        rest = Remainder(read_chunks(file))
        if self._can_split:
            to_batch = partial(self._split_batch, name)
            splitter = RecordSplitter(self._parser, self._paths[0], self._namespaces, to_batch, recall)
            rest = yield from splitter.batches(rest.chunks, f"{name}:")
        extractor = RecordExtractor(self._paths, name, self._where, self._referenced)
        extractor.has_records = rest.had_records
        unpruned = 0
        for root, size in self._parser.parse_chunks(rest.chunks, name, rest.skipped_lines):
            yield from self._file_batches(name, extractor.finished_records(root, complete=not size), rest.skipped_lines)
            unpruned = 0 if extractor.prune() else unpruned + size
            if unpruned > limits.PARSE_BYTES:
                for _ in self._paths[0][1:]:  # Descend to the unfinished record, to name its line.
                    root = root[-1] if len(root) else root
                raise too_large(f"{name}:{(root.sourceline or 0) + rest.skipped_lines}")

    def parse(self, body: bytes, name: str) -> _Document:
        return _Document(self, self._parser.parse(body, name), name, self._where)

    def batch(self, records: list[Any], origin: str) -> Batch:
        return _sized_batch(list(map(self._sized_row, records)), origin, range(1, len(records) + 1))

    def lookup(self, record: Any, path: str) -> Any:
        if path not in self._lookups:
            self._lookups[path] = RowBuilder({"value": Field.model_validate({"path": path})}, self._namespaces)
        return self._lookups[path].row(record)[0]

    def fold(self, record: Any, name: str, children: list[Any]) -> None:
        """Each child becomes an element called `name`, and replaces any of that name in the record."""
        for old in record.findall("{*}" + name):
            record.remove(old)
        for child in map(copy.deepcopy, children):
            child.tag, child.tail = child.tag.removesuffix(local_name(child.tag)) + name, None
            record.append(child)

    def _split_batch(self, name: str, records: list[Element], skipped: int) -> Batch:
        """The splitter has already bounded these records' size, and their fields read nothing outside them."""
        with self._builder_lock:
            rows: list[Any] = list(map(self._builder.row, records))
        return Batch(rows, f"{name}:", [(record.sourceline or 0) + skipped for record in records])

    def _file_batches(self, name: str, records: list[Element], skipped: int) -> Iterator[Batch]:
        """Batch by size, because rows that repeat a value from outside their record can be far larger than the file."""
        start = 0
        for group in groups(map(self._sized_row, records), itemgetter(1)):
            lines = [(record.sourceline or 0) + skipped for record in records[start : start + len(group)]]
            start += len(group)
            yield _sized_batch(group, f"{name}:", lines)

    def _sized_row(self, record: Element) -> tuple[list[Any], int]:
        """Return a row and its size. A row that is too large to encode keeps only its key."""
        with self._builder_lock:
            row = self._builder.row(record)
        size = size_of(row)
        if size > limits.PARSE_BYTES:
            row = [value if is_key else None for value, is_key in zip(row, self._is_key, strict=True)]
        return row, size
