"""The fields that a part of a mapping can name, and quick ways to read them from a record."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from graphfeed.config.base import ConfigError, unknown
from graphfeed.config.contract import Field
from graphfeed.graph.model.schema import Column, Key

DecodedRecord = dict[str, Any]

_TEMPORAL: dict[tuple[str, bool], Any] = {
    ("timestamp", False): "timestamp",
    ("timestamp", True): "timestamps",
    ("date", False): "date",
    ("date", True): "dates",
}
_OUTER = " outer"


class Scope:
    """The fields of a record or, under `each`, of a nested object.

    A name that the scope lacks is looked up in the scope around it. A dotted name reaches into a nested object, and
    gives a list if it passes through a list of objects.
    """

    def __init__(self, fields: dict[str, Field], outer: Scope | None = None, each: str = "") -> None:
        self._fields, self._outer = fields, outer
        self._needs_outer = False
        self._each = outer.reader(each) if outer else None

    def within(self, name: str, *at: str | int) -> Scope:
        field = self.field(name, *at)
        if field.fields is None:
            hint = f'name "{name}" in `key` and drop `each`'
            raise ConfigError(f"`each` needs a field with `fields` of its own; {hint}", *at)
        return Scope(field.fields, self, name)

    def items(self, record: DecodedRecord) -> list[DecodedRecord]:
        """The objects that `each` names in a record of the scope around this one."""
        assert self._each is not None
        found = self._each(record)
        if found is None:
            return []
        items = found if type(found) is list else [found]
        return [item | {_OUTER: record} for item in items] if self._needs_outer else items

    def top(self, read: Callable[[DecodedRecord], Any]) -> Callable[[DecodedRecord], Any]:
        """Make `read`, which takes the whole record, take an object of this scope."""
        if self._outer is None:
            return read
        self._needs_outer, outer = True, self._outer.top(read)
        return lambda item: outer(item[_OUTER])

    def field(self, name: str, *at: str | int) -> Field:
        head, *rest = name.split(".")
        if head not in self._fields:
            if self._outer and head in self._outer.names():
                return self._outer.field(name, *at)
            raise ConfigError(unknown("field", head, self.names()), *at)
        field = self._fields[head]
        if not rest:
            return field
        inner = Scope(field.fields or {}).field(".".join(rest), *at)
        return inner.model_copy(update={"many": inner.many or field.many})

    def names(self) -> list[str]:
        return [*self._fields, *(self._outer.names() if self._outer else ())]

    def reader(self, name: str) -> Callable[[DecodedRecord], Any]:
        head, _, rest = name.partition(".")
        if head not in self._fields:
            assert self._outer is not None
            self._needs_outer, outer = True, self._outer.reader(name)
            return lambda item: outer(item[_OUTER])
        if not rest:
            return itemgetter(name)
        nested = Scope(self._fields[head].fields or {})
        inner, many = nested.reader(rest), nested.field(rest).many
        if not self._fields[head].many:
            return lambda record: ([] if many else None) if record[head] is None else inner(record[head])
        if many:
            return lambda record: [value for item in record[head] for value in inner(item)]
        return lambda record: [value for item in record[head] if (value := inner(item)) is not None]

    def getter(self, names: list[str]) -> Callable[[DecodedRecord], Sequence[Any]]:
        """Returns a function that reads several fields at once."""
        if len(names) > 1 and all(name in self._fields for name in names):
            return itemgetter(*names)
        readers = [self.reader(name) for name in names]
        if len(readers) == 1:
            (read,) = readers
            return lambda record: (read(record),)
        if not readers:
            return lambda _: ()
        return lambda record: [read(record) for read in readers]

    def columns(self, fields: dict[str, str], *at: str | int, one: bool = False) -> tuple[Column, ...]:
        """The columns of properties. With `one`, a `many` field counts as one of its values."""
        columns = []
        for name, source in fields.items():
            field = self._plain(source, *at, name)
            columns.append(Column(name, _TEMPORAL.get((field.type, field.many and not one), "")))
        return tuple(columns)

    def types(self, fields: dict[str, str]) -> dict[str, str]:
        return {name: self.field(field).type for name, field in fields.items()}

    def keys(self, names: list[str], *at: str | int) -> Callable[[DecodedRecord], list[Key]]:
        """Reads the keys that a record names: one for each value of a `many` field, and none that is null or blank."""
        many = [name for name in names if self._plain(name, *at).many]
        if len(many) > 1:
            raise ConfigError("only one field of a key can be `many`; to pair lists, nest them and use `each`", *at)
        if len(names) == 1:
            read = self.reader(names[0])

            def several(record: DecodedRecord) -> list[Key]:
                keys: list[Key] = read(record)
                return [key for key in keys if key != ""] if "" in keys else keys

            def single(record: DecodedRecord) -> list[Key]:
                key = read(record)
                return [] if key is None or key == "" else [key]

            return several if many else single
        values, spread = self.getter(names), names.index(many[0]) if many else None

        def composite(record: DecodedRecord) -> list[Key]:
            parts = tuple(values(record))
            keys = [parts] if spread is None else [(*parts[:spread], v, *parts[spread + 1 :]) for v in parts[spread]]
            return [key for key in keys if None not in key and "" not in key]

        return composite

    def readers(self, name: str, *at: str | int) -> Callable[[DecodedRecord], list[Key]]:
        """Reads the logins or team names in a field, as text."""
        keys, type_name = self.keys([name], *at), self.field(name).type
        if type_name not in ("string", "int"):
            raise ConfigError(f'"{name}" is {type_name}, but readers are named by a string or int field', *at)
        return keys if type_name == "string" else lambda record: list(map(str, keys(record)))

    def flag(self, name: str, *at: str | int) -> Callable[[DecodedRecord], Any]:
        field = self._plain(name, *at)
        if field.type != "bool" or field.many:
            raise ConfigError(f'`public` needs a field of type bool; give "{name}" that type', *at)
        return self.reader(name)

    def _plain(self, name: str, *at: str | int) -> Field:
        field = self.field(name, *at)
        if field.fields is not None:
            example = f"{name}.{next(iter(field.fields), 'name')}"
            hint = f"name one of its fields, as in {example}, or use `each`"
            raise ConfigError(f'"{name}" is a nested object; {hint}', *at)
        return field
