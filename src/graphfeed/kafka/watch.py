"""Notices that a topic was deleted, or deleted and made again, while it is being read."""

import time
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection

from graphfeed.errors import Outage
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import TIMEOUT, Cluster

_CHECK_SECONDS = 1.0


class TopicWatch:
    """A client carries on at its old offsets in a new topic of the same name, and so can skip messages unnoticed."""

    def __init__(self, cluster: Cluster, names: list[str]) -> None:
        self._cluster = cluster
        self._ids = dict(zip(names, topics.ids(cluster, names), strict=True))
        self._asked: dict[str, Future[Any]] = {}
        self._due = time.monotonic() + _CHECK_SECONDS

    def check(self) -> None:
        """Raises Outage once a topic is gone or has another id. It asks Kafka now and then, and never waits."""
        if time.monotonic() < self._due or not all(answer.done() for answer in self._asked.values()):
            return
        answers, self._asked = self._asked, {}
        for name, answer in answers.items():
            if self._is_lost(name, answer):
                raise Outage(f"the topic {name} was deleted while it was being read")
        if answers:
            self._due = time.monotonic() + _CHECK_SECONDS
        else:
            names = TopicCollection(list(self._ids))
            self._asked = self._cluster.admin.describe_topics(names, request_timeout=TIMEOUT)

    def _is_lost(self, name: str, answer: Future[Any]) -> bool:
        try:
            return str(answer.result().topic_id) != self._ids[name]
        except KafkaException as exception:
            return bool(exception.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART)
