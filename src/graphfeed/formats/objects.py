"""Rows from dicts and lists, by JMESPath. JSON, JSON Lines, YAML and Python sources share it."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec

from graphfeed.config.base import ConfigError, Location
from graphfeed.config.contract import Field
from graphfeed.config.producer import Producer
from graphfeed.errors import SourceError
from graphfeed.records.batches import Batch
from graphfeed.records.values import json_text

Column = Callable[[Sequence[Any]], Sequence[Any]]

_KEY = r'[A-Za-z_][A-Za-z0-9_]*|"[^"\\]+"'
_encode = msgspec.json.Encoder().encode
_UNWRITABLE = (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError)


class _Unfit(Exception):
    """A path cannot be applied to a record."""


def keys_of(path: str | None) -> list[str] | None:
    """The keys of a path that is nothing but keys and dots."""
    if path is None or path == "@":
        return []
    if re.fullmatch(rf"(?:{_KEY})(?:\.(?:{_KEY}))*", path):
        return [key.strip('"') for key in re.findall(_KEY, path)]
    return None


def _descend(keys: list[str], value: Any) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict | Mapping) else None
    return value


@functools.cache
def _finder(path: str) -> Callable[[Any], Any]:
    keys = keys_of(path)
    if keys is not None:
        return functools.partial(_descend, keys)
    from graphfeed.formats.expressions import compile_path

    search = compile_path(path)

    def find(value: Any) -> Any:
        try:
            return search(value)
        except (ValueError, TypeError, ArithmeticError, RecursionError):
            raise _Unfit(f"the path {path} met a value of another type than it needs; allow for null") from None

    return find


def _checked(path: str, at: Location) -> Callable[[Any], Any]:
    try:
        return _finder(path)
    except ConfigError as mistake:
        raise ConfigError(str(mistake), *at) from None


def _column(path: str, at: Location) -> Column:
    find, keys = _checked(path, at), keys_of(path)

    def column(records: Sequence[Any]) -> Sequence[Any]:
        if keys is not None:
            try:
                values = records
                for key in keys:
                    values = [None if value is None else value.get(key) for value in values]
                return values
            except AttributeError:
                pass
        return list(map(find, records))

    return column


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [] if value is None else [value]


def _lists(values: Sequence[Any]) -> Sequence[Any]:
    return values if set(map(type, values)) == {list} else list(map(_listed, values))


def _each(convert: Column, values: Sequence[Any]) -> list[Any]:
    """Convert the items of all lists as one column."""
    lists = _lists(values)
    items = convert(list(chain.from_iterable(lists)))
    end = 0
    return [items[end : (end := end + len(value))] for value in lists]


def _json_texts(values: Sequence[Any]) -> list[Any]:
    return [None if value is None else json_text(value) for value in values]


def _objects(fields: dict[str, Field], at: Location) -> Column:
    rows = _rows(fields, at)
    needs_keys = all(keys_of(field.path or name) for name, field in fields.items())

    def objects(values: Sequence[Any]) -> Sequence[Any]:
        if set(map(type, values)) == {dict}:
            return rows(values)
        if not needs_keys:
            return [None if value is None else row for value, row in zip(values, rows(values), strict=True)]
        # What is no object stays in a shape that is no row, so that typing rejects it.
        return [
            row if isinstance(value, dict | Mapping) else None if value is None else {"found": value}
            for value, row in zip(values, rows(values), strict=True)
        ]

    return objects


def _finish(field: Field, at: Location) -> Column | None:
    """What is left to do to the values that a field's path finds."""
    if field.markup:
        raise ConfigError("`markup` is for XML; remove it", *at, "markup")
    convert = _objects(field.fields, at) if field.fields else _json_texts if field.type == "json" else None
    if not field.many:
        return convert
    return functools.partial(_each, convert) if convert else _lists


