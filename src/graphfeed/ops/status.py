"""How a project's producers and consumers stand. It creates nothing and fences nobody."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.consumer_state import rebuilding
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster, Offsets, Partition
from graphfeed.kafka.job_errors import JobError, read_errors
from graphfeed.kafka.scan import scan
from graphfeed.kafka.state import ProducerState, read_state
from graphfeed.ops.dead_letters import open_letters
from graphfeed.util.epoch import iso_millis

_COUNTED = 500
"""So many offsets of each partition are read, to tell records from transaction markers."""
_OUTDATED_SECONDS = 120
"""A worker that is still failing stores its error more often than this."""


@dataclass
class ProducerStatus:
    name: str
    cursor: Any
    last_poll: str | None
    last_error: str | None
    dead_letters: int


@dataclass
class ConsumerStatus:
    name: str
    members: int
    dead_letters: int
    lag: int = 0
    """The messages that are not in the graph yet."""
    behind_seconds: float = 0
    """How long the oldest of them has waited."""
    newest_loaded: str | None = None
    """When the newest message in the graph was sent."""
    replay_due: bool | None = None
    rebuilding: bool | None = None
    error: str | None = None
    """Why the graph could not be asked. The lag is then that of the group's offsets."""
    last_error: str | None = None
    """Why a worker has failed or is stuck."""
    problems: list[str] = field(default_factory=list)
    """Why the graph differs from the project or the source."""


@dataclass
class Status:
    project: str
    time: str
    producers: list[ProducerStatus]
    consumers: list[ConsumerStatus]


def status(cluster: Cluster, producers: list[str], consumers: list[str]) -> Status:
    project = cluster.project
    started = topics.describe(cluster, [topics.state_topic(project.name)])
    states = read_state(cluster).producers if started else {}
    errors = read_errors(cluster) if started else {}
    letters = Counter((each.side, each.name) for each in open_letters(cluster, producers, consumers).values())
    result = Status(project.name, iso_millis(time.time() * 1e6), [], [])
    for name in producers:
        state = states.get(name, ProducerState())
        result.producers.append(_producer(name, state, letters["producer", name], errors.get(("producer", name))))
    for name in consumers:
        result.consumers.append(_consumer(cluster, name, letters["consumer", name], errors.get(("consumer", name))))
    return result


def _producer(name: str, state: ProducerState, letters: int, failure: JobError | None) -> ProducerStatus:
    polled = None if state.polled_at is None else iso_millis(state.polled_at * 1e6)
    errors = dict.fromkeys(filter(None, [failure.text if failure else None, state.error]))
    return ProducerStatus(name, (state.position or {}).get("cursor"), polled, "; ".join(errors) or None, letters)


def _consumer(cluster: Cluster, name: str, letters: int, failure: JobError | None) -> ConsumerStatus:
    project = cluster.project
    layout = ProjectMappings(project, name).layout
    found = topics.describe(cluster, map(project.topic, project.consumer(name).map)).values()
    partitions = [partition for topic in found for partition in topic.partitions]
    result = ConsumerStatus(name, cluster.members(layout.group), letters)
    loaded = committed = cluster.committed(layout.group, partitions)
    try:
        with closing(registry.connect(project, name, layout)) as graph:
            progress, result.replay_due = graph.progress(), graph.replay_due()
            result.problems = graph.problems()
    except GraphfeedError as error:
        result.error = str(error)
    else:
        loaded = {partition: each.offset for partition, each in progress.items()}
        sequence = max((each.sequence for each in progress.values()), default=0)
        result.newest_loaded, result.rebuilding = (
            iso_millis(sequence) if sequence else None,
            rebuilding(progress, committed),
        )
    result.lag, result.behind_seconds = _waiting(cluster, partitions, loaded)
    if failure:
        # The worker that failed may never come back to clear its error, while others have taken over its work.
        taken_over = result.members and not result.lag and time.time() - failure.time > _OUTDATED_SECONDS
        result.last_error = None if taken_over else failure.text
    return result


def _waiting(cluster: Cluster, partitions: list[Partition], loaded: Offsets) -> tuple[int, float]:
    """How many messages wait, and for how long. A short lag is exact, and a long one counts offsets."""
    firsts, ends = cluster.beginnings(partitions), cluster.ends(partitions)
    # An offset past the end is that of an earlier topic of the same name.
    starts = {each: max(firsts[each], at if (at := loaded.get(each, 0)) <= ends[each] else 0) for each in partitions}
    counted = {each: min(end, starts[each] + _COUNTED) for each, end in ends.items()}
    lag, now = sum(ends.values()) - sum(counted.values()), time.time()
    oldest = now
    for messages in scan(cluster, starts, counted):
        lag += len(messages)
        oldest = min(oldest, *(message.timestamp()[1] / 1000 for message in messages))
    return lag, round(now - oldest, 3)
