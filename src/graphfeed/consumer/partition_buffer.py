"""Messages that are fetched and not yet loaded, and how they are cut into batches."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from confluent_kafka import Message

from graphfeed import limits
from graphfeed.errors import ServerError
from graphfeed.kafka.cluster import Offsets, Partition, translate
from graphfeed.kafka.scan import ended, offset_of
from graphfeed.util.retry import Failures

BATCH_MESSAGES = 2500
_BATCH_BYTES = 4 * limits.MIB
_BATCHES_AHEAD = 3


@dataclass(eq=False)
class _Queue:
    start: int
    """Everything before this offset is loaded, or in a batch."""
    end: int = 0
    """Everything before this offset is fetched."""
    messages: list[Message] = field(default_factory=list)
    busy: bool = False


@dataclass
class MessageBatch:
    runs: list[list[Message]] = field(default_factory=list)
    spans: dict[Partition, tuple[int, int]] = field(default_factory=dict)
    queues: dict[Partition, _Queue] = field(default_factory=dict)


class PartitionBuffer:
    """A partition is in one batch at a time, so its messages are loaded in order while batches run side by side."""

    def __init__(self) -> None:
        self._queues: dict[Partition, _Queue] = {}
        self._bytes = 0
        self._failures = Failures()

    @property
    def partitions(self) -> list[Partition]:
        return list(self._queues)

    def assign(self, starts: Offsets) -> None:
        self.revoke(starts)
        self._queues |= {partition: _Queue(start, start) for partition, start in starts.items()}

    def revoke(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            if queue := self._queues.pop(partition, None):
                self._bytes -= sum(map(len, queue.messages))

    def add(self, messages: list[Message]) -> None:
        queues = self._queues
        for message in messages:
            queue = queues.get((message.topic(), message.partition()))  # type: ignore[arg-type]
            if (error := message.error()) is not None:
                if not ended(message):
                    # The client tries again by itself, and would do so for ever.
                    if isinstance(failure := translate(error), ServerError):
                        self._failures.add(failure)
                elif queue:
                    # The end of a partition lies past its transaction markers, which are never delivered.
                    queue.end = max(queue.end, offset_of(message))
            elif queue and (offset := message.offset() or 0) >= queue.end:
                queue.messages.append(message)
                queue.end = offset + 1
                self._bytes += len(message)

    def is_full(self) -> bool:
        count = sum(len(queue.messages) for queue in self._queues.values())
        return count >= _BATCHES_AHEAD * BATCH_MESSAGES or self._bytes >= _BATCHES_AHEAD * _BATCH_BYTES

    def take(self, markers: bool = False, everything: bool = False) -> MessageBatch | None:
        """The next batch. Partitions take turns, so a backfill holds up no quiet one.

        With `markers`, one that only moves past transaction markers will do, and with `everything` an empty one.
        """
        batch, room, size = MessageBatch(), BATCH_MESSAGES, 0
        for partition, queue in list(self._queues.items()):
            if queue.busy or not (queue.messages or everything or (markers and queue.end > queue.start)):
                continue
            run = queue.messages[:room]
            while len(run) > 1 and size + sum(map(len, run)) > _BATCH_BYTES:
                del run[len(run) // 2 :]
            del queue.messages[: len(run)]
            end = offset_of(queue.messages[0]) if queue.messages else queue.end
            batch.runs.append(run)
            batch.spans[partition], batch.queues[partition] = (queue.start, end), queue
            queue.start, queue.busy = end, True
            self._queues[partition] = self._queues.pop(partition)
            room, size = room - len(run), size + sum(map(len, run))
            if queue.messages or not room:
                break
        self._bytes -= size
        return batch if batch.spans else None

    def finish(self, batch: MessageBatch) -> Offsets:
        """The offsets that the loaded batch has reached, for the partitions held ever since it was read."""
        for queue in batch.queues.values():
            queue.busy = False
        held = [partition for partition, queue in batch.queues.items() if self._queues.get(partition) is queue]
        return {partition: batch.spans[partition][1] for partition in held}
