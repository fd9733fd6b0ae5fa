"""Applies changes to a workspace, in commits of bounded size. Only one writer may use it at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from graphfeed import limits
from graphfeed.errors import BadRecord, GraphfeedError
from graphfeed.graph import owners
from graphfeed.graph.base import Extent, Layout, Progress, Span, Stream
from graphfeed.graph.books import Entry
from graphfeed.graph.changes import Change, Changes, Outcome
from graphfeed.graph.curiosity import accounts
from graphfeed.graph.curiosity.bookkeeping import Bookkeeping
from graphfeed.graph.curiosity.client import Client, Operation, Ref, TooLarge
from graphfeed.graph.curiosity.fit import misfit
from graphfeed.graph.curiosity.names import CONSUMER
from graphfeed.graph.curiosity.store import Store
from graphfeed.graph.curiosity.write import Write
from graphfeed.graph.mappings import Mappings
from graphfeed.graph.nodes import Nodes, entries_in
from graphfeed.graph.reconcile import Plan
from graphfeed.graph.shapes import MARKER, SHAPES, Key, Kind, Owner, Shape, kinds_in
from graphfeed.graph.shared import has_shared, resolve_all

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
        books = self._books()
        others = self.consumers()
        owners.check_owners(self._layout, others, [], one_writer=True)
        for group in owners.predecessors(self._layout, others):
            if not books.mappings.current:
                books.mappings.inherit(others[group], self._layout)
        books.mappings.adopt(self._layout, revert)
        books.use(self._layout.shapes)
        for label in _rekeyed([SHAPES[id] for id in books.mappings.uses]):
            cure = "a type in Curiosity keeps its key, so go back to the old one or give the label a new name"
            raise GraphfeedError(f"the workspace was loaded with another key for {label}; {cure}")
        self._nobody = accounts.nobody(self._client)
        progress = books.resume(streams, self._nobody)
        self._store(books, progress)
        return books.mappings.replayed != books.mappings.current

    def progress(self) -> dict[Stream, Progress]:
        return self._books().progress

    def replay_due(self) -> bool:
        return self._books().mappings.replay_due(self._layout)

    def apply(self, changes: Changes, spans: Mapping[Stream, Span]) -> Outcome:
        books = self._books()
        books.mappings.check(self._layout)
        progress, outcome = books.advance(spans), Outcome()
        new = [SHAPES[id] for id in changes.shapes() if books.mappings.uses.get(id) != books.mappings.current]
        for fault in filter(None, map(misfit, new)):
            raise BadRecord(fault)
        if new or books.unsettled:
            owners.check_owners(self._layout, self.consumers(), new, one_writer=True)
            books.use(new)
            self._store(books)

        def write(records: Sequence[list[Change]], last: bool) -> None:
            store = Store(self._client)
            plan = Plan(replace(changes, items=[change for record in records for change in record]), store)
            batch = Write(self._client, store, plan.nodes, self._nobody, books.mappings.restricted)
            batch.follow(plan, changes.rewrite)
            self._commit(batch.operations() + progress * last, len(records))
            self._superseded += plan.outcome.superseded
            outcome.add(plan.outcome)

        # All versions of a record share a commit, so that none but the newest ever shows.
        by_record: defaultdict[tuple[str, Key], list[Change]] = defaultdict(list)
        for change in changes.items:
            by_record[min(changes.peers[change.owner]), change.key].append(change)
        if by_record:
            self._in_parts(list(by_record.values()), write)
        else:
            self._commit(progress, 0)
        outcome.superseded, self._superseded = self._superseded, []
        return outcome

    def holds(self, changes: list[Change], mapping: str) -> set[int]:
        """Asking would cost a request, which is more than it could save."""
        return set()

    def outdated(self) -> list[Shape]:
        return [SHAPES[id] for id in self._books().mappings.outdated()]

    def consumers(self) -> dict[str, Mappings]:
        found = [each.content for each in self._client.scan(CONSUMER, ["id", "mappings"])]
        Store(self._client).learn()
        return {each["id"]: Mappings.read(each["mappings"]) for each in found}

    def problems(self) -> list[str]:
        return owners.problems(self._layout, self.consumers(), one_writer=True)

    def edit(self, change: Callable[[Mappings], object]) -> None:
        books = self._books()
        if books.mappings.current:
            change(books.mappings)
            self._client.commit(books.store_mappings(accounts.nobody(self._client)))

    def drop(self) -> None:
        self._client.commit(self._books().drop(self._nobody))

    def records(self, owner: Owner) -> Iterator[dict[Key, Entry]]:
        for kind in (owner.kind, MARKER) if owner.has_node else (MARKER,):
            yield entries_in(owner, Store(self._client).written(kind))

    def resolve_shared(self, kind: Kind) -> None:
        keys = [node.key for node in Store(self._client).written(kind) if has_shared(node.open())]
        self._in_parts(keys, partial(self._rewrite, self._books(), kind, True))

    def replayed(self) -> None:
        books = self._books()
        books.mappings.check(self._layout)
        books.mappings.settle(self._layout)
        self._store(books)

    def _books(self) -> Bookkeeping:
        return Bookkeeping(self._client, self._layout.group)

    def _store(self, books: Bookkeeping, beside: Sequence[Operation] = ()) -> None:
        """Store the mappings. Then close or open the nodes of each label that has gained or lost `access`."""
        try:
            self._client.commit([*books.store_mappings(self._nobody), *beside])
            for kind in {kind for shape in books.shapes for kind in kinds_in(shape) if kind.label in books.unsettled}:
                keys = [node.key for node in Store(self._client).written(kind)]
                self._in_parts(keys, partial(self._rewrite, books, kind, False))
            if books.unsettled:
                books.unsettled.clear()
                self._client.commit(books.store_mappings(self._nobody))
        except BadRecord as refusal:
            raise GraphfeedError(f"cannot store the mapping: {refusal}") from None

    def _rewrite(self, books: Bookkeeping, kind: Kind, resolve: bool, keys: Sequence[Key], _: bool) -> None:
        """Write nodes again, with the owners that they should have now. With `resolve`, check their shared values."""
        store = Store(self._client)
        nodes = Nodes(store)
        found = [node for node in nodes.load(kind, keys).values() if node.id is not None]
        if resolve:
            resolve_all(nodes, found)
        batch = Write(self._client, store, nodes, self._nobody, books.mappings.restricted)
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
            except TooLarge:
                if len(part) == 1:
                    raise
                self._size = len(part) // 2
            else:
                done += len(part)
                if len(part) == self._size:
                    self._size = min(COMMIT_RECORDS, self._size + self._size // 10 + 1)


def _rekeyed(shapes: list[Shape]) -> list[str]:
    labels = Counter(kind.label for kind in {kind for shape in shapes for kind in kinds_in(shape)})
    return sorted(label for label, keys in labels.items() if keys > 1)
