"""The consumer loop's side of Kafka: polling, rebalances and offset commits."""

import time
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaException, TopicPartition

from graphfeed.consumer.batch_writer import BatchWriter
from graphfeed.consumer.partition_buffer import BATCH_MESSAGES, PartitionBuffer
from graphfeed.errors import GraphfeedError, Outage
from graphfeed.kafka.cluster import Offsets, translating
from graphfeed.kafka.scan import assign, start_positions

_COMMIT_SECONDS = 0.1
_REFRESH_SECONDS = 0.2
_CHECK_SECONDS = 3


class TopicReader:
    """Reads from `starts`, whatever the group's offsets say. Only the thread that runs the loop may use it.

    With `join`, it reads its share of the consumer group. Without, it reads all partitions and commits nothing.
    """

    def __init__(self, writer: BatchWriter, starts: Offsets, join: bool = False, long_poll: bool = False) -> None:
        self.buffer = PartitionBuffer()
        self._writer = writer
        self._loaded = dict(starts)
        self._uncommitted: Offsets = {}
        self._checked_at = self._refreshed_at = time.monotonic()
        self._committed_at = 0.0
        self._in_group, self._was_assigned, self._paused = join, False, False
        self._kafka = writer.cluster.consumer(writer.group if join else None, long_poll)
        if join:
            names = sorted({topic for topic, _ in starts})
            self._kafka.subscribe(names, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost)
        else:
            self.buffer.assign(starts)
            assign(writer.cluster, self._kafka, starts)

    def poll(self, timeout: float) -> bool:
        """Buffer what has arrived, and return whether anything has. Blocks for up to `timeout`. May raise Outage."""
        with translating():
            if self._paused and not self.buffer.is_full():
                self._paused = False
                self._kafka.resume(self._kafka.assignment())
            first = self._kafka.poll(timeout)
            if first is not None:
                self.buffer.add([first, *self._kafka.consume(BATCH_MESSAGES, 0)])
        return first is not None

    def pause(self) -> None:
        """Poll without fetching, to stay in the group. This drops prefetched messages, so it is for stalls only."""
        with translating():
            self._paused = True
            self._kafka.pause(self._kafka.assignment())
        self.poll(0)

    def check_topics(self) -> None:
        """Raise if a topic was deleted, since its end is then unreachable. In a group, `TopicWatch` handles that."""
        if not self._in_group and time.monotonic() - self._checked_at > _CHECK_SECONDS:
            with suppress(Outage):
                if self._writer.topics_changed():
                    fix = "run `graphfeed run --once` to fill it from the source, then start this again"
                    raise GraphfeedError(f"a topic was deleted while it was being read; {fix}")
            self._checked_at = time.monotonic()

    def store_offsets(self, offsets: Offsets) -> None:
        """Note that everything before `offsets` is in the graph. Never blocks."""
        self._loaded |= offsets
        if self._in_group:
            self._uncommitted |= offsets

    def commit_offsets(self, force: bool = False) -> None:
        """Commit the stored offsets if that is due. It blocks. A commit fails in a rebalance, and is retried later."""
        if self._uncommitted and (force or time.monotonic() - self._committed_at > _COMMIT_SECONDS):
            offsets = [TopicPartition(*partition, offset) for partition, offset in self._uncommitted.items()]
            with suppress(KafkaException):
                for result in self._kafka.commit(offsets=offsets, asynchronous=False):
                    if result.error is None:
                        del self._uncommitted[result.topic, result.partition]
            self._committed_at = time.monotonic()

    def has_reached(self, target: Offsets) -> bool:
        """May block on the graph, to learn how far the other members have loaded their partitions."""
        unfinished = {partition for partition, end in target.items() if self._loaded.get(partition, 0) < end}
        if unfinished.difference(self.buffer.partitions) and time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._refreshed_at = time.monotonic()
            self._read_progress()
        return all(self._loaded.get(partition, 0) >= target[partition] for partition in unfinished)

    def is_standby(self) -> bool:
        """Whether the group has assigned all partitions to other members."""
        return self._was_assigned and not self.buffer.partitions

    def close(self) -> None:
        self.commit_offsets(force=True)
        self._kafka.close()

    def _read_progress(self) -> None:
        # A stale offset is safe, because the graph ignores messages that it already has. Offsets are never lowered,
        # so that a graph which was emptied or restored raises Behind on the next write.
        with suppress(GraphfeedError):
            for partition, progress in self._writer.graph.progress().items():
                self._loaded[partition] = max(progress.offset, self._loaded.get(partition, 0))

    def _on_assign(self, _: Any, partitions: list[TopicPartition]) -> None:
        self._was_assigned = True
        if partitions:
            self._read_progress()
        assigned = [(each.topic, each.partition) for each in partitions]
        starts = {partition: self._loaded.get(partition, 0) for partition in assigned}
        self.buffer.assign(starts)
        self._uncommitted |= starts
        self._kafka.incremental_assign(start_positions(self._writer.cluster, starts))
        self._kafka.resume(partitions)  # A partition that was paused during an earlier assignment still is.

    def _on_revoke(self, kafka: Any, partitions: list[TopicPartition]) -> None:
        self.commit_offsets(force=True)
        self._on_lost(kafka, partitions)

    def _on_lost(self, _: Any, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self.buffer.revoke((each.topic, each.partition))
            self._uncommitted.pop((each.topic, each.partition), None)
