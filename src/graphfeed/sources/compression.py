"""Opens a file, and decompresses it if it is compressed."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO, cast

lazy from xopen import xopen

from graphfeed import limits
from graphfeed.errors import SourceError, Stopped


class _LimitedReader:
    """Raises once the producer is asked to stop, or once the data has expanded past the limit."""

    def __init__(self, stream: IO[bytes], raw: IO[bytes], name: str, stop: threading.Event) -> None:
        self._stream, self._raw, self._name, self._stop = stream, raw, name, stop
        self._size = 0

    def read(self, size: int) -> bytes:
        if self._stop.is_set():
            raise Stopped
        try:
            data = self._stream.read(size)
        except Exception as error:  # Each compression library has errors of its own.
            if isinstance(error, SourceError | Stopped) or (isinstance(error, OSError) and error.errno):
                raise
            cause = "the compressed data is damaged or cut short"
            raise SourceError(f"{self._name}: {cause}; get the file again") from None
        self._size += len(data)
        if self._size > limits.EXPANSION_FREE_BYTES and self._size > limits.EXPANSION_RATIO * self._raw.tell():
            cause = f"the data expands past the limit of {limits.EXPANSION_RATIO} times its size"
            raise SourceError(f"{self._name}: {cause}; decompress the file first if that is expected")
        return data


@contextlib.contextmanager
def unpacking(raw: BinaryIO, name: str, stop: threading.Event) -> Iterator[BinaryIO]:
    """`raw` is read forwards only. It needs `peek`, and a `tell` that counts the bytes as stored or sent."""
    with xopen(raw, "rb", threads=0) as stream:
        yield cast(BinaryIO, _LimitedReader(stream, raw, name, stop))


@contextlib.contextmanager
def unpacked(path: Path, name: str, stop: threading.Event) -> Iterator[BinaryIO]:
    if not path.is_file():
        raise SourceError(f"{name}: not a regular file; save the data to one first")
    with path.open("rb") as raw, unpacking(raw, name, stop) as file:
        yield file
