"""Owned children. One whose key counts across the whole graph can have any number of parents."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from graphfeed.graph.model.nodes import Nodes, labelling, plain_element, scope_of
from graphfeed.graph.model.provenance import NodeState
from graphfeed.graph.model.schema import ELEMENTS, PUBLIC, Column
from graphfeed.graph.plan.shared_properties import Setting, SharedProperties

_LISTED_PARENTS = 8
"""A child's book names this many parents and only counts the others, so that it stays small."""


class Children:
    """One batch's changes to children. Report each with `adopt`, `disown` or `close`, and then call `write`.

    `root` is always the parent's node or marker, and `parent` is its signature.
    """

    def __init__(self, nodes: Nodes, shared: SharedProperties) -> None:
        self._nodes, self._shared = nodes, shared
        self._parents_before: dict[NodeState, int] = {}
        self._settings: defaultdict[NodeState, list[Setting]] = defaultdict(list)
        self._retractions: list[tuple[NodeState, NodeState, str | None]] = []
        """A child, its parent, and the shape that the parent lets go of, or None if that is only `_public`."""

    def adopt(
        self, child: NodeState, root: NodeState, parent: str, element: str, values: Sequence[Any], new: bool
    ) -> None:
        """The child is `new` to the record unless the record's entry already listed it."""
        provenance, listing = self._touch(child), f"{parent} {element}"
        if listing not in provenance.parents and (new or counter(root, element) not in provenance.more_parents):
            if len(provenance.parents) < _LISTED_PARENTS:
                provenance.parents[listing] = element
            else:
                provenance.more_parents[counter(root, element)] = (
                    provenance.more_parents.get(counter(root, element), 0) + 1
                )
        self._settings[child].append((ELEMENTS[element], values, root))

    def disown(self, child: NodeState, root: NodeState, parent: str, element: str) -> None:
        provenance = self._touch(child)
        if not provenance.parents.pop(f"{parent} {element}", None):
            left = provenance.more_parents.pop(counter(root, element), 0) - 1
            if left > 0:
                provenance.more_parents[counter(root, element)] = left
        if element not in child.released:
            child.released += (element,)
        self._retractions.append((child, root, element))

    def close(self, child: NodeState, root: NodeState) -> None:
        """The parent no longer makes the child public."""
        self._touch(child)
        self._retractions.append((child, root, None))

    def write(self) -> None:
        """An only parent decides all of a child's properties. Those of several parents are shared properties."""
        for child, before in self._parents_before.items():
            if before > 1 or (before == 1 and child.open().parent_count() > 1):
                self._shared.track(child, self._nodes.held(child)[0])
        for child, root, id in self._retractions:
            if id is not None:
                self._shared.retract(child, [column.name for column in ELEMENTS[id].columns], root)
            elif PUBLIC in child.open().gifts:
                self._shared.retract(child, [PUBLIC], root)
            else:
                set_public(child, False)
        for child, settings in self._settings.items():
            if child.open().parent_count() == 1:
                self._write_only_parent(child, settings[-1])
            else:
                self._write_several_parents(child, settings)

    def _touch(self, child: NodeState) -> Any:
        provenance, child.dirty = child.open(), True
        if child not in self._parents_before:
            self._parents_before[child] = provenance.parent_count()
        return provenance

    def _write_only_parent(self, child: NodeState, setting: Setting) -> None:
        element, values, _ = setting
        child.write(element.id, values)
        if child.open().gifts:
            self._shared.overwritten(child, [column.name for column in element.columns])

    def _write_several_parents(self, child: NodeState, settings: list[Setting]) -> None:
        labels: set[str] = set()
        for element, values, root in settings:
            labels.update(getattr(element, "labels", ()))
            if None in values:
                nulls = [column.name for column, value in zip(element.columns, values, strict=True) if value is None]
                self._shared.retract(child, nulls, root)
        self._shared.assign(child, settings)
        if labels:
            child.write(labelling(child.node_type, tuple(sorted(labels))), ())


def set_public(node: NodeState, public: bool) -> None:
    node.write(plain_element(node.node_type, (Column(PUBLIC),)), (public or None,))


def counter(root: NodeState, element: str) -> str:
    """Names the count of a child's unlisted parents that are of this record's kind, and write this shape."""
    return f"{scope_of(root)} {element}"
