import bz2
import gzip
import itertools
import json
import lzma
import subprocess
import sys
import threading
import time
import tracemalloc
from email.utils import formatdate

import pytest
from pydantic import ValidationError

from graphfeed import limits
from graphfeed.config.base import ConfigError
from graphfeed.errors import Stopped
from graphfeed.sources.http.rate_limit import asked_wait
from tests.sources.http.mock_http import (
    Answer,
    attempt,
    bench_fixture,  # noqa: F401
    items,
    poll,
    stamp,  # noqa: F401
    table,
)

XML = {"format": "xml", "records": "r/i"}
BOTH = pytest.mark.parametrize("paginate", [None, "link_header"])


def dribble(start):
    yield start
    while True:
        time.sleep(0.01)
        yield b" "


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": formatdate(1_700_000_030, usegmt=True)}, 30),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "9" * 20}, None),
        ({"retry-after": "-5"}, 0),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1700000060"}, 60),
        ({"x-ratelimit-remaining": "1", "x-ratelimit-reset": "1700000060"}, None),
    ],
)
def test_the_wait_that_a_server_asks_for(headers, wait):
    assert asked_wait(headers | {"date": formatdate(1_700_000_000, usegmt=True)}) == wait


@pytest.mark.parametrize(
    ("status", "header", "least"), [(429, "3000", 0.1), (403, "1", 0.1), (429, "soon", 0), (429, "9" * 20, 0)]
)
def test_retry_after_is_obeyed_up_to_a_cap(bench, status, header, least):
    answers = iter([Answer(status=status, headers={"Retry-After": header}), items(1)])
    source = bench.source(bench.serve(lambda _: next(answers)).url, retry={"wait": "1ms", "max_wait": "100ms"})
    started = time.monotonic()
    assert poll(source).ids == [0]
    assert least <= time.monotonic() - started < 5


@pytest.mark.parametrize(("status", "requests"), [(503, 3), (404, 1)])
def test_retries_are_bounded(bench, status, requests):
    server = bench.serve(lambda _: Answer(status=status))
    assert f"answered {status}" in attempt(bench.source(server.url)).error
    assert len(server.asked) == requests


@pytest.mark.parametrize(
    "answer", [lambda _: Answer(status=429, headers={"Retry-After": 600}), lambda _: dribble(b"[")]
)
def test_a_stop_ends_any_wait(bench, answer):
    source = bench.source(bench.serve(answer).url)
    threading.Timer(0.15, bench.stop.set).start()
    started = time.monotonic()
    with pytest.raises(Stopped):
        attempt(source)
    assert time.monotonic() - started < 5


@BOTH
@pytest.mark.parametrize(("status", "start"), [(200, b"["), (None, b"HTTP/1.1 200 OK\r\nX: ")])
def test_a_deadline_ends_a_dribble(bench, paginate, status, start):
    server = bench.serve(lambda _: Answer(dribble(start), status))
    source = bench.source(server.url, paginate=paginate, timeout="100ms", retry={"times": 0})
    assert "missed its deadline of 0.1s" in attempt(source).error


def test_the_rate_is_kept(bench):
    source = bench.source(bench.serve(table(items(50))).url, paginate={"page": "page"}, rate="25/s")
    started = time.monotonic()
    assert len(poll(source).rows) == 50
    assert time.monotonic() - started >= 0.2


@BOTH
def test_an_endless_reply_is_refused(bench, paginate):
    server = bench.serve(lambda _: itertools.repeat(b" " * 4096))
    assert "over 102,400 bytes" in attempt(bench.source(server.url, paginate=paginate, max_size="100KB")).error


def test_a_page_is_limited_after_gzip(bench):
    server = bench.serve(lambda _: Answer(gzip.compress(b" " * 5_000_000), headers={"Content-Encoding": "gzip"}))
    assert "over 102,400 bytes" in attempt(bench.source(server.url, paginate="link_header", max_size="100KB")).error


def test_a_redirect_loop_is_refused(bench):
    server = bench.serve(lambda _: Answer(status=302, headers={"Location": "/"}))
    assert "more than 10 redirects" in attempt(bench.source(server.url)).error


@BOTH
def test_half_a_gzip_body_fails(bench, paginate):
    whole = gzip.compress(json.dumps(items(50)).encode())
    bodies = [whole[:-8]]
    source = bench.source(
        bench.serve(lambda _: Answer(iter(bodies), headers={"Content-Encoding": "gzip"})).url, paginate=paginate
    )
    assert attempt(source).error
    bodies[0] = whole
    assert len(poll(source).rows) == 50


