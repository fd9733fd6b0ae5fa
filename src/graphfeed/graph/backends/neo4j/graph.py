"""Applies changes to Neo4j, and tries again when writers conflict."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from neo4j import Transaction

from graphfeed.errors import Behind, Fenced, Outage
from graphfeed.graph.backends.neo4j import cypher
from graphfeed.graph.backends.neo4j.bookkeeping import NODE_TYPES, Bookkeeping, read_progress, read_states
from graphfeed.graph.backends.neo4j.connection import Connection, retry_conflicts
from graphfeed.graph.backends.neo4j.constraints import KeyConstraints
from graphfeed.graph.backends.neo4j.contention import ContentionPolicy
from graphfeed.graph.backends.neo4j.errors import OutOfMemory, Violation
from graphfeed.graph.backends.neo4j.indexes import ensure_search
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.backends.neo4j.timeout import Timeout
from graphfeed.graph.model.changes import DELETED, PURGE, Change, Changes, Outcome, elements_used
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.nodes import NodeCache, states_in
from graphfeed.graph.model.progress import Partition, PartitionInfo, Progress, Span
from graphfeed.graph.model.protocols import Conflict
from graphfeed.graph.model.provenance import BLANK, NodeState, RecordState, read_provenance
from graphfeed.graph.model.schema import PROVENANCE, TEAM, Key, NodeType, RecordType, SchemaElement, node_types_of
from graphfeed.graph.model.values import key_from_json, pack
from graphfeed.graph.plan.shared_properties import has_shared_properties, resolve_all

_PAGE = 2000
_SMALL_BYTES = 500_000


class Neo4jGraph:
    """The Graph protocol in model/protocols.py describes its methods."""

    writers = 3

    def __init__(self, connection: Connection, layout: Layout) -> None:
        self._connection, self._layout, self._schemas = connection, layout, layout.schemas
        self._bookkeeping = Bookkeeping(connection, layout)
        self._node_types: set[NodeType] = set(NODE_TYPES)
        """The node types whose keys this consumer constrains."""
        self._declared = {element.id for element in layout.elements}
        self._stored: set[str] = set()
        """The ids of the schema elements that the graph is known to have, with their constraints."""
        self._timeout = Timeout()
        self._contention = ContentionPolicy()
        self._former_teams: str | None = None
        """The scope that batches are written under while the consumer's teams are removed from it."""

    def close(self) -> None:
        self._connection.close()

    def open(self, partitions: Mapping[Partition, PartitionInfo], revert: bool = False) -> bool:
        self._stored = set()
        constraints = KeyConstraints(self._connection)
        constraints.ensure(NODE_TYPES)
        former_keys = constraints.constrained(self._overlapping_keys())
        if former_keys and not revert:
            labels = " and ".join(sorted({node_type.label for node_type in former_keys}))
            raise Fenced(f"the mapping changes how {labels} is keyed or owned, so run `graphfeed replay` first")
        state = self._retry(lambda: self._bookkeeping.open(partitions, revert))
        if state.uses_teams(self._schemas):
            self._node_types.add(TEAM)
            constraints.ensure([TEAM])
        if state.former_teams is not None:
            self._leave_teams(state)
        if former_keys:
            constraints = self._drop_keys(state, former_keys)
        self._constrain(self._layout.elements, constraints)
        constraints.drop_unused_narrower(self._node_types)
        constraints.warn_of_others(self._node_types)
        ensure_search(self._connection, self._layout)
        self._stored = set(self._declared)
        return state.replay_due(self._layout)

    def apply(self, changes: Changes, spans: Mapping[Partition, Span]) -> Outcome:
        attempts = itertools.count()

        def write(transaction: Transaction) -> Outcome:
            outcome = self._contention.write(self._store(transaction), changes, is_retry=next(attempts) > 0)
            self._bookkeeping.advance(transaction, spans, self._former_teams)
            return outcome

        self._store_new_elements(changes)
        try:
            return self._transact(write)
        except OutOfMemory:
            # When even one small record does not fit, others are using the memory.
            if len(changes.items) <= 1 and len(pack([each.content for each in changes.items])) < _SMALL_BYTES:
                raise Outage("Neo4j has no memory left for transactions") from None
            raise

    def progress(self) -> dict[Partition, Progress]:
        return read_progress(self._connection, self._layout.group)

    def consumer_states(self) -> dict[str, ConsumerState]:
        return self._retry(lambda: read_states(self._connection, self._schemas))

    def edit_state(self, change: Callable[[ConsumerState], object]) -> None:
        self._retry(lambda: self._bookkeeping.edit(change))

    def mark_replayed(self) -> None:
        self._retry(self._bookkeeping.mark_replayed)

    def drop(self) -> None:
        self._retry(self._bookkeeping.drop)

    def already_loaded(self, changes: list[Change], mapping: str) -> set[int]:
        record_type = self._schemas.record_type(changes[0].record_type)
        if not record_type.has_node:
            return set()
        keys = [change.key for change in changes]
        found = self._transact(lambda transaction: self._store(transaction).find(record_type.node_type, keys))
        loaded = set()
        for index, _, stored in found:
            state = read_provenance(stored or BLANK).records.get(record_type.id)
            if state and state.mapping == mapping and state.sequence >= changes[index].sequence:
                loaded.add(index)
        return loaded

    def records(self, record_type: RecordType) -> Iterator[dict[Key, RecordState]]:
        for node_type in record_type.node_types:
            for nodes in self._scan(node_type, f'"{record_type.id}"'):
                yield states_in(record_type, nodes)

    def resolve_shared(self, node_type: NodeType) -> None:
        def resolve(transaction: Transaction, keys: list[Key]) -> None:
            store = self._store(transaction)
            store.exclude_other_writers()
            nodes = NodeCache(store)
            store.update(resolve_all(nodes, list(nodes.load(node_type, keys).values())))

        for found in self._scan(node_type, ""):
            if keys := [node.key for node in found if has_shared_properties(node.provenance)]:
                self._transact(partial(resolve, keys=keys))

    def _store_new_elements(self, changes: Changes) -> None:
        """A YAML mapping's elements are all in the layout. Those of a Python mapping show only in its contents."""
        used = elements_used([change for change in changes.items if change.record_type not in changes.mappings])
        if changes.mappings:
            used |= self._declared
        if new := self._schemas.each(used - self._stored):
            self._constrain(new, KeyConstraints(self._connection))
            self._retry(lambda: self._bookkeeping.use(new))
            self._stored |= used

    def _constrain(self, elements: list[SchemaElement], constraints: KeyConstraints) -> None:
        self._node_types |= node_types_of(elements)
        constraints.ensure(frozenset(self._node_types))

    def _overlapping_keys(self) -> set[NodeType]:
        """The former keys that are a part of a label's current key, or have it as a part.

        A label cannot have both, since each constraint would refuse or mistake the nodes of the other key.
        """
        state = read_states(self._connection, self._schemas).get(self._layout.group)
        if state is None or state.replayed == self._layout.fingerprint:
            return set()
        found = set()
        for old in node_types_of(self._schemas.each(state.uses)):
            for new in node_types_of(self._layout.elements):
                old_names, new_names = set(old.key_names), set(new.key_names)
                if old.label == new.label and (old_names < new_names or new_names < old_names):
                    found.add(old)
        return found

    def _drop_keys(self, state: ConsumerState, former_keys: set[NodeType]) -> KeyConstraints:
        """Remove all that was written under these keys, and then their constraints."""
        outdated = self._schemas.each(state.outdated())
        self._node_types |= former_keys
        self._retire(state, [element for element in outdated if former_keys.intersection(element.node_types)])
        self._node_types -= former_keys
        constraints = KeyConstraints(self._connection)
        for node_type in former_keys:
            constraints.drop(node_type)
        return constraints

    def _leave_teams(self, state: ConsumerState) -> None:
        """Remove what was written to the teams of the former scope. The rewrite that follows adds it to the new."""
        self._former_teams = state.former_teams
        try:
            self._retire(state, [element for element in self._schemas.each(state.uses) if TEAM in element.node_types])
            self.edit_state(lambda stored: setattr(stored, "former_teams", None))
        except Behind:
            # That is no failure if another worker has finished the move meanwhile.
            if self.consumer_states().get(self._layout.group, state).former_teams is not None:
                raise
        finally:
            self._former_teams = None

    def _retire(self, state: ConsumerState, elements: list[SchemaElement]) -> None:
        """Remove the records, edges and children of these schema elements. A replay must then write them anew."""
        retired = frozenset(element.id for element in elements)
        for record_type in state.record_types(self._schemas):
            sequence, content = (PURGE, DELETED) if record_type.id in retired else (0, None)
            for keys in self.records(record_type):
                items = [Change(record_type.id, key, sequence, None, content) for key in keys]
                self.apply(Changes(items, retired=retired), {})

    def _store(self, transaction: Transaction) -> NodeStore:
        return NodeStore(transaction, self._schemas, self._teams())

    def _teams(self) -> str:
        return self._layout.teams if self._former_teams is None else self._former_teams

    def _scan(self, node_type: NodeType, text: str) -> Iterator[list[NodeState]]:
        """The nodes of a type whose provenance contains `text`, in pages, from a transaction that only reads."""
        match = f"MATCH {cypher.every(node_type)} WHERE n.{PROVENANCE} CONTAINS $text"
        statement = f"{match} RETURN {cypher.key_of(node_type)}, n.{PROVENANCE}"
        with self._connection.transaction() as transaction:
            result = transaction.run(statement, text=text, teams=self._teams())
            while rows := result.fetch(_PAGE):
                yield [NodeState(node_type, key_from_json(key), 0, stored) for key, stored in rows if key is not None]

    def _transact[T](self, work: Callable[[Transaction], T]) -> T:
        def attempt() -> T:
            with self._timeout.allowing() as seconds, self._connection.transaction(seconds) as transaction:
                return work(transaction)

        try:
            return self._retry(attempt)
        except Outage:
            # The graph may come back from a backup that lacks our schema elements and constraints.
            self._stored = set()
            raise

    def _retry[T](self, work: Callable[[], T]) -> T:
        """When one of our own key constraints is broken, another writer has created the node first."""

        def attempt() -> T:
            try:
                return work()
            except Violation as violation:
                for node_type in tuple(self._node_types):
                    if violation.concerns(node_type.label, cypher.stored_node_type(node_type).key_names[0]):
                        raise Conflict from None
                raise

        return retry_conflicts(attempt)
