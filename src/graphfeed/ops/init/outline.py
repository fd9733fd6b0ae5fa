"""What a sample's records have in common: the paths that occur, their values and their types."""

import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

from graphfeed.ops.init import numbers
from graphfeed.ops.init.sample import Sample, step
from graphfeed.ops.init.words import snake
from graphfeed.records import times, values

_DEEPEST = 8
_CODE = re.compile(r"(^|_)(\w*id|key|code|zip|postcode|phone|is[bs]n|ean|sku|volume|issue|pages?|number|version)$")
_TIME = re.compile(r"_at$|time|date|updated|modified|created")
_EPOCHS = {"seconds": range(10**9, 4 * 10**9), "millis": range(10**12, 4 * 10**12)}


class Outline:
    """One path in the records. `values` holds its scalars, under a number for each record or list item."""

    def __init__(self, key: str, parent: "Outline | None", format: str) -> None:
        self.key, self.parent, self.format = key, parent, format
        self.name = snake(key)
        self.many = False
        self.objects = 0
        self.values: dict[int, list[Any]] = {}
        self.children: dict[str, Outline] = {}
        self.decimal_mark: str | None = None
        """Set on the top, if the sample's texts have a decimal comma."""
        self._nested_lists = self._too_deep = False

    @classmethod
    def of(cls, sample: Sample) -> "Outline":
        top = cls("", None, sample.format)
        for record in sample.records:
            top._add(record, id(record), 0)
        if any(numbers.shows_decimal_comma(texts, sample.delimiter) for texts in top.number_texts()):
            top.decimal_mark = ","
        return top

    def leaves(self) -> Iterator["Outline"]:
        """The paths at or below this one that hold a value."""
        if self.values or self._too_deep:
            yield self
        for child in self.children.values():
            yield from child.leaves()

    def number_texts(self) -> Iterator[list[str]]:
        """The texts of each path at or below this one that may hold numbers."""
        return (each.seen for each in self.leaves() if each._may_spell_numbers)

    @property
    def _may_spell_numbers(self) -> bool:
        return self.format in ("xml", "csv") and not _CODE.search(self.called)

    def _add(self, value: Any, number: int, depth: int) -> None:
        if isinstance(value, list):
            self.many = True
            for item in value:
                self._nested_lists |= isinstance(item, list)
                self._add(item, id(item) if isinstance(item, dict) else number, depth)
        elif isinstance(value, dict):
            self.objects += 1
            self._too_deep |= depth >= _DEEPEST and bool(value)
            for key, item in value.items() if depth < _DEEPEST else ():
                if key not in self.children:
                    self.children[key] = Outline(str(key), self, self.format)
                self.children[key]._add(item, number, depth + 1)
        elif value is not None:
            self.values.setdefault(number, []).append(value)

    @cached_property
    def seen(self) -> list[Any]:
        return [value for found in self.values.values() for value in found]

    @property
    def irregular(self) -> bool:
        """Only JSON can hold it."""
        return self._nested_lists or bool(self.objects and self.values)

    @property
    def text(self) -> "Outline | None":
        """The outline that has this one's own values: itself, or an XML element's text."""
        own = self.children.get(".") if self.objects else self
        return own if own and (own.values or own is self or len(self.children) == 1) else None

    def path(self, start: "Outline") -> str:
        """From an object of `start`, in the format's own language."""
        if self.parent is None or self is start:
            return "."
        above = "" if self.parent is start else self.parent.path(start)
        if self.format in ("xml", "csv"):
            return above or "." if self.key == "." else f"{above}/{self.key}" if above else self.key
        return f"{above}.{step(self.key)}" if above else step(self.key)

    def lineage(self) -> Iterator["Outline"]:
        yield self
        yield from self.parent.lineage() if self.parent else ()

    @property
    def called(self) -> str:
        """An element's text goes by the element's name."""
        return self.parent.name if self.key == "." and self.parent else self.name

    def singles(self, deep: bool) -> Iterator["Outline"]:
        """The scalars that an object has at most once, outermost first."""
        plain = [child for child in self.children.values() if not child.many and not child.irregular]
        yield from (child.text for child in plain if child.text and child.text.values)
        for child in plain if deep else ():
            yield from child.singles(deep) if child.text is None else ()

    @cached_property
    def typing(self) -> dict[str, str]:
        """The field's `type`, and any option that it needs: the narrowest that every value fits."""
        seen = [value for value in self.seen if value != ""]
        kinds = set(map(type, seen))
        if kinds == {str} and self._may_spell_numbers:
            mark = list(self.lineage())[-1].decimal_mark
            if all(value.lower() in ("true", "false") for value in seen):
                kinds = {bool}
            elif mark and numbers.fit(seen, mark):
                return {"type": "float" if any(mark in value for value in seen) else "int"}
            elif mark and numbers.fit(seen, "."):
                return {"type": "float", "decimal_mark": "."}
            elif numbers.fit(seen, "."):
                seen = [Decimal(value) if "." in value else int(value) for value in seen]
                kinds = set(map(type, seen))
        if kinds == {bool}:
            return {"type": "bool"}
        if kinds == {int}:
            for unit, span in _EPOCHS.items() if _TIME.search(self.called) else ():
                if all(value in span for value in seen):
                    return {"type": "timestamp", "format": unit}
            return {"type": "int" if _fit(values.to_int, seen) else "string"}
        if kinds and kinds <= {int, float, Decimal}:
            return {"type": "float"}
        worded = kinds == {str} and not any(value.isdecimal() or len(value) > 50 for value in seen)
        if worded and _fit(partial(times.parse_time, format=None, zone="UTC"), seen):
            return {"type": "timestamp" if any(re.search(r"\d:\d|\dT\d", value) for value in seen) else "date"}
        return {"type": "string"}

    @property
    def type(self) -> str:
        return self.typing["type"]


def _fit(convert: Callable[[Any], Any], seen: Iterable[Any]) -> bool:
    try:
        for value in seen:
            convert(value)
    except ValueError:
        return False
    return True
