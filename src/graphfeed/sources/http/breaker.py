"""A circuit breaker for retries, so that a dead endpoint does not cost a back-off for each record or parent."""

import contextlib
from collections.abc import Iterator

from graphfeed.sources.http.calls import Unavailable

_FAILURES = 3


class Breaker:
    """After a few requests in a row have failed through all their retries, requests are tried once, until one works."""

    def __init__(self) -> None:
        self._failures = 0

    @contextlib.contextmanager
    def attempt(self) -> Iterator[bool]:
        """Gives whether to retry. Any thread may call it: a miscount only changes how long a read waits."""
        try:
            yield self._failures < _FAILURES
        except Unavailable:
            self._failures += 1
            raise
        self._failures = 0
