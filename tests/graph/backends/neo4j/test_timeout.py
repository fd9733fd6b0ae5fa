"""A slow server gets more time, and only while it is slow."""

from contextlib import ExitStack, suppress
from types import SimpleNamespace

from graphfeed.graph.backends.neo4j import timeout
from graphfeed.graph.backends.neo4j.errors import TimedOut


def test_quick_reads_between_slow_writes_keep_the_longer_timeout(monkeypatch):
    clock = SimpleNamespace(now=1000, monotonic=lambda: clock.now)
    monkeypatch.setattr(timeout, "time", clock)
    limit = timeout.Timeout()

    def given(needed):
        with suppress(TimedOut), limit.allowing() as seconds:
            clock.now += min(needed, seconds)
            if needed > seconds:
                raise TimedOut("too slow")
        return seconds

    assert [given(needed) for needed in (20, 1, 20, 1, 20, 1, 20, 1, 20)] == [15] + [30] * 8
    assert [given(1) for _ in range(70)][-1] == 15


def test_writers_that_run_out_together_double_it_once():
    limit = timeout.Timeout()
    with suppress(TimedOut), ExitStack() as writers:
        for _ in range(3):
            writers.enter_context(limit.allowing())
        raise TimedOut("too slow")
    with limit.allowing() as seconds:
        assert seconds == 30
