"""Shared properties: those that records set on a node which is not theirs alone, such as an author's name.

Each record's state keeps the values that the record sets. The node has the last value that was written, and its
provenance names the record that set it. When that record retracts the value, the other records that refer to the node
are searched for another.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from graphfeed.graph.model.names import signature
from graphfeed.graph.model.nodes import NodeCache
from graphfeed.graph.model.provenance import NO_SETTER, NO_VALUE, UNKNOWN_VALUE, NodeState, Provenance
from graphfeed.graph.model.schema import Column, Key, NodeSchema, PropertySchema, PropertyWrite, SharedSchema
from graphfeed.graph.model.values import value_hash
from graphfeed.graph.plan.references import Reference, references

Setting = tuple[PropertySchema, Sequence[Any], NodeState]
"""Some properties, their values, and the root node of the record that sets them."""


class SharedProperties:
    """One batch's changes to shared properties. Call `retract` first, then `assign`, and then `resolve`."""

    def __init__(self, nodes: NodeCache) -> None:
        self._nodes = nodes
        self.settings: dict[NodeState, Sequence[Setting]] = {}
        """Each node that may have changed, with what records other than its parents set on it, in order."""
        self._retracted: defaultdict[NodeState, set[str]] = defaultdict(set)

    def track(self, node: NodeState, names: Iterable[str]) -> None:
        """These properties have become shared. Nothing says who set their values, so any retraction looks that up."""
        for name in names:
            node.provenance.setters.setdefault(name, (NO_SETTER, UNKNOWN_VALUE))

    def overwritten(self, node: NodeState, names: Iterable[str]) -> None:
        """The node's owner has written or erased these properties, over any value that another record had set."""
        setters = node.provenance.setters
        for name in names:
            if name in setters:
                setters[name] = NO_SETTER, UNKNOWN_VALUE
                self._retracted[node].discard(name)

    def retract(self, node: NodeState, names: Iterable[str], root: NodeState | None = None) -> None:
        """The record at `root` no longer sets these properties. Without `root`, none of their values is trusted."""
        setters = node.provenance.setters
        for name in names:
            setter, hashed = setters.get(name, (NO_SETTER, NO_VALUE))
            if hashed == NO_VALUE:
                continue
            if root is None or setter == NO_SETTER or setter == signature(root.node_type, root.key):
                setters[name] = NO_SETTER, hashed
                node.dirty = True
                self._retracted[node].add(name)
                self.settings.setdefault(node, ())

    def assign_all(self, roots: list[NodeState], by_element: dict[str, list[dict[Key, Any]]]) -> None:
        """Assign what a batch sets on shared nodes. `by_element` has, by schema id, what each of `roots` sets."""
        settings: defaultdict[NodeState, list[Setting]] = defaultdict(list)
        for id, per_record in by_element.items():
            element = self._nodes.schemas.properties(id)
            targets = self._nodes.by_type[element.node_type]
            last: dict[Key, Setting] = {}
            for root, items in zip(roots, per_record, strict=True):
                for key, values in items.items():
                    # A later setting replaces an earlier one only where it has a value.
                    if None in values and key in last:
                        settings[targets[key]].append(last[key])
                    last[key] = element, values, root
            for key, setting in last.items():
                settings[targets[key]].append(setting)
        for node, in_order in settings.items():
            self.assign(node, in_order)

    def assign(self, node: NodeState, settings: Sequence[Setting]) -> None:
        """Write the values that differ. A null sets nothing, and the properties of the node's owners come first."""
        self.settings[node] = [setting for setting in settings if type(setting[0]) is SharedSchema]
        provenance = node.provenance
        of_records: set[str] = set()
        of_owners: set[str] = set()
        if provenance.is_owned():
            of_records, of_owners = self._nodes.record_properties(node), self._nodes.owned_properties(node)
        changed: dict[Column, Any] = {}
        for element, values, root in settings:
            reserved = of_records if type(element) is NodeSchema else of_owners
            for column, value in zip(element.columns, values, strict=True):
                if value is None:
                    continue
                if column.name not in reserved:
                    if _note_setter(node, column.name, value, root):
                        changed[column] = value
                elif column.name not in provenance.setters:
                    # The value is not written now, but it takes over once the owner stops writing the property.
                    provenance.setters[column.name] = NO_SETTER, UNKNOWN_VALUE
                    node.dirty = True
        _write(node, changed)

    def resolve(self) -> None:
        """Give each retracted property the value of a record that still sets it, or remove the property."""
        unresolved: dict[NodeState, set[str]] = {}
        for node, names in self._retracted.items():
            setters = node.provenance.setters
            if left := {name for name in names - self._nodes.record_properties(node) if setters[name][0] == NO_SETTER}:
                unresolved[node] = left
        if not unresolved:
            return
        # A batch that is being written could add or remove a record that sets the value.
        self._nodes.reader.exclude_other_writers()
        for node, found in references(self._nodes, list(unresolved), lambda node: bool(unresolved[node])):
            unresolved[node] -= self._take_newest(node, unresolved[node], found)
        for node, names in unresolved.items():
            setters, of_owners = node.provenance.setters, self._nodes.owned_properties(node)
            for name in names:
                if name in of_owners:
                    setters[name] = NO_SETTER, NO_VALUE
                else:
                    del setters[name]
            _write(node, {Column(name): None for name in sorted(names)})

    def _take_newest(self, node: NodeState, names: set[str], found: list[Reference]) -> set[str]:
        """Write the newest value that `found` has for each of `names`. Returns the names that have got a value."""
        setters, of_owners = node.provenance.setters, self._nodes.owned_properties(node)
        best: dict[str, tuple[tuple[int, bool], Column, Any, NodeState]] = {}
        for reference in found:
            for column, value in reference.properties():
                name = column.name
                if name not in names or (name in of_owners and not reference.is_parent):
                    continue
                # In a tie, the node keeps its value.
                rank = reference.state.sequence, value_hash(value) == setters[name][1]
                if name not in best or rank > best[name][0]:
                    best[name] = rank, column, value, reference.root
        changed = {}
        for name, (_, column, value, root) in best.items():
            if _note_setter(node, name, value, root):
                changed[column] = value
        _write(node, changed)
        return set(best)


def has_shared_properties(provenance: Provenance) -> bool:
    return bool(provenance.setters) or provenance.parent_count() > 1


def resolve_all(nodes: NodeCache, targets: list[NodeState]) -> list[NodeState]:
    """Work out every shared property of the targets anew, whatever their provenance says. Returns those to write."""
    shared = SharedProperties(nodes)
    for node in targets:
        if node.provenance.parent_count() > 1:
            shared.track(node, nodes.owned_properties(node))
        shared.retract(node, list(node.provenance.setters))
    shared.resolve()
    return [node for node in targets if node.dirty]


def _note_setter(node: NodeState, name: str, value: Any, root: NodeState) -> bool:
    """Name the record at `root` as the value's setter, unless it has one already. Returns whether the value is new."""
    setters, hashed = node.provenance.setters, value_hash(value)
    setter, current = setters.get(name, (NO_SETTER, UNKNOWN_VALUE))
    if current != hashed or setter == NO_SETTER:
        setters[name] = signature(root.node_type, root.key), hashed
        node.dirty = True
    return current != hashed


def _write(node: NodeState, changed: dict[Column, Any]) -> None:
    if changed:
        node.write(PropertyWrite(tuple(changed)), list(changed.values()))
