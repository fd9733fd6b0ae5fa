"""A consumer's own nodes in the graph: its mappings, its shapes and its progress."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from neo4j import Transaction

from graphfeed.errors import Behind, Fenced
from graphfeed.graph.backends.neo4j import teams
from graphfeed.graph.backends.neo4j.connection import Connection
from graphfeed.graph.backends.neo4j.cypher import SETTLED, locking
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.model.conflicts import check_record_types, predecessors
from graphfeed.graph.model.consumer_state import FORMAT, ConsumerState, resume
from graphfeed.graph.model.layout import Extent, Layout, Progress, Span, Stream
from graphfeed.graph.model.schema import ELEMENTS, Column, NodeType, RecordType, SchemaElement, as_text

NODE_TYPES = [NodeType(label, (Column("id"),)) for label in ("_Consumer", "_Progress", "_Shape", "_Turn")]

_TIMEOUT_SECONDS = 60
_LOCK = locking("MERGE (n:_Consumer {id: $group})")
_MAPPINGS = "MATCH (c:_Consumer {id: $group}) RETURN c.mappings"
_STORE = "MATCH (c:_Consumer {id: $group}) SET c.mappings = $mappings, c.version = $version, c.opened_at = datetime()"
_ELEMENTS = "UNWIND $shapes AS s MERGE (n:_Shape {id: s[0]}) ON CREATE SET n.shape = s[1]"
_PROGRESS = "MATCH (p:_Progress {group: $group}) RETURN p"
_LOCK_PROGRESS = SETTLED + locking("UNWIND $ids AS id MATCH (n:_Progress {id: id})")
_RESUME = "UNWIND $rows AS r MERGE (p:_Progress {id: r.id}) SET p += r"
_FORGET = "MATCH (p:_Progress {group: $group}) WHERE NOT p.id IN $ids DELETE p"
_CONSUMERS = "MATCH (c:_Consumer) RETURN collect([c.id, c.mappings])"
_DROP = "MATCH (c:_Consumer {id: $group}) DELETE c"
_ADVANCE = (
    SETTLED
    + """
