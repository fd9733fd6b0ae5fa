"""What `run`, `produce`, `consume` and `replay` show: live progress, then a report that decides the exit status."""

import logging
import threading
import time
from collections import defaultdict

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.progress import BarColumn, Progress, TimeElapsedColumn

from graphfeed.cli.common import REJECTED
from graphfeed.config.project import Project
from graphfeed.errors import Outage, ProjectError, Stopped
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.state import read_state
from graphfeed.ops.dead_letters import open_dead_letters
from graphfeed.runtime.jobs import Job
from graphfeed.runtime.supervisor import Worker
from graphfeed.util.retry import retry_through_outages
from graphfeed.util.tally import OUTCOMES, Tally

log = logging.getLogger(__name__)

_NOT_LISTED = {"deleted": "absent", "rejected": "unknown"}
"""A producer also deletes and rejects records that the source did not list. These are the tally's names for them."""


def live_progress(workers: list[Worker]) -> Live:
    """A context manager that shows a progress bar for each worker on standard error, redrawn by its own thread."""
    counts = "{task.completed:>11,.0f} read {task.fields[rate]:>9,.0f}/s {task.fields[rejected]}"
    bars = Progress("{task.description}", BarColumn(20), TimeElapsedColumn(), counts, speed_estimate_period=5)
    for worker in workers:
        bars.add_task(str(worker.job), total=None, rate=0, rejected="")

    def draw() -> Progress:
        for worker, task in zip(workers, bars.tasks, strict=True):
            tally = worker.tally
            read, rejected = tally.counts["read"], tally.counts["rejected"]
            task.fields.update(rate=task.speed or 0, rejected=f"[red]{rejected:,} rejected" if rejected else "")
            bars.update(task.id, completed=read, total=read if worker.done else tally.total)
        return bars

    return Live(console=Console(stderr=True), get_renderable=draw, transient=True, redirect_stdout=False)


def report_run(workers: list[Worker], began: float) -> int:
    """Print each job's counts, log the errors and problems of this run, and return the exit status."""
    errors = {str(worker.error): worker for worker in workers if worker.error}
    totals: defaultdict[str, Tally] = defaultdict(Tally)
    ends: defaultdict[str, float] = defaultdict(float)
    for worker in workers:
        name = f"{worker.job.kind} {worker.job.name}"
        totals[name].add(worker.tally)
        ends[name] = max(ends[name], worker.ended_at or time.monotonic())
    for name, tally in totals.items():
        if tally.counts["read"] or not errors:
            print(f"{name}: {_summary(tally, ends[name] - began)}")
    for text, worker in errors.items():
        log.error("%s", text, extra={"job": None if isinstance(worker.error, ProjectError) else str(worker.job)})
    rejected = sum(tally.counts["rejected"] for tally in totals.values())
    if rejected:
        subject = "1 record was" if rejected == 1 else f"{rejected:,} records were"
        log.warning("%s rejected; see `graphfeed dlq list`", subject)
    problems = dict.fromkeys(problem for worker in workers for problem in worker.problems)
    for problem in problems:
        log.warning("%s", problem)
    if errors:
        return max(worker.error.exit_status for worker in workers if worker.error)
    return REJECTED if rejected or problems else 0


def _summary(tally: Tally, seconds: float) -> str:
    counts = tally.counts
    parts = [f"{counts['read']:,} read"]
    for outcome in OUTCOMES:
        if counts[outcome]:
            parts.append(f"{counts[outcome]:,} {outcome}")
            if outcome in _NOT_LISTED and counts[_NOT_LISTED[outcome]]:
                parts[-1] += f" ({counts[_NOT_LISTED[outcome]]:,} not listed)"
    if tally.embedded:
        parts.append(f"{tally.embedded:,} chunks embedded")
    return f"{', '.join(parts)} in {seconds:.1f} s ({counts['read'] / max(seconds, 0.001):,.0f} records/s)"


def report_earlier_runs(project: Project, jobs: list[Job], stop: threading.Event) -> int:
    """Log the dead letters and producer errors that earlier runs of these jobs left, and return the exit status."""
    try:
        problems = retry_through_outages(lambda: _stored_problems(project, jobs), stop)
    except Stopped:
        if jobs[0].once:
            raise Outage("stopped before the dead letters could be read; see `graphfeed status`") from None
        return 0
    for problem in problems:
        log.warning("%s", problem)
    return REJECTED if problems else 0


def _stored_problems(project: Project, jobs: list[Job]) -> list[str]:
    cluster, problems = Cluster(project), []
    producers = {job.name for job in jobs if job.kind == "producer"}
    consumers = {job.name for job in jobs if job.kind != "producer"}
    if count := len(open_dead_letters(cluster, producers, consumers)):
        subject = "1 dead letter is" if count == 1 else f"{count:,} dead letters are"
        problems.append(f"{subject} still open; see `graphfeed dlq list`")
    if producers and cluster.layout(topics.state_topic(project.name)):
        for name, state in read_state(cluster, stable=True).producers.items():
            if name in producers and state.error:
                problems.append(f"producer {name}: {state.error}")
    return problems
