"""Buffers the messages that are fetched but not yet written, and cuts them into batches."""

import time
from dataclasses import dataclass, field

from confluent_kafka import Message

from graphfeed import limits
from graphfeed.errors import ServerError
from graphfeed.kafka.cluster import Offsets, Partition, translate
from graphfeed.kafka.scan import is_partition_eof, offset_of
from graphfeed.util.retry import Failures

BATCH_MESSAGES = 2500
_BATCH_BYTES = 4 * limits.MIB
_BATCHES_AHEAD = 3


@dataclass
class MessageBatch:
    messages: list[Message] = field(default_factory=list)
    size: int = 0
    ranges: dict[Partition, tuple[int, int]] = field(default_factory=dict)
    """For each partition: the first offset that the batch covers, and the offset after its last."""
    taken_at: float = field(default_factory=time.monotonic)

    def is_small(self) -> bool:
        return len(self.messages) < 200 and self.size < 256 * 1024


@dataclass
class _Queue:
    start: int
    """Everything before this offset is written, or is in a batch."""
    end: int
    """Everything before this offset is fetched."""
    messages: list[Message] = field(default_factory=list)
    in_flight: MessageBatch | None = None


class PartitionBuffer:
    """A partition is in only one batch at a time, so its messages stay in order while batches run in parallel."""

    def __init__(self) -> None:
        self._queues: dict[Partition, _Queue] = {}
        self._bytes = 0
        self._failures = Failures()

    @property
    def partitions(self) -> list[Partition]:
        return list(self._queues)

    def assign(self, starts: Offsets) -> None:
        for partition, start in starts.items():
            self.revoke(partition)
            self._queues[partition] = _Queue(start, start)

    def revoke(self, partition: Partition) -> None:
        if queue := self._queues.pop(partition, None):
            self._bytes -= sum(map(len, queue.messages))

    def add(self, messages: list[Message]) -> None:
        """Buffer the result of a poll. Raises for an error event that the Kafka client cannot recover from."""
        for message in messages:
            queue = self._queues.get((message.topic(), message.partition()))  # type: ignore[arg-type]
            error, offset = message.error(), message.offset() or 0
            if error is None:
                if queue and offset >= queue.end:
                    queue.messages.append(message)
                    queue.end = offset + 1
                    self._bytes += len(message)
            elif is_partition_eof(message):
                if queue:
                    # The end of a partition lies past its transaction markers, which are never delivered.
                    queue.end = max(queue.end, offset)
            elif isinstance(failure := translate(error), ServerError):
                # The client would retry for ever. This raises Stuck once the error has lasted too long.
                self._failures.add(failure)

    def is_full(self) -> bool:
        count = sum(len(queue.messages) for queue in self._queues.values())
        return count >= _BATCHES_AHEAD * BATCH_MESSAGES or self._bytes >= _BATCHES_AHEAD * _BATCH_BYTES

    def take(self, past_transaction_markers: bool = False, allow_empty: bool = False) -> MessageBatch | None:
        """Return the next batch, if any. Partitions are served round-robin, so a busy one starves no other.

        A partition that has no messages is normally left out. `past_transaction_markers` includes it if it has such
        markers to move past, and `allow_empty` always includes it.
        """
        batch = MessageBatch()
        for partition, queue in list(self._queues.items()):
            moves_on = past_transaction_markers and queue.end > queue.start
            if queue.in_flight or not (queue.messages or allow_empty or moves_on):
                continue
            taken = queue.messages[: BATCH_MESSAGES - len(batch.messages)]
            while len(taken) > 1 and batch.size + sum(map(len, taken)) > _BATCH_BYTES:
                del taken[len(taken) // 2 :]
            del queue.messages[: len(taken)]
            end = offset_of(queue.messages[0]) if queue.messages else queue.end
            batch.messages += taken
            batch.size += sum(map(len, taken))
            batch.ranges[partition] = queue.start, end
            queue.start, queue.in_flight = end, batch
            self._queues[partition] = self._queues.pop(partition)  # Move it to the back of the rotation.
            if queue.messages or len(batch.messages) == BATCH_MESSAGES:
                break
        self._bytes -= batch.size
        return batch if batch.ranges else None

    def finish(self, batch: MessageBatch) -> Offsets:
        """Return the offsets that a written batch has reached, except for partitions revoked since it was taken."""
        reached = {}
        for partition, queue in self._queues.items():
            if queue.in_flight is batch:
                reached[partition], queue.in_flight = queue.start, None
        return reached
