"""Turns a profile into a producer's fields and a mapping.

Nested objects that have a key, and values that name something, become edges. Everything else becomes a property.
"""

import re
from collections.abc import Iterator
from typing import Any

from graphfeed.ops.init.keys import object_key
from graphfeed.ops.init.names import camel, singular, unused
from graphfeed.ops.init.profile import Profile

_PEOPLE = {"user", "author", "creator", "owner", "assignee", "reporter", "editor", "contributor", "reviewer"}
_THINGS = {"category", "tag", "keyword", "topic", "subject", "label", "genre", "publisher", "journal", "booktitle"}
_THINGS |= {"series", "team", "department", "company", "organization", "brand", "country", "city", "customer"}
_DETAIL = re.compile(r"(^|_)(url|uri|href|link|avatar|image|thumbnail|gravatar_id|node_id|isbn|pages?|date)s?$")
_TEXT = re.compile(r"(^|_)(title|name|summary|description|abstract(_text)?|body|content|text|subject|headline)$")
_STATE = re.compile(r"(^|_)(state|status|is|has)(_|$)")
_MAX_FIELDS = 100
_MAX_NAME_LENGTH = 150


class Definitions:
    """`taken` has the labels that the project already uses. A label that clashes with one gets `prefix`."""

    def __init__(self, root: Profile, key: list[Profile], label: str, prefix: str, taken: set[str]) -> None:
        self.fields: dict[str, dict[str, Any]] = {}
        self.field_names: dict[Profile, str] = {}
        self.edges: list[dict[str, Any]] = []
        self._covered: set[Profile] = set()
        self._root, self._prefix = root, prefix
        self._keys_by_label: dict[str, Any] = dict.fromkeys([*taken, "User", "Team"])
        self._properties: list[str] = []
        self._above_key = {above for each in key for above in each.up_to_root()}
        self._is_table = not any(child.object_count or child.many for child in root.children.values())
        self.label = self._choose_label([label], key=self)
        self.key = [self._add_scalar(each) for each in key]
        if len(key) > 1 and self._is_table:  # The key columns of a join table refer to other things.
            for each, name in zip(key, self.key, strict=True):
                self._try_value_edge(each, each, name)
        self._add_children(root)

    def mapping(self) -> dict[str, Any]:
        texts = [name for name in self._properties if _TEXT.search(name) and "type" not in self.fields[name]]
        return {"node": self.label, "set": self._properties, "search": texts, "edges": self.edges}

    def left_out(self, profile: Profile) -> Iterator[str]:
        """Yield the paths below `profile` that have values but no field. An object stands for everything in it."""
        for child in profile.children.values():
            leaves = set(child.leaves())
            if leaves and leaves.isdisjoint(self._covered):
                yield child.path(self._root)
            elif not leaves <= self._covered:
                yield from self.left_out(child)

    def _add_children(self, profile: Profile) -> None:
        for child in profile.children.values():
            if child.scalar in self.field_names or child.key == ".":
                continue
            if len(self.fields) >= _MAX_FIELDS:
                return
            if child.needs_json:
                self._add_json(child)
            elif child.scalar:
                name = self._add_scalar(child.scalar, child.many)
                if not self._try_value_edge(child, child.scalar, name):
                    self._properties.append(name)
            elif child not in self._above_key and (key := object_key(child)):
                self._add_object_edge(child, key)
            elif not child.many:
                self._add_children(child)
            elif links := [each for each in child.single_values() if each.value_name in ("href", "url")]:
                self._covered.add(links[0])
                path = f"{child.path(self._root)}[].{links[0].path(child)}"
                field = {"path": links[0].path(self._root) if child.format == "xml" else path, "many": True}
                self._properties.append(_add_field(self.fields, child, self._root, field))
            else:
                self._add_json(child)

    def _add_json(self, profile: Profile) -> None:
        if profile.format != "xml":
            self._covered.update(profile.leaves())
            self._properties.append(_add_field(self.fields, profile, self._root, {"type": "json"}))

    def _add_scalar(self, scalar: Profile, many: bool = False) -> str:
        self._covered.add(scalar)
        self.field_names[scalar] = _add_field(self.fields, scalar, self._root, scalar.type_options | {"many": many})
        return self.field_names[scalar]

    def _try_value_edge(self, profile: Profile, scalar: Profile, name: str) -> bool:
        """Add an edge if the value is a foreign key, such as shop_id, or a name, such as a tag. Return whether so."""
        seen, is_top_level = scalar.all_values, profile.parent is self._root
        role, distinct = singular(profile.name.removesuffix("_name")), len(set(seen))
        if not seen or _DETAIL.search(profile.name) or scalar.type not in ("string", "int"):
            return False
        if target := re.fullmatch(r"(.+?)_ids?", profile.name):
            is_reference = is_top_level and (distinct < len(seen) or scalar.type == "int" or profile.format == "csv")
            if is_reference:
                self._add_edge(target[1], {"id": scalar.type}, {"key": {"id": name}})
            return is_reference
        if scalar.type == "int" or any(len(text) > _MAX_NAME_LENGTH or "://" in text for text in map(str, seen)):
            return False
        is_known = role in _PEOPLE | _THINGS and (is_top_level or not profile.key.startswith("@"))
        is_category = self._is_table and 1 < distinct <= len(seen) / 2 and not _STATE.search(role)
        is_name = is_known or ((profile.many or is_category) and not _TEXT.search(role))
        if is_name:
            self._add_edge(role, {"name": "string"}, {"key": {"name": name}})
        return is_name

    def _add_object_edge(self, profile: Profile, key: list[Profile]) -> None:
        fields: dict[str, Any] = {}
        key_types: dict[str, str] = {}
        edge: dict[str, list[str]] = {"key": [], "set": [], "properties": []}
        others = [each for each in profile.single_values() if each not in key and not _DETAIL.search(each.value_name)]
        for each in [*key, *others][:_MAX_FIELDS]:
            self._covered.add(each)
            name = _add_field(fields, each, profile, each.type_options)
            if each in key:
                key_types[name] = each.type
                edge["key"].append(name)
            else:
                # A value that differs between mentions of one object, such as a line's amount, belongs on the edge.
                edge["properties" if _varies(each, key) else "set"].append(name)
        name = _add_field(self.fields, profile, self._root, {"many": profile.many, "fields": fields})
        self._add_edge(singular(profile.name), key_types, {"each": name} | edge)

    def _add_edge(self, role: str, key_types: dict[str, str], options: dict[str, Any]) -> None:
        role = role or "part"
        label = self._choose_label(["Person", camel(role)] if role in _PEOPLE else [camel(role)], key_types)
        edge_type = unused({each["type"] for each in self.edges}, f"HAS_{role.upper()}")
        self.edges.append({"type": edge_type, "to": label} | {name: value for name, value in options.items() if value})

    def _choose_label(self, choices: list[str], key: object) -> str:
        """Reuse a label only if it has the same key and is from this source. Ids of two sources are unrelated."""
        others = {label for label, known in self._keys_by_label.items() if known != key}
        label = unused(others, choices[0], self._prefix + choices[0], *choices[1:], self._prefix + choices[-1])
        self._keys_by_label[label] = key
        return label


