"""Builds rows from dicts and lists, by JMESPath. JSON, JSON Lines, YAML and the Python and Kafka sources share it."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import msgspec

from graphfeed.config.base import ConfigError, Location
from graphfeed.config.contract import Field
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.formats.text import TextDecoder
from graphfeed.records.batches import Batch
from graphfeed.records.sizes import BATCH_ROWS, cut_by_bytes
from graphfeed.util import exact_json
lazy from graphfeed.formats.expressions import compile_expression

Convert = Callable[[Sequence[Any]], list[Any]]
"""Maps a whole column of values at once, giving one result for each."""

_KEY = r'[A-Za-z_][A-Za-z0-9_]*|"[^"\\]+"'
_DOTTED_KEYS = rf"(?:{_KEY})(?:\.(?:{_KEY}))*"
_encode = msgspec.json.Encoder().encode
_ENCODE_ERRORS = (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError)


class _PathError(Exception):
    """A path cannot be applied to a record."""


def keys_of(path: str | None) -> list[str] | None:
    """Return the keys of a path such as a.b, or None if the path is a more general expression."""
    if path is None or path == "@":
        return []
    return leading_keys(path) if re.fullmatch(_DOTTED_KEYS, path) else None


def leading_keys(path: str) -> list[str]:
    """Return the plain keys that a path starts with: `data.items[?open]` starts with data and items."""
    start = re.match(rf"{_DOTTED_KEYS}(?![\w(])", path)
    return [key.strip('"') for key in re.findall(_KEY, start[0])] if start else []


def descend(keys: list[str], value: Any) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict | Mapping) else None
    return value


@functools.cache
def _compile_path(path: str, at: Location = ()) -> Callable[[Any], Any]:
    """Return a function that finds the path's value in one record. `at` is the path's place in the producer's file."""
    keys = keys_of(path)
    if keys is not None:
        return functools.partial(descend, keys)
    search = compile_expression(path, at)

    def find(value: Any) -> Any:
        try:
            return search(value)
        except ValueError, TypeError, ArithmeticError, RecursionError:
            raise _PathError(f"the path {path} met a value of another type than it needs; allow for null") from None

    return find


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple, set, frozenset)):
        return list(value)
    return [] if value is None else [value]


def _json_texts(values: Sequence[Any]) -> list[Any]:
    return [None if value is None else exact_json.encode(value).decode() for value in values]


def _compile_nested(fields: dict[str, Field], at: Location) -> Convert:
    columns = [_compile_field(name, field, (*at, "fields", name)) for name, field in fields.items()]
    needs_object = all(keys_of(field.path or name) for name, field in fields.items())

    def convert(values: Sequence[Any]) -> list[Any]:
        rows: list[Any] = list(zip(*[column(values) for column in columns], strict=True))
        for index, value in enumerate(values):
            if value is None:
                rows[index] = None
            elif needs_object and not isinstance(value, (dict, Mapping)):
                rows[index] = {"found": value}  # A dict is not a row, so typing rejects the record.
        return rows

    return convert


def _compile_field(name: str, field: Field, at: Location) -> Convert:
    """Return a function from records to the column of one field's values."""
    path = field.path or name
    find, keys = _compile_path(path, (*at, "path")), keys_of(path)
    if field.markup:
        raise ConfigError("`markup` is for XML; remove it", *at, "markup")
    convert: Convert | None = None
    if field.fields:
        convert = _compile_nested(field.fields, at)
    elif field.type == "json":
        convert = _json_texts

    def find_all(records: Any) -> Any:
        if keys is None:
            return list(map(find, records))
        # Without a call for each value, wide records are read in 40% less time.
        try:
            values = records
            for key in keys:
                values = [None if value is None else value.get(key) for value in values]
            return values
        except AttributeError:
            return list(map(find, records))

    def column(records: Sequence[Any]) -> Any:
        values = find_all(records)
        if not field.many:
            return convert(values) if convert else values
        lists = [value if type(value) is list else _as_list(value) for value in values]
        if not convert:
            return lists
        items = convert([*each for each in lists])
        return [items[start:end] for start, end in pairwise(accumulate(map(len, lists), initial=0))]

    return column


