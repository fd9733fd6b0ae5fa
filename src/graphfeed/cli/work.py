"""run, produce, consume and replay."""

import logging
import os
import signal
import threading
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from graphfeed.cli.display import summary
from graphfeed.cli.progress import showing
from graphfeed.cli.unfinished import report_unfinished
from graphfeed.config.base import seconds
from graphfeed.config.project import Project
from graphfeed.devstack import servers
from graphfeed.errors import GraphfeedError, ProjectError, Stopped
from graphfeed.graph.backends.registry import takes_one_writer
from graphfeed.graph.mapping.load_filter import check_load_filter
from graphfeed.graph.model.changes import LoadFilter
from graphfeed.ops import check
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.launcher import Launcher
from graphfeed.runtime.monitor import monitored, store_final_error
from graphfeed.runtime.problems import graph_problems
from graphfeed.runtime.supervisor import Supervisor, Worker
from graphfeed.runtime.tuning import preload
from graphfeed.util.tally import Tally

log = logging.getLogger(__name__)

REJECTED = 3


def run(arguments: Namespace) -> int:
    project = Project.load(arguments.folder)
    consumers = project.consumer_names(arguments.names)
    jobs = _producer_jobs(project.producers_of(consumers), arguments) + _consumer_jobs(project, consumers, arguments)
    with _workers(project, jobs, "consumers", arguments.metrics) as (workers, launcher):
        servers.start_unnamed(["kafka", *{project.consumer(name).graph for name in consumers}], project.variables)
        return _work(project, workers, launcher)


def produce(arguments: Namespace) -> int:
    project = Project.load(arguments.folder)
    jobs = _producer_jobs(project.producer_names(arguments.names), arguments)
    with _workers(project, jobs, "producers", arguments.metrics) as (workers, launcher):
        return _work(project, workers, launcher)


def consume(arguments: Namespace) -> int:
    project = Project.load(arguments.folder)
    jobs = _consumer_jobs(project, project.consumer_names(arguments.names), arguments)
    with _workers(project, jobs, "consumers", arguments.metrics) as (workers, launcher):
        return _work(project, workers, launcher)


def replay(arguments: Namespace) -> int:
    project = Project.load(arguments.folder)
    since = None if arguments.since is None else _moment(arguments.since)
    names = project.consumer_names(arguments.names)
    jobs = [Job("replay", name, once=True, only=_only(arguments), since=since) for name in names]
    with _workers(project, jobs, "consumers", None) as (workers, launcher):
        return _work(project, workers, launcher)


def _producer_jobs(names: list[str], arguments: Namespace) -> list[Job]:
    options = {"once": arguments.once, "full": arguments.full, "allow_deletes": arguments.allow_deletes}
    return [Job("producer", name, **options, accept_older=arguments.accept_older) for name in names]


def _consumer_jobs(project: Project, names: list[str], arguments: Namespace) -> list[Job]:
    only, count = _only(arguments), arguments.workers
    if only and (count > 1 or not arguments.once):
        raise ProjectError("a load that leaves types out commits no offsets, so it needs --once and one worker")
    if count > 1 and (single := [name for name in names if takes_one_writer(project, name)]):
        place = project.consumers[single[0]].place("graph")
        raise ProjectError(f"{place}: Curiosity has no conditional write, so it takes one worker; drop --workers")
    numbers = range(1, count + 1) if count > 1 else [0]
    return [Job("consumer", name, arguments.once, number, only=only) for name in names for number in numbers]


def _only(arguments: Namespace) -> LoadFilter | None:
    labels, types = (
        None if text is None else frozenset(filter(None, map(str.strip, text.split(","))))
        for text in (arguments.include_nodes, arguments.include_relationships)
    )
    return None if labels is None and types is None else LoadFilter(labels, types)


def _moment(text: str) -> int:
    from graphfeed.records.times import parse_time

    try:
        return (
            int((time.time() - seconds(text)) * 1e6)
            if text[-1:].isalpha() and "-" not in text
            else parse_time(text, None, "UTC")
        )
    except ValueError:
        raise ProjectError("--from takes a time such as 2026-06-03T10:00:00Z, or a duration such as 2h") from None


