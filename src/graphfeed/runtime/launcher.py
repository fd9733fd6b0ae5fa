"""Makes the jobs' processes, and spares them what can be imported once for all."""

import multiprocessing
import sys
import threading
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from graphfeed.config.project import Project
from graphfeed.runtime import child
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.tuning import preload


class Launcher:
    """Make one before the project's own code is imported or a server is reached, since it may fork this process.

    Each job's first process is made at once. It imports what it needs, and does nothing else until `start`.
    """

    def __init__(self, project: Project, jobs: list[Job]) -> None:
        self._project = project
        self._waiting: dict[Job, tuple[BaseProcess, Connection]] = {}
        needed = Counter(module for job in jobs for module in job.modules(self._project))
        shared = [module for module, count in needed.items() if count > 1]
        self._clean = _clean_context([child.__name__, *shared])
        # On macOS the system's own libraries do not survive a fork.
        forks = sys.platform == "linux" and threading.active_count() == 1
        if forks:
            preload(shared)
        for job in jobs:
            self._waiting[job] = self._make(job, forks)

    def start(self, job: Job, produced: bool, previous_error: str | None) -> tuple[BaseProcess, Connection]:
        """The process that now runs `job`, and the pipe on which it reports."""
        process, pipe = self._waiting.pop(job) if job in self._waiting else self._make(job, fork=False)
        with suppress(OSError):
            pipe.send((produced, previous_error))
        return process, pipe

    def close(self) -> None:
        """End the processes that were never started."""
        for process, pipe in self._waiting.values():
            process.kill()
            process.join()
            pipe.close()
        self._waiting.clear()

    def _make(self, job: Job, fork: bool) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("fork") if fork else self._clean
        ours, theirs = context.Pipe()
        inherited = [ours, *(pipe for _, pipe in self._waiting.values())] if fork else []
        arguments = (self._project.folder, self._project.variables, job, job.modules(self._project), theirs, inherited)
        process = context.Process(target=child.work, args=arguments, name=str(job))
        process.start()
        theirs.close()
        return process, ours


def _clean_context(modules: list[str]) -> Any:
    """Makes processes that inherit nothing from this one."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(modules)
    return context
