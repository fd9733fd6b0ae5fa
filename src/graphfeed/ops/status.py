"""Reports the state of a project's producers and consumers. It only reads, so it creates and fences nothing."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from graphfeed.embedding.missing import missing_vectors, refusals
from graphfeed.errors import GraphfeedError
from graphfeed.graph.backends import registry
from graphfeed.graph.mapping.compiler import ProjectMappings
from graphfeed.graph.model.progress import rebuilding
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster, Offsets, Partition
from graphfeed.kafka.job_errors import JobError, read_errors
from graphfeed.kafka.scan import scan
from graphfeed.kafka.state import ProducerState, read_state
from graphfeed.ops.dead_letters import open_dead_letters
from graphfeed.util.epoch import iso_millis

_SCANNED_OFFSETS = 500
"""How many offsets of each partition are read, to tell records from transaction markers."""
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
    """Why the graph could not be read. The lag is then measured from the group's offsets."""
    last_error: str | None = None
    """Why a worker has failed or is stuck."""
    problems: list[str] = field(default_factory=list)
    """Why the graph differs from the project or the source."""
    missing_vectors: int | None = None
    """How many chunks have no vector from the project's model. None if no mapping has `embed`."""


@dataclass
class Status:
    project: str
    time: str
    producers: list[ProducerStatus]
    consumers: list[ConsumerStatus]


def status(cluster: Cluster, producers: list[str], consumers: list[str]) -> Status:
    has_run = topics.describe(cluster, [topics.state_topic(cluster.project.name)])
    states = read_state(cluster).producers if has_run else {}
    errors = read_errors(cluster) if has_run else {}
    counts = Counter((each.side, each.name) for each in open_dead_letters(cluster, producers, consumers).values())
    result = Status(cluster.project.name, iso_millis(time.time() * 1e6), [], [])
    for name in producers:
        state = states.get(name, ProducerState())
        result.producers.append(_producer(name, state, counts["producer", name], errors.get(("producer", name))))
    for name in consumers:
        consumer = _consumer(cluster, name, counts["consumer", name], errors.get(("consumer", name)))
        if consumer.missing_vectors and (failure := errors.get(("embedder", name))):
            consumer.last_error = consumer.last_error or failure.text
        result.consumers.append(consumer)
    return result


def _producer(name: str, state: ProducerState, dead_letters: int, failure: JobError | None) -> ProducerStatus:
    last_poll = None if state.polled_at is None else iso_millis(state.polled_at * 1e6)
    errors = [failure.text if failure else None, state.error]
    last_error = "; ".join(dict.fromkeys(error for error in errors if error)) or None
    return ProducerStatus(name, (state.position or {}).get("cursor"), last_poll, last_error, dead_letters)


def _consumer(cluster: Cluster, name: str, dead_letters: int, failure: JobError | None) -> ConsumerStatus:
    layout = ProjectMappings(cluster.project, name).layout
    partitions = topics.partitions(cluster, cluster.project.consumer(name).map)
    result = ConsumerStatus(name, cluster.members(layout.group), dead_letters)
    loaded = committed = cluster.committed(layout.group, partitions)
    try:
        with closing(registry.connect(cluster.project, name, layout)) as graph:
            progress, states = graph.progress(), graph.consumer_states()
        result.replay_due = layout.group in states and states[layout.group].replay_due(layout)
        result.problems = registry.problems(cluster.project, name, layout, states)
        if layout.chunks:
            missing = missing_vectors(cluster.project, layout)
            result.missing_vectors = sum(missing)
            result.problems += refusals(missing)
    except GraphfeedError as error:
        result.error = str(error)
    else:
        loaded = {partition: each.offset for partition, each in progress.items()}
        sequence = max((each.sequence for each in progress.values()), default=0)
        result.newest_loaded = iso_millis(sequence) if sequence else None
        result.rebuilding = rebuilding(progress, committed)
    result.lag, result.behind_seconds = _lag(cluster, partitions, loaded)
    if failure:
        # The worker that failed may never come back to clear its error, while others have taken over its work.
        taken_over = result.members and not result.lag and time.time() - failure.time > _OUTDATED_SECONDS
        result.last_error = None if taken_over else failure.text
    return result


def _lag(cluster: Cluster, partitions: list[Partition], loaded: Offsets) -> tuple[int, float]:
    """Return how many messages are waiting, and for how long. A short lag is exact, and a long one counts offsets."""
    starts, ends = cluster.beginnings(partitions), cluster.ends(partitions)
    for partition in partitions:
        # An offset past the end belongs to an earlier topic of the same name.
        if starts[partition] < loaded.get(partition, 0) <= ends[partition]:
            starts[partition] = loaded[partition]
    scanned = {each: min(end, starts[each] + _SCANNED_OFFSETS) for each, end in ends.items()}
    lag = sum(ends.values()) - sum(scanned.values())
    oldest = now = time.time()
    for messages in scan(cluster, starts, scanned):
        lag += len(messages)
        oldest = min(oldest, *(message.timestamp()[1] / 1000 for message in messages))
    return lag, round(now - oldest, 3)
