"""Finds the records that refer to a node: by an edge, as its parent, or by setting its properties."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from graphfeed.graph.model.nodes import Nodes, ends_named
from graphfeed.graph.model.provenance import NodeState, RecordState, frozen, read_provenance, to_json
from graphfeed.graph.model.schema import Column, EdgeSchema, Key, NodeSchema, NodeType

_FIRST_PAGE = 64
_LARGEST_PAGE = 16_384
_SCANNED_AT_ONCE = 500


class Reference(NamedTuple):
    root: NodeState
    """The record's node or marker."""
    record_type: str
    entry: RecordState
    element: Any
    values: Sequence[Any] = ()

    @property
    def owns(self) -> bool:
        """Whether the record is a parent of the node."""
        return type(self.element) is NodeSchema

    def properties(self) -> Iterator[tuple[Column, Any]]:
        """The properties that the record sets on the node, without nulls."""
        for column, value in zip(self.element.columns, self.values, strict=False):
            if value is not None:
                yield column, value


_Index = dict[tuple[NodeType, Key], list[Reference]]


def references(
    nodes: Nodes, targets: list[NodeState], wanted: Callable[[NodeState], bool]
) -> Iterator[tuple[NodeState, list[Reference]]]:
    """Each target's references, a page at a time, for as long as the target is `wanted`.

    A record among `nodes` counts as it stands there, even if that is not written yet. Records are found through the
    target's edges. Only when that cannot find them all are the records of the whole graph scanned.
    """
    nodes.reader.learn()
    pending = {node.id: node for node in nodes if node.id is not None and node.dirty}
    parents: defaultdict[NodeState, Counter[Any]] = defaultdict(Counter)
    untraced: set[NodeState] = set()
    unfinished, skip, limit = [node for node in targets if node.id is not None], 0, _FIRST_PAGE
    while unfinished:
        indexes: dict[Any, _Index] = {}
        longer = []
        for target, page in nodes.reader.linked_records(unfinished, skip, limit):
            found = []
            for root in page.roots:
                if root.id not in indexes:
                    indexes[root.id] = _index(nodes, pending.get(root.id, root))
                its = indexes[root.id].get((target.node_type, target.key), [])
                parents[target][root.id] = sum(reference.owns for reference in its)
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


def _count_pending_parents(
    nodes: Nodes, targets: list[NodeState], parents: defaultdict[NodeState, Counter[Any]]
) -> None:
    """A parent that is new in this batch has no edge to the child yet."""
    by_name = {(target.node_type, target.key): target for target in targets}
    for root in [node for node in nodes if node.dirty]:
        for name, its in _index(nodes, root).items():
            if name in by_name:
                parents[by_name[name]][root if root.id is None else root.id] = sum(each.owns for each in its)


def _scan(
    nodes: Nodes, targets: list[NodeState], wanted: Callable[[NodeState], bool], pending: dict[Any, NodeState]
) -> Iterator[tuple[NodeState, list[Reference]]]:
    if not targets:
        return
    by_name = {(target.node_type, target.key): target for target in targets}
    texts = [to_json(target.key).decode() for target in targets] if len(targets) < _SCANNED_AT_ONCE else [""]
    for roots in nodes.reader.records_mentioning(texts):
        found: defaultdict[NodeState, list[Reference]] = defaultdict(list)
        for root in roots:
            for name, its in _index(nodes, pending.get(root.id, root)).items():
                if name in by_name:
                    found[by_name[name]] += its
        yield from found.items()
        if not any(map(wanted, targets)):
            return


def _index(nodes: Nodes, root: NodeState) -> _Index:
    """What the records on one node or marker refer to."""
    index: defaultdict[tuple[NodeType, Key], list[Reference]] = defaultdict(list)
    provenance = root.open() if root.dirty else read_provenance(root.stored)
    for record_type, entry in provenance.records.items():
        for id, pairs in entry.shared.items():
            element = nodes.element(id)
            for key, values in pairs:
                index[element.node_type, frozen(key)].append(Reference(root, record_type, entry, element, values))
        for id, listed in entry.parts.items():
            if id in entry.shared:
                continue
            element, keys = nodes.element(id), list(map(frozen, listed))
            reference = Reference(root, record_type, entry, element)
            for node_type, ends in (
                ends_named(element, keys) if isinstance(element, EdgeSchema) else [(element.node_type, keys)]
            ):
                for key in ends:
                    index[node_type, key].append(reference)
    return index
