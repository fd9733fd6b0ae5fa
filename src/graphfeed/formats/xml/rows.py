"""An XML element to a row. All simple paths together take one pass over its children; the others are XPath."""

import re
from collections.abc import Callable
from html import escape
from typing import Any

from lxml import etree

from graphfeed.config.base import ConfigError, Location
from graphfeed.config.contract import Field
from graphfeed.formats.xml.parser import Element

Action = Callable[[Any, list[Any]], None]
"""Puts what it finds in an element into a row."""

NAME = r"[^\W\d][\w.-]*"
_STEP = rf"(?:{NAME}:)?{NAME}"
_SIMPLE = re.compile(rf"(?:\.\./)*(?:(?:{_STEP}|\.)/)*(?:@?{_STEP}|\.)")
_UPWARD = re.compile(r"(?:\.\./|/|ancestor::|parent::)(?:[\w:/@.]|\[[^\[\]]*\])+")
_NIL = "{http://www.w3.org/2001/XMLSchema-instance}nil"
_REMEMBERED = 1000


def local(tag: Any) -> str:
    return str(tag).rpartition("}")[2]


def without_literals(path: str) -> str:
    return re.sub(r"""'[^']*'|"[^"]*\"""", "''", path)


def _text(element: Element) -> str | None:
    text = etree.tostring(element, method="text", encoding=str, with_tail=False) if len(element) else element.text
    return (text and text.strip()) or None


def _markup(element: Element) -> str | None:
    inner = [escape(element.text or "", quote=False), *(etree.tostring(child, encoding=str) for child in element)]
    return "".join(inner).strip() or None


