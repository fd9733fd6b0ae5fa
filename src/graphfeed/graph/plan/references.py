"""Finds the records that refer to a node: by an edge, as its parent, or by setting its properties."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from graphfeed.graph.model.nodes import NodeCache
from graphfeed.graph.model.provenance import NodeState, RecordState, read_provenance
from graphfeed.graph.model.schema import Column, Key, NodeSchema, NodeType, PropertySchema, SchemaElement, nodes_named
from graphfeed.graph.model.values import key_from_json, to_json

FIRST_PAGE = 64
_LARGEST_PAGE = 16_384
_MOST_SCANNED_KEYS = 500
"""For more nodes than this, reading all records is quicker than searching each one's provenance for the keys."""


class Reference(NamedTuple):
    root: NodeState
    """The referring record's own node or marker."""
    record_type: str
    state: RecordState
    element: SchemaElement
    values: Sequence[Any] = ()

    @property
    def is_parent(self) -> bool:
        return isinstance(self.element, NodeSchema)

    def properties(self) -> Iterator[tuple[Column, Any]]:
        """The properties that the record sets on the node, without nulls."""
        if isinstance(self.element, PropertySchema):
            for column, value in zip(self.element.columns, self.values, strict=False):
                if value is not None:
                    yield column, value


_ByNode = dict[tuple[NodeType, Key], list[Reference]]
_Found = Iterator[tuple[NodeState, list[Reference]]]


def references(nodes: NodeCache, targets: list[NodeState], wanted: Callable[[NodeState], bool]) -> _Found:
    """Yields each target's references, a page at a time, for as long as the target is `wanted`.

    Records are found through the target's edges. Only when that cannot find them all is the whole graph scanned.
    A record among `nodes` counts as it stands there, even if that is not written yet.
    """
    nodes.reader.load_schemas()
    search = _Search(nodes, wanted)
    yield from search.follow_edges([target for target in targets if target.id is not None])
    if unfinished := search.unfinished([target for target in targets if wanted(target)]):
        yield from search.scan(unfinished)


class _Search:
    def __init__(self, nodes: NodeCache, wanted: Callable[[NodeState], bool]) -> None:
        self._nodes, self._wanted = nodes, wanted
        self._unwritten = {node.id: node for node in nodes if node.id is not None and node.dirty}
        self._parents: defaultdict[NodeState, Counter[Any]] = defaultdict(Counter)
        """For each target: the parents that were found, by the ids of their root nodes."""
        self._incomplete: set[NodeState] = set()

    def follow_edges(self, targets: list[NodeState]) -> _Found:
        """Pages grow, since the first few records nearly always give the answer."""
        skip, limit = 0, FIRST_PAGE
        while targets:
            by_root: dict[Any, _ByNode] = {}
            with_more = []
            for target, page in self._nodes.reader.linked_records(targets, skip, limit):
                found = []
                for root in page.roots:
                    if root.id not in by_root:
                        by_root[root.id] = self._references_from(root)
                    from_root = by_root[root.id].get((target.node_type, target.key), [])
                    self._parents[target][root.id] = sum(reference.is_parent for reference in from_root)
                    found += from_root
                yield target, found
                if page.incomplete:
                    self._incomplete.add(target)
                if page.has_more and self._wanted(target):
                    with_more.append(target)
            targets, skip, limit = with_more, skip + limit, min(8 * limit, _LARGEST_PAGE)

    def unfinished(self, targets: list[NodeState]) -> list[NodeState]:
        """Returns those of the targets that may have references which their edges did not lead to."""
        if any(map(self._lacks_parents, targets)):
            # A parent that is new in this batch has no edge to its child yet.
            by_name = {(target.node_type, target.key): target for target in targets}
            for root in [node for node in self._nodes if node.dirty]:
                for name, found in self._references_from(root).items():
                    if name in by_name:
                        parent = root if root.id is None else root.id
                        self._parents[by_name[name]][parent] = sum(reference.is_parent for reference in found)
        return [target for target in targets if target in self._incomplete or self._lacks_parents(target)]

    def scan(self, targets: list[NodeState]) -> _Found:
        by_name = {(target.node_type, target.key): target for target in targets}
        texts = [to_json(target.key).decode() for target in targets] if len(targets) < _MOST_SCANNED_KEYS else [""]
        for roots in self._nodes.reader.records_mentioning(texts):
            found: defaultdict[NodeState, list[Reference]] = defaultdict(list)
            for root in roots:
                for name, from_root in self._references_from(root).items():
                    if name in by_name:
                        found[by_name[name]] += from_root
            yield from found.items()
            if not any(map(self._wanted, targets)):
                return

    def _lacks_parents(self, target: NodeState) -> bool:
        return self._parents[target].total() < target.provenance.parent_count()

    def _references_from(self, root: NodeState) -> _ByNode:
        """All references that the records on one node or marker make."""
        root, schemas = self._unwritten.get(root.id, root), self._nodes.schemas
        found: defaultdict[tuple[NodeType, Key], list[Reference]] = defaultdict(list)
        # A page can have thousands of roots, so what is decoded here is not kept on them.
        provenance = root.provenance if root.dirty else read_provenance(root.stored)
        for record_type, state in provenance.records.items():
            for id, pairs in state.shared.items():
                node_type = schemas.properties(id).node_type
                for key, values in pairs:
                    found[node_type, key_from_json(key)].append(
                        Reference(root, record_type, state, schemas[id], values)
                    )
            for id in state.parts.keys() - state.shared.keys():
                reference = Reference(root, record_type, state, schemas[id])
                for node_type, keys in nodes_named(schemas[id], list(map(key_from_json, state.parts[id]))):
                    for key in keys:
                        found[node_type, key].append(reference)
        return found
