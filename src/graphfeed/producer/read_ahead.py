"""Reads a source in a thread of its own, one batch ahead of the producer."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Thread

from graphfeed.errors import Stopped
from graphfeed.records.batches import Batch

log = logging.getLogger(__name__)

_WAKE_SECONDS = 0.5
_SILENCE_SECONDS = 120
_STOP_SECONDS = 3


def read_ahead(batches: Iterator[Batch], stop: Event, waiting: Callable[[], None]) -> Generator[Batch, None, None]:
    """Fetch each batch while the one before it is sent. Calls `waiting` now and then while the source is silent.

    A source that hangs cannot keep the process alive: soon after `stop` is set, its thread is left behind.
    """
    wanted: SimpleQueue[bool] = SimpleQueue()
    results: SimpleQueue[Batch | BaseException | None] = SimpleQueue()

    def fetch() -> None:
        try:
            while wanted.get():
                results.put(next(batches, None))
            if isinstance(batches, Generator):
                batches.close()
        except BaseException as error:
            results.put(error)

    def take() -> Batch | BaseException | None:
        running_at = time.monotonic()
        warn_at = running_at + _SILENCE_SECONDS
        while time.monotonic() - running_at < _STOP_SECONDS:
            with suppress(Empty):
                return results.get(timeout=_WAKE_SECONDS)
            waiting()
            if time.monotonic() > warn_at:
                log.warning("the source has given no record for %s s; still waiting for it", _SILENCE_SECONDS)
                warn_at = math.inf
            if not stop.is_set():
                running_at = time.monotonic()
        raise Stopped

    thread = Thread(target=fetch, name="source", daemon=True)
    thread.start()
    try:
        wanted.put(True)
        while isinstance(result := take(), Batch):
            wanted.put(True)
            yield result
        if result is not None:
            raise result
    finally:
        wanted.put(False)
        thread.join(_WAKE_SECONDS)
