"""The last error of each producer and consumer, kept in the state topic for `status`."""

import time

import msgspec

from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Cluster
from graphfeed.kafka.scan import table
from graphfeed.kafka.write import writable, write

_PREFIX = "error/"


class JobError(msgspec.Struct):
    text: str
    time: float = msgspec.field(default_factory=time.time)


def store_error(cluster: Cluster, kind: str, name: str, text: str | None) -> None:
    """None clears the job's error."""
    topic = topics.state_topic(cluster.project.name)
    if text is not None:
        topics.ensure(cluster, [])
    elif cluster.layout(topic) is None:
        return
    value = None if text is None else msgspec.json.encode(JobError(writable(text)))
    write(cluster, topic, [(f"{_PREFIX}{kind}/{name}", value)])


def read_errors(cluster: Cluster) -> dict[tuple[str, str], JobError]:
    """By the job's kind and name. The state topic must exist."""
    end = cluster.ends([(topics.state_topic(cluster.project.name), 0)])
    errors = {}
    for key, value in table(cluster, end, _PREFIX).items():
        _, kind, name = key.split("/")
        errors[kind, name] = msgspec.json.decode(value, type=JobError)
    return errors