CALL {
  UNWIND $spans AS s MATCH (p:_Progress {id: s[0]}) WHERE p.topic_id = coalesce(s[4], p.topic_id)
  SET p.offset = CASE WHEN s[1] <= p.offset < s[2] THEN s[2] ELSE p.offset END
  FOREACH (_ IN CASE WHEN s[3] > p.stamp THEN [1] END | SET p.stamp = s[3], p.loaded_at = datetime())
  RETURN count(CASE WHEN p.offset >= s[2] THEN 1 END) AS reached
}
OPTIONAL MATCH (c:_Consumer {id: $group})
RETURN reached, c.mappings
"""
)


def progress_of(connection: Connection, group: str) -> dict[Stream, Progress]:
    nodes = [row[0] for row in connection.ask(_PROGRESS, group=group)]
    return {(p["topic"], p["partition"]): Progress(p["offset"], p["until"], p["stamp"]) for p in nodes}


def consumer_states(connection: Connection) -> dict[str, ConsumerState]:
    """By group. The shapes that they name are known afterwards."""
    with connection.transaction() as transaction:
        return _consumers(transaction)


def _consumers(transaction: Transaction) -> dict[str, ConsumerState]:
    store = NodeStore(transaction)
    found = {group: ConsumerState.read(text) for group, text in store.run(_CONSUMERS)[0]}
    store.learn()
    return found


def _topic_ids(progress: Iterable[Any]) -> dict[Stream, str]:
    return {(node["topic"], node["partition"]): node["topic_id"] for node in progress}


class Bookkeeping:
    def __init__(self, connection: Connection, layout: Layout) -> None:
        self._connection, self._layout, self._group = connection, layout, layout.group
        self._topic_ids: dict[Stream, str] = {}

    def open(self, streams: Mapping[Stream, Extent], revert: bool) -> ConsumerState:
        self._topic_ids = {stream: extent.identity for stream, extent in streams.items()}
        with self._editing() as (transaction, mappings):
            others = _consumers(transaction)
            check_record_types(self._layout, others, [])
            topic_ids = self._take_over(transaction, mappings, others)
            mappings.adopt(self._layout, revert)
            self._use(transaction, mappings, self._layout.elements)
            self._scope_teams(transaction, mappings, others)
            moved, stored = self._resumed(transaction, streams)
            if moved and stored:
                # Other members load on meanwhile, so what is to change is read again under its lock.
                self._lock_progress(transaction, streams)
                moved, stored = self._resumed(transaction, streams)
            mappings.note_topics(topic_ids | _topic_ids(stored.values()), streams)
            if moved:
                transaction.run(_RESUME, rows=moved).consume()
            if stored.keys() - (ids := list(map(self._id, streams))):
                transaction.run(_FORGET, group=self._group, ids=ids).consume()
        return mappings

    def _take_over(
        self, transaction: Transaction, mappings: ConsumerState, before: dict[str, ConsumerState]
    ) -> dict[Stream, str]:
        """Go on from a consumer that was renamed, and put `before` right. Returns the ids of its topics."""
        topic_ids: dict[Stream, str] = {}
        own = {element.id for element in self._layout.elements}
        for group in predecessors(self._layout, before):
            if not mappings.current:
                mappings.inherit(before[group], self._layout)
                before[self._group] = copy.deepcopy(mappings)
                topic_ids = _topic_ids(row[0] for row in transaction.run(_PROGRESS, group=group))
            if all(id in own for id in before[group].uses if isinstance(ELEMENTS[id], RecordType)):
                # Nothing of the former group's is left, so no upgrade and no change of teams may wait for it.
                with self._editing_in(transaction, group) as former:
                    former.format, former.teams, former.former_teams, former.tasks = (
                        FORMAT,
                        self._layout.teams,
                        None,
                        set(),
                    )
                del before[group]
        return topic_ids

    def _scope_teams(self, transaction: Transaction, mappings: ConsumerState, before: dict[str, ConsumerState]) -> None:
        """Put the consumer's teams into the layout's scope. `before` has all consumers as they were until now."""
        old, new = mappings.teams, self._layout.teams
        if teams.involves_teams(ELEMENTS[id] for id in mappings.uses):
            teams.claim_unscoped(transaction, new, before)
        if old == new:
            return
        mappings.teams = new
        users = teams.users_of(old, before)
        if mappings.former_teams is not None or self._group not in users:
            return
        pending = any(before[group].former_teams is not None for group in users)
        if users <= self._layout.groups and not pending and not teams.users_of(new, before):
            # No other project is involved, so the nodes can change their scope where they are.
            NodeStore(transaction).exclude_other_writers()
            teams.move_all(transaction, old, new)
            for group in sorted(users - {self._group}):
                with self._editing_in(transaction, group) as sibling:
                    sibling.teams = new
        else:
            mappings.former_teams = old
            mappings.tasks |= {"rewrite", "teams"}

    def _resumed(
        self, transaction: Transaction, streams: Mapping[Stream, Extent]
    ) -> tuple[list[dict[str, object]], dict[str, Any]]:
        """The progress that has to be written before loading goes on, and all that is stored, by id."""
        stored = {row[0]["id"]: row[0] for row in transaction.run(_PROGRESS, group=self._group)}
        rows = []
        for stream, extent in streams.items():
            node = stored.get(self._id(stream))
            before = None if node is None else Progress(node["offset"], node["until"], node["stamp"])
            identity = None if node is None else node["topic_id"]
            progress = resume(before, identity, extent)
            if (progress, extent.identity) != (before, identity):
                names = {"id": self._id(stream), "group": self._group, "topic": stream[0], "partition": stream[1]}
                rows.append(
                    names
                    | {"topic_id": extent.identity}
                    | dict(zip(("offset", "until", "stamp"), progress, strict=True))
                )
        return rows, stored

    def use(self, elements: list[SchemaElement]) -> None:
        with self._editing() as (transaction, mappings):
            mappings.check(self._layout)
            check_record_types(
                self._layout, _consumers(transaction), [*elements, *(ELEMENTS[id] for id in mappings.in_use())]
            )
            self._use(transaction, mappings, elements)

    def edit(self, change: Callable[[ConsumerState], object]) -> None:
        with self._connection.transaction(_TIMEOUT_SECONDS) as transaction:
            if transaction.run(_MAPPINGS, group=self._group).single():
                with self._editing_in(transaction, self._group) as mappings:
                    change(mappings)

    def drop(self) -> None:
        with self._connection.transaction(_TIMEOUT_SECONDS) as transaction:
            transaction.run(_FORGET, group=self._group, ids=[]).consume()
            transaction.run(_DROP, group=self._group).consume()

    def replayed(self) -> None:
        with self._editing() as (transaction, mappings):
            mappings.check(self._layout)
            NodeStore(transaction).learn()
            mappings.settle(self._layout)

    def advance(self, transaction: Transaction, spans: Mapping[Stream, Span], former_teams: str | None = None) -> None:
        """The last statement of a batch: a newer mapping that came after it finds this batch's nodes locked.

        `former_teams` is given for a batch that removes what was written under that scope.
        """
        rows = [(self._id(stream), *span, self._topic_ids.get(stream)) for stream, span in sorted(spans.items())]
        self._lock_progress(transaction, spans)
        reached, text = transaction.run(_ADVANCE, spans=rows, group=self._group).single(strict=True)
        mappings = ConsumerState.read(text)
        mappings.check(self._layout)
        if mappings.teams != self._layout.teams:
            raise Fenced("fenced: the project's `teams` has changed; start again with the current graphfeed.yaml")
        if mappings.former_teams != former_teams:
            raise Behind("the project's teams are being moved")
        if reached < len(spans):
            raise Behind("the graph holds less than was loaded into it")

    def _lock_progress(self, transaction: Transaction, streams: Iterable[Stream]) -> None:
        if ids := sorted(map(self._id, streams)):
            transaction.run(_LOCK_PROGRESS, ids=ids).consume()

    def _id(self, stream: Stream) -> str:
        return f"{self._group}/{stream[0]}/{stream[1]}"

    @contextmanager
    def _editing(self) -> Iterator[tuple[Transaction, ConsumerState]]:
        with (
            self._connection.transaction(_TIMEOUT_SECONDS) as transaction,
            self._editing_in(transaction, self._group) as mappings,
        ):
            yield transaction, mappings

    @contextmanager
    def _editing_in(self, transaction: Transaction, group: str) -> Iterator[ConsumerState]:
        transaction.run(_LOCK, group=group).consume()
        mappings = ConsumerState.read(transaction.run(_MAPPINGS, group=group).single(strict=True)[0])
        yield mappings
        transaction.run(_STORE, group=group, mappings=mappings.text(), version=version("graphfeed")).consume()

    def _use(self, transaction: Transaction, mappings: ConsumerState, elements: list[SchemaElement]) -> None:
        rows = sorted((element.id, as_text(element)) for element in elements)
        transaction.run(_ELEMENTS, shapes=rows).consume()
        mappings.use(elements)
