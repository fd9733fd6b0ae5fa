"""JSON Lines: one document on each line. A damaged line is one rejected record. A file in another format fails."""

import io
from collections.abc import Iterator
from itertools import batched, chain, islice
from typing import Any, BinaryIO

from graphfeed.errors import SourceError
from graphfeed.formats.json.document import describe, loads
from graphfeed.formats.objects import ObjectFormat, Tree
from graphfeed.formats.text import CHUNK
from graphfeed.records.batches import Batch
from graphfeed.records.sizes import BATCH_ROWS, cut_by_bytes

_SAMPLE_LINES = 1000


def _is_json(line: str) -> bool:
    try:
        loads(line)
    except ValueError, RecursionError:
        return False
    return True


def _is_another_format(sample: list[str]) -> bool:
    """Judge by the first non-blank lines. A few lines of a web page or an indented document can be valid JSON."""
    if not sample or _is_json(sample[0]):
        return False
    valid = sum(map(_is_json, sample))
    first = sample[0].strip()
    opens_a_document = first.startswith(("<", "[")) or first.endswith(("{", "["))
    return valid == 0 or (opens_a_document and 2 * valid < len(sample))


class _Damaged(str):
    """Takes the place of a line that did not parse. Its text is the reason."""


def _records_in_line(line: Any, path: str | None, name: str, where: str) -> list[Any]:
    return Tree(line, name, where).records(path) if path and type(line) is not _Damaged else [line]


class _Lines(Tree):
    def records(self, path: str | None) -> list[Any]:
        return [*_records_in_line(line, path, self._name, self._where) for line in self.top]


class JsonLines(ObjectFormat):
    def parse(self, body: bytes, name: str) -> Tree:
        lines = [line for documents in self._documents(io.BytesIO(body), name) for _, line in documents]
        return _Lines(lines, name, self._where)

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        for documents in self._documents(file, name):
            found = self._records_at_path(documents, name) if self._producer.records else documents
            for part in batched(found, BATCH_ROWS, strict=False):
                batch = self.batch([record for _, record in part], f"{name}:")
                batch.marks = [number for number, _ in part]
                yield from cut_by_bytes(batch)

    def batch(self, records: list[Any], origin: str) -> Batch:
        batch = super().batch([None if type(record) is _Damaged else record for record in records], origin)
        batch.broken |= {index: str(record) for index, record in enumerate(records) if type(record) is _Damaged}
        return batch

    def _records_at_path(self, documents: list[tuple[int, Any]], name: str) -> Iterator[tuple[int, Any]]:
        for number, line in documents:
            for record in _records_in_line(line, self._producer.records, f"{name}:{number}", self._where):
                yield number, record

    def _documents(self, file: BinaryIO, name: str) -> Iterator[list[tuple[int, Any]]]:
        """Yield each chunk's documents with their line numbers. A last line that is cut short fails the read."""
        number = 0
        for lines in self._checked_lines(file, name):
            documents = []
            for line in lines:
                number += 1
                if line.isspace():
                    continue
                try:
                    documents.append((number, loads(line)))
                except (ValueError, RecursionError) as error:
                    if not line.endswith("\n"):
                        why = f"the last line is cut short or {describe(error)}"
                        raise SourceError(f"{name}:{number}: {why}; get the whole file, or check `format:`") from None
                    documents.append((number, _Damaged(f"{describe(error)}; fix the line")))
            yield documents

    def _checked_lines(self, file: BinaryIO, name: str) -> Iterator[list[str]]:
        """Return the lines of each chunk, after the first chunks have shown that the file is JSON Lines."""
        chunks = self.decoder.lines(file, name)
        head: list[list[str]] = []
        sample: list[str] = []
        size = 0
        for lines in chunks:
            head.append(lines)
            sample += islice(filter(str.strip, lines), _SAMPLE_LINES - len(sample))
            size += sum(map(len, lines))
            if len(sample) == _SAMPLE_LINES or (sample and _is_json(sample[0])):
                break
            if size > 4 * CHUNK and len(sample) != 1:  # One long damaged line is not enough to judge by.
                break
        if _is_another_format(sample):
            hint = f"check the source and `format:` in {self._where}"
            raise SourceError(f"{name}: not JSON Lines, since its first lines are not valid JSON one by one; {hint}")
        return chain(head, chunks)