def no_records(name: str, path: str | None, keys: list[Any], where: str) -> SourceError:
    """Return the error for a records path that finds no list. It shows only word-like keys, as others may be data."""
    words = [key for key in keys if isinstance(key, str) and re.fullmatch(r"[A-Za-z_@$][A-Za-z_:-]{0,30}", key)]
    found = f"; the keys there are: {', '.join(words[:20])}" if words else ""
    cause = f'there is no list at the records path "{path}"' if path else "the document is not a list"
    return SourceError(f"{name}: {cause}{found}; check `records:` in {where}")


class Tree:
    """A `Document` made of dicts and lists."""

    def __init__(self, top: Any, name: str, where: str) -> None:
        self.top, self._name, self._where = top, name, where

    def value(self, path: str) -> Any:
        try:
            return _compile_path(path)(self.top)
        except _PathError as error:
            raise SourceError(f"{self._name}: {error}") from None

    def records(self, path: str | None) -> list[Any]:
        found = self.value(path) if path else self.top
        if isinstance(found, list):
            return found
        if isinstance(found, dict) and path:
            return [found]
        # An explicit null at the path is an empty list. A missing key is an error.
        parent, keys = self.top, keys_of(path) or []
        while keys and isinstance(parent, dict) and keys[0] in parent:
            parent = parent[keys.pop(0)]
            if parent is None and not keys:
                return []
        raise no_records(self._name, path, list(parent) if isinstance(parent, dict) else [], self._where)


class Objects:
    """Turns records that are dicts into a producer's rows."""

    def __init__(self, producer: Producer, where: str) -> None:
        self._producer, self._where = producer, where
        if producer.records:
            _compile_path(producer.records, ("records",))
        fields = producer.fields.items()
        self._columns = {name: _compile_field(name, field, ("fields", name)) for name, field in fields}

    def batch(self, records: list[Any], origin: str) -> Batch:
        batch = Batch(origin=origin, marks=range(1, len(records) + 1))
        try:
            batch.rows = list(zip(*[column(records) for column in self._columns.values()], strict=True))
            batch.texts = list(map(_encode, batch.rows))
        except (_PathError, *_ENCODE_ERRORS):
            batch.rows = [self._checked_row(record, index, batch.broken) for index, record in enumerate(records)]
        return batch

    def _checked_row(self, record: Any, index: int, broken: dict[int, str]) -> tuple[Any, ...]:
        """Build a row field by field. A bad value becomes None, and its reason goes into `broken`."""
        row = []
        for name, column in self._columns.items():
            try:
                [value] = column([record])
                _encode(value)
            except (_PathError, *_ENCODE_ERRORS) as error:
                cause = "the value is not valid Unicode, or of a type that JSON cannot hold; fix it at the source"
                broken.setdefault(index, f'field "{name}": {error if isinstance(error, _PathError) else cause}')
                value = None
            row.append(value)
        return tuple(row)


class ObjectFormat(Objects):
    """The base of every `Format` that parses into dicts and lists. A subclass adds `parse` and `stream`.

    Those must give JSON's types alone: times are ISO 8601 text, and floats come from `util.exact_json.number`. NaN and
    infinity must be Decimals, since as floats they hash like null. `decoder` turns bytes into text, for input that does
    not name its own encoding. `stream` ends by calling `file_records` and `numbered_batches`.
    """

    def __init__(self, producer: Producer, where: str, folder: Path = Path()) -> None:
        super().__init__(producer, where)
        self.decoder = TextDecoder(producer.encoding, where)

    def lookup(self, record: Any, path: str) -> Any:
        return Tree(record, self._where, self._where).value(path)

    def fold(self, record: Any, name: str, children: list[Any]) -> None:
        if isinstance(record, dict):
            record[name] = children

    def file_records(self, top: Any, name: str) -> list[Any]:
        """Return the records of a parsed file. Without a records path, an object that has the key is one record."""
        producer = self._producer
        key_values = (self.lookup(top, producer.fields[key].path or key) for key in producer.key)
        if not producer.records and isinstance(top, dict) and None not in key_values:
            return [top]
        return Tree(top, name, self._where).records(producer.records)

    def numbered_batches(
        self, records: list[Any], name: str, first: int = 1, unterminated: bool = False
    ) -> Iterator[Batch]:
        """Yield records in batches of a bounded size. A record's place is its number in the file, as in "a.json #7"."""
        for start in range(0, len(records), BATCH_ROWS):
            batch = self.batch(records[start : start + BATCH_ROWS], f"{name} #")
            batch.marks = range(first + start, first + start + len(batch.rows))
            batch.unterminated = unterminated and start + BATCH_ROWS >= len(records)
            yield from cut_by_bytes(batch)
