"""Python values as the columns and plain values of a content. Each BadRecord names a property, never its value."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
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

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EPOCH_DAY = EPOCH.toordinal()
MICROSECOND = timedelta(microseconds=1)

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
    return ((value if value.tzinfo else value.replace(tzinfo=UTC)) - EPOCH) // MICROSECOND


_SCALARS: list[tuple[Any, str, _Convert | None]] = [
    ((NoneType, bool), "bool", None),
    (str, "string", str.__str__),
    (int, "int", _int),
    (float, "float", _float),
    (datetime, "timestamp", _micros),
    (date, "date", lambda value: value.toordinal() - EPOCH_DAY),
    (Decimal, "decimal", lambda value: format(value, "f")),
    ((UUID, AnyUrl), "string", str),
]


class Form:
    """How properties of certain names and Python types are stored. Equal forms are mostly one object."""

    def __init__(self, names: tuple[str, ...], kinds: tuple[Any, ...]) -> None:
        self.lists = [index for index, kind in enumerate(kinds) if kind in _LISTS]
        """The lists whose items' type is not known yet."""
        self.types: dict[str, str] = {}
        """Each property's type, as a producer would name it."""
        self.conversions: list[tuple[int, _Convert]] = []
        columns = []
        for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            check_name(name, "property")
            self.types[name], convert = ("", None) if kind in _LISTS else _way(name, kind)
            stored: Any = self.types[name] if self.types[name].startswith(("timestamp", "date")) else ""
            columns.append(Column(name, stored))
            if convert:
                self.conversions.append((index, convert))
        self.columns = tuple(columns)


_form = lru_cache(16_384)(Form)


def flatten(properties: dict[str, Any]) -> tuple[Form, list[Any]]:
    values = list(properties.values())
    form = _form(tuple(properties), tuple(map(type, values)))
    if form.lists:
        kinds: list[Any] = list(map(type, values))
        for index in form.lists:
            kinds[index] = frozenset(map(type, values[index])) - {NoneType}
        form = _form(tuple(properties), tuple(kinds))
    for index, convert in form.conversions:
        try:
            values[index] = convert(values[index])
        except ValueError as error:
            raise BadRecord(f'the property "{form.columns[index].name}" {error}') from None
    return form, values


def check_name(name: Any, what: str) -> None:
    if type(name) is not str or not 0 < len(name) <= 200 or name[0] == "_" or not name.isprintable():
        raise BadRecord(f"a {what} needs a name of 1 to 200 printable characters that does not start with _")


def _way(name: str, kind: Any) -> tuple[str, _Convert | None]:
    """A type's name and conversion. A set of types stands for a list with such items."""
    if isinstance(kind, frozenset):
        return _list_way(name, {float} if kind == {int, float} else set(kind) or {str})
    if kind is str:
        return "string", None
    if issubclass(kind, Enum) and len(kinds := {type(member.value) for member in kind}) == 1:
        stored, inner = _way(name, kinds.pop())
        return stored, lambda member: inner(member.value) if inner else member.value
    for classes, stored, convert in _SCALARS:
        if issubclass(kind, classes):
            return stored, convert
    cure = "give text, a number, a flag, a time, a date, or a list of one of those"
    raise BadRecord(f'the property "{name}" holds a {kind.__name__}, which a graph cannot store; {cure}')


def _list_way(name: str, kinds: set[type]) -> tuple[str, _Convert]:
    if len(kinds) > 1:
        raise BadRecord(f'the property "{name}" is a list of mixed types; give all its items one type')
    stored, convert = _way(name, kinds.pop())

    def listed(items: Any) -> list[Any]:
        values = [convert(item) if convert else item for item in items if item is not None]
        return sorted(values) if isinstance(items, set | frozenset) else values

    return f"{stored}s", listed
