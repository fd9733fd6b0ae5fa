"""Applies changes to Neo4j, and tries again when writers collide."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from neo4j import Transaction

from graphfeed.errors import Behind, Fenced, Outage, ServerError
from graphfeed.graph.backends.neo4j import indexes, teams
from graphfeed.graph.backends.neo4j.bookkeeping import NODE_TYPES, Bookkeeping, consumer_states, progress_of
from graphfeed.graph.backends.neo4j.connection import Conflict, Connection, OutOfMemory, Violation
from graphfeed.graph.backends.neo4j.contention import ContentionPolicy
from graphfeed.graph.backends.neo4j.cypher import every, plain_key, stored_node_type
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.backends.neo4j.timeout import Timeout
from graphfeed.graph.model import conflicts
from graphfeed.graph.model.changes import FORGET, NOTHING, Change, Changes, Outcome
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.layout import Extent, Layout, Progress, Span, Stream
from graphfeed.graph.model.nodes import Nodes, entries_in
from graphfeed.graph.model.provenance import BLANK, NodeState, RecordState, frozen, pack, read_provenance
from graphfeed.graph.model.schema import (
    ELEMENTS,
    MARKER,
    PROVENANCE,
    TEAM,
    Key,
    NodeType,
    RecordType,
    SchemaElement,
    node_types_in,
)
from graphfeed.graph.plan.shared_properties import has_shared, resolve_all
from graphfeed.util.retry import backoff

T = TypeVar("T")

_CONFLICTS = 30
_PAGE = 2000
_SMALL_BYTES = 500_000


class Neo4jGraph:
    writers = 3

    def __init__(self, connection: Connection, layout: Layout) -> None:
        self.connection, self._layout = connection, layout
        self._bookkeeping = Bookkeeping(connection, layout)
        self._node_types: set[NodeType] = set(NODE_TYPES)
        self._declared = {element.id for element in layout.elements}
        self._stored: set[str] = set()
        """The shapes that the graph is known to have, with their constraints."""
        self._timeout = Timeout()
        self._pace = ContentionPolicy()
        self._former_teams: str | None = None
        """The scope that batches are written under while the consumer's teams are removed from it."""

    def close(self) -> None:
        self.connection.close()

    def open(self, streams: Mapping[Stream, Extent], revert: bool = False) -> bool:
        self._stored = set()
        keys = indexes.Keys(self.connection)
        keys.ensure(NODE_TYPES)
        in_the_way = keys.constrained(self._nested_keys())
        if in_the_way and not revert:
            labels = " and ".join(sorted({node_type.label for node_type in in_the_way}))
            raise Fenced(f"the mapping changes how {labels} is keyed or owned, so run `graphfeed replay` first")
        mappings = self._again(lambda: self._bookkeeping.open(streams, revert))
        if teams.involves_teams(ELEMENTS[id] for id in mappings.uses):
            self._node_types.add(TEAM)
            keys.ensure([TEAM])
        if mappings.former_teams is not None:
            self._leave_teams(mappings)
        if in_the_way:
            self._node_types |= in_the_way
            self._retire([element for element in self.outdated() if in_the_way.intersection(node_types_in(element))])
            self._node_types -= in_the_way
            keys = indexes.Keys(self.connection)
            for node_type in in_the_way:
                keys.drop(node_type)
        self._constrain(self._layout.elements, keys)
        keys.drop_idle_narrower(self._node_types)
        keys.warn_of_others(self._node_types)
        indexes.ensure_search(self.connection, self._layout)
        self._stored = set(self._declared)
        return mappings.replayed != mappings.current

    def progress(self) -> dict[Stream, Progress]:
        return progress_of(self.connection, self._layout.group)

    def replay_due(self) -> bool:
        stored = consumer_states(self.connection).get(self._layout.group)
        return stored is not None and stored.replay_due(self._layout)

    def apply(self, changes: Changes, spans: Mapping[Stream, Span]) -> Outcome:
        attempts = itertools.count()

        def write(transaction: Transaction) -> Outcome:
            outcome = self._pace.write(self._store(transaction), changes, again=next(attempts) > 0)
            self._bookkeeping.advance(transaction, spans, self._former_teams)
            return outcome

        used = changes.elements(undeclared=True).union(self._declared if changes.mappings else ())
        if new := [ELEMENTS[id] for id in used - self._stored]:
            self._constrain(new, indexes.Keys(self.connection))
            self._again(lambda: self._bookkeeping.use(new))
            self._stored |= {element.id for element in new}
        try:
            return self._transact(write)
        except OutOfMemory:
            # When even one small record does not fit, others are using the memory.
            if len(changes.items) <= 1 and len(pack([each.content for each in changes.items])) < _SMALL_BYTES:
                raise Outage("Neo4j has no memory left for transactions") from None
            raise

    def holds(self, changes: list[Change], mapping: str) -> set[int]:
        record_type: RecordType = ELEMENTS[changes[0].record_type]
        if not record_type.has_node:
            return set()
        keys = [change.key for change in changes]
        held = set()
        for index, _, stored in self._transact(
            lambda transaction: self._store(transaction).find(record_type.node_type, keys)
        ):
            entry, sequence = read_provenance(stored or BLANK).records.get(record_type.id), changes[index].sequence
            if entry and entry.mapping == mapping and entry.sequence >= sequence:
                held.add(index)
        return held

    def outdated(self) -> list[SchemaElement]:
        return [ELEMENTS[id] for id in self.consumers()[self._layout.group].outdated()]

    def consumers(self) -> dict[str, ConsumerState]:
        return self._again(lambda: consumer_states(self.connection))

    def problems(self) -> list[str]:
        return conflicts.problems(self._layout, self.consumers())

    def edit(self, change: Callable[[ConsumerState], object]) -> None:
        self._again(lambda: self._bookkeeping.edit(change))

    def drop(self) -> None:
        self._again(self._bookkeeping.drop)

    def records(self, record_type: RecordType) -> Iterator[dict[Key, RecordState]]:
        for node_type in (record_type.node_type, MARKER) if record_type.has_node else (MARKER,):
            for nodes in self._holding(node_type, f'"{record_type.id}"'):
                yield entries_in(record_type, nodes)

    def resolve_shared(self, node_type: NodeType) -> None:
        def resolve(transaction: Transaction, keys: list[Key]) -> None:
            store = self._store(transaction)
            store.exclude_other_writers()
            nodes = Nodes(store)
            store.update(resolve_all(nodes, list(nodes.load(node_type, keys).values())))

        for found in self._holding(node_type, ""):
            if keys := [node.key for node in found if has_shared(node.open())]:
                self._transact(partial(resolve, keys=keys))

    def replayed(self) -> None:
        self._again(self._bookkeeping.replayed)

    def _constrain(self, elements: list[SchemaElement], keys: indexes.Keys) -> None:
        self._node_types |= {node_type for element in elements for node_type in node_types_in(element)}
        keys.ensure(frozenset(self._node_types))

    def _nested_keys(self) -> set[NodeType]:
        """Former keys that a label cannot keep beside today's: each would refuse, or mistake, the other's nodes."""
        stored = consumer_states(self.connection).get(self._layout.group)
        if stored is None or stored.replayed == self._layout.fingerprint:
            return set()
        today = {node_type for element in self._layout.elements for node_type in node_types_in(element)}
        former = {node_type for id in stored.uses for node_type in node_types_in(ELEMENTS[id])}
        return {old for old in former for new in today if old.label == new.label and _nested(old, new)}

    def _leave_teams(self, mappings: ConsumerState) -> None:
        """Remove what was written to the teams of the former scope. The rewrite that follows adds it to the new."""
        self._former_teams = mappings.former_teams
        try:
            self._retire([ELEMENTS[id] for id in mappings.uses if TEAM in node_types_in(ELEMENTS[id])])
            self.edit(lambda stored: setattr(stored, "former_teams", None))
        except Behind:
            if self.consumers().get(self._layout.group, mappings).former_teams is not None:
                raise
        finally:
            self._former_teams = None

    def _retire(self, elements: list[SchemaElement]) -> None:
        """Remove the records, edges and children of these shapes. A replay must follow, to write them anew."""
        retired = frozenset(element.id for element in elements)
        for record_type in [
            element for element in (*self.outdated(), *self._layout.elements) if isinstance(element, RecordType)
        ]:
            sequence, content = (FORGET, NOTHING) if record_type.id in retired else (0, None)
            for keys in self.records(record_type):
                items = [Change(record_type.id, key, sequence, None, content) for key in keys]
                self.apply(Changes(items, {record_type.id: {record_type.id: 0}}, retired=retired), {})

    def _store(self, transaction: Transaction) -> NodeStore:
        return NodeStore(transaction, self._teams())

    def _teams(self) -> str:
        return self._layout.teams if self._former_teams is None else self._former_teams

    def _holding(self, node_type: NodeType, text: str) -> Iterator[list[NodeState]]:
        """The nodes of a kind whose book holds `text`, streamed from a transaction that only reads."""
        returned = f"{plain_key(node_type)}, n.{PROVENANCE}"
        statement = f"MATCH {every(node_type)} WHERE n.{PROVENANCE} CONTAINS $text RETURN {returned}"
        with self.connection.transaction() as transaction:
            result = transaction.run(statement, text=text, teams=self._teams())
            while rows := result.fetch(_PAGE):
                keys = [(frozen(key), stored) for key, stored in rows]
                yield [NodeState(node_type, key, 0, stored) for key, stored in keys if key is not None]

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
                node_types = tuple(self._node_types)
                if not any(
                    violation.concerns(node_type.label, stored_node_type(node_type).key[0].name)
                    for node_type in node_types
                ):
                    raise
            except Conflict:
                pass
            time.sleep(backoff(failures, first=0.005, longest=1))
        raise ServerError("other writers keep changing the same nodes in Neo4j")


def _nested(first: NodeType, second: NodeType) -> bool:
    names = [{column.name for column in node_type.key} for node_type in (first, second)]
    return names[0] < names[1] or names[1] < names[0]
