"""Converts rows to typed columns.

A column whose cells all have the usual form is converted in bulk, and any other cell by cell. Producing 20,000
records of 59 fields took 2.2 s of CPU time with bulk conversion, and 3.3 s without.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from functools import partial
from itertools import accumulate
from types import NoneType
from typing import Any

from graphfeed.config.contract import NUMBER_TYPES, Contract, Field, scalar_fields
from graphfeed.records import times, values
from graphfeed.records.nested import Lists, Records
from graphfeed.util import epoch

TypedColumn = tuple[Any, dict[int, str]]
"""A column, which is a list, Lists or Records, and by index, why some of its cells are invalid."""

Convert = Callable[[Sequence[Any]], TypedColumn]
BulkConvert = Callable[[Sequence[Any], set[type]], list[Any] | None]
"""Converts a column without nulls, given the types in it. It gives up by returning None or raising _BULK_ERRORS."""

_BULK_ERRORS = (ValueError, TypeError, KeyError, OverflowError)


def _strings(cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    if kinds == {str}:
        "".join(cells).encode()  # Raises a ValueError for a lone surrogate.
        return list(cells)
    return list(map(str, cells)) if kinds == {int} else None


def _is_plain_text(cells: Sequence[Any], kinds: set[type]) -> bool:
    """Python's `int` and `float` also accept underscores and non-ASCII digits, which a field does not."""
    return kinds == {str} and (text := "".join(cells)).isascii() and "_" not in text