def _rows(fields: dict[str, Field], at: Location) -> Callable[[Sequence[Any]], list[Any]]:
    finds = [_column(field.path or name, (*at, "fields", name, "path")) for name, field in fields.items()]
    finishes = [_finish(field, (*at, "fields", name)) for name, field in fields.items()]
    paths = [keys_of(field.path or name) or [] for name, field in fields.items()]
    plain = {slot: keys[0] for slot, keys in enumerate(paths) if len(keys) == 1}

    def rows(records: Sequence[Any]) -> list[Any]:
        found: dict[int, Sequence[Any]] = {}
        if len(plain) > 1 and set(map(type, records)) == {dict}:
            # Where no record lacks a key, each is visited once for all of them.
            with suppress(KeyError):
                table = list(map(itemgetter(*plain.values()), records))
                if len(plain) == len(finds) and not any(finishes):
                    return table
                found = dict(zip(plain, zip(*table, strict=True), strict=True))
        columns = (found.get(slot) or find(records) for slot, find in enumerate(finds))
        finished = [finish(column) if finish else column for finish, column in zip(finishes, columns, strict=True)]
        return list(zip(*finished, strict=True))

    return rows


def no_records(name: str, path: str | None, keys: list[Any], where: str) -> SourceError:
    """Keys that are not plain words may be data, and are not shown."""
    words = [key for key in keys if isinstance(key, str) and re.fullmatch(r"[A-Za-z_@$][A-Za-z_:-]{0,30}", key)]
    found = f"; the keys there are: {', '.join(words[:20])}" if words else ""
    cause = f'there is no list at the records path "{path}"' if path else "the document is not a list"
    return SourceError(f"{name}: {cause}{found}; check `records:` in {where}")


class Tree:
    """A parsed document."""

    def __init__(self, top: Any, name: str, where: str) -> None:
        self.top, self._name, self._where = top, name, where

    def value(self, path: str) -> Any:
        try:
            return _finder(path)(self.top)
        except _Unfit as unfit:
            raise SourceError(f"{self._name}: {unfit}") from None

    def records(self, path: str | None) -> list[Any]:
        found = self.value(path) if path else self.top
        if isinstance(found, list):
            return found
        if isinstance(found, dict) and path:
            return [found]
        holder = self.top
        for key in (keys := keys_of(path) or []):
            if not isinstance(holder, dict) or key not in holder:
                break
            holder = holder[key]
        else:
            if keys and holder is None:
                return []
        raise no_records(self._name, path, list(holder) if isinstance(holder, dict) else [], self._where)


class Objects:
    """The part of a format that does not depend on how its objects were spelled."""

    def __init__(self, producer: Producer, where: str) -> None:
        self._where = where
        self._path = producer.records
        if self._path:
            _checked(self._path, ("records",))
        self._rows = _rows(producer.fields, ())
        self._fields = {name: _rows({name: field}, ()) for name, field in producer.fields.items()}
        self._key = [producer.fields[name].path or name for name in producer.key]

    def lookup(self, record: Any, path: str) -> Any:
        return Tree(record, self._where, self._where).value(path)

    def fold(self, record: Any, name: str, children: list[Any]) -> None:
        if isinstance(record, dict):
            record[name] = children

    def batch(self, records: list[Any], origin: str) -> Batch:
        batch = Batch(origin=origin, marks=range(1, len(records) + 1))
        try:
            batch.rows = self._rows(records)
            batch.texts = list(map(_encode, batch.rows))
        except (_Unfit, *_UNWRITABLE):
            batch.rows = [self._careful_row(record, index, batch.broken) for index, record in enumerate(records)]
        return batch

    def _careful_row(self, record: Any, index: int, broken: dict[int, str]) -> tuple[Any, ...]:
        row = []
        for name, rows in self._fields.items():
            try:
                [(value,)] = rows([record])
                _encode(value)
            except (_Unfit, *_UNWRITABLE) as error:
                cause = "the value is not valid Unicode, or of a type that JSON cannot hold; mend it at the source"
                broken.setdefault(index, f'field "{name}": {error if isinstance(error, _Unfit) else cause}')
                value = None
            row.append(value)
        return tuple(row)

    def _records_of_file(self, top: Any, name: str) -> list[Any]:
        """A file may be one record, which shows by its holding the key."""
        if not self._path and isinstance(top, dict) and all(self.lookup(top, key) is not None for key in self._key):
            return [top]
        return Tree(top, name, self._where).records(self._path)
