"""Deadlines, cancellation, size limits and gzip."""

import gzip
import itertools
import json
import threading
import time

import pytest

from graphfeed.errors import Stopped
from tests.sources.http.mock_http import Answer, attempt, items, poll

AS_DUMP_AND_AS_PAGE = pytest.mark.parametrize("paginate", [None, "link_header"])


def trickle(start):
    yield start
    while True:
        time.sleep(0.01)
        yield b" "


@pytest.mark.parametrize(
    "answer", [lambda _: Answer(status=429, headers={"Retry-After": 600}), lambda _: trickle(b"[")]
)
def test_a_stop_ends_any_wait(bench, answer):
    source = bench.source(bench.serve(answer).url)
    threading.Timer(0.15, bench.stop.set).start()
    started = time.monotonic()
    with pytest.raises(Stopped):
        attempt(source)
    assert time.monotonic() - started < 5


@AS_DUMP_AND_AS_PAGE
@pytest.mark.parametrize(("status", "start"), [(200, b"["), (None, b"HTTP/1.1 200 OK\r\nX: ")])
def test_a_deadline_ends_a_slow_response(bench, paginate, status, start):
    server = bench.serve(lambda _: Answer(trickle(start), status))
    source = bench.source(server.url, paginate=paginate, timeout="100ms", retry={"times": 0})
    assert "missed its deadline of 0.1s" in attempt(source).error


@AS_DUMP_AND_AS_PAGE
def test_an_endless_response_is_refused(bench, paginate):
    server = bench.serve(lambda _: itertools.repeat(b" " * 4096))
    assert "over 102,400 bytes" in attempt(bench.source(server.url, paginate=paginate, max_size="100KB")).error


def test_a_page_is_limited_after_gzip(bench):
    server = bench.serve(lambda _: Answer(gzip.compress(b" " * 5_000_000), headers={"Content-Encoding": "gzip"}))
    assert "over 102,400 bytes" in attempt(bench.source(server.url, paginate="link_header", max_size="100KB")).error


@AS_DUMP_AND_AS_PAGE
def test_half_a_gzip_body_fails(bench, paginate):
    whole = gzip.compress(json.dumps(items(50)).encode())
    bodies = [whole[:-8]]
    source = bench.source(
        bench.serve(lambda _: Answer(iter(bodies), headers={"Content-Encoding": "gzip"})).url, paginate=paginate
    )
    assert attempt(source).error
    bodies[0] = whole
    assert len(poll(source).rows) == 50
