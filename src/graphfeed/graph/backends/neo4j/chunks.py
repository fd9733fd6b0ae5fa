"""Chunks and their vectors in Neo4j. The ChunkStore protocol in model/chunks.py describes the methods."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphfeed.errors import Fenced, GraphfeedError, Outage
from graphfeed.graph.backends.neo4j import cypher
from graphfeed.graph.backends.neo4j.bookkeeping import STATE, Bookkeeping
from graphfeed.graph.backends.neo4j.connection import Connection, retry_conflicts
from graphfeed.graph.backends.neo4j.cypher import quote
from graphfeed.graph.backends.neo4j.indexes import dimensions_changed, drop_other_chunk_vectors, ensure_chunk_vectors
from graphfeed.graph.backends.neo4j.store import NodeStore
from graphfeed.graph.model.chunks import Chunk, MissingVectors, Vector
from graphfeed.graph.model.consumer_state import ConsumerState
from graphfeed.graph.model.layout import Layout
from graphfeed.graph.model.protocols import Conflict
from graphfeed.graph.model.schema import MODEL, TEXT_HASH, VECTOR

_HASH = TEXT_HASH.name
_TURN_SECONDS = 600
"""Neo4j ends an embedder's turn after this long, in case its process has frozen."""
_TAKE_TURN = cypher.locking("MERGE (n:_Turn {id: $turn})")
_LOCK_STATE = cypher.locking("MATCH (n:_Consumer {id: $group})")

# Each of these has %s in place of the label. A chunk has no text once its record is gone and a user's edge keeps it.
_WAITING = f"""MATCH (n:%s) WHERE n.{MODEL} = '' AND n.{_HASH} IS NOT NULL AND n.text IS NOT NULL
RETURN id(n), n.{_HASH}, n.text LIMIT $limit"""
_OF_OTHER_MODEL = f"""MATCH (n:%s) WHERE n.{MODEL} > '' AND n.{MODEL} <> $model
AND n.{_HASH} IS NOT NULL AND n.text IS NOT NULL RETURN id(n), n.{_HASH}, n.text LIMIT 1"""
_KNOWN = f"""UNWIND $hashes AS hash
CALL {{ WITH hash MATCH (n:%s {{{MODEL}: $model, {_HASH}: hash}}) RETURN n.{VECTOR} AS vector LIMIT 1 }}
RETURN hash, vector"""
_WITHOUT_VECTOR = f"MATCH (n:%s) WHERE n.text IS NOT NULL AND (coalesce(n.{MODEL}, '') <> $model OR n.{VECTOR} IS NULL)"
_COUNT = f"{_WITHOUT_VECTOR} RETURN count(*), count(CASE n.{MODEL} WHEN $model THEN 1 END)"
_REQUEUE = f"""{_WITHOUT_VECTOR} AND coalesce(n.{MODEL}, '?') <> ''
CALL {{ WITH n SET n.{MODEL} = '' REMOVE n.{VECTOR} }} IN TRANSACTIONS OF 2000 ROWS"""
# Neo4j may have given a chunk's id to another node by now, so the label and the hash are checked too.
_STORE = f"""UNWIND $rows AS r MATCH (n) WHERE id(n) = r[0] AND n:%s AND n.{_HASH} = r[1] AND n.text IS NOT NULL
SET n.{MODEL} = $model WITH n, r WHERE r[2] IS NOT NULL
CALL db.create.setNodeVectorProperty(n, '{VECTOR}', r[2]) RETURN count(*)"""


class Neo4jChunkStore:
    def __init__(self, connection: Connection, layout: Layout, model: str) -> None:
        self._connection, self._layout, self._model = connection, layout, model
        self._labels = list(layout.chunks.values())
        self._dimensions: dict[str, int] = {}
        """Those of each label's vector index, once it is known to exist."""

    def close(self) -> None:
        self._connection.close()

    def of_other_model(self) -> Chunk | None:
        for label in self._labels:
            for row in self._connection.ask(_OF_OTHER_MODEL % quote(label), model=self._model):
                return Chunk(*row)
        return None

    def begin(self) -> bool:
        if self._state().current != self._layout.fingerprint:
            return False
        bookkeeping = Bookkeeping(self._connection, self._layout)
        retry_conflicts(lambda: bookkeeping.edit(lambda state: setattr(state, "model", self._model)))
        for label in self._labels:
            drop_other_chunk_vectors(self._connection, label, self._model)
            self._connection.ask(_REQUEUE % quote(label), model=self._model)
        return True

    @contextmanager
    def waiting(self, label: str, limit: int) -> Iterator[list[Chunk]]:
        statement = _WAITING % quote(label)
        if not self._connection.ask(statement, limit=1):
            self._dimensions.pop(label, None)  # The graph may be restored from a backup before there is more to do.
            yield []
            return
        # The turn is a lock in a transaction that writes nothing else, so it ends when this process does.
        try:
            with self._connection.transaction(_TURN_SECONDS) as turn:
                turn.run(_TAKE_TURN, turn=f"embedder {label}").consume()
                yield [Chunk(*row) for row in self._connection.ask(statement, limit=limit)]
        except Conflict:
            raise Outage("the graph has changed under the embedder") from None

    def known_vectors(self, hashes: list[str]) -> dict[str, Vector | None]:
        known: dict[str, Vector | None] = {}
        for label in self._labels if hashes else []:
            for hashed, vector in self._connection.ask(_KNOWN % quote(label), hashes=hashes, model=self._model):
                known[hashed] = vector
        return known

    def store(self, label: str, vectors: list[tuple[Chunk, Vector | None]]) -> None:
        def write() -> None:
            with self._connection.transaction(_TURN_SECONDS) as transaction:
                store = NodeStore(transaction, self._layout.schemas)
                # Under these locks, the model cannot change, and a chunk cannot lose its text, until the commit.
                store.run(_LOCK_STATE, group=self._layout.group)
                self._require_own_model()
                store.run(cypher.LOCK, ids=sorted(chunk.id for chunk, _ in vectors))
                rows = [[chunk.id, chunk.hash, vector] for chunk, vector in vectors]
                store.run(_STORE % quote(label), rows=rows, model=self._model)

        for dimensions in {len(vector) for _, vector in vectors if vector is not None}:
            self._require_index(label, dimensions)
        retry_conflicts(write)

    def missing(self) -> MissingVectors:
        counts = [self._connection.ask(_COUNT % quote(label), model=self._model)[0] for label in self._labels]
        refused = sum(refused for _, refused in counts)
        return MissingVectors(sum(total for total, _ in counts) - refused, refused)

    def _state(self) -> ConsumerState:
        rows = self._connection.ask(STATE, group=self._layout.group)
        return ConsumerState.read(rows[0][0] if rows else None)

    def _require_own_model(self) -> None:
        if self._state().model not in ("", self._model):
            raise Fenced("fenced: the consumer was started with another embedding model; restart this one")

    def _require_index(self, label: str, dimensions: int) -> None:
        if label not in self._dimensions:
            self._require_own_model()
            self._dimensions[label] = ensure_chunk_vectors(self._connection, label, self._model, dimensions)
        if dimensions != self._dimensions[label]:
            raise GraphfeedError(dimensions_changed(self._dimensions[label], dimensions))
