"""Shared properties: those that records set on a node which is not theirs alone, such as an author's name.

Each record's entry keeps the values that it sets. The node keeps the last value written, and notes which record it
came from. When that record retracts the value, the other records that link to the node are searched for another.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from graphfeed.graph.model.nodes import Nodes, plain_element, signature
from graphfeed.graph.model.provenance import NO_SETTER, NO_VALUE, UNKNOWN_VALUE, NodeState, Provenance, pack
from graphfeed.graph.model.schema import ELEMENTS, Column, Key, NodeSchema, SharedSchema
from graphfeed.graph.plan.references import Reference, references

Setting = tuple[SharedSchema | NodeSchema, Sequence[Any], NodeState]
"""A shape, its values, and the node or marker of the record that sets them."""


class _Setters(msgspec.Struct, gc=False):
    """Only this part of a book is decoded at first, since most records set the value that the node already has."""

    gifts: dict[str, tuple[str, int]] = msgspec.field(default={}, name="g")


_read_setters = msgspec.json.Decoder(_Setters).decode


class SharedProperties:
    """One batch's changes to shared properties. Call `retract` first, then `assign`, then `resolve`."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self.settings: dict[NodeState, Sequence[Setting]] = {}
        """Each node that may have changed, with what records other than its parents set on it, in order."""
        self._unresolved: defaultdict[NodeState, set[str]] = defaultdict(set)

    def track(self, node: NodeState, names: Iterable[str]) -> None:
        """These properties have become shared. Nothing says who set their values, so any retraction looks that up."""
        setters = node.open().gifts
        for name in names:
            setters.setdefault(name, (NO_SETTER, UNKNOWN_VALUE))

    def overwritten(self, node: NodeState, names: Iterable[str]) -> None:
        """The node's owner has written or erased these properties, over any value that another record had set."""
        setters = node.open().gifts
        for name in names:
            if name in setters:
                setters[name] = NO_SETTER, UNKNOWN_VALUE
                self._unresolved[node].discard(name)

    def retract(self, node: NodeState, names: Iterable[str], root: NodeState | None = None) -> None:
        """The record at `root` no longer sets these properties. Without `root`, none of their values is trusted."""
        setters = node.open().gifts
        for name in names:
            setter, hashed = setters.get(name, (NO_SETTER, NO_VALUE))
            if hashed == NO_VALUE:
                continue
            if root is None or setter == NO_SETTER or setter == signature(root):
                setters[name] = NO_SETTER, hashed
                node.dirty = True
                self._unresolved[node].add(name)
                self.settings.setdefault(node, ())

    def assign(self, node: NodeState, settings: Sequence[Setting]) -> None:
        """Write the values that differ. A null sets nothing."""
        self.settings[node] = [setting for setting in settings if type(setting[0]) is SharedSchema]
        provenance = node.open()
        changed: dict[Column, Any] = {}
        of_records, of_owners = self._nodes.owned_names(node)
        for element, values, root in settings:
            reserved = of_records if type(element) is NodeSchema else of_owners
            for column, value in zip(element.columns, values, strict=True):
                if value is None:
                    continue
                if column.name not in reserved:
                    if _note_setter(node, column.name, value, root):
                        changed[column] = value
                elif column.name not in provenance.gifts:
                    # The value is not written now, but it takes over once the node's owner lets the property go.
                    provenance.gifts[column.name] = NO_SETTER, UNKNOWN_VALUE
                    node.dirty = True
        _write(node, changed)

    def resolve(self) -> None:
        """Give each retracted property the value of a record that still sets it, or remove the property."""
        pending: dict[NodeState, set[str]] = {}
        for node, names in self._unresolved.items():
            setters, of_records = node.open().gifts, self._nodes.owned_names(node)[0]
            if left := {name for name in names - of_records if setters[name][0] == NO_SETTER}:
                pending[node] = left
        if not pending:
            return
        self._nodes.reader.exclude_other_writers()
        for node, found in references(self._nodes, list(pending), lambda node: bool(pending[node])):
            self._take_newest(node, pending[node], found)
        for node, names in pending.items():
            setters, of_owners = node.open().gifts, self._nodes.owned_names(node)[1]
            for name in names:
                if name in of_owners:
                    setters[name] = NO_SETTER, NO_VALUE
                else:
                    del setters[name]
            _write(node, {Column(name): None for name in sorted(names)})

    def _take_newest(self, node: NodeState, names: set[str], found: list[Reference]) -> None:
        """Settle those of `names` that the records in `found` set. In a tie, the node keeps its value."""
        setters, of_owners = node.open().gifts, self._nodes.owned_names(node)[1]
        best: dict[str, tuple[tuple[int, bool], Column, Any, NodeState]] = {}
        for reference in found:
            for column, value in reference.properties():
                name = column.name
                if name not in names or (name in of_owners and not reference.owns):
                    continue
                rank = reference.entry.sequence, value_hash(value) == setters[name][1]
                if name not in best or rank > best[name][0]:
                    best[name] = rank, column, value, reference.root
        changed = {}
        for name, (_, column, value, root) in best.items():
            names.remove(name)
            if _note_setter(node, name, value, root):
                changed[column] = value
        _write(node, changed)


