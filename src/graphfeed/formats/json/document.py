"""JSON. A response is parsed whole, and a file is read one record at a time.

ijson 3.6 cannot replace the scanner here. Its errors quote the document and have no line number, one NaN fails the
whole file, a lone surrogate silently becomes "?", and it has no limit on the size of one value.
"""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, BinaryIO

import msgspec

from graphfeed import limits
from graphfeed.errors import SourceError
from graphfeed.formats.objects import ObjectFormat, Tree, keys_of, no_records
from graphfeed.formats.text import CHUNK, read_chunks, too_large
from graphfeed.records.batches import Batch
from graphfeed.records.sizes import BATCH_ROWS
from graphfeed.util import exact_json

_LENIENT = json.JSONDecoder(parse_float=exact_json.number, parse_constant=Decimal)
_NOT_SPACE = re.compile(r"[^ \t\n\r]")
_LONGEST_TOKEN = len("-Infinity") + len(r"\ud800")


def loads(text: str) -> Any:
    """Parse one document. Raises ValueError or RecursionError.

    msgspec goes first, because it halves the time to read JSON Lines. But it refuses a whole document for one NaN or
    lone surrogate. json accepts those, so that only their record is rejected, and gives the line of a syntax error.
    """
    try:
        return exact_json.decode(text)
    except msgspec.DecodeError, ValueError:
        return _LENIENT.decode(text)


def describe(error: Exception) -> str:
    """Return why `loads` failed, without quoting the document."""
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at').removesuffix(' starting')})"
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else "a number has too many digits"


class _Scanner:
    """Steps through the brackets and commas around the records, and lets json decode each value between them."""

    def __init__(self, chunks: Iterator[str], name: str) -> None:
        self._chunks, self._name = chunks, name
        self._buffer, self._at = "", 0
        self._first_line, self._dropped = 1, 0  # Where the buffer starts in the file, in lines and in characters.

    @property
    def offset(self) -> int:
        return self._dropped + self._at

    def _line(self) -> int:
        return self._first_line + self._buffer.count("\n", 0, self._at)

    def _read_more(self) -> bool:
        """Double the unread text, so that a long value is decoded only a few times. Return False at the end."""
        parts = [self._buffer[self._at :]]
        size = unread = len(parts[0])
        if unread > limits.PARSE_BYTES:
            raise too_large(f"{self._name}:{self._line()}", "one value")
        for chunk in self._chunks:
            parts.append(chunk)
            size += len(chunk)
            if size > min(2 * unread, limits.PARSE_BYTES):
                break
        if size == unread:
            return False
        self._first_line, self._dropped = self._line(), self.offset
        self._buffer, self._at = "".join(parts), 0
        return True

    def peek(self) -> str:
        """Return the next character that is not white space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def expect(self, allowed: str) -> str:
        char = self.peek()
        if not char:
            raise self.error("the file ends too early")
        if char not in allowed:
            raise self.error(f"not valid JSON (expecting {' or '.join(allowed)})")
        self._at += 1
        return char

    def error(self, why: str) -> SourceError:
        return SourceError(f"{self._name}:{self._line()}: {why}; fix the file, or check `format:`")

    def value(self) -> Any:
        """Decode the next value. A result or an error near the end of the buffer counts only after more is read."""
        if not self.peek():
            raise self.error("the file ends too early")
        while True:
            try:
                value, end = _LENIENT.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN > len(self._buffer)
                if may_go_on and self._read_more():
                    continue
                self._at = error.pos
                raise self.error(describe(error)) from None
            except (ValueError, RecursionError) as error:
                raise self.error(describe(error)) from None
            if end + _LONGEST_TOKEN < len(self._buffer) or not self._read_more():
                self._at = end
                return value

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Yield before each member of a list or object. The caller must then read that member."""
        self.expect(opening)
        if self.peek() == closing:
            self.expect(closing)
            return
        yield
        while self.expect("," + closing) == ",":
            yield


class Json(ObjectFormat):
    def parse(self, body: bytes, name: str) -> Tree:
        try:
            return Tree(loads(self.decoder.decode(body, name)), name, self._where)
        except (ValueError, RecursionError) as error:
            line = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            path = self._producer.records
            lost = f'so the records path "{path}" is missing' if path else "so it holds no records"
            raise SourceError(f"{name}: {describe(error)}{line}, {lost}; check the source in {self._where}") from None

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        scanner = _Scanner(self.decoder.chunks(read_chunks(file), name), name)
        records: list[Any] = []
        first, full_at = 1, 4 * CHUNK
        for record in self._records(scanner, keys_of(self._producer.records), name):
            records.append(record)
            if len(records) == BATCH_ROWS or scanner.offset > full_at:
                yield from self.numbered_batches(records, name, first)
                records, first, full_at = [], first + len(records), scanner.offset + 4 * CHUNK
        yield from self.numbered_batches(records, name, first)
        if scanner.peek():
            raise scanner.error("more follows the JSON document, as in JSON Lines (`format: jsonl`)")

    def _records(self, scanner: _Scanner, keys: list[str] | None, name: str) -> Iterator[Any]:
        """Yield the records in the next value. `keys` is the rest of the records path, or None for an expression."""
        path, start = self._producer.records, scanner.peek()
        if keys is None or (not path and start != "["):
            yield from self.file_records(scanner.value(), name)
        elif keys and start == "{":
            yield from self._records_in_object(scanner, keys, name)
        elif keys:
            if start != "[":
                scanner.value()  # A syntax error is the better message, if there is one.
            raise no_records(name, path, [], self._where)
        elif start == "[":
            for _ in scanner.members("[", "]"):
                yield scanner.value()
        elif isinstance(value := scanner.value(), dict):
            yield value
        elif value is not None:
            raise no_records(name, path, [], self._where)

    def _records_in_object(self, scanner: _Scanner, keys: list[str], name: str) -> Iterator[Any]:
        found, other_keys = False, list[Any]()
        for _ in scanner.members("{", "}"):
            key = scanner.value()
            scanner.expect(":")
            if key == keys[0]:
                found = True
                yield from self._records(scanner, keys[1:], name)
                continue
            if len(other_keys) < 100:
                other_keys.append(key)
            if scanner.peek() == "[":  # Another list may be huge too, so it is skipped an item at a time.
                for _ in scanner.members("[", "]"):
                    scanner.value()
            else:
                scanner.value()
        if not found:
            raise no_records(name, self._producer.records, other_keys, self._where)
