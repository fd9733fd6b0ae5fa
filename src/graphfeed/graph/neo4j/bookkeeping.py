"""A consumer's own nodes in the graph: its mappings, its shapes and its progress."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version

from neo4j import Transaction

from graphfeed.errors import Behind
from graphfeed.graph.base import Extent, Layout, Progress, Span, Stream
from graphfeed.graph.mappings import Mappings, resume
from graphfeed.graph.neo4j.connection import Connection
from graphfeed.graph.neo4j.cypher import SETTLED, locking
from graphfeed.graph.neo4j.store import NodeStore
from graphfeed.graph.shapes import Column, Kind, Shape, as_text

KINDS = [Kind(label, (Column("id"),)) for label in ("_Consumer", "_Progress", "_Shape", "_Turn")]

_TIMEOUT_SECONDS = 60
_LOCK = locking("MERGE (n:_Consumer {id: $group})")
_MAPPINGS = "MATCH (c:_Consumer {id: $group}) RETURN c.mappings"
_STORE = "MATCH (c:_Consumer {id: $group}) SET c.mappings = $mappings, c.version = $version, c.opened_at = datetime()"
_SHAPES = "UNWIND $shapes AS s MERGE (n:_Shape {id: s[0]}) ON CREATE SET n.shape = s[1]"
_PROGRESS = "MATCH (p:_Progress {group: $group}) RETURN p"
_LOCK_PROGRESS = SETTLED + locking("UNWIND $ids AS id MATCH (n:_Progress {id: id})")
_RESUME = "UNWIND $rows AS r MERGE (p:_Progress {id: r.id}) SET p += r"
_FORGET = "MATCH (p:_Progress {group: $group}) WHERE NOT p.id IN $ids DELETE p"
_ADVANCE = (
    SETTLED
    + """
CALL {
  UNWIND $spans AS s MATCH (p:_Progress {id: s[0]})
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


def all_mappings(connection: Connection) -> dict[str, Mappings]:
    return {row[0]: Mappings.read(row[1]) for row in connection.ask("MATCH (c:_Consumer) RETURN c.id, c.mappings")}


class Bookkeeping:
    def __init__(self, connection: Connection, layout: Layout) -> None:
        self._connection, self._layout, self._group = connection, layout, layout.group

    def open(self, streams: Mapping[Stream, Extent], revert: bool) -> Mappings:
        with self._editing() as (transaction, mappings):
            mappings.adopt(self._layout, revert)
            self._use(transaction, mappings, self._layout.shapes)
            moved, stored = self._resumed(transaction, streams)
            if moved and stored:
                # Other members load on meanwhile, so what is to change is read again under its lock.
                self._lock_progress(transaction, streams)
                moved, stored = self._resumed(transaction, streams)
            if moved:
                transaction.run(_RESUME, rows=moved).consume()
            if stored.difference(ids := list(map(self._id, streams))):
                transaction.run(_FORGET, group=self._group, ids=ids).consume()
        return mappings

    def _resumed(
        self, transaction: Transaction, streams: Mapping[Stream, Extent]
    ) -> tuple[list[dict[str, object]], set[str]]:
        """The progress that has to be written before loading goes on, and the ids of all that is stored."""
        stored = {row[0]["id"]: row[0] for row in transaction.run(_PROGRESS, group=self._group)}
        rows = []
        for stream, extent in streams.items():
            node = stored.get(self._id(stream))
            before = None if node is None else Progress(node["offset"], node["until"], node["stamp"])
            identity = None if node is None else node["topic_id"]
            progress = resume(before, identity, extent)
            if (progress, extent.identity) != (before, identity):
                names = {"id": self._id(stream), "group": self._group, "topic": stream[0], "partition": stream[1]}
                rows.append(names | {"topic_id": extent.identity} | progress._asdict())
        return rows, set(stored)

    def use(self, shapes: list[Shape]) -> None:
        with self._editing() as (transaction, mappings):
            mappings.check(self._layout)
            self._use(transaction, mappings, shapes)

    def replayed(self) -> None:
        with self._editing() as (transaction, mappings):
            mappings.check(self._layout)
            NodeStore(transaction).learn()
            mappings.settle(self._layout)

    def advance(self, transaction: Transaction, spans: Mapping[Stream, Span]) -> None:
        """The last statement of a batch: a newer mapping that came after it finds this batch's nodes locked."""
        rows = [(self._id(stream), *span) for stream, span in sorted(spans.items())]
        self._lock_progress(transaction, spans)
        reached, text = transaction.run(_ADVANCE, spans=rows, group=self._group).single(strict=True)
        Mappings.read(text).check(self._layout)
        if reached < len(spans):
            raise Behind("the graph holds less than was loaded into it")

    def _lock_progress(self, transaction: Transaction, streams: Iterable[Stream]) -> None:
        if ids := sorted(map(self._id, streams)):
            transaction.run(_LOCK_PROGRESS, ids=ids).consume()

    def _id(self, stream: Stream) -> str:
        return f"{self._group}/{stream[0]}/{stream[1]}"

    @contextmanager
    def _editing(self) -> Iterator[tuple[Transaction, Mappings]]:
        with self._connection.transaction(_TIMEOUT_SECONDS) as transaction:
            transaction.run(_LOCK, group=self._group).consume()
            mappings = Mappings.read(transaction.run(_MAPPINGS, group=self._group).single(strict=True)[0])
            yield transaction, mappings
            transaction.run(_STORE, group=self._group, mappings=mappings.text(), version=version("graphfeed")).consume()

    def _use(self, transaction: Transaction, mappings: Mappings, shapes: list[Shape]) -> None:
        rows = sorted((shape.id, as_text(shape)) for shape in shapes)
        transaction.run(_SHAPES, shapes=rows).consume()
        mappings.use(shapes)
