"""Retries, the rate limit and redirects."""

import gzip
import pickle
import time
from email.utils import formatdate

import pytest

from graphfeed.errors import SourceError
from graphfeed.sources.http.retry import rate_limit_wait, retry_after
from tests.sources.http.mock_http import Answer, attempt, items, poll, table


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
    assert retry_after(headers | {"date": formatdate(1_700_000_000, usegmt=True)}) == wait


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


def test_the_rate_is_kept(bench):
    source = bench.source(bench.serve(table(items(50))).url, paginate={"page": "page"}, rate="25/s")
    started = time.monotonic()
    assert len(poll(source).rows) == 50
    assert time.monotonic() - started >= 0.2


def test_a_redirect_loop_is_refused(bench):
    server = bench.serve(lambda _: Answer(status=302, headers={"Location": "/"}))
    assert "more than 10 redirects" in attempt(bench.source(server.url)).error


@pytest.mark.parametrize("ignore", [[], [403]])
def test_a_403_that_is_a_rate_limit_is_waited_out(bench, ignore):
    answers = iter([Answer({"message": "You have exceeded a secondary rate limit."}, 403), items(25)])
    server = bench.serve(lambda _: next(answers))
    started = time.monotonic()
    assert len(poll(bench.source(server.url, ignore=ignore, retry={"wait": "1ms", "max_wait": "100ms"})).ids) == 25
    assert time.monotonic() - started >= 0.1


@pytest.mark.parametrize(
    ("body", "waits"),
    [
        (b'{"message": "You have exceeded a secondary rate limit."}', [60, 120]),
        (b'{"errors": [{"message": "Exceeded rate limits", "reason": "rateLimitExceeded"}]}', [2, 4]),
        (b'{"errors": [{"reason":"userRateLimitExceeded"}]}', [2, 4]),
        (b'{"errors": [{"reason": "accessDenied"}]}', [None, None]),
    ],
)
def test_google_s_rate_limit_gets_a_shorter_wait_than_others(body, waits):
    assert [rate_limit_wait(body, attempt) for attempt in (0, 1)] == waits


def test_a_rate_limit_is_recognised_in_a_gzip_body(bench):
    limited = Answer(gzip.compress(b"rate limit" + b" " * 10_000), 403, {"Content-Encoding": "gzip"})
    answers = iter([limited, items(1)])
    assert poll(bench.source(bench.serve(lambda _: next(answers)).url, retry={"max_wait": "1ms"})).ids == [0]


def test_a_refusal_keeps_its_text_when_it_is_sent_to_another_process(bench):
    with pytest.raises(SourceError, match="404 Not Found; check `url`") as raised:
        list(bench.source(bench.serve(lambda _: Answer(status=404)).url).read(None).batches)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
