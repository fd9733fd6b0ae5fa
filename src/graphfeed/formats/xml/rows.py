"""Turns a record's element into a row.

Simple paths, such as author/name or @id, are merged into one tree of steps, which reads them all in one pass over the
record. Unlike XPath, they match a name without a prefix in any namespace. Every other path is evaluated as XPath.
"""

import math
import re
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

from lxml import etree

from graphfeed.config.base import ConfigError, Location
from graphfeed.config.contract import Field
from graphfeed.formats.xml.parser import Element

Action = Callable[[Any, list[Any]], None]
"""Reads something from an element and stores it in a row."""

NAME = r"[^\W\d][\w.-]*"
_STEP = rf"(?:{NAME}:)?{NAME}"
_SIMPLE = re.compile(rf"(?:\.\./)*(?:(?:{_STEP}|\.)/)*(?:@?{_STEP}|\.)")
_UPWARD = re.compile(r"(?:\.\./|/|ancestor::|parent::)(?:[\w:/@.]|\[[^\[\]]*\])+")
_NIL = "{http://www.w3.org/2001/XMLSchema-instance}nil"
_CACHE_SIZE = 1000


def local_name(tag: Any) -> str:
    return str(tag).rpartition("}")[2]


def without_literals(path: str) -> str:
    return re.sub(r"""'[^']*'|"[^"]*\"""", "''", path)


def _text(element: Element) -> str | None:
    text = etree.tostring(element, method="text", encoding=str, with_tail=False) if len(element) else element.text
    return (text and text.strip()) or None


def _markup(element: Element) -> str | None:
    inner = [escape(element.text or "", quote=False), *(etree.tostring(child, encoding=str) for child in element)]
    return "".join(inner).strip() or None


class _BoundedCache(dict[Any, Any]):
    """Caches a function's results. It is bounded because a document can hold any number of different names."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __missing__(self, key: Any) -> Any:
        if len(self) > _CACHE_SIZE:
            self.clear()
        value = self[key] = self._compute(key)
        return value


class _Step:
    """One node in the tree of simple paths: the actions for an element, and the steps for its children by name."""

    def __init__(self) -> None:
        self.actions: list[Action] = []
        self.children: dict[str, _Step] = {}
        self.text_slot: int | None = None
        self._handlers = _BoundedCache(lambda parent_tag: _BoundedCache(partial(self._child_handler, parent_tag)))

    def visit(self, element: Any, row: list[Any]) -> None:
        for action in self.actions:
            action(element, row)
        if self.children:
            handlers = self._handlers[element.tag]
            for child in element[:]:
                handler = handlers[child.tag]
                # An int is the slot for the child's text. Storing that here, without a call, saves 10% of `produce`.
                if type(handler) is int:
                    text = _text(child) if len(child) else child.text
                    if text and (text := text.strip()):
                        if (current := row[handler]) is None:
                            row[handler] = text
                        elif type(current) is list:
                            current.append(text)
                elif handler:
                    handler(child, row)

    def _handler(self) -> Action | int:
        if len(self.actions) != 1 or self.children:
            return self.visit
        return self.actions[0] if self.text_slot is None else self.text_slot

    def _child_handler(self, parent_tag: str, tag: Any) -> Action | int | None:
        """A bare name matches a child in another namespace only if the parent has no such child in its own."""
        name = local_name(tag)
        own = parent_tag[: parent_tag.find("}") + 1] + name
        prefixed = self.children.get(tag) if tag != name else None
        bare = self.children.get(name)
        if bare is None:
            return prefixed._handler() if prefixed else None
        if tag == own and prefixed is None:
            return bare._handler()
        last_parent, bare_matches = None, False

        def visit(child: Element, row: list[Any]) -> None:
            nonlocal last_parent, bare_matches
            if prefixed:
                prefixed.visit(child, row)
            if (parent := child.getparent()) is not last_parent and parent is not None:
                last_parent, bare_matches = parent, tag == own or next(parent.iterchildren(own), None) is None
            if bare_matches:
                bare.visit(child, row)

        return visit


def _attribute(name: str) -> Callable[[Element], str | None]:
    def read(element: Element) -> str | None:
        value = element.get(name)
        if value is None:
            value = next((element.get(key) for key in element.attrib if local_name(key) == name), None)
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


def _once_per_parent(action: Action, slot: int) -> Action:
    """Reuse the value of an upward path, such as ../title, for all siblings."""
    last_parent = value = None

    def visit(element: Element, row: list[Any]) -> None:
        nonlocal last_parent, value
        parent = element.getparent()
        if parent is None or parent is not last_parent:
            action(element, row)
            last_parent, value = parent, row[slot]
        row[slot] = value

    return visit


class RowBuilder:
    """The compiled fields of a record, or of a nested object."""

    def __init__(self, fields: dict[str, Field], namespaces: dict[str, str], at: Location = ()) -> None:
        self._namespaces = {"xml": "http://www.w3.org/XML/1998/namespace"} | namespaces
        self._top = _Step()
        self._blank: list[Any] = [None] * len(fields)
        self._lists = [slot for slot, field in enumerate(fields.values()) if field.many]
        for slot, (name, field) in enumerate(fields.items()):
            self._add(slot, field.path or name, field, (*at, "fields", name))

    def row(self, element: Element) -> list[Any]:
        row = self._blank.copy()
        for slot in self._lists:
            row[slot] = []
        self._top.visit(element, row)
        return row

    def _nested_row(self, element: Element) -> list[Any] | None:
        """An element that is empty, or has xsi:nil, is null."""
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
            read = RowBuilder(field.fields, self._namespaces, at)._nested_row
        if not _SIMPLE.fullmatch(path):
            action = self._xpath(slot, path, field, read, at)
            self._top.actions.append(_once_per_parent(action, slot) if _UPWARD.fullmatch(path) else action)
            return
        names = [name for name in path.split("/") if name not in (".", "..")]
        step = self._top
        if levels := path.split("/").count(".."):
            step = _Step()
            self._top.actions.append(_once_per_parent(_from_above(levels, step), slot))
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
            find(etree.Element("record"))  # Some errors, such as an unknown function, show only when it runs.
        except etree.XPathError as error:
            raise ConfigError(f'"{path}" is not valid XPath 1.0 ({error})', *at, "path") from None

        def value(item: Any) -> Any:
            if isinstance(item, Element):
                return read(item)
            if isinstance(item, float) and item.is_integer():  # Every XPath number is a float.
                return int(item)
            if isinstance(item, float) and math.isnan(item):
                return None
            return (item.strip() or None) if isinstance(item, str) else item

        store = _store(slot, field.many, value)

        def visit(element: Element, row: list[Any]) -> None:
            try:
                found = find(element)
            except etree.XPathError as error:
                raise ConfigError(f'"{path}" is not valid XPath 1.0 ({error})', *at, "path") from None
            items = found if isinstance(found, list) else [found]
            for item in items:
                store(item, row)

        return visit
