"""Creates the processes that run jobs."""

import multiprocessing
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from graphfeed.config.project import Project
from graphfeed.runtime.child import run_job
from graphfeed.runtime.jobs import Job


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
        process = context.Process(target=run_job, args=arguments, name=str(job))
        process.start()
        child_end.close()
        return process, parent_end


def _clean_context() -> Any:
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload([run_job.__module__])
    return multiprocessing.get_context("forkserver")
