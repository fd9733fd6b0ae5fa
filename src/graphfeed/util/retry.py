"""Retries with back-off while a server is unavailable."""

import logging
import random
import threading
import time
from collections.abc import Callable

from graphfeed.errors import Outage, ServerError, Stopped, Stuck

log = logging.getLogger(__name__)

SERVER_ERROR_SECONDS = 60.0
"""How long a ServerError is retried. Any other Outage is retried without limit."""
REPORT_AFTER_SECONDS = 5.0
"""How long failures must go on before `status` shows them."""
_NEW_SERIES_SECONDS = 60.0


def backoff(failures: int, first: float = 0.2, longest: float = 5.0) -> float:
    """The seconds to wait after `failures` failures in a row: exponential, capped and jittered."""
    return min(longest, first * 2.0 ** min(failures - 1, 20)) * random.uniform(0.5, 1)


class Failures:
    """A series of failed attempts at the same work. A minute without a failure starts a new series."""

    def __init__(self) -> None:
        self.count = 0
        self._cause = ""
        self._first = self._last = 0.0
        self._server_errors_since: float | None = None

    def add(self, outage: Outage) -> None:
        """Raises Stuck once there has been nothing but ServerErrors for SERVER_ERROR_SECONDS."""
        now = time.monotonic()
        if not self.count or now - self._last > _NEW_SERIES_SECONDS:
            self.count, self._first, self._server_errors_since = 0, now, None
        self.count, self._cause, self._last = self.count + 1, str(outage), now
        if not isinstance(outage, ServerError):
            self._server_errors_since = None
        elif self._server_errors_since is None:
            self._server_errors_since = now
        elif now - self._server_errors_since > SERVER_ERROR_SECONDS:
            hint = "see the server's log for the cause, then run this again; nothing is lost"
            raise Stuck(f"{outage}, and has done so for {SERVER_ERROR_SECONDS:.0f} s; {hint}")

    def persistent_cause(self) -> str | None:
        """The last error, if the failures have gone on for a while and the last one is recent."""
        recent = time.monotonic() - self._last < REPORT_AFTER_SECONDS
        return self._cause if recent and self._last - self._first > REPORT_AFTER_SECONDS else None


_retrying: dict[int, tuple[tuple[threading.Event, ...], Failures]] = {}
"""By thread id, the stop events and the failures of that thread's innermost `retry_through_outages` call."""


def retry_through_outages[T](work: Callable[[], T], stop: threading.Event, *others: threading.Event) -> T:
    """Call `work` until it raises no Outage, however long that takes.

    Raises Stopped once one of the events is set, and Stuck if a ServerError persists.
    """
    thread, failures = threading.get_ident(), Failures()
    outer = _retrying.get(thread)
    _retrying[thread] = (stop, *others), failures
    try:
        while True:
            try:
                return work()
            except Outage as outage:
                failures.add(outage)
                if failures.count % 20 == 1:
                    log.warning("%s; trying again", outage)
                if stop.wait(backoff(failures.count)) or asked_to_stop():
                    raise Stopped from None
    finally:
        if outer is None:
            del _retrying[thread]
        else:
            _retrying[thread] = outer


def asked_to_stop() -> bool:
    """Lets work that blocks inside `retry_through_outages` find out whether it should give up."""
    call = _retrying.get(threading.get_ident())
    return call is not None and any(event.is_set() for event in call[0])


def current_outage(stop: threading.Event) -> str | None:
    """The error that the job with this `stop` event keeps retrying, if there is one."""
    for events, failures in _retrying.copy().values():
        if events[0] is stop and (cause := failures.persistent_cause()):
            return cause
    return None
