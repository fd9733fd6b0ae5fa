"""Creates the project's topics, and refuses existing ones whose settings would lose records."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaError
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType  # type: ignore[attr-defined]

from graphfeed.errors import GraphfeedError, Outage
from graphfeed.kafka.cluster import MESSAGE_BYTES, TIMEOUT, Cluster, Partition, result_of

_YEAR_MS = 365 * 24 * 3600 * 1000
_FOREVER_MS = 1000 * _YEAR_MS  # The broker adds this to the current time, so the largest 64-bit number would overflow.

_COMPACTED = {"cleanup.policy": "compact", "max.message.bytes": str(MESSAGE_BYTES)}
_RECORDS = _COMPACTED | {"delete.retention.ms": str(_FOREVER_MS), "unclean.leader.election.enable": "false"}
_INTERNAL = _COMPACTED | {"segment.ms": str(3600 * 1000)}


class Topic(NamedTuple):
    name: str
    id: str
    """Changes when a topic is deleted and re-created."""
    partitions: list[Partition]
    message_bytes: int


def state_topic(project: str) -> str:
    return f"{project}._state"


def dead_letter_topic(project: str) -> str:
    return f"{project}._dead-letters"


def ensure(cluster: Cluster, producers: Iterable[str]) -> dict[str, Topic]:
    """Return each producer's topic. Creates those that are missing, and the state and dead-letter topics too."""
    project = cluster.project
    replicas = project.settings.replication or -1
    topics = {producer: project.topic(producer) for producer in producers}
    wanted = {name: NewTopic(name, project.settings.partitions, replicas, config=_RECORDS) for name in topics.values()}
    for name in (state_topic(project.name), dead_letter_topic(project.name)):
        wanted[name] = NewTopic(name, 1, replicas, config=_INTERNAL)
    found = describe(cluster, wanted)
    if missing := [topic for name, topic in wanted.items() if name not in found]:
        for future in cluster.admin.create_topics(missing, request_timeout=TIMEOUT).values():
            result_of(future, ignore=KafkaError.TOPIC_ALREADY_EXISTS)
        found = _wait_for_leaders(cluster, list(wanted))
    return {producer: found[name] for producer, name in topics.items()}


def describe(cluster: Cluster, names: Iterable[str]) -> dict[str, Topic]:
    """Return those of the named topics that exist. Raises if one has settings that would lose records."""
    layouts = cluster.layouts(names)
    if not layouts:
        return {}
    found, resources = {}, [ConfigResource(ResourceType.TOPIC, name) for name in layouts]
    for resource, future in cluster.admin.describe_configs(resources, request_timeout=TIMEOUT).items():
        name, settings = resource.name, {key: entry.value for key, entry in result_of(future).items()}
        _check_settings(name, settings, has_records="._" not in name)
        found[name] = Topic(name, *layouts[name], int(settings["max.message.bytes"]))
    return found


def partitions(cluster: Cluster, producers: Iterable[str]) -> list[Partition]:
    """Return the partitions of the producers' topics, as far as those exist."""
    found = describe(cluster, map(cluster.project.topic, producers))
    return [partition for topic in found.values() for partition in topic.partitions]


def ids(cluster: Cluster, names: list[str]) -> list[str]:
    """Return the id of each named topic, or "" if it does not exist."""
    layouts = cluster.layouts(names)
    return [layouts[name][0] if name in layouts else "" for name in names]


def _wait_for_leaders(cluster: Cluster, names: list[str]) -> dict[str, Topic]:
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        with suppress(Outage):
            found = describe(cluster, names)
            if len(found) == len(names):
                # Only a partition that has a leader can tell its end.
                cluster.ends(partition for topic in found.values() for partition in topic.partitions)
                return found
        time.sleep(0.01)
    raise Outage("Kafka has not finished creating the project's topics")


def _check_settings(name: str, settings: dict[str, str], has_records: bool) -> None:
    policy = settings["cleanup.policy"]
    if "delete" in policy and (settings["retention.ms"], settings["retention.bytes"]) != ("-1", "-1"):
        fault, fix = f"cleanup.policy={policy}, so it drops old records", "cleanup.policy=compact"
    elif has_records and "compact" in policy and int(settings["delete.retention.ms"]) < 50 * _YEAR_MS:
        fault = f"delete.retention.ms={settings['delete.retention.ms']}, so it forgets deletes"
        fix = f"delete.retention.ms={_FOREVER_MS}"
    elif has_records and settings.get("unclean.leader.election.enable") == "true":
        fault, fix = "unclean leader elections, which can lose records", "unclean.leader.election.enable=false"
    else:
        return
    raise GraphfeedError(f"the topic {name} has {fault}; set {fix} on it")
