"""One consumer and its producers, run in stages from Python."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from graphfeed.config.code import resolve
from graphfeed.config.project import Project
from graphfeed.consumer.decoder import MessageDecoder
from graphfeed.errors import GraphfeedError, ProjectError, StateError, Stopped
from graphfeed.graph.backends import registry
from graphfeed.graph.backends.memory import MemoryGraph
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.mapping.load_filter import check_load_filter
from graphfeed.graph.model.changes import DELETED, Changes, LoadFilter
from graphfeed.graph.model.inspection import Inspector
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.envelope import unpack
from graphfeed.kafka.scan import scan
from graphfeed.ops import check
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.monitor import monitored
from graphfeed.sources.python import takes
from graphfeed.util.retry import retry_through_outages
from graphfeed.util.tally import Tally
lazy from graphfeed.graph.backends.neo4j.connection import Connection

log = logging.getLogger(__name__)

Types = str | Iterable[str] | None

_STAGES = ("extract", "transform", "load")
_LOGGED_REJECTS = 5


class Connector:
    """Runs one consumer and its producers. Name the consumer if the project has several. A Neo4j driver is optional.

    Nothing connects until a stage runs. A stage retries through outages, until another thread calls `close`.
    """

    def __init__(self, project: Project | str | Path = ".", consumer: str | None = None, *, driver: Any = None) -> None:
        self.project = project if isinstance(project, Project) else Project.load(project)
        names = self.project.consumer_names([consumer] if consumer else [])
        if len(names) != 1:
            raise ProjectError(f"a connector runs one consumer; name one of: {', '.join(names) or '(none)'}")
        self.consumer = names[0]
        check.check(self.project, consumers=names)
        self._load_target = f"{self.project.group(self.consumer)} into {self.project.consumer(self.consumer).graph}"
        self._driver = driver
        self._resources, self._closed = ExitStack(), threading.Event()
        self._completed = 0

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections that the connector opened. A driver that was passed in stays open."""
        self._closed.set()
        self._resources.close()

    @property
    def connection(self) -> Connection:
        """The connection to Neo4j, for a subclass's `export`."""
        self._check_open()
        return self._connection

    @cached_property
    def _connection(self) -> Connection:
        return self._resources.enter_context(closing(registry.connect_neo4j(self.project, self._driver)))

    def _inspector(self) -> Inspector:
        return registry.inspect(self.project, client=self.connection.driver)

    def extract(
        self,
        *,
        full: bool = False,
        allow_deletes: bool = False,
        accept_older: bool = False,
        variables: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Tally:
        """Read each source once, into its topic. `options` go to the Python sources that take them.

        If one source fails, the others are still read, and then its error is raised.
        """
        names = self.project.producers_of([self.consumer])
        with self._stage("extract", ", ".join(map(self.project.topic, names))) as tally:
            project = self._with_overrides(names, variables or {}, options)
            check.check(project, names)
            errors = []
            for name in names:
                produced = Tally()
                job = Job("producer", name, True, full=full, allow_deletes=allow_deletes, accept_older=accept_older)
                try:
                    with monitored(project, job, self._closed, produced):
                        job.perform(project, self._closed, produced)
                except GraphfeedError as error:
                    errors.append(error)
                self._check_open()
                tally.add(produced)
                tally.by_type.update({(name, what): produced.counts[what] for what in ("sent", "deleted")})
            for later in errors[1:]:
                log.error("%s", later)
            if errors:
                raise errors[0]
        return tally

    def transform(self, *, map_records: bool = True) -> Tally:
        """Validate and map what is not loaded yet, and count the result. This is a dry run: nothing is written.

        `load` maps each batch itself, so `ingest` turns `map_records` off, and then only the definitions are checked.
        """
        target = self.project.group(self.consumer) + ("" if map_records else ", mapped as it loads")
        with self._stage("transform", target) as tally:
            if map_records:
                run = partial(_dry_run, self.project, self.consumer, self._closed)
                tally.add(retry_through_outages(run, self._closed))
            else:
                check.check(self.project, consumers=[self.consumer])
        return tally

    def load(self, *, include_nodes: Types = None, include_relationships: Types = None) -> Tally:
        """Write the graph, then commit the offsets. A filtered load leaves other types alone, and commits nothing."""
        job = Job("consumer", self.consumer, True, load_filter=self._load_filter(include_nodes, include_relationships))
        with self._stage("load", self._load_target) as tally, monitored(self.project, job, self._closed, tally):
            job.perform(self.project, self._closed, tally, client=self._driver)
        return tally

    def ingest(self, *, include_nodes: Types = None, include_relationships: Types = None, **run: Any) -> Tally:
        """Run all three stages. Takes their arguments, and returns the load's tally with the producers' rejects."""
        load_filter = self._load_filter(include_nodes, include_relationships) or LoadFilter()
        extracted = self.extract(**run)
        self.transform(map_records=False)
        loaded = self.load(include_nodes=load_filter.labels, include_relationships=load_filter.types)
        loaded.counts["rejected"] += extracted.counts["rejected"]
        return loaded

    def replay(self) -> Tally:
        """Map the topics again, which a change of mapping requires. The sources are not read."""
        with self._logged("replay", self._load_target) as tally:
            Job("replay", self.consumer, True).perform(self.project, self._closed, tally, client=self._driver)
        return tally

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise StateError("the connector is closed; make a new one")

    @contextmanager
    def _stage(self, name: str, target: str) -> Iterator[Tally]:
        """Enforce the order of the stages. Running one resets the later ones, and it counts only if it succeeds."""
        self._check_open()
        number = _STAGES.index(name)
        if number > self._completed:
            missing = _STAGES[self._completed]
            raise StateError(f"{name}() needs {missing}() to have run; call that first, or use ingest()")
        self._completed = number
        with self._logged(name, target) as tally:
            yield tally
        self._completed = number + 1

    @contextmanager
    def _logged(self, name: str, target: str) -> Iterator[Tally]:
        self._check_open()
        tally, began = Tally(), time.monotonic()
        with suppress(Stopped):
            yield tally
        self._check_open()
        log.info("%s %s: %s in %.2f s", name, target, _summary(tally), time.monotonic() - began)

    def _load_filter(self, nodes: Types, relationships: Types) -> LoadFilter | None:
        if nodes is None and relationships is None:
            return None
        load_filter = LoadFilter(_as_set(nodes), _as_set(relationships))
        check_load_filter(self.project, [self.consumer], load_filter)
        return load_filter

    def _with_overrides(self, names: list[str], variables: Mapping[str, str], options: dict[str, Any]) -> Project:
        """Return the project with these variables, and with each option given to the Python sources that take it."""
        project, given = self.project.varied(variables, {}), {}
        for name in names:
            if options and (source := project.producer(name).python):
                with project.producers[name].locating():
                    function = resolve(source, project.folder, "python")
                given[name] = {option: value for option, value in options.items() if takes(function, option)}
        if unknown := set(options).difference(*given.values()):
            raise ProjectError(f'no source of {self.consumer} takes the option "{min(unknown)}"; check its spelling')
        return project.varied({}, given)


def _dry_run(project: Project, consumer: str, stop: threading.Event) -> Tally:
    """Map what is not loaded yet. Each batch gets an empty graph, so that memory does not grow with the topic."""
    cluster, model, tally = Cluster(project), ProjectMappings(project, consumer), Tally()
    decoder = MessageDecoder(cluster, model)
    for topic in topics.ensure(cluster, model.mappers).values():
        starts = cluster.committed(project.group(consumer), topic.partitions)
        for messages in scan(cluster, starts, cluster.ends(topic.partitions)):
            if stop.is_set():
                raise Stopped
            batch = decoder.decode([messages])
            for message, change, reason in batch.rejects[: max(0, _LOGGED_REJECTS - tally.counts["rejected"])]:
                log.warning("will reject %s: %s", unpack(message.headers()).place if change else topic.name, reason)
            tally.counts.update(read=len(messages), rejected=len(batch.rejects))
            contents = [change.content for change in batch.changes if change.content is not None]
            tally.counts.update("deleted" if content is DELETED else "mapped" for content in contents)

            graph = MemoryGraph(model.schemas)
            graph.apply(Changes(batch.changes, model.peers))
            tally.by_type.update((node.node_type.label, "mapped") for node in graph.nodes() if node.is_owned())
            tally.by_type.update((edge.element.type, "mapped") for edge, _ in graph.edges())
    return tally


def _as_set(types: Types) -> frozenset[str] | None:
    if isinstance(types, str):
        return frozenset([types])
    return None if types is None else frozenset(types)


def _summary(tally: Tally) -> str:
    by_type = defaultdict(list)
    for (name, what), count in sorted((+tally.by_type).items()):
        by_type[name].append(f"{count:,} {what}")
    records = ", ".join(f"{count:,} {what}" for what, count in (+tally.counts).items()) or "no records"
    return "; ".join([records, *(f"{name} {', '.join(counts)}" for name, counts in by_type.items())])
