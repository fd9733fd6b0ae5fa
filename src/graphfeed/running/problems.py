"""What a consumer's graph says is still wrong with it once the job has ended."""

import threading
from contextlib import closing

from graphfeed.graph import graphs
from graphfeed.graph.model import Model
from graphfeed.patience import patiently
from graphfeed.project.project import Project
from graphfeed.running.jobs import Job


def graph_problems(project: Project, job: Job, stop: threading.Event) -> list[str]:
    """Call it in the job's process, which has imported the graph's driver. A job that was stopped does not ask."""
    if job.kind == "producer" or stop.is_set():
        return []

    def ask() -> list[str]:
        with closing(graphs.connect(project, job.name, Model(project, job.name).layout)) as graph:
            return graph.problems()

    return patiently(ask, stop)
