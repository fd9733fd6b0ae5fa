"""One response that holds all records."""

import bz2
import gzip
import itertools
import lzma
import time
import tracemalloc
from email.utils import formatdate

import pytest

from tests.sources.http.mock_http import Answer, attempt, items, poll

XML = {"format": "xml", "records": "r/i"}


@pytest.mark.parametrize(
    ("given", "asked_with", "value"),
    [("ETag", "if-none-match", '"v1"'), ("Last-Modified", "if-modified-since", formatdate(1e9, usegmt=True))],
)
def test_an_unchanged_response_is_not_read_again(bench, given, asked_with, value):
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


def test_gzip_in_transit_around_a_compressed_dump(bench):
    body = gzip.compress(lzma.compress(b"<r><i><id>1</id></i></r>"))
    assert poll(
        bench.source(bench.serve(lambda _: Answer(body, headers={"Content-Encoding": "gzip"})).url, XML)
    ).ids == ["1"]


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