def _check(project: Project, jobs: list[Job], side: str) -> None:
    if not jobs:
        raise ProjectError(f"{side}/ has no .yaml file; write one, or let `graphfeed init` do it")
    producers = [job.name for job in jobs if job.kind == "producer"]
    check.check(project, producers, {job.name for job in jobs if job.kind != "producer"})
    if only := jobs[-1].only:
        check_load_filter(project, {job.name for job in jobs if job.only}, only)


@contextmanager
def _workers(
    project: Project, jobs: list[Job], side: str, metrics: tuple[str, int] | None
) -> Iterator[tuple[list[Worker], Launcher | None]]:
    """The checked jobs, and a launcher whose processes get ready during the check.

    There is none for a single job or for replays, which run right here, unless a Python mapping might hang.
    """
    with ExitStack() as held:
        workers = [Worker(job, _python_mappings(project, job)) for job in jobs]
        supervised = any(each.mappings for each in workers) or (len(jobs) > 1 and jobs[0].kind != "replay")
        launcher = held.enter_context(closing(Launcher(project, jobs))) if supervised else None
        _check(project, jobs, side)
        if metrics:
            from graphfeed.runtime.metrics import serving

            held.enter_context(serving(project.name, workers, *metrics))
        yield workers, launcher


def _python_mappings(project: Project, job: Job) -> list[str]:
    if job.kind != "producer":
        with suppress(ProjectError):  # The project's check reports it, with every other mistake.
            return [str(mapping.python) for mapping in project.consumer(job.name).map.values() if mapping.python]
    return []


def _work(project: Project, workers: list[Worker], launcher: Launcher | None) -> int:
    stop, began = threading.Event(), time.monotonic()
    interrupted = _on_signal(stop)
    with showing(workers):
        if launcher:
            Supervisor(launcher, workers, stop).run()
        else:
            _in_this_process(project, workers, stop)
    status = _report(workers, began)
    for worker in workers:
        if worker.killed and worker.error:
            store_final_error(project, worker.job, worker.error)
    if interrupted.is_set() and workers[0].job.once:
        log.error("stopped before the end; run it again to go on")
        return 1 if status in (0, REJECTED) else status
    if status == 0 and report_unfinished(project, [worker.job for worker in workers], interrupted):
        return REJECTED
    return status


def _on_signal(stop: threading.Event) -> threading.Event:
    """The first Ctrl-C or SIGTERM finishes the batch. A second Ctrl-C ends the process, which is as safe."""
    interrupted = threading.Event()

    def handle(number: int, _: object) -> None:
        if interrupted.is_set() and number == signal.SIGINT:
            os._exit(1)
        interrupted.set()
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return interrupted


def _in_this_process(project: Project, workers: list[Worker], stop: threading.Event) -> None:
    for worker in workers:
        preload(worker.job.modules(project))
        try:
            with monitored(project, worker.job, stop, worker.current):
                worker.job.perform(project, stop, worker.current)
            worker.problems = graph_problems(project, worker.job, stop)
        except Stopped:
            return
        except GraphfeedError as error:
            worker.error = error
        worker.done = True
    stop.set()


def _report(workers: list[Worker], began: float) -> int:
    totals: defaultdict[str, Tally] = defaultdict(Tally)
    ends: defaultdict[str, float] = defaultdict(float)
    for worker in workers:
        name = f"{worker.job.kind} {worker.job.name}"
        totals[name].add(worker.tally)
        ends[name] = max(ends[name], worker.ended or time.monotonic())
    errors = {str(worker.error): worker for worker in workers if worker.error}
    for name, tally in totals.items():
        if tally.counts["read"] or not errors:
            print(summary(name, tally, ends[name] - began))
    for text, worker in errors.items():
        log.error("%s", text, extra={"job": None if isinstance(worker.error, ProjectError) else str(worker.job)})
    rejected = sum(tally.counts["rejected"] for tally in totals.values())
    if rejected:
        log.warning(
            "%s rejected; see `graphfeed dlq list`", "1 record was" if rejected == 1 else f"{rejected:,} records were"
        )
    problems = dict.fromkeys(problem for worker in workers for problem in worker.problems)
    for problem in problems:
        log.warning("%s", problem)
    failed = max((worker.error.exit_status for worker in workers if worker.error), default=0)
    return failed or (REJECTED if rejected or problems else 0)
