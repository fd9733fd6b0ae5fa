"""`graphfeed.search`. It keeps each project's connections and model between calls, for all threads."""

import logging
import os
import threading
import time
import weakref
from functools import lru_cache
from pathlib import Path

from graphfeed import limits
from graphfeed.config.project import Project
from graphfeed.embedding.models import model_id, open_model, settings_of
from graphfeed.errors import GraphfeedError, ProjectError, Rebuilding
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.chunks import Vector
from graphfeed.graph.model.inspection import LoadStatus, Query, SearchScope
from graphfeed.graph.model.progress import rebuilding
from graphfeed.graph.model.schema_table import SchemaTable
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster, Offsets
from graphfeed.ops.search.ranking import Hit, rank
from graphfeed.ops.search.scope import search_scope
from graphfeed.util.locks import FailFastLock
lazy from graphfeed.embedding.vectors import vectors_of

log = logging.getLogger(__name__)

_OFFSETS_SECONDS = 5
"""How long the groups' offsets are kept. Older ones still show a graph that was emptied, or restored to before them."""

_projects: weakref.WeakKeyDictionary[Project, tuple[FailFastLock, dict[int, Searcher]]] = weakref.WeakKeyDictionary()
"""Each project's searcher, by process id."""
_loading = threading.Lock()


def search(project: Project | str | Path, text: str, login: str | None = None, limit: int = 10) -> list[Hit]:
    """Returns the best matches that `login` may read or, without a login, those that anyone may read.

    Any thread may call it. Raises Rebuilding while the graph may have outdated grants.
    """
    if not isinstance(project, Project):
        folder = Path(project).absolute()
        files = [*folder.glob("*.y*ml"), *folder.glob("*ers/*.y*ml"), *folder.glob(".env")]
        with _loading:
            project = _load(folder, tuple(file.stat().st_mtime_ns for file in files))
    return _searcher(project).search(text, login, limit)


def _searcher(project: Project) -> Searcher:
    """A forked worker of a web server gets a new one, since it must not use its parent's connections."""
    opening, searchers = _projects.setdefault(project, (FailFastLock(), {}))
    with opening.take():
        if os.getpid() not in searchers:
            # The searcher gets a copy, so that it does not keep the project alive.
            searchers[os.getpid()] = Searcher(project.varied({}, {}))
            weakref.finalize(project, searchers[os.getpid()].close)
    return searchers[os.getpid()]


@lru_cache(16)
def _load(folder: Path, _modified: tuple[int, ...]) -> Project:
    return Project.load(folder)


class Searcher:
    def __init__(self, project: Project) -> None:
        self._process, self._project = os.getpid(), project
        schemas = SchemaTable()
        self._consumers = [name for name in project.usable_consumers() if registry.can_inspect(project, name)]
        self._layouts = [ProjectMappings(project, name, schemas).layout for name in self._consumers]
        has_chunks = any(layout.chunks for layout in self._layouts)
        if not (has_chunks or any(layout.text for layout in self._layouts)):
            hint = "list the properties to search there, and run the consumer"
            raise ProjectError(f"no mapping has `search:` or `embed:`; {hint}")
        self._model = open_model(project, threading.Event(), for_queries=True) if has_chunks else None
        self._model_id = model_id(settings_of(project)) if has_chunks else ""
        self._cluster = Cluster(project)
        self._graph = registry.inspect(project, schemas)
        self._scope: tuple[object, SearchScope] | None = None
        """The consumers' states as last read, and the scope that was worked out from them."""
        self._committed: dict[str, Offsets] = {}
        self._committed_until, self._asking_kafka = 0.0, FailFastLock()

    def close(self) -> None:
        if self._process == os.getpid():
            self._graph.close()
            if self._model:
                self._model.close()

    def search(self, text: str, login: str | None, limit: int) -> list[Hit]:
        if len(text) > limits.SEARCH_CHARACTERS or len(text.split()) > limits.SEARCH_WORDS:
            sizes = f"{limits.SEARCH_WORDS} words and {limits.SEARCH_CHARACTERS:,} characters"
            raise GraphfeedError(f"a search takes at most {sizes}")
        if not isinstance(limit, int) or limit < 1:
            raise ProjectError("`limit` must be a whole number of at least 1")
        if not isinstance(login, str | None):
            raise ProjectError("`login` must be text or None")
        text = text.encode(errors="replace").decode()
        # The model comes first, so that no wait lies between the check of the graph and the search.
        vector = self._vector(text) if text.strip() else None
        scope = self._current_scope()
        query = Query(text, login, limit, vector, self._model_id)
        return rank(self._graph.search(scope, query), scope, query)

    def _vector(self, text: str) -> Vector | None:
        if self._model is None:
            return None
        try:
            return vectors_of(self._model, [settings_of(self._project).query_prefix + text])[0]
        except GraphfeedError as error:
            if not any(layout.text for layout in self._layouts):
                raise
            log.warning("%s; searching by words alone", error)
            return None

    def _current_scope(self) -> SearchScope:
        """Raises Rebuilding unless the graph can tell who may read what."""
        committed = self._committed_offsets(renew=False)
        load_status = self._graph.load_status()
        if self._behind(load_status, committed):
            # The offsets that were kept may belong to a topic that has been made again since.
            committed = self._committed_offsets(renew=True)
            load_status = self._graph.load_status()
            if consumer := self._behind(load_status, committed):
                hint = f"let `graphfeed consume {consumer}` catch up"
                raise Rebuilding(f"the graph is being rebuilt, and may still show grants that were revoked; {hint}")
        known = self._scope
        if known is None or known[0] != load_status.states:
            known = self._scope = load_status.states, search_scope(self._layouts, self._graph.consumer_states())
        return known[1]

    def _behind(self, load_status: LoadStatus, committed: dict[str, Offsets]) -> str | None:
        for name in self._consumers:
            if rebuilding(load_status.progress.get(self._project.group(name), {}), committed[name]):
                return name
        return None

    def _committed_offsets(self, renew: bool) -> dict[str, Offsets]:
        with self._asking_kafka.take():
            if renew or time.monotonic() > self._committed_until:
                committed = {}
                for name in self._consumers:
                    partitions = topics.partitions(self._cluster, self._project.consumer(name).map)
                    committed[name] = self._cluster.committed(self._project.group(name), partitions)
                self._committed, self._committed_until = committed, time.monotonic() + _OFFSETS_SECONDS
            return self._committed
