"""Profiles a sample: which paths occur in its records, with which values, and which type fits each."""

import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

from graphfeed.ops.init.names import snake
from graphfeed.ops.init.sample import Sample
from graphfeed.records import times, values
from graphfeed.sources.http.signals import jmespath_key

_MAX_DEPTH = 8
_CODE = re.compile(r"(^|_)(\w*id|key|code|zip|postcode|phone|is[bs]n|ean|sku|volume|issue|pages?|number|version)$")
_TIME = re.compile(r"_at$|time|date|updated|modified|created")
_EPOCHS = {"seconds": range(10**9, 4 * 10**9), "millis": range(10**12, 4 * 10**12)}

_INTEGER = r"(?:0|[1-9][0-9]{0,17})"  # Text with a leading zero is a code, and not a number.
_GROUPED = r"[1-9][0-9]{0,2}(?:\.[0-9]{3}){1,5}"
_WITH_DOT = re.compile(rf"-?{_INTEGER}(?:\.[0-9]+)?")
_WITH_COMMA = re.compile(rf"-?(?:{_INTEGER}|{_GROUPED})(?:,[0-9]+)?")
_GROUPED_WITH_COMMA = re.compile(rf"-?{_GROUPED},[0-9]+")
_COMMA_OR_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")


class Profile:
    """What the sample holds at one path. Profiles form a tree, whose root stands for the record itself."""

    def __init__(self, key: str, parent: Profile | None, format: str) -> None:
        self.key, self.parent, self.format = key, parent, format
        self.name = snake(key)
        self.many = False
        self.object_count = 0
        self.values: dict[int, list[Any]] = {}
        """The scalars here, by the id() of the record or list item that has them."""
        self.children: dict[str, Profile] = {}
        self.decimal_mark: str | None = None
        """Set on the root, if the sample has decimal commas."""
        self._nested_lists = self._too_deep = False

    @classmethod
    def of(cls, sample: Sample) -> Profile:
        root = cls("", None, sample.format)
        for record in sample.records:
            root._add(record, id(record), 0)
        if any(_shows_decimal_comma(texts, sample.delimiter) for texts in root._number_texts()):
            root.decimal_mark = ","
        return root

    def _add(self, value: Any, owner: int, depth: int) -> None:
        if isinstance(value, list):
            self.many = True
            for item in value:
                self._nested_lists |= isinstance(item, list)
                self._add(item, id(item) if isinstance(item, dict) else owner, depth)
        elif isinstance(value, dict):
            self.object_count += 1
            if depth >= _MAX_DEPTH:
                self._too_deep |= bool(value)
                return
            for key, item in value.items():
                if key not in self.children:
                    self.children[key] = Profile(str(key), self, self.format)
                self.children[key]._add(item, owner, depth + 1)
        elif value is not None:
            self.values.setdefault(owner, []).append(value)

    @cached_property
    def all_values(self) -> list[Any]:
        return [*found for found in self.values.values()]

    @property
    def needs_json(self) -> bool:
        """Whether it mixes objects with scalars, or has lists in lists. Only a `json` field can hold that."""
        return self._nested_lists or bool(self.object_count and self.values)

    @property
    def scalar(self) -> Profile | None:
        """The profile of the scalars here: this one, or that of an XML element's text. None for other objects."""
        if not self.object_count:
            return self
        text = self.children.get(".")
        return text if text and (text.values or len(self.children) == 1) else None

    @property
    def value_name(self) -> str:
        """The same as `name`, except that an XML element's text takes the element's name."""
        return self.parent.name if self.key == "." and self.parent else self.name

    def path(self, start: Profile) -> str:
        """Return the path from `start` to here, as a producer's file writes it for this format."""
        if self.parent is None or self is start:
            return "."
        above = "" if self.parent is start else self.parent.path(start)
        if self.format not in ("xml", "csv"):
            return f"{above}.{jmespath_key(self.key)}" if above else jmespath_key(self.key)
        if self.key == ".":
            return above or "."
        return f"{above}/{self.key}" if above else self.key

    def up_to_root(self) -> list[Profile]:
        return [self, *self.parent.up_to_root()] if self.parent else [self]

    def leaves(self) -> Iterator[Profile]:
        """Yield the paths at or below this one that hold a value."""
        if self.values or self._too_deep:
            yield self
        for child in self.children.values():
            yield from child.leaves()

    def single_values(self, deep: bool = False) -> Iterator[Profile]:
        """Yield the scalars that occur at most once in an object. `deep` adds those of nested objects after them."""
        children = [child for child in self.children.values() if not child.many and not child.needs_json]
        yield from (child.scalar for child in children if child.scalar and child.scalar.values)
        for child in children:
            if deep and child.scalar is None:
                yield from child.single_values(deep)

    def has_ambiguous_numbers(self) -> bool:
        """Whether some column would read as other numbers with a decimal comma, as 1.200 does."""
        columns = (texts for texts in self._number_texts() if any(map(values.DOT_OR_THOUSANDS.fullmatch, texts)))
        return any(_all_match(_WITH_COMMA, texts) and _all_match(_WITH_DOT, texts) for texts in columns)

    def _number_texts(self) -> Iterator[list[str]]:
        return (each.all_values for each in self.leaves() if each._may_spell_numbers())

    def _may_spell_numbers(self) -> bool:
        return self.format in ("xml", "csv") and not _CODE.search(self.value_name)

    @property
    def type(self) -> str:
        return self.type_options["type"]

    @cached_property
    def type_options(self) -> dict[str, str]:
        """The narrowest `type` that fits every value, with any option that it needs."""
        seen = [value for value in self.all_values if value != ""]
        if set(map(type, seen)) == {str} and self._may_spell_numbers():
            has_comma = self.up_to_root()[-1].decimal_mark == ","
            if all(value.lower() in ("true", "false") for value in seen):
                return {"type": "bool"}
            if has_comma and _all_match(_WITH_COMMA, seen):
                return {"type": "float" if any("," in value for value in seen) else "int"}
            if has_comma and _all_match(_WITH_DOT, seen):
                return {"type": "float", "decimal_mark": "."}
            if _all_match(_WITH_DOT, seen):
                seen = [Decimal(value) if "." in value else int(value) for value in seen]
        return _type_options(seen, self.value_name)


