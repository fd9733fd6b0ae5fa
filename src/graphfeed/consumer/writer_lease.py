"""A lease, kept in Kafka, that limits a graph without conditional writes to one writing process."""

import threading
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import OFFSET_END, KafkaException, TopicPartition

from graphfeed.errors import Fenced, Outage, Stopped
from graphfeed.kafka.cluster import SESSION_MS, Cluster
from graphfeed.kafka.topics import state_topic

_POLL_SECONDS = 0.1
_REBALANCE_SECONDS = 3


class WriterLease:
    """All writers join one group on the state topic. Its only partition is the lease, and stays with the first."""

    def __init__(self, cluster: Cluster, group: str, stop: threading.Event) -> None:
        self._cluster, self._group, self._stop = cluster, f"{group}._writer", stop
        self._acquired, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._poll, name="writer lease", daemon=True)
        session = float(cluster.project.settings.kafka.get("session.timeout.ms", SESSION_MS)) / 1000
        self._timeout = session + _REBALANCE_SECONDS

    def acquire(self) -> None:
        """Block for as long as Kafka takes to notice a dead writer. Raises Fenced if a live one has the lease."""
        if self._thread.ident is None:
            self._thread.start()
        for _ in range(int(self._timeout / _POLL_SECONDS)):
            if self._acquired.wait(_POLL_SECONDS):
                return
            if self._stop.is_set():
                raise Stopped
        if self._cluster.members(self._group) < 2:
            raise Outage("Kafka has not yet given this process the writer lease")
        fix = "stop the consumer, replay or redrive that is running, then start this again"
        raise Fenced(f"Curiosity takes one writer, and another process is writing; {fix}")

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def _poll(self) -> None:
        topic = state_topic(self._cluster.project.name)
        try:
            with closing(self._cluster.consumer(self._group)) as kafka:
                kafka.subscribe([topic], on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_revoke)
                while not self._closed.is_set():
                    with suppress(KafkaException):
                        kafka.poll(_POLL_SECONDS)
        finally:
            self._acquired.clear()

    def _on_assign(self, kafka: Any, partitions: list[TopicPartition]) -> None:
        ends = [TopicPartition(each.topic, each.partition, OFFSET_END) for each in partitions]
        kafka.incremental_assign(ends)
        kafka.pause(ends)
        if any(each.partition == 0 for each in partitions):
            self._acquired.set()

    def _on_revoke(self, _: Any, partitions: list[TopicPartition]) -> None:
        if any(each.partition == 0 for each in partitions):
            self._acquired.clear()
