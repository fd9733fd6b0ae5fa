"""Runs a Python mapping over a batch, and gives up on a call that does not return."""

import logging
import os
import sys
import threading
from collections.abc import Iterator

from graphfeed.errors import ProjectError, Stopped, Stuck
from graphfeed.util.retry import asked_to_stop

log = logging.getLogger(__name__)


_VARIABLE = "GRAPHFEED_MAPPING_SECONDS"
_DEFAULT_SECONDS = 30
_WARNING_SECONDS = 10


def mapping_seconds() -> int:
    """How long a mapping may take for one record."""
    text = os.environ.get(_VARIABLE) or str(_DEFAULT_SECONDS)
    if not text.isdecimal() or int(text) == 0:
        raise ProjectError(f"{_VARIABLE} must be a whole number of seconds, such as {_DEFAULT_SECONDS}")
    return int(text)


def stuck_error(mapping: str, place: str = "") -> Stuck:
    hint = f"fix it and run `graphfeed replay`, or raise {_VARIABLE} if it needs longer"
    return Stuck(f"the mapping {mapping} has not returned for {mapping_seconds()} s{place}; {hint}")


def collect_with_deadline[T](outcomes: Iterator[T], mapping: str, file: str | None) -> list[T]:
    """Returns all of `outcomes`. Raises Stuck if one takes too long, and Stopped if the job is asked to stop.

    Python cannot interrupt a call, so they are computed in a daemon thread, which is left behind if it hangs.
    """
    results: list[T] = []
    errors: list[BaseException] = []
    abandoned = threading.Event()

    def compute() -> None:
        try:
            for outcome in outcomes:
                results.append(outcome)
                if abandoned.is_set():
                    return
        except BaseException as error:
            errors.append(error)

    limit, thread = mapping_seconds(), threading.Thread(target=compute, name="mapping", daemon=True)
    thread.start()
    # Seconds are counted and not read from the clock, so that a suspended process does not blame its mapping.
    seconds, done = 0, 0
    try:
        thread.join(1)
        while thread.is_alive():
            seconds = seconds + 1 if len(results) == done else 0
            done = len(results)
            if seconds >= limit:
                raise stuck_error(mapping, _place(thread, file))
            if seconds == _WARNING_SECONDS:
                log.warning("the mapping %s has spent %d s on one record%s", mapping, seconds, _place(thread, file))
            if asked_to_stop():
                raise Stopped
            thread.join(1)
    finally:
        abandoned.set()
    if errors:
        raise errors[0]
    return results


def _place(thread: threading.Thread, file: str | None) -> str:
    """The innermost line of the mapping's own file that the thread is in."""
    frame = sys._current_frames().get(thread.ident or 0)
    while frame is not None:
        if frame.f_code.co_filename == file:
            return f", at {os.path.basename(file)}:{frame.f_lineno} in {frame.f_code.co_name}"
        frame = frame.f_back
    return ""
