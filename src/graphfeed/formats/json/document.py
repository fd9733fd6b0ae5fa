"""JSON: a reply parsed whole, or a file's list read an item at a time."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from graphfeed import limits
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.formats.objects import Objects, Tree, keys_of, no_records
from graphfeed.formats.text import CHUNK, Text, pieces, too_large
from graphfeed.records.batches import Batch
from graphfeed.records.sizes import BATCH_ROWS, cut_by_bytes
from graphfeed.util.exact_json import number

_FAST = msgspec.json.Decoder(float_hook=number)
_PATIENT = json.JSONDecoder(parse_float=number, parse_constant=Decimal)
_SIGN = re.compile(r"[^ \t\n\r]")
_LONGEST_TOKEN = len("-Infinity") + len(r"\ud800")


def loads(data: bytes | str) -> Any:
    """Raises ValueError or RecursionError.

    msgspec refuses a whole document for one NaN or half an emoji. json lets the one record be rejected instead, and
    gives the line of a true mistake.
    """
    try:
        return _FAST.decode(data)
    except (msgspec.DecodeError, ValueError):
        return _PATIENT.decode(data if isinstance(data, str) else data.decode())


def cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at').removesuffix(' starting')})"
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else "a number has too many digits"


class _Scanner:
    """Steps through a document's outer objects and one list, and has json decode each value inside them."""

    def __init__(self, chunks: Iterator[str], name: str) -> None:
        self._chunks, self._name = chunks, name
        self._text, self._at, self._line, self._dropped = "", 0, 1, 0

    @property
    def offset(self) -> int:
        return self._dropped + self._at

    def _place(self, at: int) -> str:
        line = self._line + self._text.count("\n", 0, at)
        return f"{self._name}:{line}"

    def _more(self) -> bool:
        """Double what is held, so that a long value is decoded only a few times."""
        parts = [self._text[self._at :]]
        size = held = len(parts[0])
        if held > limits.PARSE_BYTES:
            raise too_large(self._place(self._at), "one value")
        for chunk in self._chunks:
            parts.append(chunk)
            size += len(chunk)
            if size > min(2 * held, limits.PARSE_BYTES):
                break
        if size == held:
            return False
        self._line += self._text.count("\n", 0, self._at)
        self._text, self._dropped, self._at = "".join(parts), self.offset, 0
        return True

    def peek(self) -> str:
        """The next sign, or nothing at the end."""
        while not (sign := _SIGN.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._more():
                return ""
        self._at = sign.start()
        return sign[0]

    def take(self, signs: str) -> str:
        sign = self.peek()
        if not sign or sign not in signs:
            raise self.error(f"not valid JSON (expecting {' or '.join(signs)})" if sign else "the file ends too early")
        self._at += 1
        return sign

    def error(self, why: str) -> SourceError:
        return SourceError(f"{self._place(self._at)}: {why}; mend the file, or check `format:`")

    def value(self) -> Any:
        if not self.peek():
            raise self.error("the file ends too early")
        while True:
            try:
                value, end = _PATIENT.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN > len(self._text)
                if cut and self._more():
                    continue
                self._at = error.pos
                raise self.error(cause(error)) from None
            except (ValueError, RecursionError) as error:
                raise self.error(cause(error)) from None
            if end + _LONGEST_TOKEN < len(self._text) or not self._more():
                self._at = end
                return value

    def members(self, brackets: str) -> Iterator[None]:
        """Stops before each member of a list or object, for the caller to read it."""
        self.take(brackets[0])
        if self.peek() == brackets[1]:
            self.take(brackets[1])
            return
        yield
        signs = "," + brackets[1]
        while self.take(signs) == ",":
            yield


class Json(Objects):
    def __init__(self, producer: Producer, where: str) -> None:
        super().__init__(producer, where)
        self._text = Text(producer.encoding, where)
        self._is_utf8 = producer.encoding is None

    def parse(self, body: bytes, name: str) -> Tree:
        try:
            plain = self._is_utf8 and body[:1] in b"[{"
            return Tree(loads(body if plain else self._text.whole(body, name)), name, self._where)
        except (ValueError, RecursionError) as error:
            self._text.whole(body, name)  # Names the cause, if it is the encoding.
            line = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            lost = f'so the records path "{self._path}" is missing' if self._path else "so it holds no records"
            raise SourceError(f"{name}: {cause(error)}{line}, {lost}; check the source in {self._where}") from None

    def stream(self, file: BinaryIO, name: str) -> Iterator[Batch]:
        scanner = _Scanner(self._text.chunks(pieces(file), name), name)
        records: list[Any] = []
        count, full_at = 0, 4 * CHUNK
        for record in self._walk(scanner, keys_of(self._path), name):
            records.append(record)
            if len(records) == BATCH_ROWS or scanner.offset > full_at:
                yield from self._numbered(records, name, count)
                records, count, full_at = [], count + len(records), scanner.offset + 4 * CHUNK
        if records:
            yield from self._numbered(records, name, count)
        if scanner.peek():
            raise scanner.error("more follows the JSON document, as in JSON Lines (`format: jsonl`)")

    def _numbered(self, records: list[Any], name: str, before: int) -> Iterator[Batch]:
        batch = self.batch(records, f"{name} #")
        batch.marks = range(before + 1, before + len(records) + 1)
        return cut_by_bytes(batch)

    def _walk(self, scanner: _Scanner, keys: list[str] | None, name: str) -> Iterator[Any]:
        if keys is None or not (self._path or scanner.peek() == "["):
            yield from self._records_of_file(scanner.value(), name)
        elif not keys and scanner.peek() == "[":
            for _ in scanner.members("[]"):
                yield scanner.value()
        elif not keys:
            if isinstance(value := scanner.value(), dict):
                yield value
            elif value is not None:
                raise no_records(name, self._path, [], self._where)
        elif scanner.peek() == "{":
            found, others = False, list[Any]()
            for _ in scanner.members("{}"):
                key = scanner.value()
                scanner.take(":")
                if key == keys[0]:
                    found = True
                    yield from self._walk(scanner, keys[1:], name)
                    continue
                others = [*others, key][:100]
                if scanner.peek() == "[":
                    for _ in scanner.members("[]"):
                        scanner.value()
                else:
                    scanner.value()
            if not found:
                raise no_records(name, self._path, others, self._where)
        else:
            if scanner.peek() != "[":
                scanner.value()
            raise no_records(name, self._path, [], self._where)


def build(producer: Producer, folder: Path, where: str) -> Json:
    return Json(producer, where)
