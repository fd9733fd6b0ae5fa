"""When a request may be sent: the rate limit, back-off, and what the server asks for."""

import random
import threading
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from graphfeed.config.http import Retry
from graphfeed.errors import Stopped

_LONGEST_BELIEVED = 86400


def http_time(value: str | None) -> float | None:
    try:
        moment = parsedate_to_datetime(value or "")
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def asked_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds that a reply asks for, by the server's own clock. None if it names none that makes sense."""
    value = headers.get("retry-after")
    for prefix in ("x-ratelimit-", "ratelimit-"):
        if value is None and headers.get(f"{prefix}remaining") == "0":
            value = headers.get(f"{prefix}reset")
    if value is None:
        return None
    now = http_time(headers.get("date")) or time.time()
    try:
        wait = float(value)
    except ValueError:
        wait = http_time(value) or float("nan")
    if wait > 1e9:
        wait -= now
    return max(wait, 0) if wait <= _LONGEST_BELIEVED else None


def back_off(retry: Retry, attempt: int, asked: float | None) -> float:
    own = retry.wait * 2.0 ** min(attempt, 30) * random.uniform(0.5, 1)
    return min(max(own, asked or 0), retry.max_wait)


class RateLimiter:
    """Shared by all of a producer's requests, so that a pause asked of one holds them all."""

    def __init__(self, interval: float, stop: threading.Event) -> None:
        self._interval, self._stop = interval, stop
        self._lock = threading.Lock()
        self._next = 0.0

    def turn(self) -> None:
        while True:
            with self._lock:
                now = time.monotonic()
                wait = self._next - now
                if wait <= 0:
                    self._next = now + self._interval
                    break
            self.sleep(wait)
        self.sleep(0)

    def hold(self, seconds: float) -> None:
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)

    def sleep(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise Stopped