def _varies(profile: Profile, key: list[Profile]) -> bool:
    """Whether two objects with the same key have different values here."""
    first_by_key: dict[str, Any] = {}
    for owner, found in profile.values.items():
        if first_by_key.setdefault(repr([each.values.get(owner) for each in key]), found) != found:
            return True
    return False


def _add_field(fields: dict[str, Any], profile: Profile, start: Profile, options: dict[str, Any]) -> str:
    """Add a field without its default options, and return its name.

    A nested value is named after its parent too, as in user_login, unless its XML name is distinct enough alone.
    More ancestors are added while the name is taken.
    """
    ancestry = profile.up_to_root()
    parts = [each.name for each in ancestry[: ancestry.index(start)] if each.name] or ["field"]
    choices = ["_".join(reversed(parts[: size + 1])) for size in range(len(parts))]
    if len(choices) > 1 and not (profile.format == "xml" and ("_" in parts[0] or parts[0] in ("pmid", "doi"))):
        del choices[0]
    name = unused(fields, *(f"field_{choice}" if choice[0].isdigit() else choice for choice in choices))
    field, defaults = {"path": profile.path(start)} | options, {"path": name, "type": "string", "many": False}
    fields[name] = {option: value for option, value in field.items() if value != defaults.get(option)}
    return name
