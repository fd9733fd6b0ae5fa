"""Runs the jobs of `run`, `produce`, `consume` and `replay`, in this process or in supervised processes."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress

from graphfeed.cli.common import REJECTED
from graphfeed.cli.report import live_progress, report_earlier_runs, report_run
from graphfeed.config.project import Project
from graphfeed.devstack import servers
from graphfeed.errors import GraphfeedError, ProjectError, Stopped
from graphfeed.graph.mapping.load_filter import check_load_filter
from graphfeed.ops.check import check
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.launcher import Launcher
from graphfeed.runtime.monitor import monitored, store_final_error
from graphfeed.runtime.supervisor import Supervisor, Worker
lazy from graphfeed.runtime.metrics import serve_metrics

log = logging.getLogger(__name__)


def run_jobs(
    project: Project, jobs: list[Job], side: str, metrics: tuple[str, int] | None = None, start: Iterable[str] = ()
) -> int:
    """Check the jobs, run them, and return the exit status.

    `side` is the folder that defines them. Each server in `start` is started locally unless the environment names one.
    """
    if not jobs:
        raise ProjectError(f"{side}/ has no .yaml file; write one, or let `graphfeed init` do it")
    workers = [Worker(job, _python_mappings(project, job)) for job in jobs]
    # One job, or replays one after another, can run in this process, unless a Python mapping might hang it.
    supervised = any(worker.python_mappings for worker in workers) or (len(jobs) > 1 and jobs[0].kind != "replay")
    with ExitStack() as resources:
        # The launcher may fork, so it comes before the check imports the project's code and before threads start.
        launcher = resources.enter_context(closing(Launcher(project, jobs))) if supervised else None
        _check(project, jobs)
        if metrics:
            resources.enter_context(serve_metrics(project.name, workers, *metrics))
        servers.start_unnamed(start, project.variables)
        return _run_workers(project, workers, launcher)


def _python_mappings(project: Project, job: Job) -> list[str]:
    if job.kind != "producer":
        with suppress(ProjectError):  # `_check` reports it, together with every other error in the project.
            return [str(mapping.python) for mapping in project.consumer(job.name).map.values() if mapping.python]
    return []


def _check(project: Project, jobs: list[Job]) -> None:
    producers = [job.name for job in jobs if job.kind == "producer"]
    consumers = {job.name for job in jobs if job.kind != "producer"}
    check(project, producers, consumers)
    if load_filter := jobs[-1].load_filter:
        check_load_filter(project, consumers, load_filter)


def _run_workers(project: Project, workers: list[Worker], launcher: Launcher | None) -> int:
    stop, began = threading.Event(), time.monotonic()
    interrupted = _stop_on_signal(stop)
    with ExitStack() as display:
        if sys.stderr.isatty():
            display.enter_context(live_progress(workers))
        if launcher:
            Supervisor(launcher, workers, stop).run()
        else:
            _run_in_this_process(project, workers, stop)
    status = report_run(workers, began)
    for worker in workers:
        if worker.killed and worker.error:
            store_final_error(project, worker.job, worker.error)
    if interrupted.is_set() and workers[0].job.once:
        log.error("stopped before the end; run it again to go on")
        return 1 if status in (0, REJECTED) else status
    return status or report_earlier_runs(project, [worker.job for worker in workers], interrupted)


def _stop_on_signal(stop: threading.Event) -> threading.Event:
    """The first Ctrl-C or SIGTERM lets the current batch finish. A second Ctrl-C exits at once, which is also safe.

    A failing job can set `stop` too, so this returns an event that only a signal sets.
    """
    interrupted = threading.Event()

    def handle(number: int, _: object) -> None:
        if interrupted.is_set() and number == signal.SIGINT:
            os._exit(1)
        interrupted.set()
        stop.set()

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return interrupted


def _run_in_this_process(project: Project, workers: list[Worker], stop: threading.Event) -> None:
    for worker in workers:
        try:
            with monitored(project, worker.job, stop, worker.current):
                worker.job.perform(project, stop, worker.current)
            worker.problems = worker.job.graph_problems(project, stop)
        except Stopped:
            return
        except GraphfeedError as error:
            worker.error = error
        worker.done = True
    stop.set()