def _type_options(seen: list[Any], name: str) -> dict[str, str]:
    kinds = set(map(type, seen))
    if kinds == {bool}:
        return {"type": "bool"}
    if kinds == {int}:
        for unit, span in _EPOCHS.items():
            if _TIME.search(name) and all(value in span for value in seen):
                return {"type": "timestamp", "format": unit}
        return {"type": "int" if _all_convert(values.to_int, seen) else "string"}
    if kinds and kinds <= {int, float, Decimal}:
        return {"type": "float"}
    may_be_times = kinds == {str} and not any(value.isdecimal() or len(value) > 50 for value in seen)
    if may_be_times and _all_convert(partial(times.parse_time, format=None, zone="UTC"), seen):
        return {"type": "timestamp" if any(re.search(r"\d:\d|\dT\d", value) for value in seen) else "date"}
    return {"type": "string"}


def _shows_decimal_comma(texts: list[str], delimiter: str | None) -> bool:
    """Whether a column proves a decimal comma. 1,5 could also be a list, so it counts only in a file of semicolons."""
    if not _all_match(_WITH_COMMA, texts):
        return False
    if delimiter == ";":
        return any("," in text and not _COMMA_OR_THOUSANDS.fullmatch(text) for text in texts)
    return any(map(_GROUPED_WITH_COMMA.fullmatch, texts))


def _all_match(pattern: re.Pattern[str], texts: list[str]) -> bool:
    return all(map(pattern.fullmatch, texts))


def _all_convert(convert: Callable[[Any], Any], seen: Iterable[Any]) -> bool:
    try:
        for value in seen:
            convert(value)
    except ValueError:
        return False
    return True
