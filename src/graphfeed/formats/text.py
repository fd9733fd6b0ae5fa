"""Bytes as text, a piece at a time."""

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
    cure = f"name its encoding with `encoding:` in {where}, such as cp1252 or utf-16"
    return SourceError(f"{place}: the text is not valid {encoding}; {cure}")


def pieces(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK), b"")


class Text:
    """Decodes one producer's inputs. Line ends become \\n, and a byte-order mark goes."""

    def __init__(self, encoding: str | None, where: str) -> None:
        self._encoding = encoding or "UTF-8"
        self._where = where

    def chunks(self, source: Iterator[bytes], name: str, line: int = 1) -> Iterator[str]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self._encoding)(), translate=True)
        mark, was_ascii = "\ufeff", True
        for data in chain(source, [b""]):
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeError as error:
                line += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
                raise self._undecodable(f"{name}:{line}", error, was_ascii) from None
            if text:
                was_ascii = was_ascii and text.isascii()
                line += text.count("\n")
                yield text.removeprefix(mark)
                mark = ""

    def _undecodable(self, place: str, error: UnicodeError, was_ascii: bool) -> SourceError:
        """Text that has been UTF-8 beyond ASCII is damaged. To advise another encoding would garble all of it."""
        if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
            return wrong_encoding(place, self._encoding, self._where)
        if was_ascii and error.object[: error.start].isascii():
            return wrong_encoding(place, self._encoding, self._where)
        why = "the text is UTF-8 up to here, and then damaged or cut short"
        return SourceError(f"{place}: {why}; get the whole file, or mend that line")

    def lines(self, file: BinaryIO, name: str) -> Iterator[list[str]]:
        """Each chunk's whole lines, with their ends. Only the file's last line can lack one."""
        begun: list[str] = []
        size = count = 0
        for text in self.chunks(pieces(file), name):
            whole, end, rest = text.rpartition("\n")
            if end:
                lines = io.StringIO("".join([*begun, whole, end])).readlines()
                begun, size, count = [], 0, count + len(lines)
                yield lines
            begun.append(rest)
            size += len(rest)
            if size > limits.PARSE_BYTES:
                raise too_large(f"{name}:{count + 1}", "one line")
        if size:
            yield ["".join(begun)]

    def whole(self, body: bytes, name: str) -> str:
        return "".join(self.chunks(iter([body]), name))
