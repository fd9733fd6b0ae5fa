"""The consumer loop: write the graph, then commit the offsets."""

import gc
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait

from graphfeed.consumer.batch_writer import BatchWriter, Loaded
from graphfeed.consumer.partition_buffer import MessageBatch
from graphfeed.consumer.readers import TopicReader
from graphfeed.dlq.flood import FloodGauge
from graphfeed.errors import Flood, Stopped
from graphfeed.kafka.cluster import Offsets, Partition
from graphfeed.util.tally import Tally

_SMALL_MESSAGES = 200
_SMALL_BYTES = 256 * 1024
_GARBAGE_OBJECTS = 2000
_POLL_SECONDS = 0.02
_REFRESH_SECONDS = 0.2
_CHECK_SECONDS = 2.0
_STALL_SECONDS = 1.0
_UNREADY_SECONDS = 10.0


class ConsumerLoop:
    """Batches are written by threads, so that this one keeps polling however long the graph takes."""

    def __init__(
        self, loader: BatchWriter, feed: TopicReader, tally: Tally, *, progress: bool = True, rewrite: bool = False
    ) -> None:
        self._loader, self._feed, self._tally = loader, feed, tally
        self._progress, self._rewrite = progress, rewrite
        self._writing: dict[Future[Loaded], MessageBatch] = {}
        self._submitted: dict[Future[Loaded], float] = {}
        self._has_loaded = False
        self._gauge = FloodGauge()
        self._moved = time.monotonic()
        self._refresh_at = self._moved + _REFRESH_SECONDS

    def run(self, goal: Callable[[], Offsets | None]) -> bool:
        """Load until `goal` gives offsets and they are reached. Returns False if asked to stop before that."""
        loader = self._loader
        with loader.writers() as writers:
            try:
                while not loader.stop.is_set():
                    self._feed.check_topics()
                    arrived = self._fetch()
                    self._finish([future for future in self._writing if future.done()])
                    while self._has_room() and (batch := self._next(arrived)):
                        spans = batch.spans if self._progress else {}
                        future = writers.submit(loader.load, batch.runs, spans, self._rewrite)
                        self._writing[future], self._submitted[future] = batch, time.monotonic()
                    self._feed.report()
                    if not self._writing and self._reached(goal()):
                        return True
                self._finish(list(self._writing))
            except Stopped:
                pass
            finally:
                self._tally.ready = False
        return False

    def _finish(self, written: list[Future[Loaded]]) -> None:
        flood = None
        for future in written:
            batch = self._writing.pop(future)
            del self._submitted[future]
            loaded = future.result()  # The graph has committed,
            self._feed.commit(self._feed.backlog.finish(batch))  # so the offsets may follow.
            flood = self._count(loaded) or flood
            self._has_loaded |= loaded.messages > 0 or not self._writing
            if not self._writing and _is_small(batch):
                _collect_garbage()
        if flood:
            raise flood
        self._tally.ready = self._is_ready()

    def _is_ready(self) -> bool:
        """A start alone proves nothing, since the first batch may fail as it did in the previous process."""
        if self._submitted and time.monotonic() - min(self._submitted.values()) > _UNREADY_SECONDS:
            return False
        return self._has_loaded or self._feed.is_spare()

    def _has_room(self) -> bool:
        """A small batch means that the graph keeps up. A second beside it would only collide with it."""
        if len(self._writing) >= self._loader.graph.writers:
            return False
        return self._feed.backlog.is_full() or not any(map(_is_small, self._writing.values()))

    def _fetch(self) -> bool:
        """Waits for whatever lets the next batch start: messages, or else a writer."""
        if not self._feed.backlog.is_full():
            if self._has_room():
                return self._feed.fetch(0.002 if self._writing else _POLL_SECONDS)
            wait(self._writing, _POLL_SECONDS, FIRST_COMPLETED)
            return self._feed.fetch(0)
        wait(self._writing, 0.1, FIRST_COMPLETED)
        if time.monotonic() - self._moved > _STALL_SECONDS:
            self._feed.stay()
        return True

    def _next(self, arrived: bool) -> MessageBatch | None:
        """When idle, an empty batch now and then shows whether the graph was emptied or the mapping replaced."""
        idle = not (arrived or self._writing)
        due = idle and self._progress and time.monotonic() - self._moved > _CHECK_SECONDS
        return self._feed.backlog.take(markers=idle, everything=due)

    def _reached(self, goal: Offsets | None) -> bool:
        if goal is None:
            return False
        if self._short_of(goal).difference(self._feed.backlog.partitions) and time.monotonic() > self._refresh_at:
            self._refresh_at = time.monotonic() + _REFRESH_SECONDS
            self._feed.refresh()
        return not self._short_of(goal)

    def _short_of(self, goal: Offsets) -> set[Partition]:
        return {partition for partition, end in goal.items() if self._feed.loaded.get(partition, 0) < end}

    def _count(self, loaded: Loaded) -> Flood | None:
        self._moved = time.monotonic()
        loaded.count_in(self._tally)
        if self._gauge.trips(loaded.messages, loaded.rejected) and loaded.rejected:
            last = loaded.rejected[max(loaded.rejected)]
            cure = "mend the cause, then run `graphfeed dlq redrive`"
            return Flood(f"stopped, since most records are rejected, such as {last.place}: {last.reason}; {cure}")
        return None


def _is_small(batch: MessageBatch) -> bool:
    return (
        sum(map(len, batch.runs)) < _SMALL_MESSAGES
        and sum(len(each) for run in batch.runs for each in run) < _SMALL_BYTES
    )


def _collect_garbage() -> None:
    """A job collects seldom, which suits a backlog. At a trickle the driver's cycles would add up to a long pause."""
    young, middle, old = gc.get_count()
    if young > _GARBAGE_OBJECTS:
        gc.collect(2 if old >= 10 else 1 if middle >= 10 else 0)
