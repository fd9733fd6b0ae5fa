"""Live progress on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from graphfeed.runtime.supervisor import Worker


@contextmanager
def showing(workers: list[Worker]) -> Iterator[None]:
    """A line for each worker, redrawn by a thread of its own. Shows nothing unless standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    counts = "{task.completed:>11,.0f} read {task.fields[rate]:>9,.0f}/s {task.fields[rejected]}"
    bars = Progress("{task.description}", BarColumn(20), TimeElapsedColumn(), counts, speed_estimate_period=5)
    tasks = [bars.add_task(str(worker.job), total=None, rate=0, rejected="") for worker in workers]

    def draw() -> Progress:
        for worker, id, task in zip(workers, tasks, bars.tasks, strict=True):
            tally = worker.tally
            read, rejected = tally.counts["read"], tally.counts["rejected"]
            fields = {"rate": task.speed or 0, "rejected": f"[red]{rejected:,} rejected" if rejected else ""}
            bars.update(id, completed=read, total=read if worker.done else tally.total, **fields)  # type: ignore[arg-type]
        return bars

    with Live(console=Console(stderr=True), get_renderable=draw, transient=True, redirect_stdout=False):
        yield