def _ints(cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    if _is_plain_text(cells, kinds):
        cells = list(map(int, cells))
    elif kinds != {int}:
        return None
    return list(cells) if min(cells) in values.INT_RANGE and max(cells) in values.INT_RANGE else None


def _floats(cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    if kinds <= {int, float} or _is_plain_text(cells, kinds):
        floats = list(map(float, cells))
        return floats if math.isfinite(sum(floats)) else None
    return None


def _bools(cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    return list(cells) if kinds == {bool} else [values.BOOLS[cell] for cell in cells]


def _timestamps(utc: bool, cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    if {cell[10] for cell in cells if len(cell) > 10} - {"T", " "}:
        return None
    moments = list(map(datetime.fromisoformat, cells))
    start = epoch.from_micros(0)
    if utc and moments[0].tzinfo is None and all(cell[7] == "-" for cell in cells):
        start = start.replace(tzinfo=None)
    spans = [moment - start for moment in moments]
    micros = [(span.days * 86400 + span.seconds) * 1_000_000 + span.microseconds for span in spans]
    return micros if times.in_range(min(micros)) and times.in_range(max(micros)) else None


def _dates(cells: Sequence[Any], kinds: set[type]) -> list[Any] | None:
    text = "".join(cells)
    if "W" in text or text.count("-") != 2 * len(cells):
        return None
    return [epoch.to_days(date.fromisoformat(cell)) for cell in cells]


def _unless_ambiguous(convert: Callable[[Any], Any], value: Any) -> Any:
    values.refuse_ambiguous_dot(value)
    return convert(value)


def _converters(field: Field, contract: Contract) -> tuple[Callable[[Any], Any], BulkConvert | None]:
    mark, format, zone = field.decimal_mark, field.format, contract.timezone
    by_type: dict[str, tuple[Callable[[Any], Any], BulkConvert | None]] = {
        "string": (values.to_string, _strings),
        "int": (partial(values.to_int, mark=mark), _ints),
        "float": (partial(values.to_float, mark=mark), None if mark == "," else _floats),
        "decimal": (partial(values.to_decimal, mark=mark), None),
        "bool": (values.to_bool, _bools),
        "json": (values.to_json, None),
        "timestamp": (partial(times.parse_time, format=format, zone=zone), partial(_timestamps, zone == "UTC")),
        "date": (partial(times.parse_date, format=format, zone=zone), _dates),
    }
    convert_cell, bulk = by_type[field.type]
    lacks_mark = mark is None and field.type in NUMBER_TYPES
    if lacks_mark and any(other.decimal_mark == "," for other in scalar_fields(contract.fields)):
        return partial(_unless_ambiguous, convert_cell), None
    return convert_cell, None if format else bulk


def _convert_in_bulk(bulk: BulkConvert | None, cells: Sequence[Any]) -> list[Any] | None:
    kinds = set(map(type, cells))
    if kinds <= {NoneType}:
        return list(cells)
    present = [cell for cell in cells if cell is not None] if NoneType in kinds else cells
    try:
        converted = bulk(present, kinds - {NoneType}) if bulk else None
    except _BULK_ERRORS:
        return None
    if converted is None or present is cells:
        return converted
    remaining = iter(converted)
    return [None if cell is None else next(remaining) for cell in cells]


def _scalars(name: str, field: Field, contract: Contract) -> Convert:
    convert_cell, bulk = _converters(field, contract)
    nulls = frozenset(field.nulls)

    def convert(cells: Sequence[Any]) -> TypedColumn:
        if nulls:
            cells = [None if isinstance(cell, str) and cell.strip() in nulls else cell for cell in cells]
        if (column := _convert_in_bulk(bulk, cells)) is not None:
            return column, {}
        column, errors = [None] * len(cells), {}
        for index, cell in enumerate(cells):
            if cell is not None and (field.type == "string" or not isinstance(cell, str) or cell.strip()):
                try:
                    column[index] = convert_cell(cell)
                except ValueError as error:
                    errors[index] = f'field "{name}": {error}'
        return column, errors

    return convert


def _objects(name: str, fields: dict[str, Field], contract: Contract) -> Convert:
    typer = Typer(contract, {f"{name}.{inner}": field for inner, field in fields.items()})
    names, width = list(fields), len(fields)
    no_object = f'field "{name}": expected an object; check its `path` and `many`'

    def convert(cells: Sequence[Any]) -> TypedColumn:
        indexes: Sequence[int] = range(len(cells))
        if not (set(map(type, cells)) <= {list, tuple} and set(map(len, cells)) == {width}):
            indexes = [index for index, cell in enumerate(cells) if type(cell) in (list, tuple) and len(cell) == width]
        rows = cells if len(indexes) == len(cells) else [cells[index] for index in indexes]
        columns, inner_errors = typer.convert(zip(*rows, strict=True) if rows else [()] * width)
        objects = Records(names, columns)
        if rows is cells and not inner_errors:
            return objects, {}
        found = dict(zip(indexes, objects, strict=True))
        errors = {index: no_object for index, cell in enumerate(cells) if cell is not None and index not in found}
        errors |= {indexes[index]: error for index, error in inner_errors.items()}
        return [None if index in errors else found.get(index) for index in range(len(cells))], errors

    return convert


def _split(item: Any, separator: str) -> list[Any]:
    return [piece.strip() or None for piece in item.split(separator)] if isinstance(item, str) else [item]


def _lists(items: Convert, separator: str | None) -> Convert:
    def convert(cells: Sequence[Any]) -> TypedColumn:
        if set(map(type, cells)) != {list}:
            cells = [cell if isinstance(cell, list | tuple) else [cell] for cell in cells]
        if separator:
            cells = [[*_split(item, separator) for item in cell] for cell in cells]
        flat, item_errors = items([*cell for cell in cells])
        lists = Lists(flat, list(map(len, cells)))
        if not item_errors and (isinstance(flat, Records) or all(flat) or None not in flat):
            return lists, {}
        column = [[item for item in cell if item is not None] for cell in lists]
        ends = list(accumulate(lists.sizes))
        errors: dict[int, str] = {}
        for item, error in item_errors.items():
            index = bisect_right(ends, item)
            errors.setdefault(index, error)
            column[index] = []
        return column, errors

    return convert


def _field(name: str, field: Field, contract: Contract) -> Convert:
    convert = _objects(name, field.fields, contract) if field.fields else _scalars(name, field, contract)
    if field.many:
        convert = _lists(convert, field.split)
    is_key = name in contract.key
    if not (is_key or field.required):
        return convert
    cause = "the key is missing or blank" if is_key else "the required value is missing"
    missing = f'field "{name}": {cause}; check its `path`, or fix the record'
    is_text = field.type == "string" and not field.many and not field.fields

    def required(cells: Sequence[Any]) -> TypedColumn:
        column, errors = convert(cells)
        column = column if isinstance(column, list) else list(column)
        if not all(column) or (is_text and any(map(str.isspace, column))):
            for index, value in enumerate(column):
                if value is None or value == [] or (is_text and not value.strip()):
                    errors.setdefault(index, missing)
                    column[index] = [] if field.many else None
        return column, errors

    return required


class Typer:
    """Converts rows to the types of a producer's fields.

    A timestamp becomes microseconds since 1970, a date days since 1970, a decimal and JSON their exact text, `many` a
    list without nulls, and a nested object a dict. A column of lists or objects can only be iterated.
    """

    def __init__(self, contract: Contract, fields: dict[str, Field] | None = None) -> None:
        """Pass `fields` to convert those of a nested object instead."""
        self._converters = [_field(name, field, contract) for name, field in (fields or contract.fields).items()]

    def convert(self, untyped: Iterable[Sequence[Any]]) -> tuple[list[Any], dict[int, str]]:
        """Each field's typed column, and by index, why rows are rejected. An invalid cell is None or an empty list."""
        columns, errors = [], dict[int, str]()
        for convert, cells in zip(self._converters, untyped, strict=True):
            column, failed = convert(cells)
            columns.append(column)
            errors = failed | errors  # A row with several invalid cells keeps the error of its first.
        return columns, errors
