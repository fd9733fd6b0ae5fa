"""What earlier runs have left undone, which keeps a run that went well from ending with status 0."""

import logging
import threading

from graphfeed.config.project import Project
from graphfeed.errors import Outage, Stopped
from graphfeed.runtime.jobs import Job
from graphfeed.util.retry import retry_through_outages

log = logging.getLogger(__name__)


def report_unfinished(project: Project, jobs: list[Job], stop: threading.Event) -> bool:
    """Log why the graph is known to differ from these jobs' sources, and return whether it is."""
    try:
        causes = retry_through_outages(lambda: _causes(project, jobs), stop)
    except Stopped:
        if jobs[0].once:
            raise Outage("stopped before the dead letters could be read; see `graphfeed status`") from None
        return False
    for cause in causes:
        log.warning("%s", cause)
    return bool(causes)


def _causes(project: Project, jobs: list[Job]) -> list[str]:
    from graphfeed.kafka import topics
    from graphfeed.kafka.cluster import Cluster
    from graphfeed.kafka.state import read_state
    from graphfeed.ops.dead_letters import open_letters

    cluster, causes = Cluster(project), []
    producers = {job.name for job in jobs if job.kind == "producer"}
    consumers = {job.name for job in jobs if job.kind != "producer"}
    if count := len(open_letters(cluster, producers, consumers)):
        letters = "1 dead letter is" if count == 1 else f"{count:,} dead letters are"
        causes.append(f"{letters} still open; see `graphfeed dlq list`")
    if producers and cluster.layout(topics.state_topic(project.name)):
        for name, state in read_state(cluster, stable=True).producers.items():
            if name in producers and state.error:
                causes.append(f"producer {name}: {state.error}")
    return causes
