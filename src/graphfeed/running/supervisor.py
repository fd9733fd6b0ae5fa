"""Runs each job in a process of its own, and starts it again when it crashes."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from graphfeed.errors import Fenced, Flood, GraphfeedError, ProjectError, SourceError, TooManyDeletes
from graphfeed.patience import backoff
from graphfeed.running.child import Crash
from graphfeed.running.jobs import Job
from graphfeed.running.launcher import Launcher
from graphfeed.tally import Tally

log = logging.getLogger(__name__)

_STOP_SECONDS = 25
_STABLE_SECONDS = 10
_ONCE_RESTARTS = 3


@dataclass
class Worker:
    """A job and how it is going, over all the processes that have run it."""

    job: Job
    current: Tally = field(default_factory=Tally)
    earlier: Tally = field(default_factory=Tally)
    error: GraphfeedError | None = None
    restarts: int = 0
    done: bool = False
    has_worked: bool = False
    process: BaseProcess | None = None
    pipe: Connection | None = None
    failures: int = 0
    due: float = 0.0
    """When its process started, or is to start."""
    ended: float | None = None

    @property
    def tally(self) -> Tally:
        total = self.current.copy()
        total.add(self.earlier)
        return total


class Supervisor:
    def __init__(self, launcher: Launcher, workers: list[Worker], stop: threading.Event) -> None:
        self._launcher, self._workers, self._stop = launcher, workers, stop
        self._produced = False

    def run(self) -> None:
        """Return when every job has ended. Each worker then has its error, if it failed."""
        deadline = None
        try:
            while not all(worker.done for worker in self._workers):
                if self._stop.is_set() and deadline is None:
                    deadline = time.monotonic() + _STOP_SECONDS
                    self._signal("terminate")
                if deadline is not None and time.monotonic() > deadline:
                    self._signal("kill")
                self._tend()
        finally:
            self._signal("kill")

    def _signal(self, how: str) -> None:
        for worker in self._workers:
            if worker.process is None:
                worker.done = True
            else:
                getattr(worker.process, how)()

    def _tend(self) -> None:
        if not self._produced and all(each.done for each in self._workers if each.job.kind == "producer"):
            self._produced = True
            for pipe in filter(None, (worker.pipe for worker in self._workers)):
                with suppress(OSError):
                    pipe.send("produced")
        for worker in self._workers:
            if worker.process is None and not worker.done and time.monotonic() >= worker.due:
                self._start(worker)
        listening = {worker.pipe: worker for worker in self._workers if worker.pipe}
        for ready in wait(listening, 0.1):
            self._hear(listening[ready])  # type: ignore[index]

    def _start(self, worker: Worker) -> None:
        worker.process, worker.pipe = self._launcher.start(worker.job, self._produced)
        worker.due = time.monotonic()

    def _hear(self, worker: Worker) -> None:
        assert worker.pipe is not None
        try:
            message = worker.pipe.recv()
        except (EOFError, OSError):
            message = "end", worker.current, None if self._stop.is_set() else Crash("its process was killed")
        match message:
            case "log", level, text:
                log.log(level, "%s", text, extra={"job": str(worker.job)})
            case "tally", tally:
                worker.current = tally
                worker.has_worked |= tally.ready
            case "end", tally, error:
                self._ended(worker, tally, error)

    def _ended(self, worker: Worker, tally: Tally, error: GraphfeedError | None) -> None:
        assert worker.process is not None
        assert worker.pipe is not None
        worker.process.join()
        worker.pipe.close()
        worker.process, worker.pipe, worker.current = None, None, Tally()
        worker.earlier.add(tally)
        if error is None and not (worker.job.once or self._stop.is_set()):
            error = Crash("its process was told to stop")
        if error is not None and self._deserves_restart(worker, error):
            worker.failures = 1 if time.monotonic() - worker.due > _STABLE_SECONDS else worker.failures + 1
            longest = 300 if isinstance(error, TooManyDeletes) else 30
            delay = backoff(worker.failures, first=0.5, longest=longest)
            log.error("%s; starting it again in %.1f s", error, delay, extra={"job": str(worker.job)})
            worker.restarts, worker.due = worker.restarts + 1, time.monotonic() + delay
            # These permissions cover one read.
            worker.job = replace(worker.job, allow_deletes=False, accept_older=False)
            return
        worker.done, worker.error, worker.ended = True, error, time.monotonic()
        alone = (
            worker.job.once
            and worker.job.kind == "producer"
            and isinstance(error, SourceError | TooManyDeletes | Flood)
        )
        if error is not None and not alone:
            self._stop.set()

    def _deserves_restart(self, worker: Worker, error: GraphfeedError) -> bool:
        if self._stop.is_set() or isinstance(error, ProjectError | Fenced | Flood):
            return False
        if worker.job.once:
            return isinstance(error, Crash) and worker.restarts < _ONCE_RESTARTS
        return worker.has_worked or worker.restarts > 0 or isinstance(error, Crash | TooManyDeletes)
