"""Where a consumer's messages come from: its share of a group, or a reading of its own for a replay."""

import time
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.consumer.partition_buffer import BATCH_MESSAGES, PartitionBuffer
from graphfeed.errors import GraphfeedError, Outage
from graphfeed.kafka import topics
from graphfeed.kafka.cluster import Offsets, Partition, translating
from graphfeed.kafka.scan import assign, positions

_COMMIT_SECONDS = 0.1
_CHECK_SECONDS = 3


class TopicReader:
    """Reads partitions from given offsets, and commits nothing."""

    def __init__(self, loader: BatchWriter, starts: Offsets, group: str | None = None, lasting: bool = False) -> None:
        self.backlog = PartitionBuffer()
        self.loaded: Offsets = dict(starts)
        """How far each partition is known to be loaded."""
        self._cluster = loader.cluster
        self._topic_ids, self._checked_at = loader.topic_ids, time.monotonic()
        self._kafka = loader.cluster.consumer(group, lasting)
        self._paused = False
        if group is None:
            self.backlog.assign(starts)
            assign(self._cluster, self._kafka, starts)

    def fetch(self, timeout: float) -> bool:
        """Add what has arrived to the backlog, waiting at most `timeout` for the first of it."""
        with translating():
            if self._paused and not self.backlog.is_full():
                self._paused = False
                self._kafka.resume(self._kafka.assignment())
            first = self._kafka.poll(timeout)
            if first is not None:
                self.backlog.add([first])
                self.backlog.add(self._kafka.consume(BATCH_MESSAGES, 0))
        return first is not None

    def check_topics(self) -> None:
        """Raises if a topic was deleted, since its offsets could never be reached. It asks Kafka now and then."""
        if time.monotonic() - self._checked_at > _CHECK_SECONDS:
            with suppress(Outage):
                if topics.ids(self._cluster, list(self._topic_ids)) != list(self._topic_ids.values()):
                    fix = "run `graphfeed run --once` to fill it from the source, then start this again"
                    raise GraphfeedError(f"a topic was deleted while it was being read; {fix}")
            self._checked_at = time.monotonic()

    def is_spare(self) -> bool:
        """Whether the group has given all its partitions to other members."""
        return False

    def stay(self) -> None:
        """Stay in the group while the graph stalls. Pausing drops what was prefetched, so it is not done sooner."""
        with translating():
            self._paused = True
            self._kafka.pause(self._kafka.assignment())
        self.fetch(0)

    def commit(self, offsets: Offsets) -> None:
        """The graph holds all that lies before `offsets`."""
        self.loaded |= offsets

    def report(self) -> None:
        """Tell the group what was committed, if that is due. It blocks, so it is best done while a batch is written."""

    def refresh(self) -> None:
        """Learn how far others have loaded."""

    def close(self) -> None:
        self._kafka.close()


class GroupReader(TopicReader):
    """A member of the consumer's group. It starts from the graph's progress, whatever the group's offsets say."""

    def __init__(self, loader: BatchWriter, starts: Offsets, lasting: bool) -> None:
        super().__init__(loader, starts, loader.group, lasting)
        self._graph = loader.graph
        self._uncommitted: Offsets = {}
        self._committed_at = 0.0
        self._joined = False
        names = sorted({topic for topic, _ in starts})
        self._kafka.subscribe(names, on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._lost)

    def check_topics(self) -> None:
        """A member starts again on the new topic, which `TopicWatch` sees to."""

    def is_spare(self) -> bool:
        return self._joined and not self.backlog.partitions

    def commit(self, offsets: Offsets) -> None:
        super().commit(offsets)
        self._uncommitted |= offsets

    def report(self) -> None:
        if time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self._flush()

    def refresh(self) -> None:
        # An older figure is safe, since the graph refuses what it holds. A graph that has gone back must say so.
        with suppress(GraphfeedError):
            for partition, progress in self._graph.progress().items():
                self.loaded[partition] = max(progress.offset, self.loaded.get(partition, 0))

    def close(self) -> None:
        self._flush()
        super().close()

    def _flush(self) -> None:
        """A commit fails whenever the group is rebalancing. The offsets are kept for the next one."""
        if self._uncommitted:
            offsets = [TopicPartition(*partition, offset) for partition, offset in self._uncommitted.items()]
            with suppress(KafkaException):
                for done in self._kafka.commit(offsets=offsets, asynchronous=False):
                    if done.error is None:
                        del self._uncommitted[done.topic, done.partition]
            self._committed_at = time.monotonic()

    def _assigned(self, _: Any, partitions: list[TopicPartition]) -> None:
        self._joined = True
        if partitions:
            self.refresh()
        starts = {partition: self.loaded.get(partition, 0) for partition in _named(partitions)}
        self.backlog.assign(starts)
        self._uncommitted |= starts
        self._kafka.incremental_assign(positions(self._cluster, starts))
        # A pause outlives a reassignment.
        self._kafka.resume(partitions)

    def _revoked(self, kafka: Any, partitions: list[TopicPartition]) -> None:
        self._flush()
        self._lost(kafka, partitions)

    def _lost(self, _: Any, partitions: list[TopicPartition]) -> None:
        self.backlog.revoke(_named(partitions))
        for partition in _named(partitions):
            self._uncommitted.pop(partition, None)


def _named(partitions: list[TopicPartition]) -> list[Partition]:
    return [(each.topic, each.partition) for each in partitions]
