"""The thread that reads a source ends with its read."""

import threading
from contextlib import closing

import pytest

from graphfeed.errors import Outage, SourceError
from graphfeed.producer.read_ahead import read_ahead
from graphfeed.records.batches import Batch


def test_a_read_that_is_abandoned_closes_its_source_and_joins_its_thread():
    closed_by = []

    def endless():
        try:
            while True:
                yield Batch()
        finally:
            closed_by.append(threading.current_thread())

    with closing(read_ahead(endless(), threading.Event(), lambda: None)) as batches:
        next(batches)
    assert [thread.is_alive() for thread in closed_by] == [False]


def test_an_error_comes_after_the_batches_before_it():
    def failing():
        yield Batch(origin="first")
        raise SourceError("broken")

    batches = read_ahead(failing(), threading.Event(), lambda: None)
    assert next(batches).origin == "first"
    with pytest.raises(SourceError, match="broken"):
        next(batches)


def test_a_blocked_source_does_not_hide_an_outage_and_its_thread_ends_when_it_returns():
    threads, release = [], threading.Event()

    def blocked():
        threads.append(threading.current_thread())
        release.wait(30)
        yield Batch()

    def check():
        raise Outage("Kafka is away")

    with pytest.raises(Outage):
        next(read_ahead(blocked(), threading.Event(), check))
    release.set()
    threads[0].join(30)
    assert not threads[0].is_alive()
