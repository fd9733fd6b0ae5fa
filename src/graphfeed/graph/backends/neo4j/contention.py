"""Adapts each batch's write to how the last ones went: whether writers collided, and whether all records were new."""

from neo4j.exceptions import ClientError

from graphfeed.errors import BadRecord
from graphfeed.graph.backends.neo4j.connection import Conflict
from graphfeed.graph.backends.neo4j.cypher import locking
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.backends.neo4j.write import Write
from graphfeed.graph.model.changes import Changes, Outcome

_TURNS = 10
"""After a collision, writers take turns until this many batches in a row would not have collided."""
_STREAK = 4
"""After this many batches of nothing but new records, it pays to presume that the next is another."""
_TAKE_TURN = locking("MERGE (n:_Turn {id: 'writers'})")


class ContentionPolicy:
    """Shared by a consumer's writers. Its counts only decide speed, so they need no lock."""

    def __init__(self) -> None:
        self._turns = self._new_in_a_row = 0

    def write(self, store: NodeStore, changes: Changes, again: bool) -> Outcome:
        """Writers in turn still plan side by side. A batch that is tried `again` excludes all others from the start."""
        size = len(changes.items)
        presume_new = not again and self._new_in_a_row >= _STREAK * size and changes.only_upserts()
        if in_turn := again:
            self._turns, self._new_in_a_row = _TURNS, 0
            store.exclude_other_writers()
        elif size:
            store.take_lane()
        batch = Write(store, changes, presume_new)
        if not again and (in_turn := self._turns > 0 and bool(batch.plan.deltas)):
            store.run(_TAKE_TURN)
            self._turns = _TURNS if batch.catch_up() else self._turns - 1
        try:
            batch.carry_out(in_turn)
        except (ClientError, BadRecord):
            if presume_new:
                # It may have refused a twin of the record's node, or a version that was not to be written at all.
                raise Conflict from None
            raise
        self._new_in_a_row = self._new_in_a_row + size if batch.plan.all_new and self._turns <= 0 else 0
        return batch.plan.outcome
