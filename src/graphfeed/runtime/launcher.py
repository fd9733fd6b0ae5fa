"""The processes that run supervised jobs. `Supervisor._receive` handles the messages that they send."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from graphfeed.config.project import Project
from graphfeed.errors import Crash, GraphfeedError, Stopped
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.monitor import monitored
from graphfeed.util.tally import Tally

_REPORT_SECONDS = 0.2
_ORPHAN_SECONDS = 5


class Launcher:
    """Creates each job's first process at once, by forking where that is safe. The process then waits for `start`.

    Create the launcher before the project's own code is imported or a server is contacted, so that the forks share
    no connection. A restart comes later than that, so its process comes from a fork server, which inherits nothing.

    Forking saves each process its imports: `run --once` takes 1.1 CPU seconds for 100 records and 0.9 when idle,
    against 2.3 and 2.1 with a new interpreter for each job. The fork server saves a quarter of an idle run.
    """

    def __init__(self, project: Project, jobs: list[Job]) -> None:
        self._project = project
        self._waiting: dict[Job, tuple[BaseProcess, Connection]] = {}
        # A fork is unsafe once there are threads, and on macOS, whose system libraries do not survive one.
        fork = sys.platform == "linux" and threading.active_count() == 1
        for job in jobs:
            self._waiting[job] = self._create(job, fork)

    def start(self, job: Job, producers_done: bool, previous_error: str | None) -> tuple[BaseProcess, Connection]:
        """Start `job`, and return its process and the pipe on which that reports."""
        process, pipe = self._waiting.pop(job) if job in self._waiting else self._create(job, fork=False)
        with suppress(OSError):  # If the process has died, the supervisor finds out when it reads the pipe.
            pipe.send((producers_done, previous_error))
        return process, pipe

    def close(self) -> None:
        """End the processes that were never started."""
        for process, pipe in self._waiting.values():
            process.kill()
            process.join()
            pipe.close()

    def _create(self, job: Job, fork: bool) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("fork") if fork else _clean_context()
        parent_end, child_end = context.Pipe()
        inherited = [parent_end, *(pipe for _, pipe in self._waiting.values())] if fork else []
        arguments = (self._project.folder, self._project.variables, job, child_end, inherited)
        process = context.Process(target=_run_job, args=arguments, name=str(job))
        process.start()
        child_end.close()
        return process, parent_end


def _clean_context() -> Any:
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload([__name__])
    return multiprocessing.get_context("forkserver")


def _run_job(folder: Path, variables: dict[str, str], job: Job, pipe: Connection, inherited: list[Connection]) -> None:
    """In the job's process: wait for the parent's signal to start, run the job, and report how it ended."""
    # While a fork holds the parent's end of a pipe open, the parent's death goes unnoticed.
    for end in inherited:
        end.close()
    stop = threading.Event()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets Ctrl-C too, and then sends SIGTERM.
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    parent = _Parent(pipe, stop)
    logger = logging.getLogger("graphfeed")
    logger.handlers, logger.propagate = [parent], False
    logger.setLevel(logging.INFO)
    failure: GraphfeedError | None = None
    try:
        project = Project.load(folder, variables)
        previous_error = parent.wait_for_start()
        with monitored(project, job, stop, parent.tally, previous_error):
            job.perform(project, stop, parent.tally, parent.producers_done.is_set)
        parent.send("problems", job.graph_problems(project, stop))
    except Stopped:
        pass
    except GraphfeedError as error:
        # The parent could not unpickle a subclass that takes other arguments, so it gets the nearest class of ours.
        ours = next(base for base in type(error).__mro__ if base.__module__ == GraphfeedError.__module__)
        failure = ours(str(error))
    except BaseException as error:
        failure = Crash.of(error)
    parent.send("end", parent.tally, failure)
    # A normal exit would wait for a source's thread, which may still be waiting for a response that nobody needs.
    os._exit(0)


class _Parent(logging.Handler):
    """The pipe to the parent. Log records and tallies go up it, and the news that the producers are done comes down."""

    def __init__(self, pipe: Connection, stop: threading.Event) -> None:
        super().__init__()
        self.tally, self.producers_done = Tally(), threading.Event()
        self._pipe, self._stop, self._sending = pipe, stop, threading.RLock()

    def emit(self, record: logging.LogRecord) -> None:
        self.send("log", record.levelno, record.getMessage())

    def send(self, *message: object) -> None:
        with self._sending, suppress(OSError):
            self._pipe.send(message)

    def wait_for_start(self) -> str | None:
        """Returns the error that ended the job's previous process, if any. Raises Stopped if the parent has gone."""
        try:
            start: tuple[bool, str | None] = self._pipe.recv()
        except EOFError, OSError:
            raise Stopped from None
        producers_done, previous_error = start
        if producers_done:
            self.producers_done.set()
        threading.Thread(target=self._report_until_orphaned, name="reporter", daemon=True).start()
        return previous_error

    def _report_until_orphaned(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if self._pipe.poll(_REPORT_SECONDS):
                    self._pipe.recv()
                    self.producers_done.set()
                self.send("tally", self.tally.copy())
        # The parent has died. The job gets a moment to finish its batch, and then this process ends too.
        self._stop.set()
        time.sleep(_ORPHAN_SECONDS)
        os._exit(1)
