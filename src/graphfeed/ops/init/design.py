"""From an outline to fields and a mapping: named objects and repeated words become edges, the rest properties."""

import re
from collections.abc import Iterator
from typing import Any

from graphfeed.ops.init.keys import object_key
from graphfeed.ops.init.outline import Outline
from graphfeed.ops.init.words import camel, singular, unused

_PEOPLE = {"user", "author", "creator", "owner", "assignee", "reporter", "editor", "contributor", "reviewer"}
_THINGS = {"category", "tag", "keyword", "topic", "subject", "label", "genre", "publisher", "journal", "booktitle"}
_THINGS |= {"series", "team", "department", "company", "organization", "brand", "country", "city", "customer"}
_ABOUT = re.compile(r"(^|_)(url|uri|href|link|avatar|image|thumbnail|gravatar_id|node_id|isbn|pages?|date)s?$")
_TEXT = re.compile(r"(^|_)(title|name|summary|description|abstract(_text)?|body|content|text|subject|headline)$")
_STATE = re.compile(r"(^|_)(state|status|is|has)(_|$)")
_MOST_FIELDS = 100
_LONGEST_NAME = 150


class Design:
    """`taken` holds the labels that the project has already."""

    def __init__(self, top: Outline, key: list[Outline], label: str, prefix: str, taken: set[str]) -> None:
        self.fields: dict[str, dict[str, Any]] = {}
        self.names: dict[Outline, str] = {}
        """The field that each scalar of the record became."""
        self.edges: list[dict[str, Any]] = []
        self._read: set[Outline] = set()
        """The paths that some field holds."""
        self._top, self._prefix = top, prefix
        self._labels: dict[str, Any] = dict.fromkeys([*taken, "User", "Team"])
        self._properties: list[str] = []
        self._holders = {above for each in key for above in each.lineage()}
        self._is_table = not any(child.objects or child.many for child in top.children.values())
        self.label = self._label(label, key=self)
        self.key = [self._scalar(each) for each in key]
        for each, name in zip(key, self.key, strict=True) if len(key) > 1 and self._is_table else ():
            self._link(each, each, name)
        self._walk(top)

    def left_out(self) -> list[str]:
        """The paths that have values in the sample, and that no field holds. An object stands for all in it."""
        return list(self._unread(self._top))

    def _unread(self, outline: Outline) -> Iterator[str]:
        for child in outline.children.values():
            leaves = set(child.leaves())
            if not leaves & self._read and leaves:
                yield child.path(self._top)
            elif not leaves <= self._read:
                yield from self._unread(child)

    def mapping(self) -> dict[str, Any]:
        texts = [name for name in self._properties if _TEXT.search(name) and "type" not in self.fields[name]]
        return {"node": self.label, "set": self._properties, "search": texts, "edges": self.edges}

    def _walk(self, outline: Outline) -> None:
        for child in outline.children.values():
            if child.text in self.names or child.key == ".":
                continue
            if len(self.fields) >= _MOST_FIELDS:
                return
            if child.irregular:
                self._whole(child)
            elif child.text:
                self._values(child, child.text)
            elif child not in self._holders and (key := object_key(child)):
                self._objects(child, key)
            elif not child.many:
                self._walk(child)
            elif links := [each for each in child.singles(deep=False) if each.called in ("href", "url")]:
                self._read.add(links[0])
                above = child.path(self._top)
                path = links[0].path(self._top) if child.format == "xml" else f"{above}[].{links[0].path(child)}"
                self._properties.append(self._field(child, {"path": path, "many": True}))
            else:
                self._whole(child)

    def _whole(self, outline: Outline) -> None:
        if outline.format != "xml":
            self._read.update(outline.leaves())
            self._properties.append(self._field(outline, {"path": outline.path(self._top), "type": "json"}))

    def _field(self, outline: Outline, field: dict[str, Any]) -> str:
        name = _free_name(outline, self._top, self.fields)
        self.fields[name] = _short(name, field)
        return name

    def _scalar(self, text: Outline, many: bool = False) -> str:
        self._read.add(text)
        self.names[text] = self._field(text, {"path": text.path(self._top), **text.typing, "many": many})
        return self.names[text]

    def _values(self, outline: Outline, text: Outline) -> None:
        name = self._scalar(text, outline.many)
        if not self._link(outline, text, name):
            self._properties.append(name)

    def _link(self, outline: Outline, text: Outline, name: str) -> bool:
        """Make an edge of a value that names something."""
        role, distinct = singular(outline.name.removesuffix("_name")), len(set(text.seen))
        if not text.seen or _ABOUT.search(outline.name) or text.type not in ("string", "int"):
            return False
        if target := re.fullmatch(r"(.+?)_ids?", outline.name):
            refers = distinct < len(text.seen) or text.type == "int" or outline.format == "csv"
            if refers := refers and outline.parent is self._top:
                self._edge(target[1], {"id": text.type}, {"key": {"id": name}})
            return refers
        if text.type == "int" or any(len(word) > _LONGEST_NAME or "://" in word for word in map(str, text.seen)):
            return False
        known = role in _PEOPLE | _THINGS and (outline.parent is self._top or not outline.key.startswith("@"))
        grouping = self._is_table and 1 < distinct <= len(text.seen) / 2 and not _STATE.search(role)
        if names := known or ((outline.many or grouping) and not _TEXT.search(role)):
            self._edge(role, {"name": "string"}, {"key": {"name": name}})
        return names

    def _objects(self, outline: Outline, key: list[Outline]) -> None:
        fields: dict[str, Any] = {}
        others = [each for each in outline.singles(deep=False) if each not in key and not _ABOUT.search(each.called)]
        for each in [*key, *others][:_MOST_FIELDS]:
            self._read.add(each)
            name = _free_name(each, outline, fields)
            fields[name] = _short(name, {"path": each.path(outline), **each.typing})
        name = self._field(outline, {"path": outline.path(self._top), "many": outline.many, "fields": fields})
        keyed, rest = list(fields)[: len(key)], list(fields)[len(key) :]
        # What differs between two mentions of one object, such as an order line's amount, belongs to the edge.
        varying = [inner for inner, each in zip(rest, others, strict=False) if _varies(each, key)]
        edge = {"each": name, "key": keyed, "set": [n for n in rest if n not in varying], "properties": varying}
        self._edge(singular(outline.name), {inner: each.type for inner, each in zip(keyed, key, strict=True)}, edge)

    def _edge(self, role: str, key: dict[str, str], edge: dict[str, Any]) -> None:
        role = role or "part"
        label = self._label(*["Person"] * (role in _PEOPLE), camel(role), key=key)
        kind = unused({each["type"] for each in self.edges}, f"HAS_{role.upper()}")
        self.edges.append({"type": kind, "to": label} | {name: value for name, value in edge.items() if value})

    def _label(self, *wishes: str, key: object) -> str:
        """A label has one key, and one that another source fills is not shared, since equal ids would mean nothing."""
        others = {label for label, known in self._labels.items() if known != key}
        label = unused(others, wishes[0], self._prefix + wishes[0], *wishes[1:], self._prefix + wishes[-1])
        self._labels[label] = key
        return label


def _varies(value: Outline, key: list[Outline]) -> bool:
    first: dict[Any, Any] = {}
    return any(
        first.setdefault(repr([each.values.get(number) for each in key]), found) != found
        for number, found in value.values.items()
    )


def _free_name(outline: Outline, start: Outline, taken: dict[str, Any]) -> str:
    """The value's own name. One from inside an object, or one that is taken, gets the object's before it."""
    lineage = list(outline.lineage())
    names = [each.name for each in lineage[: lineage.index(start)] if each.name] or ["field"]
    wishes = ["_".join(reversed(names[: size + 1])) for size in range(len(names))]
    clear = outline.format == "xml" and ("_" in names[0] or names[0] in ("pmid", "doi"))
    wishes = wishes[len(wishes) > 1 and not clear :]
    return unused(taken, *(f"field_{wish}" if wish[0].isdigit() else wish for wish in wishes))


def _short(name: str, field: dict[str, Any]) -> dict[str, Any]:
    defaults = {"path": name, "type": "string", "many": False}
    return {option: value for option, value in field.items() if value != defaults.get(option)}
