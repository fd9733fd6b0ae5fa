"""Accepting a lower version, when two producers count as one source."""

import pytest

from tests.support import ARTICLES, NEWS, article

TITLES = "MATCH (a:Article) RETURN a.title"
LIVE = """
import json
from pathlib import Path

def read(file: Path):
    yield from map(json.loads, file.read_text().splitlines())
"""
API = ARTICLES.replace("file: articles.jsonl", "python: live:read\noptions: {file: articles.jsonl}")


@pytest.fixture(params=["one consumer", "two consumers"])
def both(site, request):
    site.write("live.py", LIVE)
    site.producer("dump", ARTICLES.replace("articles.jsonl", "dump.jsonl"))
    for_dump = NEWS.replace("articles:", "dump:")
    if request.param == "one consumer":
        return site.news(API, NEWS + for_dump.replace("\nmap:\n", ""))
    site.consumer("old", for_dump)
    return site.news(API)


def test_once_a_dumps_version_is_corrected_the_apis_higher_one_wins(both):
    both.load([article(1, 2062, title="dump")], "dump")
    both.load([article(1, 2027, title="api")])
    assert both.column(TITLES) == ["dump"]

    both.produce([article(1, 2026, title="corrected")], "dump", accept_older=True)
    both.consume()
    assert both.column(TITLES) == ["api"]
    both.command("verify")


def test_a_record_that_the_api_recreated_is_not_replaced_by_the_dump_of_the_former_one(both):
    both.load([article(1, 3, title="dump", readers=["eve"])], "dump")
    both.load([article(1, 5, title="api", readers=["eve"])])
    both.produce([article(1, 1, title="again", readers=["kim"])], accept_older=True)
    both.consume()
    assert (both.column(TITLES), both.edges("CAN_READ")) == (["again"], [("kim", "1")])

    live = both.sandbox.snapshot()
    both.sandbox.empty_graph()
    both.consume()
    assert both.sandbox.snapshot() == live
    both.command("verify")
