"""Applies changes to a Curiosity workspace, in commits of bounded size. Only one writer may use it at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from graphfeed import limits
from graphfeed.errors import BadRecord, GraphfeedError
from graphfeed.graph.backends.curiosity import accounts
from graphfeed.graph.backends.curiosity.bookkeeping import Bookkeeping
from graphfeed.graph.backends.curiosity.checks import why_unsupported
from graphfeed.graph.backends.curiosity.client import Client, Operation, Ref, RequestTooLarge
from graphfeed.graph.backends.curiosity.names import CONSUMER
from graphfeed.graph.backends.curiosity.store import Store
from graphfeed.graph.backends.curiosity.write import Commit
from graphfeed.graph.model.changes import Change, Changes, Outcome, elements_used
from graphfeed.graph.model.conflicts import check_conflicts, predecessors
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.nodes import NodeCache, states_in
from graphfeed.graph.model.progress import Partition, PartitionInfo, Progress, Span
from graphfeed.graph.model.provenance import RecordState
from graphfeed.graph.model.schema import Key, NodeType, RecordType, node_types_of
from graphfeed.graph.plan.planner import plan_batch
from graphfeed.graph.plan.shared_properties import has_shared_properties, resolve_all

COMMIT_RECORDS = 500
COMMIT_BYTES = 4 * limits.MIB
"""Only a single record is sent in a larger commit."""


class CuriosityGraph:
    """A batch may take several commits, and its progress is in the last.

    After a crash, the batch is applied again, and the records' states show which of them are already written.
    """

    writers = 1

    def __init__(self, client: Client, layout: Layout) -> None:
        self._client, self._layout, self._schemas = client, layout, layout.schemas
        self._nobody = Ref("")
        self._commit_size = COMMIT_RECORDS
        self._superseded: list[tuple[str, Key, int]] = []
        """From the commits of a batch that then failed. Applying that batch again would not report them."""

    def close(self) -> None:
        self._client.close()

    def open(self, partitions: Mapping[Partition, PartitionInfo], revert: bool = False) -> bool:
        bookkeeping, states = self._bookkeeping(), self.consumer_states()
        state = bookkeeping.state
        check_conflicts(self._layout, states, [], one_writer=True)
        for group in predecessors(self._layout, states):
            if not state.current:
                state.inherit(states[group], self._layout)
                # The former group's node may be pruned, so this one must store the elements that it has inherited.
                bookkeeping.elements.update(self._schemas.each(state.uses))
        state.adopt(self._layout, revert)
        bookkeeping.use(self._layout.elements)
        keys = Counter(node_type.label for node_type in node_types_of(self._schemas.each(state.uses)))
        if rekeyed := [label for label, count in keys.items() if count > 1]:
            hint = "a type in Curiosity keeps its key, so go back to the old one or give the label a new name"
            raise GraphfeedError(f"the workspace was loaded with another key for {min(rekeyed)}; {hint}")
        self._nobody = accounts.nobody(self._client)
        self._save(bookkeeping, bookkeeping.resume(partitions, self._nobody))
        return state.replay_due(self._layout)

    def apply(self, changes: Changes, spans: Mapping[Partition, Span]) -> Outcome:
        bookkeeping = self._bookkeeping()
        bookkeeping.state.check(self._layout)
        progress, outcome = bookkeeping.advance(spans), Outcome()
        self._store_new_elements(bookkeeping, changes)

        def write(records: Sequence[list[Change]], is_last: bool) -> None:
            store = self._store()
            plan = plan_batch(replace(changes, items=[change for record in records for change in record]), store)
            commit = Commit(self._client, store, plan.nodes, self._nobody, bookkeeping.state.restricted)
            commit.follow(plan, changes.rewrite)
            self._commit(commit.operations() + (progress if is_last else []), len(records))
            self._superseded += plan.outcome.superseded
            outcome.add(plan.outcome)

        # All versions of a record share a commit, so that none but the newest ever shows.
        if records := [versions for by_key in changes.by_record().values() for versions in by_key.values()]:
            self._in_commits(records, write)
        else:
            self._commit(progress, 0)
        outcome.superseded, self._superseded = self._superseded, []
        return outcome

    def progress(self) -> dict[Partition, Progress]:
        return self._bookkeeping().progress

    def consumer_states(self) -> dict[str, ConsumerState]:
        found = [each.content for each in self._client.scan(CONSUMER, ["id", "mappings"])]
        self._store().load_schemas()
        return {each["id"]: ConsumerState.read(each["mappings"]) for each in found}

    def edit_state(self, change: Callable[[ConsumerState], object]) -> None:
        bookkeeping = self._bookkeeping()
        if bookkeeping.state.current:
            change(bookkeeping.state)
            self._client.commit(bookkeeping.store_state(accounts.nobody(self._client)))

    def mark_replayed(self) -> None:
        bookkeeping = self._bookkeeping()
        bookkeeping.state.mark_replayed(self._layout)
        self._save(bookkeeping)

    def drop(self) -> None:
        self._client.commit(self._bookkeeping().drop(self._nobody))

    def already_loaded(self, changes: list[Change], mapping: str) -> set[int]:
        """Asking would cost a request, which is more than it could save."""
        return set()

    def records(self, record_type: RecordType) -> Iterator[dict[Key, RecordState]]:
        for node_type in record_type.node_types:
            yield states_in(record_type, self._store().scan(node_type))

    def resolve_shared(self, node_type: NodeType) -> None:
        keys = [node.key for node in self._store().scan(node_type) if has_shared_properties(node.provenance)]
        self._in_commits(keys, partial(self._rewrite, self._bookkeeping(), node_type, True))

    def _bookkeeping(self) -> Bookkeeping:
        return Bookkeeping(self._client, self._layout.group, self._schemas)

    def _store(self) -> Store:
        return Store(self._client, self._schemas)

    def _store_new_elements(self, bookkeeping: Bookkeeping, changes: Changes) -> None:
        new = self._schemas.each(elements_used(changes.items).difference(bookkeeping.state.in_use()))
        for element in new:
            if cause := why_unsupported(element):
                raise BadRecord(cause)
        if new or bookkeeping.pending_labels:
            check_conflicts(self._layout, self.consumer_states(), new, one_writer=True)
            bookkeeping.use(new)
            self._save(bookkeeping)

    def _save(self, bookkeeping: Bookkeeping, other_operations: Sequence[Operation] = ()) -> None:
        """Store the state. Then restrict or open the nodes of each label that has gained or lost `access`."""
        try:
            self._client.commit([*bookkeeping.store_state(self._nobody), *other_operations])
            for node_type in node_types_of(bookkeeping.elements):
                if node_type.label in bookkeeping.pending_labels:
                    keys = [node.key for node in self._store().scan(node_type)]
                    self._in_commits(keys, partial(self._rewrite, bookkeeping, node_type, False))
            if bookkeeping.pending_labels:
                bookkeeping.pending_labels.clear()
                self._client.commit(bookkeeping.store_state(self._nobody))
        except BadRecord as refusal:
            raise GraphfeedError(f"cannot store the mapping: {refusal}") from None

    def _rewrite(
        self, bookkeeping: Bookkeeping, node_type: NodeType, resolve: bool, keys: Sequence[Key], _: bool
    ) -> None:
        """Write nodes again, with the owners that they should have now. With `resolve`, check their shared values."""
        store = self._store()
        nodes = NodeCache(store)
        found = [node for node in nodes.load(node_type, keys).values() if node.id is not None]
        if resolve:
            resolve_all(nodes, found)
        commit = Commit(self._client, store, nodes, self._nobody, bookkeeping.state.restricted)
        commit.touch(found)
        self._commit(commit.operations(), len(keys))

    def _commit(self, operations: list[Operation], items: int) -> None:
        if operations:
            self._client.commit(operations, COMMIT_BYTES if items > 1 else None)

    def _in_commits[T](self, items: Sequence[T], write: Callable[[Sequence[T], bool], None]) -> None:
        """`write` commits some items, and is told if they are the last.

        The number of items is halved when a commit is too large, and then slowly grows back.
        """
        done = 0
        while part := items[done : done + self._commit_size]:
            try:
                write(part, done + len(part) == len(items))
            except RequestTooLarge:
                if len(part) == 1:
                    raise
                self._commit_size = len(part) // 2
            else:
                done += len(part)
                if len(part) == self._commit_size:
                    self._commit_size = min(COMMIT_RECORDS, len(part) + len(part) // 10 + 1)
