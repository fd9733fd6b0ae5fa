"""Reads a source in a separate thread, one batch ahead of the producer.

The thread lets the producer stop, or notice that it was fenced, while a source blocks. It saves no CPU time: loading
150,000 lines of JSON took 6.1 s with it and 5.3 s without.
"""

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


def read_ahead(batches: Iterator[Batch], stop: Event, check: Callable[[], None]) -> Generator[Batch]:
    """Fetch each batch while the previous one is sent. `check` is called regularly while the source blocks."""
    requests: SimpleQueue[bool] = SimpleQueue()
    results: SimpleQueue[Batch | BaseException | None] = SimpleQueue()

    def fetch() -> None:
        try:
            while requests.get():
                results.put(next(batches, None))
            if isinstance(batches, Generator):
                batches.close()
        except BaseException as error:
            results.put(error)

    def next_result() -> Batch | BaseException | None:
        running_at = time.monotonic()
        warn_at = running_at + _SILENCE_SECONDS
        while time.monotonic() - running_at < _STOP_SECONDS:
            with suppress(Empty):
                return results.get(timeout=_WAKE_SECONDS)
            check()
            if time.monotonic() > warn_at:
                log.warning("the source has given no record for %s s; still waiting for it", _SILENCE_SECONDS)
                warn_at = math.inf
            if not stop.is_set():
                running_at = time.monotonic()
        raise Stopped

    thread = Thread(target=fetch, name="source", daemon=True)
    thread.start()
    try:
        requests.put(True)
        while isinstance(result := next_result(), Batch):
            requests.put(True)
            yield result
        if result is not None:
            raise result
    finally:
        requests.put(False)
        # A blocked source cannot be interrupted. Its daemon thread then ends when the source returns.
        thread.join(_WAKE_SECONDS)
