"""Decides how long a transaction may take."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from graphfeed.graph.backends.neo4j.errors import TimedOut

_USUAL_SECONDS = 15.0
"""Neo4j ends a transaction after this long, which releases the locks of a writer that has frozen."""


class Timeout:
    """The timeout doubles when a transaction exceeds it, and stays raised while the server is slow."""

    def __init__(self) -> None:
        self._seconds, self._slow_at = _USUAL_SECONDS, 0.0

    @contextmanager
    def allowing(self) -> Iterator[float]:
        """Gives the timeout in seconds for the transaction that runs in the block."""
        began, given = time.monotonic(), self._seconds
        try:
            yield given
        except TimedOut:
            self._seconds, self._slow_at = max(self._seconds, 2 * given), time.monotonic()
            raise
        now = time.monotonic()
        if now - began > _USUAL_SECONDS / 2:
            self._slow_at = now
        elif now - self._slow_at > 2 * self._seconds:
            self._seconds = _USUAL_SECONDS
