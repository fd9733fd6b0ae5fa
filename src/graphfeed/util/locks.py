"""A lock for work that many threads need, such as opening a connection."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from graphfeed.errors import GraphfeedError

_all: weakref.WeakSet[FailFastLock] = weakref.WeakSet()


class FailFastLock:
    """If its holder fails, the threads that were waiting fail too, and do not each wait for a timeout."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failure: GraphfeedError | None = None
        _all.add(self)

    @contextmanager
    def take(self) -> Iterator[None]:
        before = self._failure
        with self._lock:
            if self._failure is not None and self._failure is not before:
                raise self._failure
            try:
                yield
            except GraphfeedError as error:
                self._failure = error
                raise


def _unlock_all() -> None:
    """A forked process lacks the thread that held a lock."""
    for lock in _all:
        lock._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)
