"""A job: one producer, one group member, or one replay."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, Literal

from graphfeed.config.project import Project
from graphfeed.errors import ProjectError
from graphfeed.graph.model.changes import LoadFilter
from graphfeed.runtime.tuning import tuned
from graphfeed.util.tally import Tally


@dataclass(frozen=True)
class Job:
    kind: Literal["producer", "consumer", "replay"]
    name: str
    once: bool = False
    worker: int = 0
    full: bool = False
    allow_deletes: bool = False
    only: LoadFilter | None = None
    since: int | None = None
    accept_older: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" + f" #{self.worker}" * bool(self.worker)

    def modules(self, project: Project) -> list[str]:
        """What `perform` will import, so that it can be done ahead. The first are those that every job needs."""
        modules = ["graphfeed.avro.codec", "graphfeed.kafka.schemas"]
        if self.kind == "producer":
            return [*modules, "graphfeed.producer.loop"]
        with suppress(ProjectError):  # The project's check reports it, with every other mistake.
            modules.append(f"graphfeed.graph.backends.{project.consumer(self.name).graph}.graph")
        return [*modules, "graphfeed.consumer.consume"]

    @tuned
    def perform(
        self,
        project: Project,
        stop: threading.Event,
        tally: Tally,
        produced: Callable[[], bool] = lambda: True,
        client: Any = None,
    ) -> None:
        """Blocks until done or stopped. A consumer with `once` goes on at least until `produced` says so."""
        if self.kind == "producer":
            from graphfeed.producer.loop import ProducerLoop
            from graphfeed.producer.session import PollOptions

            options = PollOptions(self.full, self.allow_deletes, self.accept_older)
            return ProducerLoop(project, self.name, stop, tally, once=self.once, options=options).run()

        from graphfeed.consumer.batch_writer import BatchWriter
        from graphfeed.consumer.consume import consume, load_filtered
        from graphfeed.consumer.replay import replay

        with closing(BatchWriter(project, self.name, stop, self.only, client)) as loader:
            if self.kind == "replay":
                return replay(loader, tally, self.since)
            if self.only:
                return load_filtered(loader, tally, produced)
            return consume(loader, tally, produced if self.once else None)