@pytest.mark.parametrize(
    ("given", "asked_with", "value"),
    [("ETag", "if-none-match", '"v1"'), ("Last-Modified", "if-modified-since", formatdate(1e9, usegmt=True))],
)
def test_an_unchanged_reply_is_not_read_again(bench, given, asked_with, value):
    changed = Answer(items(3), headers={given: value})
    source = bench.source(
        bench.serve(lambda asked: Answer(status=304) if asked.headers.get(asked_with) == value else changed).url
    )
    first = poll(source)
    second = poll(source, first.position)
    assert (first.complete, second.complete, second.rows, second.position) == (True, False, [], first.position)
    assert len(poll(source).rows) == 3


def test_a_last_modified_of_this_second_is_not_trusted(bench):
    server = bench.serve(
        lambda _: Answer(items(1), headers={"Last-Modified": formatdate(time.time() + 1, usegmt=True)})
    )
    assert poll(bench.source(server.url)).position is None


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_a_dump_is_read_whatever_its_compression(bench, compress):
    body = compress(b"<r>%s</r>" % b"".join(b"<i><id>%d</id></i>" % number for number in range(5000)))
    assert len(poll(bench.source(bench.serve(lambda _: body).url, XML)).ids) == 5000
    assert (
        attempt(bench.source(bench.serve(lambda _: Answer(body[:-9], headers={"ETag": "a"})).url, XML)).position is None
    )


def test_a_dump_past_the_page_limit_streams_in_flat_memory(bench):
    chunk = (b"<i><id>1</id><text>%s</text></i>" % (b"x" * 4000)) * 100
    server = bench.serve(lambda _: itertools.chain([b"<r>"], itertools.repeat(chunk, 200), [b"</r>"]))
    source = bench.source(server.url, XML)
    tracemalloc.start()
    try:
        assert sum(len(batch.rows) for batch in source.read(None).batches) == 20_000
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("http", "message"),
    [
        ({"paginate": "link_headers"}, 'did you mean "link_header"'),
        ({"paginate": {"token": "next"}}, "`token` and `param` go together"),
        ({"paginate": {"page": "p", "offset": "o"}}, "exactly one of"),
        ({"cursor": {"field": "update", "param": "s"}}, 'did you mean "updated"'),
        ({"cursor": {"field": "id", "param": "s"}}, "timestamp, date or int"),
        ({"cursor": {"field": "updated", "param": "s", "start": "soon"}}, "expected a time"),
        ({"cursor": {"field": "updated", "param": "s", "start": "2024-01-01"}}, "cannot tell what was deleted"),
        ({"params": {"a": "{{typo}}"}}, 'unknown placeholder "typo"'),
        ({"auth": {"bearer": "a\nb"}}, "one line"),
        ({"rate": "fast"}, "expected a rate"),
        ({"children": {"c": {"url": "http://{{host}}/x"}}}, "a fixed host"),
        ({"children": {"c": {"url": "/x", "body": {"query": '{a(id: "{{id}}")}'}}}}, "pass it in `variables`"),
    ],
)
def test_a_wrong_definition_is_refused_before_any_request(bench, http, message):
    server = bench.serve(lambda _: [])
    with pytest.raises((ConfigError, ValidationError), match=message):
        bench.source(server.url, {"delete_missing": True}, **http)
    assert not server.asked


def test_building_a_source_does_not_load_httpx():
    code = "import sys, graphfeed.sources.http.source; print('httpx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_gzip_in_transit_around_a_compressed_dump(bench):
    body = gzip.compress(lzma.compress(b"<r><i><id>1</id></i></r>"))
    assert poll(
        bench.source(bench.serve(lambda _: Answer(body, headers={"Content-Encoding": "gzip"})).url, XML)
    ).ids == ["1"]


@pytest.mark.parametrize("more", [None, True])
def test_endless_empty_pages_fail_at_the_limit(bench, monkeypatch, more):
    monkeypatch.setattr(limits, "EMPTY_PAGES", 20)
    server = bench.serve(lambda _: {"items": [], "next": f"?c={len(server.asked)}", "more": more})
    result = attempt(bench.source(server.url, {"records": "items"}, paginate={"next_url": "next", "more": "more"}))
    assert "only empty pages, past the limit of 20" in result.error
    assert len(server.asked) == 21


def test_an_endless_child_list_is_refused(bench, monkeypatch):
    monkeypatch.setattr(limits, "CHILD_PAGES", 5)
    server = bench.serve(lambda _: [{"id": len(server.asked)}])
    source = bench.source(server.url, children={"c": {"url": "/c", "paginate": {"page": "page"}}})
    assert "page 6: too many pages" in poll(source).batches[0].broken[0]
