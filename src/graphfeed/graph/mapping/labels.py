"""The labels that Python mappings use, each with its one key, and the shapes met so far."""

from collections.abc import Mapping
from typing import Any

from graphfeed.errors import BadRecord
from graphfeed.graph.mapping.properties import Form, check_name, flatten
from graphfeed.graph.model.schema import TEAM, USER, Key, NodeType, SchemaElement

ELEMENTS_LIMIT = 10_000


class Label:
    """One object for each label, so that it is quick to look a shape up by it."""

    __slots__ = ("names", "node_type", "text_key", "types")

    def __init__(self, node_type: NodeType, types: Mapping[str, str]) -> None:
        self.node_type, self.types = node_type, dict(types)
        self.names = frozenset(column.name for column in node_type.key)
        self.text_key = node_type.key[0].name if len(node_type.key) == 1 and "string" in types.values() else ""
        """The name of its key, if that is one text."""


class Labels:
    def __init__(self) -> None:
        self.keyed = {each.label: Label(each, {each.key[0].name: "string"}) for each in (USER, TEAM)}
        self.elements: dict[tuple[Any, ...], str] = {}
        """Shape ids, by whatever their maker tells them apart by."""
        self._extra: set[str] = set()

    def declare(self, node_type: NodeType, types: Mapping[str, str]) -> Label:
        return self.keyed.setdefault(node_type.label, Label(node_type, types))

    def find(self, name: str, key: dict[str, Any]) -> tuple[Label | None, Key]:
        """A node's label and plain key. There is no label if a part of the key is null or blank."""
        if not key:
            raise BadRecord('a node needs a key, as in shared("Tag", name=tag)')
        if any(value is None or value == "" for value in key.values()):
            return None, None
        form, values = flatten(dict(sorted(key.items())) if len(key) > 1 else key)
        label = self.keyed.get(name) or self._meet(name, form)
        if label.types != form.types or len(label.names) != len(key):
            if len(label.names) > len(label.types):
                raise BadRecord(f"{name} is keyed within its parent by a YAML mapping; use another label")
            here, there = (", ".join(map(": ".join, each.items())) for each in (form.types, label.types))
            cure = "a label has one key and one key type"
            raise BadRecord(f"{name} is keyed by ({here}) here, but by ({there}) elsewhere; {cure}")
        return label, values[0] if len(values) == 1 else tuple(values)

    def check_extra(self, names: tuple[str, ...]) -> None:
        for name in names:
            check_name(name, "label")
            if name in self.keyed:
                raise _both(name)
        self._extra.update(names)

    def keep(self, signature: tuple[Any, ...], element: SchemaElement) -> str:
        if len(self.elements) >= ELEMENTS_LIMIT:
            cure = "keep what varies in values, not in the names of properties, labels or types"
            raise BadRecord(f"the mappings have made over {ELEMENTS_LIMIT:,} shapes of nodes and edges; {cure}")
        self.elements[signature] = element.id
        return element.id

    def _meet(self, name: str, form: Form) -> Label:
        check_name(name, "label")
        if name in self._extra:
            raise _both(name)
        if any(kind.endswith("s") for kind in form.types.values()):
            raise BadRecord(f"a key of {name} is a list; make a node for each of its items")
        return self.declare(NodeType(name, form.columns), form.types)


def _both(name: str) -> BadRecord:
    return BadRecord(f"{name} has a key of its own, so it cannot also be a second label; rename one of the two")
