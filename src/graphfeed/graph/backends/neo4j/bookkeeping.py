"""A consumer's own nodes in the graph: its state, its progress, and the schema elements that it uses."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from typing import Any

from neo4j import Transaction

from graphfeed.errors import Behind, Fenced
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import FIXED_PLAN, TEAMS, locking
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.model.conflicts import check_conflicts, predecessors
from graphfeed.graph.model.consumer_state import FORMAT, UNSCOPED, ConsumerState, groups_using_teams
from graphfeed.graph.model.inspection import LoadStatus
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.progress import Partition, PartitionInfo, Progress, Span, resume
from graphfeed.graph.model.schema import Column, NodeType, SchemaElement
from graphfeed.graph.model.schema_table import SchemaTable

NODE_TYPES = [NodeType(label, (Column("id"),)) for label in ("_Consumer", "_Progress", "_Shape", "_Turn")]

_TIMEOUT_SECONDS = 60
_LOCK = locking("MERGE (n:_Consumer {id: $group})")
STATE = "MATCH (c:_Consumer {id: $group}) RETURN c.mappings"
_STATES = "MATCH (c:_Consumer) RETURN collect([c.id, c.mappings])"
_STORE = "MATCH (c:_Consumer {id: $group}) SET c.mappings = $state, c.version = $version, c.opened_at = datetime()"
_DROP = "MATCH (c:_Consumer {id: $group}) DELETE c"
_STORE_SCHEMAS = "UNWIND $rows AS r MERGE (n:_Shape {id: r[0]}) ON CREATE SET n.shape = r[1]"
_PROGRESS = "MATCH (p:_Progress {group: $group}) RETURN p"
_LOAD_STATUS = """RETURN COLLECT { MATCH (c:_Consumer) RETURN c.mappings },
COLLECT { MATCH (p:_Progress) RETURN [p.group, p.topic, p.partition, p.offset, p.until, p.stamp] }"""
_LOCK_PROGRESS = FIXED_PLAN + locking("UNWIND $ids AS id MATCH (n:_Progress {id: id})")
_STORE_PROGRESS = "UNWIND $rows AS r MERGE (p:_Progress {id: r.id}) SET p += r"
_DROP_PROGRESS = "MATCH (p:_Progress {group: $group}) WHERE NOT p.id IN $kept DELETE p"
# A span is an id, a start, an end, a sequence number and a topic id. `reached` counts those that left no gap.
_ADVANCE = """
CALL {
  UNWIND $spans AS s MATCH (p:_Progress {id: s[0]}) WHERE p.topic_id = coalesce(s[4], p.topic_id)
  SET p.offset = CASE WHEN s[1] <= p.offset < s[2] THEN s[2] ELSE p.offset END
  FOREACH (_ IN CASE WHEN s[3] > p.stamp THEN [1] END | SET p.stamp = s[3], p.loaded_at = datetime())
  RETURN count(CASE WHEN p.offset >= s[2] THEN 1 END) AS reached
}
OPTIONAL MATCH (c:_Consumer {id: $group})
RETURN reached, c.mappings
"""
# A Team node is keyed by its name and by a scope. Those of format 1, and those that a user has made, have no scope.
_CLAIM_TEAMS = f"""
MATCH (team:Team) WHERE team.{TEAMS} IS NULL AND team.name IS NOT NULL
WITH team.name AS name, head(collect(team)) AS team
WHERE NOT EXISTS {{ (:Team {{{TEAMS}: $scope, name: name}}) }}
SET team.{TEAMS} = $scope
"""
_MOVE_TEAMS = f"""
MATCH (team:Team) WHERE team.{TEAMS} = $old AND NOT EXISTS {{ (:Team {{{TEAMS}: $new, name: team.name}}) }}
SET team.{TEAMS} = $new
"""

_States = dict[str, ConsumerState]


def read_progress(connection: Connection, group: str) -> dict[Partition, Progress]:
    return _parse_progress(connection.ask(_PROGRESS, group=group))[0]


def read_load_status(connection: Connection) -> LoadStatus:
    ((states, rows),) = connection.ask(_LOAD_STATUS)
    progress: dict[str, dict[Partition, Progress]] = {}
    for group, topic, partition, *values in rows:
        progress.setdefault(group, {})[topic, partition] = Progress(*values)
    return LoadStatus(progress, states)


def read_states(connection: Connection, schemas: SchemaTable) -> _States:
    """By group. This also adds the schema elements that the states name to `schemas`."""
    with connection.transaction() as transaction:
        return _read_states(transaction, schemas)


def _read_states(transaction: Transaction, schemas: SchemaTable) -> _States:
    store = NodeStore(transaction, schemas)
    states = {group: ConsumerState.read(text) for group, text in store.run(_STATES)[0]}
    store.load_schemas()
    return states


def _parse_progress(rows: Iterable[Any]) -> tuple[dict[Partition, Progress], dict[Partition, str]]:
    """Returns each partition's progress, and the id of the topic that it was loaded from."""
    progress, topic_ids = {}, {}
    for (node,) in rows:
        partition = node["topic"], node["partition"]
        progress[partition] = Progress(node["offset"], node["until"], node["stamp"])
        topic_ids[partition] = node["topic_id"]
    return progress, topic_ids


