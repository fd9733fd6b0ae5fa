"""Applies changes to a workspace, in commits of bounded size. Only one writer may use it at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from graphfeed import limits
from graphfeed.errors import BadRecord, GraphfeedError
from graphfeed.graph.backends.curiosity import accounts
from graphfeed.graph.backends.curiosity.bookkeeping import Bookkeeping
from graphfeed.graph.backends.curiosity.client import Client, Operation, Ref, RequestTooLarge
from graphfeed.graph.backends.curiosity.fit import misfit
from graphfeed.graph.backends.curiosity.names import CONSUMER
from graphfeed.graph.backends.curiosity.store import Store
from graphfeed.graph.backends.curiosity.write import Write
from graphfeed.graph.model import conflicts
from graphfeed.graph.model.changes import Change, Changes, Outcome
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.layout import Extent, Layout, Progress, Span, Stream
from graphfeed.graph.model.nodes import Nodes, entries_in
from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import ELEMENTS, MARKER, Key, NodeType, RecordType, SchemaElement, node_types_in
from graphfeed.graph.plan.planner import Plan
from graphfeed.graph.plan.shared_properties import has_shared, resolve_all

T = TypeVar("T")

COMMIT_RECORDS = 500
COMMIT_BYTES = 4 * limits.MIB
"""Only a single record is sent in a larger commit."""


class CuriosityGraph:
    """A batch lands record by record, and its progress last. After a crash, the books refuse what has landed."""

    writers = 1

    def __init__(self, client: Client, layout: Layout) -> None:
        self._client, self._layout = client, layout
        self._nobody = Ref("")
        self._size = COMMIT_RECORDS
        self._superseded: list[tuple[str, Key, int]] = []
        """From the commits of a batch that then failed. Trying it again would not find them."""

    def close(self) -> None:
        self._client.close()

    def open(self, streams: Mapping[Stream, Extent], revert: bool = False) -> bool:
        bookkeeping = self._bookkeeping()
        others = self.consumers()
        conflicts.check_record_types(self._layout, others, [], one_writer=True)
        for group in conflicts.predecessors(self._layout, others):
            if not bookkeeping.mappings.current:
                bookkeeping.mappings.inherit(others[group], self._layout)
        bookkeeping.mappings.adopt(self._layout, revert)
        bookkeeping.use(self._layout.elements)
        for label in _rekeyed([ELEMENTS[id] for id in bookkeeping.mappings.uses]):
            cure = "a type in Curiosity keeps its key, so go back to the old one or give the label a new name"
            raise GraphfeedError(f"the workspace was loaded with another key for {label}; {cure}")
        self._nobody = accounts.nobody(self._client)
        progress = bookkeeping.resume(streams, self._nobody)
        self._store(bookkeeping, progress)
        return bookkeeping.mappings.replayed != bookkeeping.mappings.current

    def progress(self) -> dict[Stream, Progress]:
        return self._bookkeeping().progress

    def replay_due(self) -> bool:
        return self._bookkeeping().mappings.replay_due(self._layout)

    def apply(self, changes: Changes, spans: Mapping[Stream, Span]) -> Outcome:
        bookkeeping = self._bookkeeping()
        bookkeeping.mappings.check(self._layout)
        progress, outcome = bookkeeping.advance(spans), Outcome()
        new = [
            ELEMENTS[id]
            for id in changes.elements()
            if bookkeeping.mappings.uses.get(id) != bookkeeping.mappings.current
        ]
        for fault in filter(None, map(misfit, new)):
            raise BadRecord(fault)
        if new or bookkeeping.unsettled:
            conflicts.check_record_types(self._layout, self.consumers(), new, one_writer=True)
            bookkeeping.use(new)
            self._store(bookkeeping)

        def write(records: Sequence[list[Change]], last: bool) -> None:
            store = Store(self._client)
            plan = Plan(replace(changes, items=[change for record in records for change in record]), store)
            batch = Write(self._client, store, plan.nodes, self._nobody, bookkeeping.mappings.restricted)
            batch.follow(plan, changes.rewrite)
            self._commit(batch.operations() + progress * last, len(records))
            self._superseded += plan.outcome.superseded
            outcome.add(plan.outcome)

        # All versions of a record share a commit, so that none but the newest ever shows.
        by_record: defaultdict[tuple[str, Key], list[Change]] = defaultdict(list)
        for change in changes.items:
            by_record[min(changes.peers[change.record_type]), change.key].append(change)
        if by_record:
            self._in_parts(list(by_record.values()), write)
        else:
            self._commit(progress, 0)
        outcome.superseded, self._superseded = self._superseded, []
        return outcome

    def holds(self, changes: list[Change], mapping: str) -> set[int]:
        """Asking would cost a request, which is more than it could save."""
        return set()

    def outdated(self) -> list[SchemaElement]:
        return [ELEMENTS[id] for id in self._bookkeeping().mappings.outdated()]

    def consumers(self) -> dict[str, ConsumerState]:
        found = [each.content for each in self._client.scan(CONSUMER, ["id", "mappings"])]
        Store(self._client).learn()
        return {each["id"]: ConsumerState.read(each["mappings"]) for each in found}

    def problems(self) -> list[str]:
        return conflicts.problems(self._layout, self.consumers(), one_writer=True)

    def edit(self, change: Callable[[ConsumerState], object]) -> None:
        bookkeeping = self._bookkeeping()
        if bookkeeping.mappings.current:
            change(bookkeeping.mappings)
            self._client.commit(bookkeeping.store_mappings(accounts.nobody(self._client)))

    def drop(self) -> None:
        self._client.commit(self._bookkeeping().drop(self._nobody))

    def records(self, record_type: RecordType) -> Iterator[dict[Key, RecordState]]:
        for node_type in (record_type.node_type, MARKER) if record_type.has_node else (MARKER,):
            yield entries_in(record_type, Store(self._client).written(node_type))

    def resolve_shared(self, node_type: NodeType) -> None:
        keys = [node.key for node in Store(self._client).written(node_type) if has_shared(node.open())]
        self._in_parts(keys, partial(self._rewrite, self._bookkeeping(), node_type, True))

    def replayed(self) -> None:
        bookkeeping = self._bookkeeping()
        bookkeeping.mappings.check(self._layout)
        bookkeeping.mappings.settle(self._layout)
        self._store(bookkeeping)

    def _bookkeeping(self) -> Bookkeeping:
        return Bookkeeping(self._client, self._layout.group)

    def _store(self, bookkeeping: Bookkeeping, beside: Sequence[Operation] = ()) -> None:
        """Store the mappings. Then close or open the nodes of each label that has gained or lost `access`."""
        try:
            self._client.commit([*bookkeeping.store_mappings(self._nobody), *beside])
            for node_type in {
                node_type
                for element in bookkeeping.elements
                for node_type in node_types_in(element)
                if node_type.label in bookkeeping.unsettled
            }:
                keys = [node.key for node in Store(self._client).written(node_type)]
                self._in_parts(keys, partial(self._rewrite, bookkeeping, node_type, False))
            if bookkeeping.unsettled:
                bookkeeping.unsettled.clear()
                self._client.commit(bookkeeping.store_mappings(self._nobody))
        except BadRecord as refusal:
            raise GraphfeedError(f"cannot store the mapping: {refusal}") from None

    def _rewrite(
        self, bookkeeping: Bookkeeping, node_type: NodeType, resolve: bool, keys: Sequence[Key], _: bool
    ) -> None:
        """Write nodes again, with the owners that they should have now. With `resolve`, check their shared values."""
        store = Store(self._client)
        nodes = Nodes(store)
        found = [node for node in nodes.load(node_type, keys).values() if node.id is not None]
        if resolve:
            resolve_all(nodes, found)
        batch = Write(self._client, store, nodes, self._nobody, bookkeeping.mappings.restricted)
        batch.touch(found)
        self._commit(batch.operations(), len(keys))

    def _commit(self, operations: list[Operation], items: int) -> None:
        if operations:
            self._client.commit(operations, COMMIT_BYTES if items > 1 else None)

    def _in_parts(self, items: Sequence[T], write: Callable[[Sequence[T], bool], None]) -> None:
        """`write` commits a part, and is told which is the last. Parts halve when too large, and slowly grow back."""
        done = 0
        while part := items[done : done + self._size]:
            try:
                write(part, done + len(part) == len(items))
            except RequestTooLarge:
                if len(part) == 1:
                    raise
                self._size = len(part) // 2
            else:
                done += len(part)
                if len(part) == self._size:
                    self._size = min(COMMIT_RECORDS, self._size + self._size // 10 + 1)


def _rekeyed(elements: list[SchemaElement]) -> list[str]:
    labels = Counter(
        node_type.label for node_type in {node_type for element in elements for node_type in node_types_in(element)}
    )
    return sorted(label for label, keys in labels.items() if keys > 1)
