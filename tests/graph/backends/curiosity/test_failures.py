"""Large batches, outages, crashes and wrong settings."""

import itertools
import json

import httpx
import pytest

from graphfeed.errors import BadRecord, Behind, Fenced, GraphfeedError, Outage
from graphfeed.graph.backends.curiosity import graph
from graphfeed.graph.model.progress import PartitionInfo, Span
from tests.graph.backends.curiosity.feeding import CONSUMER, Feeder
from tests.graph.backends.curiosity.standin import Workspace
from tests.support import article

STREAM = ("site.articles", 0)
STREAMS, SPANS = {STREAM: PartitionInfo("topic", 100, 0)}, {STREAM: Span(0, 100, 1)}


@pytest.fixture
def workspace():
    return Workspace()


@pytest.fixture
def feeder(offline, workspace):
    return Feeder(offline.news(consumer=CONSUMER), workspace, STREAMS)


def answering(workspace, call, response):
    workspace.interfere = lambda name, carry_out: response if name == call else carry_out()


@pytest.mark.parametrize("limit", ["the workspace's", "ours"])
def test_a_batch_is_split_to_fit_and_its_progress_comes_last(feeder, workspace, monkeypatch, limit):
    monkeypatch.setattr(*((graph, "COMMIT_BYTES") if limit == "ours" else (workspace, "most_bytes")), 8000)
    workspace.commits.clear()
    outcome = feeder.graph.apply(feeder.changes([article(n, tags=["a"], readers=["kim"]) for n in range(30)]), SPANS)

    assert outcome.records["created"] == len(workspace.pairs("TAGGED")) == 30
    assert max(len(json.dumps(commit, separators=(",", ":"))) for commit in workspace.commits) <= 8000
    *earlier, last = [any(each["S"]["T"] == "_Progress" for each in commit) for commit in workspace.commits]
    assert (set(earlier), last) == ({False}, True)


def test_a_record_over_the_limit_is_a_bad_record(feeder, workspace):
    workspace.most_bytes = 8000
    with pytest.raises(BadRecord, match="limit for one request"):
        feeder.graph.apply(feeder.changes([article(1, title="x" * 8000)]), SPANS)
    assert feeder.graph.progress()[STREAM].offset == 0


@pytest.mark.parametrize("landed", [False, True])
def test_a_crash_at_any_request_is_mended_by_the_same_batch(offline, monkeypatch, landed):
    monkeypatch.setattr(graph, "COMMIT_RECORDS", 1)
    offline.news(consumer=CONSUMER)
    for last in itertools.count():
        feeder = Feeder(offline, workspace := Workspace(), STREAMS)
        feeder.load(article(1, tags=["a"], readers=["kim"]), article(2, tags=["a", "b"], readers=["kim"]))
        changes = feeder.changes([article(1, 2, tags=["b"], readers=["lee"]), article(2, 2, removed=True)])
        left = iter(range(last))

        def crash(_, carry_out, left=left):
            if next(left, None) is not None:
                return carry_out()
            if landed:
                carry_out()
            raise SystemExit

        workspace.interfere = crash
        try:
            feeder.graph.apply(changes, SPANS)
            break
        except SystemExit:
            workspace.interfere = lambda _, carry_out: carry_out()
        restarted = Feeder(offline, workspace, STREAMS).graph
        if restarted.progress()[STREAM].offset == 0:
            restarted.apply(changes, SPANS)
        assert (workspace.keys("Article"), workspace.keys("Tag")) == (["1"], ["b"])
        assert (workspace.pairs("TAGGED"), workspace.readers("Article", "1")) == ([("1", "b")], {"lee"})
    assert last > 10


@pytest.mark.parametrize(
    "response",
    [
        *map(httpx.Response, (429, 502, 503, 504)),
        httpx.Response(200, json={"Success": False, "Message": "commit_aborted"}),
    ],
)
def test_a_busy_workspace_is_an_outage(feeder, workspace, response):
    answering(workspace, "commit", response)
    with pytest.raises(Outage):
        feeder.load(article(1))
    assert workspace.requests[-1][:2] == ("connector-finished", {"name": "site.news", "success": "False"})
    answering(workspace, None, None)
    assert feeder.load(article(1)).records == {"created": 1}


def test_a_pause_is_kept(feeder, workspace):
    answering(workspace, "commit", httpx.Response(429, headers={"retry-after": "30"}))
    with pytest.raises(Outage):
        feeder.load(article(1))
    workspace.requests.clear()
    with pytest.raises(Outage, match="pause"):
        feeder.load(article(1))
    assert workspace.requests == []


def test_a_refusal_does_not_quote_the_reply(feeder, workspace):
    answering(workspace, "commit", httpx.Response(200, json={"Success": False, "Message": "bad value Title 1"}))
    with pytest.raises(BadRecord, match="graphfeed schema") as refusal:
        feeder.load(article(1))
    assert "Title 1" not in str(refusal.value)


@pytest.mark.parametrize(
    "response", [httpx.Response(307, headers={"location": "/login"}), httpx.Response(200, text="<html>")]
)
def test_a_redirect_or_a_web_page_stops_the_run(feeder, workspace, response):
    feeder.http.follow_redirects = True
    answering(workspace, "query", response)
    with pytest.raises(GraphfeedError, match="is not Curiosity's; set CURIOSITY_ENDPOINT") as failure:
        feeder.load(article(1))
    assert failure.type is GraphfeedError


@pytest.mark.parametrize(
    ("name", "value"),
    [("CURIOSITY_TOKEN", value) for value in ("", "s3cret", "s3cret\n2")] + [("CURIOSITY_ENDPOINT", "s3cret:80")],
)
def test_a_wrong_variable_is_named_and_not_shown(offline, workspace, name, value):
    with pytest.raises(GraphfeedError, match=name) as failure:
        Feeder(offline.news(consumer=CONSUMER), workspace, **{name: value})
    assert "s3cret" not in str(failure.value)


def test_a_gap_an_emptied_workspace_and_a_newer_mapping_are_noticed(offline, feeder, workspace):
    with pytest.raises(Behind):
        feeder.graph.apply(feeder.changes([article(1)]), {STREAM: Span(5, 6, 1)})
    Feeder(offline.news(consumer=CONSUMER.replace("year, ", "")), workspace)
    with pytest.raises(Fenced):
        feeder.load(article(1))
    assert workspace.keys("Article") == []
    workspace.nodes.clear()
    with pytest.raises(Behind):
        feeder.load()


def test_a_workspace_that_drops_our_fields_stops_the_run(feeder, workspace):
    for _, _, content in workspace.nodes.values():
        content.clear()
    with pytest.raises(GraphfeedError, match="returned no fields"):
        feeder.load(article(1))


def test_an_injected_client_stays_open(feeder):
    feeder.graph.close()
    assert not feeder.http.is_closed
