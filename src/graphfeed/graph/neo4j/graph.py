"""Applies changes to Neo4j, and tries again when writers collide."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from neo4j import Transaction

from graphfeed.errors import Behind, Fenced, Outage, ServerError
from graphfeed.graph import owners
from graphfeed.graph.base import Extent, Layout, Progress, Span, Stream
from graphfeed.graph.books import BLANK, Entry, Node, frozen, pack, read_book
from graphfeed.graph.changes import FORGET, NOTHING, Change, Changes, Outcome
from graphfeed.graph.mappings import Mappings
from graphfeed.graph.neo4j import indexes, teams
from graphfeed.graph.neo4j.bookkeeping import KINDS, Bookkeeping, all_mappings, progress_of
from graphfeed.graph.neo4j.connection import Conflict, Connection, TooLarge, Violation
from graphfeed.graph.neo4j.cypher import every, plain_key, stored_kind
from graphfeed.graph.neo4j.pace import Pace
from graphfeed.graph.neo4j.store import NodeStore
from graphfeed.graph.neo4j.timeout import Timeout
from graphfeed.graph.nodes import Nodes, entries_in
from graphfeed.graph.shapes import BOOK, MARKER, SHAPES, TEAM, Key, Kind, Owner, Shape, kinds_in
from graphfeed.graph.shared import has_shared, resolve_all
from graphfeed.patience import backoff

T = TypeVar("T")

_CONFLICTS = 30
_PAGE = 2000
_SMALL_BYTES = 500_000


class Neo4jGraph:
    writers = 3

    def __init__(self, connection: Connection, layout: Layout) -> None:
        self.connection, self._layout = connection, layout
        self._books = Bookkeeping(connection, layout)
        self._kinds: set[Kind] = set(KINDS)
        self._declared = {shape.id for shape in layout.shapes}
        self._stored: set[str] = set()
        """The shapes that the graph is known to have, with their constraints."""
        self._timeout = Timeout()
        self._pace = Pace()
        self._former_teams: str | None = None
        """The scope that batches are written under while the consumer's teams are removed from it."""

    def close(self) -> None:
        self.connection.close()

    def open(self, streams: Mapping[Stream, Extent], revert: bool = False) -> bool:
        self._stored = set()
        keys = indexes.Keys(self.connection)
        keys.ensure(KINDS)
        in_the_way = keys.constrained(self._nested_keys())
        if in_the_way and not revert:
            labels = " and ".join(sorted({kind.label for kind in in_the_way}))
            raise Fenced(f"the mapping changes how {labels} is keyed or owned, so run `graphfeed replay` first")
        mappings = self._again(lambda: self._books.open(streams, revert))
        if teams.involves_teams(SHAPES[id] for id in mappings.uses):
            self._kinds.add(TEAM)
            keys.ensure([TEAM])
        if mappings.former_teams is not None:
            self._leave_teams(mappings)
        if in_the_way:
            self._kinds |= in_the_way
            self._retire([shape for shape in self.outdated() if in_the_way.intersection(kinds_in(shape))])
            self._kinds -= in_the_way
            keys = indexes.Keys(self.connection)
            for kind in in_the_way:
                keys.drop(kind)
        self._constrain(self._layout.shapes, keys)
        keys.drop_idle_narrower(self._kinds)
        keys.warn_of_others(self._kinds)
        indexes.ensure_search(self.connection, self._layout)
        self._stored = set(self._declared)
        return mappings.replayed != mappings.current

    def progress(self) -> dict[Stream, Progress]:
        return progress_of(self.connection, self._layout.group)

    def replay_due(self) -> bool:
        stored = all_mappings(self.connection).get(self._layout.group)
        return stored is not None and stored.replay_due(self._layout)

    def apply(self, changes: Changes, spans: Mapping[Stream, Span]) -> Outcome:
        attempts = itertools.count()

        def write(transaction: Transaction) -> Outcome:
            outcome = self._pace.write(self._store(transaction), changes, again=next(attempts) > 0)
            self._books.advance(transaction, spans, self._former_teams)
            return outcome

        used = changes.shapes(undeclared=True).union(self._declared if changes.mappings else ())
        if new := [SHAPES[id] for id in used - self._stored]:
            self._constrain(new, indexes.Keys(self.connection))
            self._again(lambda: self._books.use(new))
            self._stored |= {shape.id for shape in new}
        try:
            return self._transact(write)
        except TooLarge:
            # When even one small record does not fit, others are using the memory.
            if len(changes.items) <= 1 and len(pack([each.content for each in changes.items])) < _SMALL_BYTES:
                raise Outage("Neo4j has no memory left for transactions") from None
            raise

    def holds(self, changes: list[Change], mapping: str) -> set[int]:
        owner: Owner = SHAPES[changes[0].owner]
        if not owner.has_node:
            return set()
        keys = [change.key for change in changes]
        held = set()
        for index, _, stored in self._transact(lambda transaction: self._store(transaction).find(owner.kind, keys)):
            entry, stamp = read_book(stored or BLANK).records.get(owner.id), changes[index].stamp
            if entry and entry.mapping == mapping and entry.stamp >= stamp:
                held.add(index)
        return held

    def outdated(self) -> list[Shape]:
        return [SHAPES[id] for id in self.consumers()[self._layout.group].outdated()]

    def consumers(self) -> dict[str, Mappings]:
        return self._again(lambda: all_mappings(self.connection))

    def problems(self) -> list[str]:
        return owners.problems(self._layout, self.consumers())

    def edit(self, change: Callable[[Mappings], object]) -> None:
        self._again(lambda: self._books.edit(change))

    def drop(self) -> None:
        self._again(self._books.drop)

    def records(self, owner: Owner) -> Iterator[dict[Key, Entry]]:
        for kind in (owner.kind, MARKER) if owner.has_node else (MARKER,):
            for nodes in self._holding(kind, f'"{owner.id}"'):
                yield entries_in(owner, nodes)

    def resolve_shared(self, kind: Kind) -> None:
        def resolve(transaction: Transaction, keys: list[Key]) -> None:
            store = self._store(transaction)
            store.exclude_other_writers()
            nodes = Nodes(store)
            store.update(resolve_all(nodes, list(nodes.load(kind, keys).values())))

        for found in self._holding(kind, ""):
            if keys := [node.key for node in found if has_shared(node.open())]:
                self._transact(partial(resolve, keys=keys))

    def replayed(self) -> None:
        self._again(self._books.replayed)

    def _constrain(self, shapes: list[Shape], keys: indexes.Keys) -> None:
        self._kinds |= {kind for shape in shapes for kind in kinds_in(shape)}
        keys.ensure(frozenset(self._kinds))

    def _nested_keys(self) -> set[Kind]:
        """Former keys that a label cannot keep beside today's: each would refuse, or mistake, the other's nodes."""
        stored = all_mappings(self.connection).get(self._layout.group)
        if stored is None or stored.replayed == self._layout.fingerprint:
            return set()
        today = {kind for shape in self._layout.shapes for kind in kinds_in(shape)}
        former = {kind for id in stored.uses for kind in kinds_in(SHAPES[id])}
        return {old for old in former for new in today if old.label == new.label and _nested(old, new)}

    def _leave_teams(self, mappings: Mappings) -> None:
        """Remove what was written to the teams of the former scope. The rewrite that follows adds it to the new."""
        self._former_teams = mappings.former_teams
        try:
            self._retire([SHAPES[id] for id in mappings.uses if TEAM in kinds_in(SHAPES[id])])
            self.edit(lambda stored: setattr(stored, "former_teams", None))
        except Behind:
            if self.consumers().get(self._layout.group, mappings).former_teams is not None:
                raise
        finally:
            self._former_teams = None

    def _retire(self, shapes: list[Shape]) -> None:
        """Remove the records, edges and children of these shapes. A replay must follow, to write them anew."""
        retired = frozenset(shape.id for shape in shapes)
        for owner in [shape for shape in (*self.outdated(), *self._layout.shapes) if isinstance(shape, Owner)]:
            stamp, content = (FORGET, NOTHING) if owner.id in retired else (0, None)
            for keys in self.records(owner):
                items = [Change(owner.id, key, stamp, None, content) for key in keys]
                self.apply(Changes(items, {owner.id: {owner.id: 0}}, retired=retired), {})

    def _store(self, transaction: Transaction) -> NodeStore:
        return NodeStore(transaction, self._teams())

    def _teams(self) -> str:
        return self._layout.teams if self._former_teams is None else self._former_teams

    def _holding(self, kind: Kind, text: str) -> Iterator[list[Node]]:
        """The nodes of a kind whose book holds `text`, streamed from a transaction that only reads."""
        statement = f"MATCH {every(kind)} WHERE n.{BOOK} CONTAINS $text RETURN {plain_key(kind)}, n.{BOOK}"
        with self.connection.transaction() as transaction:
            result = transaction.run(statement, text=text, teams=self._teams())
            while rows := result.fetch(_PAGE):
                keys = [(frozen(key), stored) for key, stored in rows]
                yield [Node(kind, key, 0, stored) for key, stored in keys if key is not None]

    def _transact(self, work: Callable[[Transaction], T]) -> T:
        def attempt() -> T:
            with self._timeout.allowing() as seconds, self.connection.transaction(seconds) as transaction:
                return work(transaction)

        try:
            return self._again(attempt)
        except Outage:
            # The graph may come back from a backup that lacks our shapes and constraints.
            self._stored = set()
            raise

    def _again(self, attempt: Callable[[], T]) -> T:
        for failures in range(1, _CONFLICTS):
            try:
                return attempt()
            except Violation as violation:
                kinds = tuple(self._kinds)
                if not any(violation.concerns(kind.label, stored_kind(kind).key[0].name) for kind in kinds):
                    raise
            except Conflict:
                pass
            time.sleep(backoff(failures, first=0.005, longest=1))
        raise ServerError("other writers keep changing the same nodes in Neo4j")


def _nested(first: Kind, second: Kind) -> bool:
    names = [{column.name for column in kind.key} for kind in (first, second)]
    return names[0] < names[1] or names[1] < names[0]
