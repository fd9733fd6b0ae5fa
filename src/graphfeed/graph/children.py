"""Owned children. One whose key counts across the whole graph can have any number of parents."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from graphfeed.graph.books import Node
from graphfeed.graph.nodes import Nodes, labelling, plain_shape, scope_of
from graphfeed.graph.shapes import PUBLIC, SHAPES, Column
from graphfeed.graph.shared import Setting, SharedProperties

_LISTED_PARENTS = 8
"""A child's book names this many parents and only counts the others, so that it stays small."""


class Children:
    """One batch's changes to children. Report each with `adopt`, `disown` or `close`, and then call `write`.

    `home` is always the parent's node or marker, and `parent` is its signature.
    """

    def __init__(self, nodes: Nodes, shared: SharedProperties) -> None:
        self._nodes, self._shared = nodes, shared
        self._parents_before: dict[Node, int] = {}
        self._settings: defaultdict[Node, list[Setting]] = defaultdict(list)
        self._retractions: list[tuple[Node, Node, str | None]] = []
        """A child, its parent, and the shape that the parent lets go of, or None if that is only `_public`."""

    def adopt(self, child: Node, home: Node, parent: str, shape: str, values: Sequence[Any], new: bool) -> None:
        """The child is `new` to the record unless the record's entry already listed it."""
        book, listing = self._touch(child), f"{parent} {shape}"
        if listing not in book.parents and (new or counter(home, shape) not in book.more_parents):
            if len(book.parents) < _LISTED_PARENTS:
                book.parents[listing] = shape
            else:
                book.more_parents[counter(home, shape)] = book.more_parents.get(counter(home, shape), 0) + 1
        self._settings[child].append((SHAPES[shape], values, home))

    def disown(self, child: Node, home: Node, parent: str, shape: str) -> None:
        book = self._touch(child)
        if not book.parents.pop(f"{parent} {shape}", None):
            left = book.more_parents.pop(counter(home, shape), 0) - 1
            if left > 0:
                book.more_parents[counter(home, shape)] = left
        if shape not in child.released:
            child.released += (shape,)
        self._retractions.append((child, home, shape))

    def close(self, child: Node, home: Node) -> None:
        """The parent no longer makes the child public."""
        self._touch(child)
        self._retractions.append((child, home, None))

    def write(self) -> None:
        """An only parent decides all of a child's properties. Those of several parents are shared properties."""
        for child, before in self._parents_before.items():
            if before > 1 or (before == 1 and child.open().parent_count() > 1):
                self._shared.track(child, self._nodes.held(child)[0])
        for child, home, id in self._retractions:
            if id is not None:
                self._shared.retract(child, [column.name for column in SHAPES[id].columns], home)
            elif PUBLIC in child.open().gifts:
                self._shared.retract(child, [PUBLIC], home)
            else:
                set_public(child, False)
        for child, settings in self._settings.items():
            if child.open().parent_count() == 1:
                self._write_only_parent(child, settings[-1])
            else:
                self._write_several_parents(child, settings)

    def _touch(self, child: Node) -> Any:
        book, child.dirty = child.open(), True
        if child not in self._parents_before:
            self._parents_before[child] = book.parent_count()
        return book

    def _write_only_parent(self, child: Node, setting: Setting) -> None:
        shape, values, _ = setting
        child.write(shape.id, values)
        if child.open().gifts:
            self._shared.overwritten(child, [column.name for column in shape.columns])

    def _write_several_parents(self, child: Node, settings: list[Setting]) -> None:
        labels: set[str] = set()
        for shape, values, home in settings:
            labels.update(getattr(shape, "labels", ()))
            if None in values:
                nulls = [column.name for column, value in zip(shape.columns, values, strict=True) if value is None]
                self._shared.retract(child, nulls, home)
        self._shared.assign(child, settings)
        if labels:
            child.write(labelling(child.kind, tuple(sorted(labels))), ())


def set_public(node: Node, public: bool) -> None:
    node.write(plain_shape(node.kind, (Column(PUBLIC),)), (public or None,))


def counter(home: Node, shape: str) -> str:
    """Names the count of a child's unlisted parents that are of this record's kind, and write this shape."""
    return f"{scope_of(home)} {shape}"
