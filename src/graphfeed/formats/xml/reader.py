"""XML of any size."""

import copy
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

from graphfeed import limits
from graphfeed.config.base import ConfigError
from graphfeed.config.contract import Field
from graphfeed.config.producer import Producer
from graphfeed.formats.text import pieces, too_large
from graphfeed.formats.xml.extractor import RecordExtractor, paths_of
from graphfeed.formats.xml.parser import Element, Parser
from graphfeed.formats.xml.rows import NAME, Rows, local, without_literals
from graphfeed.formats.xml.splitter import RecordSplitter, Rest, stay_inside
from graphfeed.records.batches import Batch, Recall
from graphfeed.records.sizes import BATCH_ROWS, groups, size_of


def _names_outside(fields: dict[str, Field], outside: bool = False) -> Iterator[str]:
    """The names in the paths that can leave their record."""
    for name, field in fields.items():
        path = without_literals(field.path or name)
        leaves = outside or bool(re.search(r"\.\.|(^|[(\[,|=\s])/|(ancestor|parent|preceding)[\w-]*::", path))
        if leaves:
            yield from re.findall(NAME, re.sub(rf"@{NAME}", "", path))
        yield from _names_outside(field.fields or {}, leaves)


def _measured_batch(rows: list[tuple[list[Any], int]], origin: str, marks: Sequence[int]) -> Batch:
    why = f"the record's fields are over the limit of {limits.RECORD_BYTES // limits.MIB} MiB; read less of it"
    broken = {index: why for index, (_, size) in enumerate(rows) if size > limits.PARSE_BYTES}
    return Batch([row for row, _ in rows], origin, marks, broken)


class _Document:
    def __init__(self, xml: "Xml", root: Element, name: str, where: str) -> None:
        self._xml, self._root, self._name, self._where = xml, root, name, where

    def value(self, path: str) -> Any:
        """A path starts with the root's name, as `records` does, or just below it."""
        first, _, rest = path.removeprefix("/").partition("/")
        if rest and first.rpartition(":")[2] in ("*", local(self._root.tag)):
            path = f"./{rest}"
        return self._xml.lookup(self._root, path)

    def records(self, path: str | None) -> list[Any]:
        return RecordExtractor(paths_of(path), frozenset(), self._name, self._where).ripe(self._root, whole=True)


class Xml:
    def __init__(self, producer: Producer, folder: Path, where: str) -> None:
        try:
            dtd = (folder / Path(producer.dtd).expanduser()).read_bytes() if producer.dtd else b""
        except OSError as error:
            cure = "name a local file, from the project's folder"
            raise ConfigError(f'cannot read the DTD "{producer.dtd}": {error.strerror}; {cure}', "dtd") from None
        if not all(prefix and uri for prefix, uri in producer.namespaces.items()):
            raise ConfigError("each namespace needs a prefix and a URI", "namespaces")
        self._where, self._namespaces = where, producer.namespaces
        self._key = [name in producer.key for name in producer.fields]
        self._parser = Parser(producer.encoding, dtd, where)
        self._paths = paths_of(producer.records)
        self._rows = Rows(producer.fields, producer.namespaces)
        self._kept = frozenset(_names_outside(producer.fields))
        self._stays_inside = stay_inside(producer.fields)
        self._one_thread = threading.Lock()
        self._lookups: dict[str, Rows] = {}

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        return self.skim(file, name, None)

    def skim(self, file: BinaryIO, name: str, recall: Recall | None) -> Iterator[Batch]:
        rest = Rest(pieces(file))
        if self._stays_inside and len(self._paths) == 1:
            rows = partial(self._batch, name)
            rest = yield from RecordSplitter(self._parser, self._paths[0], self._namespaces, rows, recall).batches(
                rest.pieces, f"{name}:"
            )
        harvest = RecordExtractor(self._paths, self._kept, name, self._where, rest.was_cut)
        held = 0
        for root, size in self._parser.grow(rest.pieces, name, rest.lines):
            yield from self._batches(name, harvest.ripe(root, whole=not size), rest.lines)
            held = 0 if harvest.prune() else held + size
            if held > limits.PARSE_BYTES:
                for _ in self._paths[0][1:]:
                    root = root[-1] if len(root) else root
                raise too_large(f"{name}:{(root.sourceline or 0) + rest.lines}")

    def _batches(self, name: str, records: list[Element], skipped: int) -> Iterable[Batch]:
        """A list where it can be: lxml frees an element fastest once nothing in Python refers to it."""
        if not self._stays_inside:
            return self._measured_batches(name, records, skipped)
        starts = range(0, len(records), BATCH_ROWS)
        return [self._batch(name, records[start : start + BATCH_ROWS], skipped) for start in starts]

    def _measured_batches(self, name: str, records: list[Element], skipped: int) -> Iterator[Batch]:
        """Rows that repeat a value from outside their record can be far larger than the document."""
        start = 0
        for group in groups(map(self._measured_row, records), itemgetter(1)):
            lines = [(record.sourceline or 0) + skipped for record in records[start : start + len(group)]]
            start += len(group)
            yield _measured_batch(group, f"{name}:", lines)

    def _measured_row(self, record: Element) -> tuple[list[Any], int]:
        """A row and its size. One that is too large to encode keeps only its key."""
        row = self._rows.row(record)
        size = size_of(row)
        if size > limits.PARSE_BYTES:
            row = [value if is_key else None for value, is_key in zip(row, self._key, strict=True)]
        return row, size

    def _batch(self, name: str, records: list[Element], skipped: int) -> Batch:
        with self._one_thread:
            rows = self._rows.rows(records)
        return Batch(rows, f"{name}:", [(record.sourceline or 0) + skipped for record in records])

    def parse(self, body: bytes, name: str) -> _Document:
        return _Document(self, self._parser.whole(body, name), name, self._where)

    def lookup(self, record: Any, path: str) -> Any:
        if path not in self._lookups:
            self._lookups[path] = Rows({"value": Field.model_validate({"path": path})}, self._namespaces)
        return self._lookups[path].row(record)[0]

    def fold(self, record: Any, name: str, children: list[Any]) -> None:
        """Each child becomes an element called `name`, in place of any that the record had."""
        for old in record.findall("{*}" + name):
            record.remove(old)
        for child in map(copy.deepcopy, children):
            child.tag, child.tail = child.tag.removesuffix(local(child.tag)) + name, None
            record.append(child)

    def batch(self, records: list[Any], origin: str) -> Batch:
        marks = range(1, len(records) + 1)
        if self._stays_inside:
            return Batch(self._rows.rows(records), origin, marks)
        return _measured_batch(list(map(self._measured_row, records)), origin, marks)


def build(producer: Producer, folder: Path, where: str) -> Xml:
    return Xml(producer, folder, where)
