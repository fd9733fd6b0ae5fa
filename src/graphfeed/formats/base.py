"""What a format must do.

A format turns the bytes of a file or an HTTP response into rows. A row lists one record's values in the order of the
producer's `fields`. Typing, keys, change detection and decompression happen elsewhere.

"Adding to it" in docs/architecture.md lists what a new format needs.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol, runtime_checkable

from graphfeed.records.batches import Batch, Recall


class Document(Protocol):
    """One parsed response. The HTTP source reads both the records and the paging values from it."""

    def value(self, path: str) -> Any:
        """Return the value at a path from the top of the document, such as a page token, or None."""

    def records(self, path: str | None) -> list[Any]:
        """Return the records at a path, in any form that `Format.batch` takes. Raise SourceError if it is missing."""


class Format(Protocol):
    """The reader of one producer's input. It is built as `cls(producer, where, folder)`.

    `where` is the producer's file and `name` is the input's, both for error messages. `folder` is the project's.

    - The constructor raises ConfigError for a definition that cannot work.
    - A method raises SourceError for input that is broken as a whole, so that the read fails and deletes nothing. The
      message reads "name:line: cause; fix" and never quotes the input, which may be private.
    - A single bad record goes into `Batch.broken` instead, and becomes a dead letter.
    """

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        """Yield the rows of a file, calling only `file.read(size)`.

        Memory must stay bounded, so a format that parses a file whole must refuse one over a limit in limits.py.
        If a last line that was cut short would still parse, set `Batch.unterminated` when the file lacks a final line
        break, and `may_be_truncated` in registry.py.
        """

    def parse(self, body: bytes, name: str) -> Document:
        """Parse one page of an HTTP API."""

    def batch(self, records: list[Any], origin: str) -> Batch:
        """Return the rows of records from a `Document`, numbered from 1."""

    def lookup(self, record: Any, path: str) -> Any:
        """Return the untyped value at a path in one record, or None. Child requests use it to fill in their URLs."""

    def fold(self, record: Any, name: str, children: list[Any]) -> None:
        """Attach the records of a child request to `record`, so that a field's path finds them under `name`."""


@runtime_checkable
class UsesParseCache(Protocol):
    """A format that can split a file into records without parsing it, and so can skip unchanged ones. Only XML can."""

    def stream_cached(self, file: BinaryIO, name: str, recall: Recall | None) -> Iterator[Batch]: ...


def stream(format: Format, file: BinaryIO, name: str, recall: Recall | None) -> Iterator[Batch]:
    if isinstance(format, UsesParseCache):
        return format.stream_cached(file, name, recall)
    return format.stream(file, name)
