"""Waiting out an outage."""

import logging
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from graphfeed.errors import Outage, ServerError, Stopped, Stuck

log = logging.getLogger(__name__)

T = TypeVar("T")

SERVER_ERROR_SECONDS = 60.0
"""How long an error that is not known to pass may repeat."""
_QUIET_SECONDS = 60.0
_LASTING_SECONDS = 5.0


def backoff(failures: int, first: float = 0.2, longest: float = 5.0) -> float:
    """Seconds to wait after so many failures in a row: doubling, capped and jittered."""
    return min(longest, first * 2.0 ** min(failures - 1, 20)) * random.uniform(0.5, 1)


class Failures:
    """A series of failed attempts at the same work. A minute without a failure starts a new series."""

    def __init__(self) -> None:
        self.count = 0
        self._cause = ""
        self._first = self._last = 0.0
        self._server_errors_since: float | None = None

    def add(self, outage: Outage) -> None:
        """Raises Stuck once there has been nothing but ServerErrors for too long. An outage has no limit."""
        now = time.monotonic()
        if not self.count or now - self._last > _QUIET_SECONDS:
            self.count, self._first, self._server_errors_since = 0, now, None
        self.count, self._cause, self._last = self.count + 1, str(outage), now
        if not isinstance(outage, ServerError):
            self._server_errors_since = None
        elif self._server_errors_since is None:
            self._server_errors_since = now
        elif now - self._server_errors_since > SERVER_ERROR_SECONDS:
            fix = "see the server's log for the cause, then run this again; nothing is lost"
            raise Stuck(f"{outage}, and has done so for {SERVER_ERROR_SECONDS:.0f} s; {fix}")

    def lasting_cause(self) -> str | None:
        """The last error, if the series is more than a brief one and is still going on."""
        if self._last - self._first > _LASTING_SECONDS and time.monotonic() - self._last < _LASTING_SECONDS:
            return self._cause
        return None


@dataclass
class _Call:
    events: tuple[threading.Event, ...]
    failures: Failures


_calls: dict[int, _Call] = {}
"""The innermost running call of `patiently`, by thread."""


def retry_through_outages(work: Callable[[], T], stop: threading.Event, *others: threading.Event) -> T:
    """Do `work` until no Outage stops it. Blocks for as long as that takes; raises Stopped once an event is set.

    Raises Stuck if a ServerError does not pass.
    """
    thread, failures = threading.get_ident(), Failures()
    outer, _calls[thread] = _calls.get(thread), _Call((stop, *others), failures)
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
            del _calls[thread]
        else:
            _calls[thread] = outer


def asked_to_stop() -> bool:
    """For work that runs under `patiently` and waits for something itself: whether it should give up."""
    call = _calls.get(threading.get_ident())
    return call is not None and any(event.is_set() for event in call.events)


def current_outage(stop: threading.Event) -> str | None:
    """The error that keeps the job with this `stop` event trying again, if there is one."""
    for call in _calls.copy().values():
        if call.events[0] is stop and (cause := call.failures.lasting_cause()):
            return cause
    return None
