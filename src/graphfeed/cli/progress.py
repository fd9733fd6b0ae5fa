"""Live progress on a terminal."""

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, Progress, TimeElapsedColumn

from graphfeed.runtime.supervisor import Worker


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
