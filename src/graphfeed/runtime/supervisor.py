"""Runs each job in a process of its own, and starts it again when it fails. The other jobs go on meanwhile."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from graphfeed.errors import Fenced, Flood, GraphfeedError, ProjectError, Stuck, TooManyDeletes
from graphfeed.graph.mapping.deadline import hung, mapping_seconds
from graphfeed.runtime.crash import Crash
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.launcher import Launcher
from graphfeed.util.retry import backoff
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)

_STOP_SECONDS = 25
_STABLE_SECONDS = 10
_ONCE_RESTARTS = 3
_SILENT_STOP_SECONDS = 3


@dataclass
class Worker:
    """A job and how it is going, over all the processes that have run it."""

    job: Job
    mappings: list[str] = field(default_factory=list)
    """The names of its Python mappings."""
    current: Tally = field(default_factory=Tally)
    earlier: Tally = field(default_factory=Tally)
    error: GraphfeedError | None = None
    """What ended its last process. It stays until a later process is ready, or ends well."""
    problems: list[str] = field(default_factory=list)
    """Why its graph still differed from the project or the source when it ended."""
    killed: bool = False
    """Its last process was killed, and so could not store its error."""
    restarts: int = 0
    done: bool = False
    has_worked: bool = False
    process: BaseProcess | None = None
    pipe: Connection | None = None
    failures: int = 0
    due: float = 0.0
    """When its process started, or is to start."""
    ended: float | None = None
    silence: float | None = None
    """Seconds since its process last reported. None before the first report."""

    @property
    def tally(self) -> Tally:
        total = self.current.copy()
        total.add(self.earlier)
        return total


class Supervisor:
    def __init__(self, launcher: Launcher, workers: list[Worker], stop: threading.Event) -> None:
        self._launcher, self._workers, self._stop = launcher, workers, stop
        self._produced = False
        self._checked = time.monotonic()
        self._mapping_seconds = mapping_seconds()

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
        self._end_silent()

    def _end_silent(self) -> None:
        """A mapping that hangs in C code, as a regular expression can, stops every thread of its process."""
        now = time.monotonic()
        # Time for which the whole command was suspended does not count.
        elapsed, self._checked = min(now - self._checked, 0.5), now
        for worker in self._workers:
            if worker.mappings and worker.process and worker.silence is not None:
                worker.silence += elapsed
                stopping = self._stop.is_set() and worker.silence > _SILENT_STOP_SECONDS
                if stopping or worker.silence > self._mapping_seconds:
                    worker.process.kill()
                    worker.killed = True
                    error = None if stopping else hung(" or ".join(worker.mappings))
                    self._ended(worker, worker.current, error)

    def _start(self, worker: Worker) -> None:
        previous_error = None if worker.error is None else str(worker.error)
        worker.process, worker.pipe = self._launcher.start(worker.job, self._produced, previous_error)
        worker.due, worker.killed = time.monotonic(), False

    def _hear(self, worker: Worker) -> None:
        assert worker.pipe is not None
        try:
            message = worker.pipe.recv()
        except (EOFError, OSError):
            worker.killed = True
            message = "end", worker.current, None if self._stop.is_set() else Crash("its process was killed")
        match message:
            case "log", level, text:
                log.log(level, "%s", text, extra={"job": str(worker.job)})
            case "tally", tally:
                worker.current, worker.silence = tally, 0.0
                if tally.ready:
                    worker.has_worked, worker.error = True, None
            case "problems", problems:
                worker.problems = problems
            case "end", tally, error:
                self._ended(worker, tally, error)

    def _ended(self, worker: Worker, tally: Tally, error: GraphfeedError | None) -> None:
        assert worker.process is not None
        assert worker.pipe is not None
        worker.process.join()
        worker.pipe.close()
        worker.process, worker.pipe, worker.current, worker.silence = None, None, Tally(), None
        worker.earlier.add(tally)
        worker.has_worked |= tally.counts["read"] > 0
        if error is None and not (worker.job.once or self._stop.is_set()):
            error = Crash("its process was told to stop")
        # A job that is stopped before it has got over its last error keeps that error.
        if error is not None or isinstance(worker.error, Crash) or not self._stop.is_set():
            worker.error = error
        replaced = isinstance(error, Fenced) and (worker.job.kind == "producer" or worker.has_worked)
        if not worker.job.once and (replaced or self._side_cannot_start(worker)):
            self._stop.set()
        if error is not None and self._deserves_restart(worker, error):
            self._schedule_restart(worker, error)
            return
        worker.done, worker.ended = True, time.monotonic()
        if error is not None and not (worker.job.once or self._stop.is_set() or len(self._workers) == 1):
            log.error("%s; the other jobs go on", error, extra={"job": str(worker.job)})

    def _side_cannot_start(self, worker: Worker) -> bool:
        """Whether a wrong setting keeps every producer, or every consumer, from working. The rest has no use then."""
        for each in self._workers:
            may_pass = each.has_worked or isinstance(each.error, Crash | Flood | Stuck | TooManyDeletes)
            if each.job.kind == worker.job.kind and (each.error is None or (may_pass and not each.done)):
                return False
        return True

    def _deserves_restart(self, worker: Worker, error: GraphfeedError) -> bool:
        """A command with one job ends with that job, as it does when the job runs in the command's own process."""
        if self._stop.is_set() or len(self._workers) == 1 or isinstance(error, ProjectError | Fenced):
            return False
        return not worker.job.once or (isinstance(error, Crash) and worker.restarts < _ONCE_RESTARTS)

    def _schedule_restart(self, worker: Worker, error: GraphfeedError) -> None:
        worker.failures = 1 if time.monotonic() - worker.due > _STABLE_SECONDS else worker.failures + 1
        longest = 300 if isinstance(error, TooManyDeletes | Flood) else 30
        delay = backoff(worker.failures, first=5 if isinstance(error, Flood) else 0.5, longest=longest)
        log.error("%s; starting it again in %.1f s", error, delay, extra={"job": str(worker.job)})
        worker.restarts, worker.due = worker.restarts + 1, time.monotonic() + delay
        # These permissions cover one read.
        worker.job = replace(worker.job, allow_deletes=False, accept_older=False)
