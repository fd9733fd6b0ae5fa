"""Reads a file in chunks and decodes it, with errors that name the line."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from graphfeed import limits
from graphfeed.errors import SourceError

CHUNK = 256 * 1024


def too_large(place: str, what: str = "one record") -> SourceError:
    limit = limits.PARSE_BYTES // limits.MIB
    return SourceError(f"{place}: {what} is over the limit of {limit} MiB; split it, or check `records`")


def wrong_encoding(place: str, encoding: str, where: str) -> SourceError:
    hint = f"name its encoding with `encoding:` in {where}, such as cp1252 or utf-16"
    return SourceError(f"{place}: the text is not valid {encoding}; {hint}")


def read_chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK), b"")


def read_at_least(chunks: Iterator[bytes], size: int) -> bytes:
    """Join chunks until there are `size` bytes or more. A shorter result means that the input has ended."""
    taken = []
    while size > 0 and (chunk := next(chunks, b"")):
        taken.append(chunk)
        size -= len(chunk)
    return b"".join(taken)


class TextDecoder:
    """Decodes a producer's input. It turns every line break into \\n, and drops a byte-order mark."""

    def __init__(self, encoding: str | None, where: str) -> None:
        self._encoding = encoding or "UTF-8"
        self._where = where

    def chunks(self, source: Iterator[bytes], name: str, line: int = 1) -> Iterator[str]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self._encoding)(), translate=True)
        bom, was_ascii = "\ufeff", True
        for data in chain(source, [b""]):
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                before = error.object[: error.start]
                line += before.count(b"\n")
                # Valid UTF-8 beyond ASCII proves the encoding. Advising another one would garble the whole file.
                if error.encoding == "utf-8" and not (was_ascii and before.isascii()):
                    why = "the text is UTF-8 up to here, and then damaged or cut short"
                    raise SourceError(f"{name}:{line}: {why}; get the whole file, or fix that line") from None
                raise wrong_encoding(f"{name}:{line}", self._encoding, self._where) from None
            except UnicodeError:
                raise wrong_encoding(f"{name}:{line}", self._encoding, self._where) from None
            if text:
                was_ascii = was_ascii and text.isascii()
                line += text.count("\n")
                yield text.removeprefix(bom)
                bom = ""

    def lines(self, file: BinaryIO, name: str) -> Iterator[list[str]]:
        """Yield the complete lines of each chunk, with their line breaks. Only the file's last line can lack one."""
        unfinished: list[str] = []
        size = count = 0
        for text in self.chunks(read_chunks(file), name):
            complete, line_break, rest = text.rpartition("\n")
            if line_break:
                lines = io.StringIO("".join([*unfinished, complete, line_break])).readlines()
                unfinished, size, count = [], 0, count + len(lines)
                yield lines
            unfinished.append(rest)
            size += len(rest)
            if size > limits.PARSE_BYTES:
                raise too_large(f"{name}:{count + 1}", "one line")
        if size:
            yield ["".join(unfinished)]

    def decode(self, body: bytes, name: str) -> str:
        return "".join(self.chunks(iter([body]), name))
