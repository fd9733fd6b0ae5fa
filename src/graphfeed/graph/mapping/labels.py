"""The labels that Python mappings use, each with its one key, and the schema elements that they have made so far."""

from collections.abc import Mapping
from typing import Any

from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.properties import PropertyTypes, check_name, flatten
from graphfeed.graph.model.schema import TEAM, USER, Key, NodeType, SchemaElement
from graphfeed.graph.model.schema_table import SchemaTable

ELEMENTS_LIMIT = 10_000

ACCESS_KEYS = {USER.label: {"login": "string"}, TEAM.label: {"name": "string"}}


def key_mismatch(label: str, here: Mapping[str, str], there: Mapping[str, str], elsewhere: str) -> str:
    """The message for a label that is used with two keys. Each key is given as types by property name."""
    first, second = (", ".join(f"{name}: {type}" for name, type in key.items()) for key in (here, there))
    return f"{label} is keyed by ({first}) here, but by ({second}) {elsewhere}; a label has one key and one key type"


class Label:
    """There is one object for each label, so that it can be hashed by its identity."""

    __slots__ = ("names", "node_type", "text_key", "types")

    def __init__(self, node_type: NodeType, types: Mapping[str, str]) -> None:
        self.node_type, self.types = node_type, dict(types)
        self.names = frozenset(node_type.key_names)
        self.text_key = node_type.key[0].name if len(node_type.key) == 1 and "string" in types.values() else ""
        """The name of its key, if that is one text."""


class Labels:
    def __init__(self, schemas: SchemaTable) -> None:
        self.schemas = schemas
        self.by_name = {each.label: Label(each, ACCESS_KEYS[each.label]) for each in (USER, TEAM)}
        self.element_ids: dict[tuple[Any, ...], str] = {}
        """A cache of schema ids, so that an element is built and hashed only once."""
        self._extra_labels: set[str] = set()

    def declare(self, node_type: NodeType, types: Mapping[str, str]) -> Label:
        return self.by_name.setdefault(node_type.label, Label(node_type, types))

    def find(self, name: str, key: dict[str, Any]) -> tuple[Label | None, Key]:
        """Returns a node's label and key. There is no label if a part of the key is null or blank."""
        label = self.by_name.get(name)
        if label and len(key) == 1:
            text = key.get(label.text_key)
            if text and type(text) is str:
                return label, text
        if not key:
            raise BadRecord('a node needs a key, as in shared("Tag", name=tag)')
        if any(value is None or value == "" for value in key.values()):
            return None, None
        types, values = flatten(dict(sorted(key.items())))
        label = label or self._add_label(name, types)
        if len(label.names) > len(label.types):
            raise BadRecord(f"{name} is keyed within its parent by a YAML mapping; use another label")
        if label.types != types.by_name:
            raise BadRecord(key_mismatch(name, types.by_name, label.types, "elsewhere"))
        return label, label.node_type.join_key(values)

    def check_extra_labels(self, names: tuple[str, ...]) -> None:
        for name in names:
            check_name(name, "label")
            if name in self.by_name:
                raise _keyed_and_extra(name)
        self._extra_labels.update(names)

    def add_element(self, cache_key: tuple[Any, ...], element: SchemaElement) -> str:
        if len(self.element_ids) >= ELEMENTS_LIMIT:
            hint = "keep what varies in values, not in the names of properties, labels or types"
            raise BadRecord(f"the mappings have made over {ELEMENTS_LIMIT:,} kinds of nodes and edges; {hint}")
        self.element_ids[cache_key] = self.schemas.add(element)
        return element.id

    def _add_label(self, name: str, types: PropertyTypes) -> Label:
        check_name(name, "label")
        if name in self._extra_labels:
            raise _keyed_and_extra(name)
        if any(type.endswith("s") for type in types.by_name.values()):
            raise BadRecord(f"a key of {name} is a list; make a node for each of its items")
        return self.declare(NodeType(name, types.columns), types.by_name)


def _keyed_and_extra(name: str) -> BadRecord:
    return BadRecord(f"{name} has a key of its own, so it cannot also be a second label; rename one of the two")
