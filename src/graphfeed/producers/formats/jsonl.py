"""JSON Lines: one document a line. A damaged line is one rejected record."""

import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from graphfeed.errors import SourceError
from graphfeed.producers.formats.json import cause, loads
from graphfeed.producers.formats.objects import Objects, Tree
from graphfeed.producers.formats.text import BATCH_ROWS, Text
from graphfeed.producers.source import Batch
from graphfeed.project.producer import Producer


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

    def _documents(self, file: BinaryIO, name: str) -> Iterator[tuple[list[tuple[int, Any]], bool]]:
        """Each chunk's documents with their line numbers, and whether the chunk is a last line with no line break."""
        number = 0
        for lines in self._text.lines(file, name):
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
                yield batch

    def batch(self, records: list[Any], origin: str) -> Batch:
        batch = super().batch([None if type(record) is _Damaged else record for record in records], origin)
        batch.broken |= {index: str(record) for index, record in enumerate(records) if type(record) is _Damaged}
        return batch


def build(producer: Producer, folder: Path, where: str) -> JsonLines:
    return JsonLines(producer, where)
