"""A job is the unit that a process runs: one producer, one member of a consumer's group, or one replay."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Literal

from graphfeed.config.project import Project
from graphfeed.graph.backends import registry
from graphfeed.graph.model.changes import LoadFilter
from graphfeed.runtime.tuning import tuned
from graphfeed.util.retry import retry_through_outages
from graphfeed.util.tally import Tally
lazy from graphfeed.consumer.batch_writer import BatchWriter
lazy from graphfeed.consumer.consume import consume, load_filtered
lazy from graphfeed.consumer.replay import replay
lazy from graphfeed.embedding.embedder import embedding
lazy from graphfeed.embedding.missing import missing_vectors, refusals
lazy from graphfeed.graph.mapping.compiler import ProjectMappings
lazy from graphfeed.producer.loop import ProducerLoop
lazy from graphfeed.producer.session import PollOptions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    kind: Literal["producer", "consumer", "replay"]
    name: str
    once: bool = False
    worker: int = 0
    """Its number among a consumer's workers, from 1. It is 0 if there is only one."""
    full: bool = False
    allow_deletes: bool = False
    load_filter: LoadFilter | None = None
    since: int | None = None
    """Where a replay starts, in microseconds since 1970."""
    accept_older: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.name} #{self.worker}" if self.worker else f"{self.kind} {self.name}"

    @tuned
    def perform(
        self,
        project: Project,
        stop: threading.Event,
        tally: Tally,
        producers_done: Callable[[], bool] = lambda: True,
        client: Any = None,
    ) -> None:
        """Blocks until it is done or `stop` is set. A consumer with `once` runs at least until `producers_done`."""
        if self.kind == "producer":
            options = PollOptions(self.full, self.allow_deletes, self.accept_older)
            return ProducerLoop(project, self.name, stop, tally).run(self.once, options)
        with closing(BatchWriter(project, self.name, stop, self.load_filter, client)) as writer:
            if self.kind == "replay":
                return replay(writer, tally, self.since)
            if self.load_filter:
                return load_filtered(writer, tally, producers_done)
            with ExitStack() as beside:
                if writer.model.layout.chunks and self.worker <= 1:
                    beside.enter_context(embedding(writer.cluster, self.name, writer.model.layout, stop, tally, client))
                return consume(writer, tally, producers_done if self.once else None)

    def graph_problems(self, project: Project, stop: threading.Event) -> list[str]:
        """Ask the graph of a consumer that ran to its end why it still differs from the project or the source."""
        if self.kind == "producer" or stop.is_set():
            return []

        def ask() -> list[str]:
            layout = ProjectMappings(project, self.name).layout
            with closing(registry.connect(project, self.name, layout)) as graph:
                problems = registry.problems(project, self.name, layout, graph.consumer_states())
            if layout.chunks:
                missing = missing_vectors(project, layout)
                problems += refusals(missing)
                if missing.waiting and (self.kind == "replay" or self.load_filter):
                    log.warning("%d chunks wait for a vector; run `graphfeed consume %s`", missing.waiting, self.name)
            return problems

        return retry_through_outages(ask, stop)
