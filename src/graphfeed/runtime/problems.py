"""What a consumer's graph says is still wrong with it once the job has ended."""

import threading
from contextlib import closing

from graphfeed.config.project import Project
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.runtime.jobs import Job
from graphfeed.util.retry import retry_through_outages


def graph_problems(project: Project, job: Job, stop: threading.Event) -> list[str]:
    """Call it in the job's process, which has imported the graph's driver. A job that was stopped does not ask."""
    if job.kind == "producer" or stop.is_set():
        return []

    def ask() -> list[str]:
        with closing(registry.connect(project, job.name, ProjectMappings(project, job.name).layout)) as graph:
            return graph.problems()

    return retry_through_outages(ask, stop)