def gather(
    nodes: Nodes, roots: list[NodeState], columns: dict[str, list[dict[Key, Any]]]
) -> dict[NodeState, list[Setting]]:
    """The settings that may change each node, in order. `columns` has, by shape, what each of `roots` sets."""
    settings: defaultdict[NodeState, list[Setting]] = defaultdict(list)
    for id, column in columns.items():
        element: SharedSchema = ELEMENTS[id]
        names, targets = [each.name for each in element.columns], nodes.by_node_type[element.node_type]
        last: dict[Key, Setting] = {}
        for root, items in zip(roots, column, strict=True):
            for key, values in items.items():
                if None in values and key in last:
                    # A later setting replaces an earlier one only where it has a value.
                    settings[targets[key]].append(last[key])
                last[key] = element, values, root
        for key, setting in last.items():
            node = targets[key]
            if not node.stored or node in settings or not _has(node, names, setting[1]):
                settings[node].append(setting)
    return settings


def has_shared(provenance: Provenance) -> bool:
    return bool(provenance.gifts) or provenance.parent_count() > 1


def resolve_all(nodes: Nodes, targets: list[NodeState]) -> list[NodeState]:
    """Work out every shared property of the targets anew, whatever their books say. Returns the nodes to write."""
    shared = SharedProperties(nodes)
    for node in targets:
        provenance = node.open()
        if provenance.parent_count() > 1:
            shared.track(node, nodes.held(node)[0])
        shared.retract(node, list(provenance.gifts))
    shared.resolve()
    return [node for node in targets if node.dirty]


def value_hash(value: Any) -> int:
    return xxh3_64_intdigest(pack(value)) >> 17


def _note_setter(node: NodeState, name: str, value: Any, root: NodeState) -> bool:
    """Note where a value comes from, unless another record already stands for it. Returns whether it is new."""
    setters, hashed = node.open().gifts, value_hash(value)
    setter, current = setters.get(name, (NO_SETTER, 0))
    if current != hashed or setter == NO_SETTER:
        setters[name] = signature(root), hashed
        node.dirty = True
    return current != hashed


def _write(node: NodeState, changed: dict[Column, Any]) -> None:
    if changed:
        node.write(plain_element(node.node_type, tuple(changed)), list(changed.values()))


def _has(node: NodeState, names: list[str], values: Sequence[Any]) -> bool:
    setters = (node.provenance or _read_setters(node.stored)).gifts
    for name, value in zip(names, values, strict=True):
        if value is None:
            continue
        setter, hashed = setters.get(name, (NO_SETTER, 0))
        if setter == NO_SETTER or hashed != value_hash(value):
            return False
    return True
