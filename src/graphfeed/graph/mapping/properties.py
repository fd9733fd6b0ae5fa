"""Turns the properties that a Python mapping sets into columns and values. An error never quotes a value."""

from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from math import isfinite
from types import NoneType
from typing import Any
from uuid import UUID

from pydantic import AnyUrl

from graphfeed.errors import BadRecord
from graphfeed.graph.model.schema import Column
from graphfeed.util.epoch import to_days, to_micros

_Convert = Callable[[Any], Any]
_LISTS = (list, tuple, set, frozenset)


def _int(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise ValueError("does not fit 64 bits; store it as text")
    return int(value)


def _float(value: float) -> float:
    if not isfinite(value):
        raise ValueError("is not finite; store None in its place")
    return float(value)


def _micros(value: datetime) -> int:
    return to_micros(value if value.tzinfo else value.replace(tzinfo=UTC))


_SCALARS: list[tuple[Any, str, _Convert | None]] = [
    ((NoneType, bool), "bool", None),
    (str, "string", str.__str__),
    (int, "int", _int),
    (float, "float", _float),
    (datetime, "timestamp", _micros),
    (date, "date", to_days),
    (Decimal, "decimal", lambda value: format(value, "f")),
    ((UUID, AnyUrl), "string", str),
]


class PropertyTypes:
    """How properties of certain names and Python types are stored. It is cached, so it is compared by identity."""

    def __init__(self, names: tuple[str, ...], classes: tuple[Any, ...]) -> None:
        """For a list whose items have been looked at, `classes` has the set of their classes."""
        self.lists = [index for index, cls in enumerate(classes) if cls in _LISTS]
        """The indexes of the lists whose items have not been looked at yet."""
        self.by_name: dict[str, str] = {}
        """Each property's type, as a producer would name it."""
        self.conversions: list[tuple[int, _Convert]] = []
        columns = []
        for index, (name, cls) in enumerate(zip(names, classes, strict=True)):
            check_name(name, "property")
            self.by_name[name], convert = ("", None) if cls in _LISTS else _conversion(name, cls)
            stored: Any = self.by_name[name] if self.by_name[name].startswith(("timestamp", "date")) else ""
            columns.append(Column(name, stored))
            if convert:
                self.conversions.append((index, convert))
        self.columns = tuple(columns)


_property_types = lru_cache(16_384)(PropertyTypes)


def flatten(properties: dict[str, Any]) -> tuple[PropertyTypes, list[Any]]:
    """Returns the types of the properties, and their values as a graph stores them."""
    values = list(properties.values())
    types = _property_types(tuple(properties), tuple(map(type, values)))
    if types.lists:
        classes: list[Any] = list(map(type, values))
        for index in types.lists:
            classes[index] = frozenset(map(type, values[index])) - {NoneType}
        types = _property_types(tuple(properties), tuple(classes))
    for index, convert in types.conversions:
        try:
            values[index] = convert(values[index])
        except ValueError as error:
            raise BadRecord(f'the property "{types.columns[index].name}" {error}') from None
    return types, values


def check_name(name: Any, what: str) -> None:
    if type(name) is not str or not 0 < len(name) <= 200 or name[0] == "_" or not name.isprintable():
        raise BadRecord(f"a {what} needs a name of 1 to 200 printable characters that does not start with _")


def _conversion(name: str, cls: Any) -> tuple[str, _Convert | None]:
    """Returns the name of the stored type and the conversion to it. A set of classes stands for a list of those."""
    if isinstance(cls, frozenset):
        return _list_conversion(name, {float} if cls == {int, float} else set(cls) or {str})
    if cls is str:
        return "string", None
    if issubclass(cls, Enum) and len(classes := {type(member.value) for member in cls}) == 1:
        stored, inner = _conversion(name, classes.pop())
        return stored, lambda member: inner(member.value) if inner else member.value
    for bases, stored, convert in _SCALARS:
        if issubclass(cls, bases):
            return stored, convert
    hint = "give text, a number, a flag, a time, a date, or a list of one of those"
    raise BadRecord(f'the property "{name}" holds a {cls.__name__}, which a graph cannot store; {hint}')


def _list_conversion(name: str, classes: set[type]) -> tuple[str, _Convert]:
    if len(classes) > 1:
        raise BadRecord(f'the property "{name}" is a list of mixed types; give all its items one type')
    stored, convert = _conversion(name, classes.pop())

    def convert_list(items: Any) -> list[Any]:
        values = [convert(item) if convert else item for item in items if item is not None]
        return sorted(values) if isinstance(items, set | frozenset) else values

    return f"{stored}s", convert_list
