"""Rows to typed columns. A column that is all of one expected shape is converted at once, any other cell by cell."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from functools import partial
from itertools import accumulate, chain
from types import NoneType
from typing import Any, NamedTuple

from graphfeed.config.contract import NUMBER_TYPES, Contract, Field, scalar_fields
from graphfeed.records import times, values
from graphfeed.records.batches import Row
from graphfeed.records.nested import Lists, Records

Typed = tuple[Any, dict[int, str]]
"""A column, which is a list, Lists or Records; and why some of its cells, by index, failed."""

Convert = Callable[[Sequence[Any]], Typed]
Shortcut = Callable[[Sequence[Any], set[type]], list[Any] | None]
"""Converts a column without nulls, given the types in it. None, or any of _MISSED, leaves it to the careful way."""

_MISSED = (ValueError, TypeError, KeyError, OverflowError)


class _Locale(NamedTuple):
    """What holds for all fields of a producer."""

    zone: str
    has_decimal_comma: bool


def _strings(cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    if kinds == {str}:
        if not (text := "".join(cells)).isascii():
            text.encode()
        return list(cells)
    return list(map(str, cells)) if kinds == {int} else None


def _ints(cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    if kinds == {str} and (text := "".join(cells)).isascii() and "_" not in text:
        cells = list(map(int, cells))
    elif kinds != {int}:
        return None
    return list(cells) if min(cells) in values.INT_RANGE and max(cells) in values.INT_RANGE else None


def _floats(cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    if kinds <= {int, float} or (kinds == {str} and (text := "".join(cells)).isascii() and "_" not in text):
        floats = list(map(float, cells))
        return floats if math.isfinite(sum(floats)) else None
    return None


def _bools(cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    return list(cells) if kinds == {bool} else [values.BOOLS[cell] for cell in cells]


def _timestamps(utc: bool, cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    if {cell[10] for cell in cells if len(cell) > 10} - {"T", " "}:
        return None
    moments = list(map(datetime.fromisoformat, cells))
    epoch = times.EPOCH
    if utc and moments[0].tzinfo is None and all(cell[7] == "-" for cell in cells):
        epoch = epoch.replace(tzinfo=None)
    spans = [moment - epoch for moment in moments]
    micros = [(span.days * 86400 + span.seconds) * 1_000_000 + span.microseconds for span in spans]
    return micros if times.in_range(min(micros)) and times.in_range(max(micros)) else None


def _dates(cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    if "W" in (text := "".join(cells)) or text.count("-") != 2 * len(cells):
        return None
    epoch = times.EPOCH.toordinal()
    return [day.toordinal() - epoch for day in map(date.fromisoformat, cells)]


def _unless_ambiguous(convert: Callable[[Any], Any], value: Any) -> Any:
    values.refuse_ambiguous_dot(value)
    return convert(value)


def _ways(field: Field, locale: _Locale) -> tuple[Callable[[Any], Any], Shortcut | None]:
    mark, format, zone = field.decimal_mark, field.format, locale.zone
    ways: dict[str, tuple[Callable[[Any], Any], Shortcut | None]] = {
        "string": (values.to_string, _strings),
        "int": (partial(values.to_int, mark=mark), _ints),
        "float": (partial(values.to_float, mark=mark), None if mark == "," else _floats),
        "decimal": (partial(values.to_decimal, mark=mark), None),
        "bool": (values.to_bool, _bools),
        "json": (values.to_json, None),
        "timestamp": (partial(times.parse_time, format=format, zone=zone), partial(_timestamps, zone == "UTC")),
        "date": (partial(times.parse_date, format=format, zone=zone), _dates),
    }
    careful, shortcut = ways[field.type]
    if locale.has_decimal_comma and mark is None and field.type in NUMBER_TYPES:
        return partial(_unless_ambiguous, careful), None
    return careful, None if format else shortcut


def _scalars(name: str, field: Field, locale: _Locale) -> Convert:
    careful, shortcut = _ways(field, locale)
    nulls = frozenset(field.nulls)

    def convert(cells: Sequence[Any]) -> Typed:
        if nulls:
            cells = [None if isinstance(cell, str) and cell.strip() in nulls else cell for cell in cells]
        kinds = set(map(type, cells))
        if kinds <= {NoneType}:
            return list(cells), {}
        present = [cell for cell in cells if cell is not None] if NoneType in kinds else cells
        try:
            typed = shortcut(present, kinds - {NoneType}) if shortcut else None
        except _MISSED:
            typed = None
        if typed is not None:
            take = iter(typed).__next__
            return (typed if present is cells else [None if cell is None else take() for cell in cells]), {}
        column: list[Any] = [None] * len(cells)
        faults = {}
        for index, cell in enumerate(cells):
            if cell is not None and (field.type == "string" or not isinstance(cell, str) or cell.strip()):
                try:
                    column[index] = careful(cell)
                except ValueError as error:
                    faults[index] = f'field "{name}": {error}'
        return column, faults

    return convert


def _objects(name: str, fields: dict[str, Field], locale: _Locale) -> Convert:
    parts = [_field(f"{name}.{inner}", field, locale) for inner, field in fields.items()]
    names, width = list(fields), len(fields)
    no_object = f'field "{name}": expected an object; check its `path` and `many`'

    def convert(cells: Sequence[Any]) -> Typed:
        places: Sequence[int] = range(len(cells))
        if not (set(map(type, cells)) <= {list, tuple} and set(map(len, cells)) == {width}):
            places = [index for index, cell in enumerate(cells) if type(cell) in (list, tuple) and len(cell) == width]
        rows = cells if len(places) == len(cells) else [cells[index] for index in places]
        columns, inner_faults = _table(parts, rows)
        objects = Records(names, columns)
        if rows is cells and not inner_faults:
            return objects, {}
        found = dict(zip(places, objects, strict=True))
        faults = {index: no_object for index, cell in enumerate(cells) if cell is not None and index not in found}
        faults |= {places[index]: fault for index, fault in inner_faults.items()}
        return [None if index in faults else found.get(index) for index in range(len(cells))], faults

    return convert


def _split(items: Sequence[Any], separator: str) -> list[Any]:
    cut = ([p.strip() or None for p in item.split(separator)] if isinstance(item, str) else [item] for item in items)
    return list(chain.from_iterable(cut))


def _lists(items: Convert, separator: str | None) -> Convert:
    def convert(cells: Sequence[Any]) -> Typed:
        if set(map(type, cells)) != {list}:
            cells = [cell if isinstance(cell, list | tuple) else [cell] for cell in cells]
        if separator:
            cells = [_split(cell, separator) for cell in cells]
        flat, item_faults = items(list(chain.from_iterable(cells)))
        lists = Lists(flat, list(map(len, cells)))
        if not item_faults and (isinstance(flat, Records) or all(flat) or None not in flat):
            return lists, {}
        column = [[item for item in cell if item is not None] for cell in lists]
        ends = list(accumulate(lists.sizes))
        faults: dict[int, str] = {}
        for item, fault in item_faults.items():
            faults.setdefault(index := bisect_right(ends, item), fault)
            column[index] = []
        return column, faults

    return convert


def _field(name: str, field: Field, locale: _Locale, is_key: bool = False) -> Convert:
    convert = _objects(name, field.fields, locale) if field.fields else _scalars(name, field, locale)
    if field.many:
        convert = _lists(convert, field.split)
    if not (is_key or field.required):
        return convert
    cause = "the key is missing or blank" if is_key else "the required value is missing"
    missing = f'field "{name}": {cause}; check its `path`, or mend the record'
    is_text = field.type == "string" and not field.many and not field.fields

    def required(cells: Sequence[Any]) -> Typed:
        column, faults = convert(cells)
        column = column if isinstance(column, list) else list(column)
        if not all(column) or (is_text and any(map(str.isspace, column))):
            for index, value in enumerate(column):
                if value is None or value == [] or (is_text and not value.strip()):
                    faults.setdefault(index, missing)
                    column[index] = [] if field.many else None
        return column, faults

    return required


def _table(parts: list[Convert], rows: Sequence[Row]) -> tuple[list[list[Any]], dict[int, str]]:
    return _columns(parts, zip(*rows, strict=True)) if rows else ([[] for _ in parts], {})


def _columns(parts: list[Convert], untyped: Iterable[Sequence[Any]]) -> tuple[list[list[Any]], dict[int, str]]:
    columns, faults = [], dict[int, str]()
    for convert, cells in zip(parts, untyped, strict=True):
        column, failed = convert(cells)
        columns.append(column)
        if failed:
            faults = failed | faults
    return columns, faults


class Typer:
    """A contract's fields, compiled.

    A timestamp becomes microseconds since 1970, a date days since 1970, a decimal and JSON their exact text, `many` a
    list without nulls, and a nested object a dict.
    """

    def __init__(self, contract: Contract) -> None:
        marks = {field.decimal_mark for field in scalar_fields(contract.fields)}
        locale = _Locale(contract.timezone, "," in marks)
        self._parts = [_field(name, field, locale, name in contract.key) for name, field in contract.fields.items()]

    def columns(self, rows: list[Row]) -> tuple[list[list[Any]], dict[int, str]]:
        """One column a field, and why each rejected row, by index, was. A failed cell is None, or an empty list."""
        columns, faults = _table(self._parts, rows)
        return list(map(list, columns)), faults

    def convert(self, untyped: Iterable[Sequence[Any]]) -> tuple[list[Any], dict[int, str]]:
        """As `columns`, from one untyped column a field. A column of lists or objects can only be iterated."""
        return _columns(self._parts, untyped)
