"""Gives a consumer's chunks their vectors. It runs in a thread beside the consumer, which never waits for it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from graphfeed.config.project import Project
from graphfeed.embedding.models import model_id, open_model, settings_of
from graphfeed.embedding.vectors import embed_all
from graphfeed.errors import Crash, Fenced, GraphfeedError, Stopped
from graphfeed.graph.backends import registry
from graphfeed.graph.model.chunks import Chunk, ChunkStore, Vector
from graphfeed.graph.model.layout import Layout
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.job_errors import store_error
from graphfeed.util.retry import backoff, retry_through_outages
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)

_PAGE = 1024
_IDLE_SECONDS = 0.2
_STOP_SECONDS = 5


@contextmanager
def embedding(
    cluster: Cluster, consumer: str, layout: Layout, stop: threading.Event, tally: Tally, client: Any = None
) -> Iterator[None]:
    """Embed in a thread while the `with` block runs. Unless the job is stopped, then wait for the last vectors."""
    embedder = _Embedder(cluster, consumer, layout, tally, client)
    embedder.start()
    try:
        yield
        embedder.loaded.set()
        while embedder.is_alive() and not stop.is_set():
            embedder.join(_IDLE_SECONDS)
        if embedder.error and not stop.is_set():
            raise embedder.error
    finally:
        embedder.stop.set()
        embedder.loaded.set()
        embedder.join(_STOP_SECONDS)


class _Embedder(threading.Thread):
    def __init__(self, cluster: Cluster, consumer: str, layout: Layout, tally: Tally, client: Any) -> None:
        super().__init__(name="embedder", daemon=True)
        self.stop, self.loaded = threading.Event(), threading.Event()
        self.error: GraphfeedError | None = None
        self._cluster, self._consumer, self._layout, self._tally = cluster, consumer, layout, tally
        self._project: Project = cluster.project
        self._client, self._settings = client, settings_of(self._project)
        self._model = open_model(self._project, self.stop)
        self._error_is_cleared = False
        self._first_vectors: dict[str, Vector | None] = {}

    def run(self) -> None:
        """A failure is tried again for as long as the consumer loads. After that, it is the run's error."""
        failures = 0
        with suppress(Stopped), closing(self._model):
            while not self.stop.is_set():
                try:
                    with closing(retry_through_outages(self._connect, self.stop)) as store:
                        return self._work(store)
                except Stopped:
                    raise
                except Exception as error:
                    failures = 1 if self.error is None else failures + 1
                    self._report(error if isinstance(error, GraphfeedError) else Crash.of(error))
                    if self.loaded.is_set():
                        return None
                    if isinstance(error, Fenced):
                        return log.error("%s", error)
                    log.warning("%s; loading goes on, and embedding is tried again", self.error)
                    self.loaded.wait(backoff(failures, first=1, longest=60))
        return None

    def _connect(self) -> ChunkStore:
        return registry.chunk_store(self._project, self._layout, model_id(self._settings), self._client)

    def _work(self, store: ChunkStore) -> None:
        has_begun = False
        while not self.stop.is_set():
            is_last = self.loaded.is_set()
            has_begun = has_begun or retry_through_outages(partial(self._begin, store), self.stop)
            labels = self._layout.chunks.values() if has_begun else []
            found = sum(retry_through_outages(partial(self._embed_page, store, label), self.stop) for label in labels)
            self._report(None)
            if not found and is_last:
                return
            if not found:
                self.loaded.wait(_IDLE_SECONDS)

    def _begin(self, store: ChunkStore) -> bool:
        """The old vectors are dropped only after the new model has answered, in case its name is misspelled."""
        if chunk := store.of_other_model():
            for vectors in embed_all(self._model, {chunk.hash: self._settings.text_prefix + chunk.text}):
                self._first_vectors = vectors
        return store.begin()

    def _embed_page(self, store: ChunkStore, label: str) -> int:
        """Returns how many chunks were waiting."""
        with store.waiting(label, _PAGE) as chunks:
            by_hash: dict[str, list[Chunk]] = {}
            for chunk in chunks:
                by_hash.setdefault(chunk.hash, []).append(chunk)
            known = store.known_vectors(list(by_hash))
            known |= {hashed: vector for hashed, vector in self._first_vectors.items() if hashed in by_hash}
            self._store(store, label, known, by_hash)
            prefix = self._settings.text_prefix
            texts = {hashed: prefix + same[0].text for hashed, same in by_hash.items() if hashed not in known}
            with closing(embed_all(self._model, texts)) as batches:
                for vectors in batches:
                    self._store(store, label, vectors, by_hash)
                    if self.stop.is_set():
                        raise Stopped
        return len(chunks)

    def _store(
        self, store: ChunkStore, label: str, vectors: dict[str, Vector | None], by_hash: dict[str, list[Chunk]]
    ) -> None:
        if rows := [(chunk, vector) for hashed, vector in vectors.items() for chunk in by_hash[hashed]]:
            retry_through_outages(lambda: store.store(label, rows), self.stop)
            self._tally.embedded += sum(vector is not None for _, vector in rows)

    def _report(self, error: GraphfeedError | None) -> None:
        """Store the error for `status`, or clear it."""
        self.error = error
        if error or not self._error_is_cleared:
            with suppress(GraphfeedError):
                store_error(self._cluster, "embedder", self._consumer, None if error is None else str(error))
                self._error_is_cleared = error is None
