"""Finds the records that refer to a node: by an edge, as its parent, or by setting its properties."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from graphfeed.graph.books import Entry, Node, frozen, read_book, to_json
from graphfeed.graph.nodes import Nodes, ends_named
from graphfeed.graph.shapes import Column, EdgeShape, Key, Kind, NodeShape

_FIRST_PAGE = 64
_LARGEST_PAGE = 16_384
_SCANNED_AT_ONCE = 500


class Reference(NamedTuple):
    home: Node
    """The record's node or marker."""
    owner: str
    entry: Entry
    shape: Any
    values: Sequence[Any] = ()

    @property
    def owns(self) -> bool:
        """Whether the record is a parent of the node."""
        return type(self.shape) is NodeShape

    def properties(self) -> Iterator[tuple[Column, Any]]:
        """The properties that the record sets on the node, without nulls."""
        for column, value in zip(self.shape.columns, self.values, strict=False):
            if value is not None:
                yield column, value


_Index = dict[tuple[Kind, Key], list[Reference]]


def references(
    nodes: Nodes, targets: list[Node], wanted: Callable[[Node], bool]
) -> Iterator[tuple[Node, list[Reference]]]:
    """Each target's references, a page at a time, for as long as the target is `wanted`.

    A record among `nodes` counts as it stands there, even if that is not written yet. Records are found through the
    target's edges. Only when that cannot find them all are the records of the whole graph scanned.
    """
    nodes.reader.learn()
    pending = {node.id: node for node in nodes if node.id is not None and node.dirty}
    parents: defaultdict[Node, Counter[Any]] = defaultdict(Counter)
    untraced: set[Node] = set()
    unfinished, skip, limit = [node for node in targets if node.id is not None], 0, _FIRST_PAGE
    while unfinished:
        indexes: dict[Any, _Index] = {}
        longer = []
        for target, page in nodes.reader.linked_records(unfinished, skip, limit):
            found = []
            for home in page.homes:
                if home.id not in indexes:
                    indexes[home.id] = _index(nodes, pending.get(home.id, home))
                its = indexes[home.id].get((target.kind, target.key), [])
                parents[target][home.id] = sum(reference.owns for reference in its)
                found += its
            yield target, found
            if page.untraced:
                untraced.add(target)
            if page.full and wanted(target):
                longer.append(target)
        unfinished, skip, limit = longer, skip + limit, min(8 * limit, _LARGEST_PAGE)
    doubtful = [target for target in targets if wanted(target)]
    if any(parents[target].total() < target.open().parent_count() for target in doubtful):
        _count_pending_parents(nodes, doubtful, parents)
    incomplete = [each for each in doubtful if each in untraced or parents[each].total() < each.open().parent_count()]
    yield from _scan(nodes, incomplete, wanted, pending)


def _count_pending_parents(nodes: Nodes, targets: list[Node], parents: defaultdict[Node, Counter[Any]]) -> None:
    """A parent that is new in this batch has no edge to the child yet."""
    by_name = {(target.kind, target.key): target for target in targets}
    for home in [node for node in nodes if node.dirty]:
        for name, its in _index(nodes, home).items():
            if name in by_name:
                parents[by_name[name]][home if home.id is None else home.id] = sum(each.owns for each in its)


def _scan(
    nodes: Nodes, targets: list[Node], wanted: Callable[[Node], bool], pending: dict[Any, Node]
) -> Iterator[tuple[Node, list[Reference]]]:
    if not targets:
        return
    by_name = {(target.kind, target.key): target for target in targets}
    texts = [to_json(target.key).decode() for target in targets] if len(targets) < _SCANNED_AT_ONCE else [""]
    for homes in nodes.reader.records_mentioning(texts):
        found: defaultdict[Node, list[Reference]] = defaultdict(list)
        for home in homes:
            for name, its in _index(nodes, pending.get(home.id, home)).items():
                if name in by_name:
                    found[by_name[name]] += its
        yield from found.items()
        if not any(map(wanted, targets)):
            return


def _index(nodes: Nodes, home: Node) -> _Index:
    """What the records on one node or marker refer to."""
    index: defaultdict[tuple[Kind, Key], list[Reference]] = defaultdict(list)
    book = home.open() if home.dirty else read_book(home.stored)
    for owner, entry in book.records.items():
        for id, pairs in entry.shared.items():
            shape = nodes.shape(id)
            for key, values in pairs:
                index[shape.kind, frozen(key)].append(Reference(home, owner, entry, shape, values))
        for id, listed in entry.parts.items():
            if id in entry.shared:
                continue
            shape, keys = nodes.shape(id), list(map(frozen, listed))
            reference = Reference(home, owner, entry, shape)
            for kind, ends in ends_named(shape, keys) if isinstance(shape, EdgeShape) else [(shape.kind, keys)]:
                for key in ends:
                    index[kind, key].append(reference)
    return index
