"""The last error of each producer and consumer, kept in the state topic for `status`."""

import time

import msgspec

from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.scan import latest_values
from graphfeed.kafka.write import truncate, write


class JobError(msgspec.Struct):
    text: str
    time: float = msgspec.field(default_factory=time.time)


def store_error(cluster: Cluster, kind: str, name: str, text: str | None) -> None:
    """Store a job's error, or clear it with None. Clearing creates no topic."""
    topic, key = topics.state_topic(cluster.project.name), f"error/{kind}/{name}"
    if text is not None:
        topics.ensure(cluster, [])
        write(cluster, topic, [(key, msgspec.json.encode(JobError(truncate(text))))])
    elif cluster.layout(topic):
        write(cluster, topic, [(key, None)])


def read_errors(cluster: Cluster) -> dict[tuple[str, ...], JobError]:
    """Return the errors by the job's kind and name. The state topic must exist."""
    values = latest_values(cluster, cluster.ends([(topics.state_topic(cluster.project.name), 0)]), "error/")
    return {tuple(key.split("/")[1:]): msgspec.json.decode(value, type=JobError) for key, value in values.items()}
