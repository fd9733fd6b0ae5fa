"""What a format offers to the transports."""

from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol, runtime_checkable

from graphfeed.records.batches import Batch, Recall


class Document(Protocol):
    """One reply, parsed whole, for a transport that must look beside the records or add to them."""

    def value(self, path: str) -> Any:
        """The value at a path from the document's top, such as a page token. None if there is none."""

    def records(self, path: str | None) -> list[Any]:
        """The records at a path, in the format's own form. Raises SourceError if the path is missing."""


class Format(Protocol):
    """Built once for a producer, with its paths compiled. Every method raises SourceError for a broken input."""

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        """The rows of a file of any size, in flat memory. `file` is read forwards only."""

    def parse(self, body: bytes, name: str) -> Document: ...

    def lookup(self, record: Any, path: str) -> Any:
        """The untyped value at a path from one record. None if there is none."""

    def fold(self, record: Any, name: str, children: list[Any]) -> None:
        """Put records of another document into `record`, so that a field's path finds them under `name`."""

    def batch(self, records: list[Any], origin: str) -> Batch:
        """The rows of `records`, marked from 1."""


@runtime_checkable
class Skims(Protocol):
    """A format that can tell its records apart before it parses them."""

    def skim(self, file: BinaryIO, name: str, recall: Recall | None) -> Iterator[Batch]: ...


def stream(format: Format, file: BinaryIO, name: str, recall: Recall | None) -> Iterator[Batch]:
    return format.skim(file, name, recall) if isinstance(format, Skims) else format.stream(file, name)
