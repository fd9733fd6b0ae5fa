"""Creates the project's topics, and refuses those that would lose records."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType  # type: ignore[attr-defined]

from graphfeed.errors import GraphfeedError, Outage
from graphfeed.kafka.cluster import MESSAGE_BYTES, TIMEOUT, Cluster, Partition, translate, translating

_YEAR_MS = 365 * 24 * 3600 * 1000
# The broker adds this to the time of day, so the largest 64-bit number would overflow.
_FOR_GOOD = 1000 * _YEAR_MS

_COMPACTED = {"cleanup.policy": "compact", "max.message.bytes": str(MESSAGE_BYTES)}
_RECORDS = _COMPACTED | {"delete.retention.ms": str(_FOR_GOOD), "unclean.leader.election.enable": "false"}
_OWN = _COMPACTED | {"segment.ms": str(3600 * 1000)}


class Topic(NamedTuple):
    name: str
    id: str
    """Changes when a topic is deleted and made again."""
    partitions: list[Partition]
    message_bytes: int


def state_topic(project: str) -> str:
    return f"{project}._state"


def letters_topic(project: str) -> str:
    return f"{project}._dead-letters"


def ensure(cluster: Cluster, producers: Iterable[str]) -> dict[str, Topic]:
    """The producers' topics by producer. Makes what is missing, the state and dead-letter topics too."""
    project = cluster.project
    replicas = project.settings.replication or -1
    topics = {producer: project.topic(producer) for producer in producers}
    wanted = {name: NewTopic(name, project.settings.partitions, replicas, config=_RECORDS) for name in topics.values()}
    own = (state_topic(project.name), letters_topic(project.name))
    wanted |= {name: NewTopic(name, 1, replicas, config=_OWN) for name in own}
    found = describe(cluster, wanted)
    if missing := [topic for name, topic in wanted.items() if name not in found]:
        for future in cluster.admin.create_topics(missing, request_timeout=TIMEOUT).values():
            _unless(KafkaError.TOPIC_ALREADY_EXISTS, future.exception())
        found = _await(cluster, list(wanted))
    return {producer: found[name] for producer, name in topics.items()}


def describe(cluster: Cluster, names: Iterable[str]) -> dict[str, Topic]:
    """Those of the named topics that exist."""
    futures = cluster.admin.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT)
    existing = [
        name for name, future in futures.items() if _unless(KafkaError.UNKNOWN_TOPIC_OR_PART, future.exception())
    ]
    if not existing:
        return {}
    found, resources = {}, [ConfigResource(ResourceType.TOPIC, name) for name in existing]
    for resource, configured in cluster.admin.describe_configs(resources, request_timeout=TIMEOUT).items():
        with translating():
            settings = {key: entry.value for key, entry in configured.result().items()}
        name, described = resource.name, futures[resource.name].result()
        _check(name, settings, holds_records="._" not in name)
        partitions = [(name, partition.id) for partition in described.partitions]
        found[name] = Topic(name, str(described.topic_id), partitions, int(settings["max.message.bytes"]))
    return found


def ids(cluster: Cluster, names: list[str]) -> list[str]:
    """The id of each named topic, or "" if it does not exist."""
    futures = cluster.admin.describe_topics(TopicCollection(names), request_timeout=TIMEOUT)
    found = []
    for name in names:
        exists = _unless(KafkaError.UNKNOWN_TOPIC_OR_PART, futures[name].exception())
        found.append(str(futures[name].result().topic_id) if exists else "")
    return found


def _await(cluster: Cluster, names: list[str]) -> dict[str, Topic]:
    """A new topic takes a moment to get its leaders."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            found = describe(cluster, names)
            if len(found) == len(names):
                cluster.ends(partition for topic in found.values() for partition in topic.partitions)
                return found
        except Outage:
            pass
        if time.monotonic() > deadline:
            raise Outage("Kafka has not finished making the project's topics")
        time.sleep(0.01)


def _unless(expected: int, exception: BaseException | None) -> bool:
    """True without an error, False for the expected one. Raises any other."""
    if isinstance(exception, KafkaException) and exception.args[0].code() != expected:
        raise translate(exception.args[0])
    return exception is None


def _check(name: str, settings: dict[str, str], holds_records: bool) -> None:
    policy = settings["cleanup.policy"]
    if "delete" in policy and (settings["retention.ms"], settings["retention.bytes"]) != ("-1", "-1"):
        fault, cure = f"cleanup.policy={policy}, so it drops old records", "cleanup.policy=compact"
    elif holds_records and "compact" in policy and int(settings["delete.retention.ms"]) < 50 * _YEAR_MS:
        fault = f"delete.retention.ms={settings['delete.retention.ms']}, so it forgets deletes"
        cure = f"delete.retention.ms={_FOR_GOOD}"
    elif holds_records and settings.get("unclean.leader.election.enable") == "true":
        fault, cure = "unclean leader elections, which can lose records", "unclean.leader.election.enable=false"
    else:
        return
    raise GraphfeedError(f"the topic {name} has {fault}; set {cure} on it")
