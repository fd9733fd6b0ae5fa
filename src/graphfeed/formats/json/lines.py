"""JSON Lines: one document a line. A damaged line is one rejected record, and another format is a failed read."""

import io
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.formats.json.document import cause, loads
from graphfeed.formats.objects import Objects, Tree
from graphfeed.formats.text import CHUNK, Text
from graphfeed.records.batches import Batch
from graphfeed.records.sizes import BATCH_ROWS, cut_by_bytes

_JUDGED_LINES = 1000


def _is_json(line: str) -> bool:
    try:
        loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _is_another_format(lines: list[str]) -> bool:
    """Judges by the first lines that are not blank. A web page or an indented document may hold a few JSON lines."""
    if not lines or _is_json(lines[0]):
        return False
    good = sum(map(_is_json, lines))
    first = lines[0].strip()
    opens_a_document = first.startswith(("<", "[")) or first.endswith(("{", "["))
    return good == 0 or (opens_a_document and 2 * good < len(lines))


class _Damaged(str):
    """Stands in for a record, and says why."""


class _Lines(Tree):
    def records(self, path: str | None) -> list[Any]:
        return [record for line in self.top for record in _records(line, path, self._name, self._where)]


def _records(line: Any, path: str | None, name: str, where: str) -> list[Any]:
    return Tree(line, name, where).records(path) if path and type(line) is not _Damaged else [line]


class JsonLines(Objects):
    def __init__(self, producer: Producer, where: str) -> None:
        super().__init__(producer, where)
        self._text = Text(producer.encoding, where)

    def _lines(self, file: BinaryIO, name: str) -> Iterator[list[str]]:
        """Each chunk's lines, once the first chunks have shown that the file is JSON Lines."""
        chunks = self._text.lines(file, name)
        head: list[list[str]] = []
        filled: list[str] = []
        size = 0
        for lines in chunks:
            head.append(lines)
            filled += islice(filter(str.strip, lines), _JUDGED_LINES - len(filled))
            size += sum(map(len, lines))
            if len(filled) == _JUDGED_LINES or (filled and _is_json(filled[0])):
                break
            if size > 4 * CHUNK and len(filled) != 1:
                break
        if _is_another_format(filled):
            cure = f"check the source and `format:` in {self._where}"
            raise SourceError(f"{name}: not JSON Lines, since its first lines are not valid JSON one by one; {cure}")
        return chain(head, chunks)

    def _documents(self, file: BinaryIO, name: str) -> Iterator[tuple[list[tuple[int, Any]], bool]]:
        """Each chunk's documents with their line numbers, and whether the chunk is a last line with no line break."""
        number = 0
        for lines in self._lines(file, name):
            documents = []
            for line in lines:
                number += 1
                if line.isspace():
                    continue
                try:
                    documents.append((number, loads(line)))
                except (ValueError, RecursionError) as error:
                    if not line.endswith("\n"):
                        why = f"the last line is cut short or {cause(error)}"
                        raise SourceError(f"{name}:{number}: {why}; get the whole file, or check `format:`") from None
                    documents.append((number, _Damaged(f"{cause(error)}; mend the line")))
            yield documents, not lines[-1].endswith("\n")

    def parse(self, body: bytes, name: str) -> Tree:
        lines = [line for documents, _ in self._documents(io.BytesIO(body), name) for _, line in documents]
        return _Lines(lines, name, self._where)

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        for documents, unterminated in self._documents(file, name):
            found = iter(documents)
            if self._path:
                found = (
                    (n, r) for n, line in documents for r in _records(line, self._path, f"{name}:{n}", self._where)
                )
            while part := list(islice(found, BATCH_ROWS)):
                batch = self.batch([record for _, record in part], f"{name}:")
                batch.marks = [number for number, _ in part]
                batch.unterminated = unterminated
                yield from cut_by_bytes(batch)

    def batch(self, records: list[Any], origin: str) -> Batch:
        batch = super().batch([None if type(record) is _Damaged else record for record in records], origin)
        batch.broken |= {index: str(record) for index, record in enumerate(records) if type(record) is _Damaged}
        return batch


def build(producer: Producer, folder: Path, where: str) -> JsonLines:
    return JsonLines(producer, where)
