"""Decides whether a batch is written beside other writers, or after them."""

from graphfeed.graph.backends.neo4j.cypher import locking
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.backends.neo4j.write import PlannedWrite
from graphfeed.graph.model.changes import Changes, Outcome

_LOCKED_BATCHES = 10
_WRITER_LOCK = locking("MERGE (n:_Turn {id: 'writers'})")


class ContentionPolicy:
    """After a conflict, writers still plan side by side, but write one at a time under a lock in the graph.

    That ends once ten batches in a row would not have conflicted. All threads of a consumer share this object. Its
    counter affects only speed, so it needs no lock of its own. Without the writer lock, a first load of 50,000 papers,
    whose batches create the same authors, takes 41% longer.
    """

    def __init__(self) -> None:
        self._locked_batches = 0

    def write(self, store: NodeStore, changes: Changes, is_retry: bool) -> Outcome:
        if is_retry:
            # With all other writers excluded before the read, this attempt cannot conflict again.
            self._locked_batches = _LOCKED_BATCHES
            store.exclude_other_writers()
        elif changes.items:
            store.take_shared_lock()
        batch = PlannedWrite(store, changes)
        if not is_retry and self._locked_batches > 0 and batch.plan.deltas:
            store.run(_WRITER_LOCK)
            self._locked_batches = _LOCKED_BATCHES if batch.catch_up() else self._locked_batches - 1
        batch.carry_out()
        return batch.plan.outcome