class Bookkeeping:
    def __init__(self, connection: Connection, layout: Layout) -> None:
        self._connection, self._layout, self._group, self._schemas = connection, layout, layout.group, layout.schemas
        self._topic_ids: dict[Partition, str] = {}

    def open(self, partitions: Mapping[Partition, PartitionInfo], revert: bool) -> ConsumerState:
        """Make the layout the group's current mapping, and store where each partition goes on."""
        self._topic_ids = {partition: info.topic_id for partition, info in partitions.items()}
        with self._transaction() as transaction, self._editing(transaction, self._group) as state:
            states = _read_states(transaction, self._schemas)
            check_conflicts(self._layout, states, [])
            topic_ids = self._take_over(transaction, state, states)
            state.adopt(self._layout, revert)
            self._use(transaction, state, self._layout.elements)
            self._scope_teams(transaction, state, states)
            topic_ids |= self._resume(transaction, partitions)
            state.note_lost_topics(topic_ids, partitions)
        return state

    def advance(self, transaction: Transaction, spans: Mapping[Partition, Span], former_teams: str | None) -> None:
        """Store a batch's progress, and check that its mapping is still current.

        This is the batch's last statement, so a newer mapping that starts after the check waits for the batch's locks.
        `former_teams` is given for a batch that removes what was written under that scope.
        """
        rows = [(self._id(each), *span, self._topic_ids.get(each)) for each, span in sorted(spans.items())]
        self._lock_progress(transaction, spans)
        reached, text = transaction.run(FIXED_PLAN + _ADVANCE, spans=rows, group=self._group).single(strict=True)
        state = ConsumerState.read(text)
        state.check(self._layout)
        if state.teams != self._layout.teams:
            raise Fenced("fenced: the project's `teams` has changed; start again with the current graphfeed.yaml")
        if state.former_teams != former_teams:
            raise Behind("the project's teams are being moved")
        if reached < len(spans):
            raise Behind("the graph holds less than was loaded into it")

    def use(self, elements: list[SchemaElement]) -> None:
        """Store schema elements that a batch is about to write for the first time."""
        with self._transaction() as transaction, self._editing(transaction, self._group) as state:
            state.check(self._layout)
            states = _read_states(transaction, self._schemas)
            check_conflicts(self._layout, states, [*elements, *self._schemas.each(state.in_use())])
            self._use(transaction, state, elements)

    def edit(self, change: Callable[[ConsumerState], object]) -> None:
        with self._transaction() as transaction:
            if transaction.run(STATE, group=self._group).single():
                with self._editing(transaction, self._group) as state:
                    change(state)

    def mark_replayed(self) -> None:
        with self._transaction() as transaction, self._editing(transaction, self._group) as state:
            NodeStore(transaction, self._schemas).load_schemas()
            state.mark_replayed(self._layout)

    def drop(self) -> None:
        with self._transaction() as transaction:
            transaction.run(_DROP_PROGRESS, group=self._group, kept=[]).consume()
            transaction.run(_DROP, group=self._group).consume()

    def _take_over(self, transaction: Transaction, state: ConsumerState, states: _States) -> dict[Partition, str]:
        """Go on from a consumer that was renamed, and update `states` to match. Returns the ids of its topics."""
        topic_ids: dict[Partition, str] = {}
        for group in predecessors(self._layout, states):
            if not state.current:
                state.inherit(states[group], self._layout)
                states[self._group] = copy.deepcopy(state)
                _, topic_ids = _parse_progress(transaction.run(_PROGRESS, group=group))
            if all(each in self._layout.elements for each in states[group].record_types(self._schemas)):
                # Nothing of the former group's is left, so no upgrade and no change of teams may wait for it.
                with self._editing(transaction, group) as former:
                    former.format, former.tasks = FORMAT, set()
                    former.teams, former.former_teams = self._layout.teams, None
                del states[group]
        return topic_ids

    def _scope_teams(self, transaction: Transaction, state: ConsumerState, states: _States) -> None:
        """Move the consumer's teams into the layout's scope. `states` has all consumers as they were until now."""
        old, new = state.teams, self._layout.teams
        if state.uses_teams(self._schemas):
            scope = UNSCOPED if groups_using_teams(UNSCOPED, states, self._schemas) else new
            transaction.run(_CLAIM_TEAMS, scope=scope).consume()
        if old == new:
            return
        state.teams = new
        groups = groups_using_teams(old, states, self._schemas)
        if state.former_teams is not None or self._group not in groups:
            return
        is_moving = any(states[group].former_teams is not None for group in groups)
        if groups <= self._layout.groups and not is_moving and not groups_using_teams(new, states, self._schemas):
            # No other project is involved, so the nodes can change their scope where they are.
            NodeStore(transaction, self._schemas).exclude_other_writers()
            transaction.run(_MOVE_TEAMS, old=old, new=new).consume()
            for group in sorted(groups - {self._group}):
                with self._editing(transaction, group) as sibling:
                    sibling.teams = new
        else:
            state.former_teams = old
            state.tasks |= {"rewrite", "teams"}

    def _resume(self, transaction: Transaction, partitions: Mapping[Partition, PartitionInfo]) -> dict[Partition, str]:
        """Store where each partition goes on. Returns the ids of the topics that the graph had loaded from."""
        rows, topic_ids = self._changed_progress(transaction, partitions)
        if rows and topic_ids:
            # Other members of the group go on loading, so what is to change is read again under its lock.
            self._lock_progress(transaction, partitions)
            rows, topic_ids = self._changed_progress(transaction, partitions)
        if rows:
            transaction.run(_STORE_PROGRESS, rows=rows).consume()
        if topic_ids.keys() - partitions.keys():
            transaction.run(_DROP_PROGRESS, group=self._group, kept=list(map(self._id, partitions))).consume()
        return topic_ids

    def _changed_progress(
        self, transaction: Transaction, partitions: Mapping[Partition, PartitionInfo]
    ) -> tuple[list[dict[str, object]], dict[Partition, str]]:
        stored, topic_ids = _parse_progress(transaction.run(_PROGRESS, group=self._group))
        rows = []
        for partition, info in partitions.items():
            progress = resume(stored.get(partition), topic_ids.get(partition), info)
            if (progress, info.topic_id) != (stored.get(partition), topic_ids.get(partition)):
                row: dict[str, object] = {"id": self._id(partition), "group": self._group, "topic_id": info.topic_id}
                row |= {"topic": partition[0], "partition": partition[1]}
                rows.append(row | {"offset": progress.offset, "until": progress.until, "stamp": progress.sequence})
        return rows, topic_ids

    def _use(self, transaction: Transaction, state: ConsumerState, elements: list[SchemaElement]) -> None:
        transaction.run(_STORE_SCHEMAS, rows=sorted((each.id, each.to_text()) for each in elements)).consume()
        state.use(elements)

    def _lock_progress(self, transaction: Transaction, partitions: Iterable[Partition]) -> None:
        if ids := sorted(map(self._id, partitions)):
            transaction.run(_LOCK_PROGRESS, ids=ids).consume()

    def _id(self, partition: Partition) -> str:
        return f"{self._group}/{partition[0]}/{partition[1]}"

    def _transaction(self) -> AbstractContextManager[Transaction]:
        return self._connection.transaction(_TIMEOUT_SECONDS)

    @contextmanager
    def _editing(self, transaction: Transaction, group: str) -> Iterator[ConsumerState]:
        """Lock and read a group's state, and store it again when the block ends."""
        transaction.run(_LOCK, group=group).consume()
        state = ConsumerState.read(transaction.run(STATE, group=group).single(strict=True)[0])
        yield state
        transaction.run(_STORE, group=group, state=state.to_text(), version=version("graphfeed")).consume()
