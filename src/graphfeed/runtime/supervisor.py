"""Runs each job in a process of its own, and restarts it when it fails. The other jobs go on meanwhile."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from graphfeed.errors import Crash, Fenced, Flood, GraphfeedError, ProjectError, Stuck, TooManyDeletes
from graphfeed.graph.mapping.deadline import mapping_seconds, stuck_error
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.launcher import Launcher
from graphfeed.util.retry import backoff
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)

_STOP_SECONDS = 25
_HUNG_STOP_SECONDS = 3
_RESET_BACKOFF_SECONDS = 10
_ONCE_RESTARTS = 3


@dataclass
class Worker:
    """A job and its state, across all the processes that have run it."""

    job: Job
    python_mappings: list[str]
    current: Tally = field(default_factory=Tally)
    earlier: Tally = field(default_factory=Tally)
    error: GraphfeedError | None = None
    """What ended its last process. It is cleared when a later process is ready, or ends without an error."""
    problems: list[str] = field(default_factory=list)
    killed: bool = False
    """Its last process was killed, and so could not store its error."""
    done: bool = False
    has_worked: bool = False
    process: BaseProcess | None = None
    pipe: Connection | None = None
    restarts: int = 0
    failures_in_a_row: int = 0
    start_at: float = 0.0
    ended_at: float | None = None
    seconds_since_report: float | None = None

    @property
    def tally(self) -> Tally:
        total = self.current.copy()
        total.add(self.earlier)
        return total

    @property
    def ready(self) -> bool:
        return self.error is None if self.done else self.current.ready


class Supervisor:
    def __init__(self, launcher: Launcher, workers: list[Worker], stop: threading.Event) -> None:
        self._launcher, self._workers, self._stop = launcher, workers, stop
        self._producers_done = False
        self._checked_at = time.monotonic()
        self._mapping_seconds = mapping_seconds()

    def run(self) -> None:
        """Return when every job has ended. Each worker then has its error, if it failed."""
        kill_at = None
        try:
            while not all(worker.done for worker in self._workers):
                if self._stop.is_set() and kill_at is None:
                    kill_at = time.monotonic() + _STOP_SECONDS
                    self._end_all(BaseProcess.terminate)
                if kill_at is not None and time.monotonic() > kill_at:
                    self._end_all(BaseProcess.kill)
                self._announce_if_producers_done()
                self._start_due_workers()
                self._receive()
                self._kill_hung_workers()
        finally:
            self._end_all(BaseProcess.kill)

    def _end_all(self, send_signal: Callable[[BaseProcess], None]) -> None:
        for worker in self._workers:
            if worker.process is None:
                worker.done = True
            else:
                send_signal(worker.process)

    def _announce_if_producers_done(self) -> None:
        """With --once, consumers wait for this before they look up where their topics end."""
        if not self._producers_done and all(each.done for each in self._workers if each.job.kind == "producer"):
            self._producers_done = True
            for worker in self._workers:
                if worker.pipe:
                    with suppress(OSError):
                        worker.pipe.send("producers done")

    def _start_due_workers(self) -> None:
        for worker in self._workers:
            if worker.process is None and not worker.done and time.monotonic() >= worker.start_at:
                previous_error = None if worker.error is None else str(worker.error)
                worker.process, worker.pipe = self._launcher.start(worker.job, self._producers_done, previous_error)
                worker.start_at, worker.killed = time.monotonic(), False

    def _receive(self) -> None:
        """Wait briefly for messages, and handle one from each process that has sent any."""
        readable = wait([worker.pipe for worker in self._workers if worker.pipe], 0.1)
        for worker in self._workers:
            if worker.pipe is None or worker.pipe not in readable:
                continue
            try:
                message = worker.pipe.recv()
            except EOFError, OSError:
                worker.killed = True
                message = "end", worker.current, None if self._stop.is_set() else Crash("its process was killed")
            match message:
                case "log", level, text:
                    log.log(level, "%s", text, extra={"job": str(worker.job)})
                case "tally", tally:
                    worker.current, worker.seconds_since_report = tally, 0.0
                    if tally.ready:
                        worker.has_worked, worker.error = True, None
                case "problems", problems:
                    worker.problems = problems
                case "end", tally, error:
                    self._on_exit(worker, tally, error)

    def _kill_hung_workers(self) -> None:
        """A mapping that hangs in C code, as a regular expression can, blocks its whole process, reports included."""
        now = time.monotonic()
        # The cap leaves out time for which the whole command was suspended.
        elapsed, self._checked_at = min(now - self._checked_at, 0.5), now
        for worker in self._workers:
            if worker.python_mappings and worker.process and worker.seconds_since_report is not None:
                worker.seconds_since_report += elapsed
                stopping = self._stop.is_set() and worker.seconds_since_report > _HUNG_STOP_SECONDS
                if stopping or worker.seconds_since_report > self._mapping_seconds:
                    worker.process.kill()
                    worker.killed = True
                    error = None if stopping else stuck_error(" or ".join(worker.python_mappings))
                    self._on_exit(worker, worker.current, error)

    def _on_exit(self, worker: Worker, tally: Tally, error: GraphfeedError | None) -> None:
        """Record how a process ended. Then stop the whole command, restart the job, or leave it ended."""
        assert worker.process is not None
        assert worker.pipe is not None
        worker.process.join()
        worker.pipe.close()
        worker.process, worker.pipe, worker.current, worker.seconds_since_report = None, None, Tally(), None
        worker.earlier.add(tally)
        worker.has_worked |= tally.counts["read"] > 0
        if error is None and not (worker.job.once or self._stop.is_set()):
            error = Crash("its process was told to stop")
        # A job that is stopped before it has recovered from its last error keeps that error, unless it was a crash.
        if error is not None or isinstance(worker.error, Crash) or not self._stop.is_set():
            worker.error = error
        replaced = isinstance(error, Fenced) and (worker.job.kind == "producer" or worker.has_worked)
        if not worker.job.once and (replaced or self._none_can_start(worker.job.kind)):
            self._stop.set()
        if error is not None and self._should_restart(worker, error):
            self._schedule_restart(worker, error)
            return
        worker.done, worker.ended_at = True, time.monotonic()
        if error is not None and not (worker.job.once or self._stop.is_set() or len(self._workers) == 1):
            log.error("%s; the other jobs go on", error, extra={"job": str(worker.job)})

    def _none_can_start(self, kind: str) -> bool:
        """Whether all producers, or all consumers, have failed in a way that a restart is unlikely to fix."""
        for each in self._workers:
            may_recover = each.has_worked or isinstance(each.error, Crash | Flood | Stuck | TooManyDeletes)
            if each.job.kind == kind and (each.error is None or (may_recover and not each.done)):
                return False
        return True

    def _should_restart(self, worker: Worker, error: GraphfeedError) -> bool:
        """A command with one job ends with that job, as it does when the job runs in the command's own process."""
        if self._stop.is_set() or len(self._workers) == 1 or isinstance(error, ProjectError | Fenced):
            return False
        return not worker.job.once or (isinstance(error, Crash) and worker.restarts < _ONCE_RESTARTS)

    def _schedule_restart(self, worker: Worker, error: GraphfeedError) -> None:
        was_stable = time.monotonic() - worker.start_at > _RESET_BACKOFF_SECONDS
        worker.failures_in_a_row = 1 if was_stable else worker.failures_in_a_row + 1
        longest = 300 if isinstance(error, TooManyDeletes | Flood) else 30
        delay = backoff(worker.failures_in_a_row, first=5 if isinstance(error, Flood) else 0.5, longest=longest)
        log.error("%s; starting it again in %.1f s", error, delay, extra={"job": str(worker.job)})
        worker.restarts, worker.start_at = worker.restarts + 1, time.monotonic() + delay
        # The user gave these permissions for one read only.
        worker.job = replace(worker.job, allow_deletes=False, accept_older=False)
