"""The consumer loop: poll Kafka, decode the messages, write the graph, and only then commit the offsets."""

import gc
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from graphfeed.consumer.batch_writer import BatchWriter, WriteResult
from graphfeed.consumer.partition_buffer import MessageBatch
from graphfeed.consumer.readers import TopicReader
from graphfeed.dlq.flood import RejectRate
from graphfeed.errors import Flood, Stopped
from graphfeed.kafka.cluster import Offsets
from graphfeed.util.tally import Tally

Target = Callable[[], Offsets | None]
"""Returns the offsets at which to stop, or None to keep running."""

_GARBAGE_OBJECTS = 2000
_POLL_SECONDS = 0.02
_IDLE_CHECK_SECONDS = 2.0
_STALL_SECONDS = 1.0
_UNREADY_SECONDS = 10.0


class ConsumerLoop:
    """Polls on the calling thread and writes on others, so it stays in its group however long the graph takes."""

    def __init__(
        self, writer: BatchWriter, reader: TopicReader, tally: Tally, save_progress: bool = True, rewrite: bool = False
    ) -> None:
        self._writer, self._reader, self._tally = writer, reader, tally
        self._save_progress, self._rewrite = save_progress, rewrite
        self._in_flight: dict[Future[WriteResult], MessageBatch] = {}
        self._has_written = False
        self._last_write = time.monotonic()
        self._reject_rate = RejectRate()

    def run(self, target: Target) -> bool:
        """Block until the target is reached and return True, or return False when asked to stop.

        Raises Flood if most records are rejected, and passes on the errors of the reader and the writer threads.
        """
        with self._writer.threads() as pool:
            try:
                while not self._writer.stop.is_set():
                    self._reader.check_topics()
                    has_input = self._poll()
                    self._finish_batches([future for future in self._in_flight if future.done()])
                    self._start_batches(pool, has_input)
                    self._reader.commit_offsets()
                    ends = None if self._in_flight else target()
                    if ends is not None and self._reader.has_reached(ends):
                        return True
                self._finish_batches(list(self._in_flight))
            except Stopped:
                pass
            finally:
                self._tally.ready = False
        return False

    def _poll(self) -> bool:
        """Block for up to 0.1 s on messages or a free writer thread. Returns whether there is input to write."""
        if self._reader.buffer.is_full():
            wait(self._in_flight, 0.1, FIRST_COMPLETED)
            if time.monotonic() - self._last_write > _STALL_SECONDS:
                self._reader.pause()
            return True
        if self._can_start_batch():
            return self._reader.poll(0.002 if self._in_flight else _POLL_SECONDS)
        wait(self._in_flight, _POLL_SECONDS, FIRST_COMPLETED)
        return self._reader.poll(0)

    def _start_batches(self, pool: Executor, has_input: bool) -> None:
        """Hand batches to the writer threads, which decode them and write the graph. Never blocks."""
        while self._can_start_batch():
            idle = not has_input and not self._in_flight
            # An empty batch now and then reveals that the graph was emptied or that a newer mapping took over.
            check_due = idle and self._save_progress and time.monotonic() - self._last_write > _IDLE_CHECK_SECONDS
            batch = self._reader.buffer.take(past_transaction_markers=idle, allow_empty=check_due)
            if batch is None:
                return
            ranges = batch.ranges if self._save_progress else {}
            self._in_flight[pool.submit(self._writer.load, batch.messages, ranges, self._rewrite)] = batch

    def _finish_batches(self, futures: list[Future[WriteResult]]) -> None:
        """Block until the graph has committed each batch, then store its offsets. Raises a writer thread's error."""
        last_reject = None
        for future in futures:
            batch = self._in_flight.pop(future)
            result = future.result()
            self._reader.store_offsets(self._reader.buffer.finish(batch))
            self._tally.counts.update(result.outcome.records, read=result.read, rejected=len(result.rejected))
            self._tally.by_type.update(result.outcome.by_type)
            if self._reject_rate.trips(result.read, result.rejected) and result.rejected:
                last_reject = result.rejected[max(result.rejected)]
            self._last_write = time.monotonic()
            self._has_written |= result.read > 0 or not self._in_flight
            if not self._in_flight and batch.is_small():
                _collect_garbage()
        if last_reject:
            cause = f"stopped, since most records are rejected, such as {last_reject.place}: {last_reject.reason}"
            raise Flood(f"{cause}; fix the cause, then run `graphfeed dlq redrive`")
        self._tally.ready = self._is_ready()

    def _can_start_batch(self) -> bool:
        if len(self._in_flight) >= self._writer.graph.writers:
            return False
        # A small batch means that the graph keeps up, and a second one would only compete for the same locks.
        return self._reader.buffer.is_full() or not any(batch.is_small() for batch in self._in_flight.values())

    def _is_ready(self) -> bool:
        """Having started is not enough, because the first batch may fail as it did in the previous process."""
        if any(time.monotonic() - batch.taken_at > _UNREADY_SECONDS for batch in self._in_flight.values()):
            return False
        return self._has_written or self._reader.is_standby()


def _collect_garbage() -> None:
    """Jobs collect rarely. Collecting between small batches avoids pauses of 70 ms at 1,000 records a second."""
    young, middle, old = gc.get_count()
    if young > _GARBAGE_OBJECTS:
        oldest_due = 1 if middle >= 10 else 0
        gc.collect(2 if old >= 10 else oldest_due)
