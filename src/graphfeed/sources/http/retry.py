"""Decides when a request may be sent: the rate limit, the wait that a server asks for, and the circuit breaker."""

import contextlib
import re
import threading
import time
from collections.abc import Iterator, Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from graphfeed.errors import SourceError, Stopped

RATE_LIMIT_SECONDS = 60.0
"""The first wait after a 403 that is a rate limit and names no time. GitHub asks for at least a minute."""
GOOGLE_RATE_LIMIT_SECONDS = 2.0
"""Google asks for a few seconds and then exponential backoff. Five retries from here outlast a per-minute quota."""

_RATE_LIMIT = re.compile(rb"rate[ _-]?limit|abuse detection", re.IGNORECASE)
_GOOGLE_RATE_LIMIT = re.compile(rb'"reason"\s*:\s*"(user)?rate_?limit_?exceeded"', re.IGNORECASE)
_MAX_PLAUSIBLE_WAIT = 86400
_FAILURES_TO_OPEN = 3


class RetriesExhausted(SourceError):
    """A request failed with a transient error on every attempt."""

    status = 0
    """The status of the last response, or 0 if there was none."""


def parse_http_date(value: str | None) -> float | None:
    try:
        moment = parsedate_to_datetime(value or "")
    except ValueError, OverflowError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks the client to wait, by the server's clock. None if it gives no usable time."""
    value = headers.get("retry-after")
    for prefix in ("x-ratelimit-", "ratelimit-"):
        if value is None and headers.get(f"{prefix}remaining") == "0":
            value = headers.get(f"{prefix}reset")
    if value is None:
        return None
    try:
        wait = float(value)
    except ValueError:
        wait = parse_http_date(value) or float("inf")
    if wait > 1e9:  # It is a point in time, and not a duration.
        wait -= parse_http_date(headers.get("date")) or time.time()
    return max(wait, 0) if wait <= _MAX_PLAUSIBLE_WAIT else None


def rate_limit_wait(body: bytes, attempt: int) -> float | None:
    """The seconds to wait after a 403 with this body. None if the body does not describe a rate limit."""
    if not _RATE_LIMIT.search(body):
        return None
    return (GOOGLE_RATE_LIMIT_SECONDS if _GOOGLE_RATE_LIMIT.search(body) else RATE_LIMIT_SECONDS) * 2.0**attempt


class RateLimiter:
    """Shared by all of a producer's requests, so a pause that the server asks of one applies to all."""

    def __init__(self, interval: float, stop: threading.Event) -> None:
        self._interval, self._stop = interval, stop
        self._lock = threading.Lock()
        self._next = 0.0

    def acquire(self) -> None:
        """Block until the next request may be sent. Raises Stopped if the job is asked to stop."""
        wait = 0.0
        while not self._stop.wait(wait):
            with self._lock:
                now = time.monotonic()
                wait = self._next - now
                if wait <= 0:
                    self._next = now + self._interval
                    return
        raise Stopped

    def pause(self, seconds: float) -> None:
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)


class CircuitBreaker:
    """Turns retries off after a few requests in a row have exhausted theirs, until a request succeeds.

    Otherwise a dead endpoint would cost a full backoff for every record or parent.
    """

    def __init__(self) -> None:
        self._failures = 0

    @contextlib.contextmanager
    def attempt(self) -> Iterator[bool]:
        """Yields whether to retry. It needs no lock, because a miscount only changes how long a read waits."""
        try:
            yield self._failures < _FAILURES_TO_OPEN
        except RetriesExhausted:
            self._failures += 1
            raise
        self._failures = 0