class _Memo(dict[Any, Any]):
    """Remembers a function's results, but only so many: a document can hold endless names."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __missing__(self, key: Any) -> Any:
        if len(self) > _REMEMBERED:
            self.clear()
        value = self[key] = self._compute(key)
        return value


class _Step:
    """What the paths want from one element, and from its children."""

    def __init__(self) -> None:
        self.actions: list[Action] = []
        self.children: dict[str, _Step] = {}
        self.text_slot: int | None = None
        self._tables = _Memo(lambda parent: _Memo(lambda tag: self._plan(parent, tag)))

    def visit(self, element: Any, row: list[Any]) -> None:
        for action in self.actions:
            action(element, row)
        if self.children:
            table = self._tables[element.tag]
            for child in element[:]:
                plan = table[child.tag]
                if type(plan) is int:  # The commonest case, without a call: the text for one slot.
                    text = _text(child) if len(child) else child.text
                    if text and (text := text.strip()):
                        if (held := row[plan]) is None:
                            row[plan] = text
                        elif type(held) is list:
                            held.append(text)
                elif plan:
                    plan(child, row)

    def _shortest(self) -> Action | int:
        if len(self.actions) != 1 or self.children:
            return self.visit
        return self.actions[0] if self.text_slot is None else self.text_slot

    def _plan(self, parent: str, tag: Any) -> Action | int | None:
        name = local(tag)
        own = parent[: parent.find("}") + 1] + name
        prefixed = self.children.get(tag) if tag != name else None
        bare = self.children.get(name)
        if bare is None:
            return prefixed._shortest() if prefixed else None
        if tag == own and prefixed is None:
            return bare._shortest()
        last: list[Any] = [None, False]

        def visit(child: Element, row: list[Any]) -> None:
            if prefixed:
                prefixed.visit(child, row)
            if (holder := child.getparent()) is not last[0] and holder is not None:
                last[:] = holder, tag == own or next(holder.iterchildren(own), None) is None
            if last[1]:
                bare.visit(child, row)

        return visit


def _attribute(name: str) -> Callable[[Element], str | None]:
    def read(element: Element) -> str | None:
        value = element.get(name)
        if value is None:
            value = next((element.get(key) for key in element.attrib if local(key) == name), None)
        return (value and value.strip()) or None

    return read


def _store(slot: int, many: bool, read: Callable[[Any], Any]) -> Action:
    def append(element: Any, row: list[Any]) -> None:
        if (value := read(element)) is not None:
            row[slot].append(value)

    def keep_first(element: Any, row: list[Any]) -> None:
        if row[slot] is None:
            row[slot] = read(element)

    return append if many else keep_first


def _from_above(levels: int, step: _Step) -> Action:
    def visit(element: Any, row: list[Any]) -> None:
        for _ in range(levels):
            if (element := element.getparent()) is None:
                return
        step.visit(element, row)

    return visit


def _once_a_parent(action: Action, slot: int) -> Action:
    """For a path that gives siblings the same value, and would search through all of them each time."""
    last: list[Any] = [None, None]

    def visit(element: Element, row: list[Any]) -> None:
        parent = element.getparent()
        if parent is None or parent is not last[0]:
            action(element, row)
            last[:] = parent, row[slot]
        row[slot] = last[1]

    return visit


class Rows:
    """The compiled fields of a record, or of a nested object."""

    def __init__(self, fields: dict[str, Field], namespaces: dict[str, str], at: Location = ()) -> None:
        self._namespaces = {"xml": "http://www.w3.org/XML/1998/namespace"} | namespaces
        self._top = _Step()
        self._blank: list[Any] = [None] * len(fields)
        self._lists = [slot for slot, field in enumerate(fields.values()) if field.many]
        for slot, (name, field) in enumerate(fields.items()):
            self._add(slot, field.path or name, field, (*at, "fields", name))

    def rows(self, elements: list[Element]) -> list[Any]:
        return list(map(self.row, elements))

    def row(self, element: Element) -> list[Any]:
        row = self._blank.copy()
        for slot in self._lists:
            row[slot] = []
        self._top.visit(element, row)
        return row

    def _object(self, element: Element) -> list[Any] | None:
        row = self.row(element)
        if not any(row) and not len(element) and not _text(element):
            return None
        return None if element.keys() and element.get(_NIL) in ("true", "1") else row

    def _add(self, slot: int, path: str, field: Field, at: Location) -> None:
        for prefix in re.findall(rf"({NAME}):(?!:)", without_literals(path)):
            if prefix not in self._namespaces:
                raise ConfigError(f'unknown prefix "{prefix}"; give its URI under `namespaces:`', *at, "path")
        read: Callable[[Any], Any] = _markup if field.markup else _text
        if field.fields:
            read = Rows(field.fields, self._namespaces, at)._object
        if not _SIMPLE.fullmatch(path):
            action = self._xpath(slot, path, field, read, at)
            self._top.actions.append(_once_a_parent(action, slot) if _UPWARD.fullmatch(path) else action)
            return
        names = [name for name in path.split("/") if name not in (".", "..")]
        step = self._top
        if levels := path.split("/").count(".."):
            step = _Step()
            self._top.actions.append(_once_a_parent(_from_above(levels, step), slot))
        if names and names[-1].startswith("@"):
            if field.fields:
                raise ConfigError("an attribute has no fields; end the path at an element", *at, "path")
            read = _attribute(self._qualified(names.pop()[1:]))
        for name in names:
            step = step.children.setdefault(self._qualified(name), _Step())
        step.actions.append(_store(slot, field.many, read))
        if read is _text:
            step.text_slot = slot

    def _qualified(self, name: str) -> str:
        prefix, _, rest = name.rpartition(":")
        return f"{{{self._namespaces[prefix]}}}{rest}" if prefix else rest

    def _xpath(self, slot: int, path: str, field: Field, read: Callable[[Any], Any], at: Location) -> Action:
        try:
            find = etree.XPath(path, namespaces=self._namespaces, smart_strings=False)
            find(etree.Element("record"))
        except etree.XPathError as error:
            raise ConfigError(f'"{path}" is not valid XPath 1.0 ({error})', *at, "path") from None

        def value(item: Any) -> Any:
            if isinstance(item, Element):
                return read(item)
            if isinstance(item, float):
                return None if item != item else int(item) if item.is_integer() else item
            return item.strip() or None if isinstance(item, str) else item

        store = _store(slot, field.many, value)

        def visit(element: Element, row: list[Any]) -> None:
            try:
                found = find(element)
            except etree.XPathError as error:
                raise ConfigError(f'"{path}" is not valid XPath 1.0 ({error})', *at, "path") from None
            for item in found if isinstance(found, list) else [found]:
                store(item, row)

        return visit
