"""Under `each`, failures and cursors count for each parent."""

import pytest

from tests.sources.http.mock_http import Answer, attempt, items, poll, stamp, table

CURSOR = {"cursor": {"field": "updated", "param": "since"}, "paginate": {"page": "page"}}
WINDOWS = CURSOR | {
    "cursor": CURSOR["cursor"] | {"start": "2024-06-01", "nothing_before": True, "end_param": "until", "window": "900d"}
}
LISTED = {"repo": {"url": "/repos", "value": "name"}}


class Forge:
    """Repositories with their issues. `statuses` makes some of them answer with a status instead."""

    def __init__(self, bench):
        self.repos, self.statuses = {"a": [], "b": []}, {}
        self.server = bench.serve(self.answer)
        self.url = self.server.url + "/{{repo}}/issues"
        self.add("a", 1)
        self.add("b", 1)

    def add(self, repo, hour):
        self.repos[repo].append({"id": f"{repo}{hour}", "updated": stamp(hour * 3600)})

    def answer(self, asked):
        repo = asked.path.split("/")[1]
        if repo in self.statuses:
            return Answer(status=self.statuses[repo])
        return [{"name": name} for name in self.repos] if repo == "repos" else table(self.repos[repo])(asked)


@pytest.fixture
def forge(bench):
    return Forge(bench)


def parents(result):
    return {row[0][0]: batch.parent for batch in result.batches for row in batch.rows}


def test_a_parent_that_fails_is_named_and_stops_no_other(bench, forge):
    source = bench.source(forge.url, each=LISTED)
    names = parents(poll(source))
    forge.statuses["a"] = 404
    result = poll(source)
    assert (parents(result), result.complete, result.read.ignored) == ({"b": names["b"]}, True, {})
    assert list(result.read.failed) == [names["a"]]
    assert f"for repo=a: {forge.server.url}/a/issues page 1: the server answered 404" in result.read.failed[names["a"]]


def test_an_ignored_parent_leaves_the_read_complete(bench, forge):
    source = bench.source(forge.url, each=LISTED, ignore=[404])
    names = parents(poll(source))
    forge.statuses["a"] = 404
    result = poll(source)
    assert (result.ids, result.complete, list(result.read.ignored)) == (["b1"], True, [names["a"]])


@pytest.mark.parametrize("paginate", [None, "link_header"])
def test_an_ignored_status_without_each_is_noted(bench, paginate):
    result = poll(bench.source(bench.serve(lambda _: Answer(status=404)).url, ignore=[404], paginate=paginate))
    assert result.read.ignored[""].endswith("answered 404")


@pytest.mark.parametrize("http", [CURSOR, WINDOWS])
@pytest.mark.parametrize("status", [500, 404])
def test_a_parent_that_was_failing_gets_what_it_missed_and_holds_no_other_back(bench, forge, http, status):
    source = bench.source(forge.url, each=LISTED, ignore=[404], **http)
    position = poll(source).position | {"cursor": stamp(3600)}
    forge.statuses["a"] = status
    forge.add("a", 2)
    for hour in (5, 9):
        forge.add("b", hour)
        position = poll(source, position).position
    assert position["cursor"] >= stamp(9 * 3600)
    forge.statuses.clear()
    back = poll(source, position)
    assert ("a2" in back.ids, "b5" in back.ids, back.complete) == (True, False, False)
    assert "behind" not in back.position


@pytest.mark.parametrize("status", [500, 404])
def test_a_parent_that_missed_a_full_read_gets_one_when_it_is_back(bench, forge, status):
    source = bench.source(forge.url, {"delete_missing": True}, each=LISTED, ignore=[404], **CURSOR)
    forge.add("b", 5)
    forge.statuses["a"] = status
    full = poll(source)
    between = poll(source, full.position)
    forge.statuses.clear()
    back = poll(source, between.position)
    assert [(each.ids, each.complete) for each in (full, between, back, poll(source, back.position))] == [
        (["b1", "b5"], True),
        (["b5"], False),
        (["a1", "b1", "b5"], True),
        (["b5"], False),
    ]


def test_a_parent_that_leaves_the_list_starts_a_read_that_may_delete(bench, forge):
    source = bench.source(forge.url, each=LISTED, **CURSOR)
    position = poll(source).position
    del forge.repos["a"]
    assert poll(source, position).complete


def test_a_list_of_parents_that_is_not_whole_makes_no_complete_read(bench, forge):
    each = {"org": ["gone", "repos"], "repo": {"url": "/{{org}}", "value": "name"}}
    forge.statuses["gone"] = 403
    result = poll(bench.source(forge.url, each=each))
    assert (result.ids, result.complete) == (["a1", "b1"], False)
    assert [message[:13] for message in result.read.failed.values()] == ["for org=gone:"]


def test_an_ignored_list_of_all_parents_is_not_an_empty_one(bench, forge):
    forge.statuses["repos"] = 404
    result = poll(bench.source(forge.url, each={"repo": LISTED["repo"] | {"ignore": [404]}}))
    assert list(result.read.ignored) == [""]


def test_a_list_of_parents_with_a_second_page_needs_paginate(bench):
    server = bench.serve(lambda _: Answer([{"name": "a"}], headers={"Link": "<?p=2>; rel=next"}))
    assert "add `paginate: link_header`" in attempt(bench.source(server.url + "/{{repo}}", each=LISTED)).error


def test_a_dead_server_is_not_retried_for_every_parent(bench):
    server = bench.serve(lambda _: Answer(status=503))
    result = poll(bench.source(server.url + "/{{n}}", each={"n": list(range(20))}))
    assert (len(result.read.failed), len(server.asked)) == (20, 26)


def test_a_value_that_is_listed_again_is_read_once(bench, forge):
    assert len(poll(bench.source(forge.url, each={"repo": ["a", "a", "b", "a"]})).rows) == 2


def test_a_placeholder_can_be_a_path(bench):
    server = bench.serve(lambda asked: items(1) if asked.path == "/repos/o/n%3F/issues" else Answer(status=404))
    result = poll(bench.source(server.url + "/repos/{{+repo}}/issues", each={"repo": ["o/n?", "o/../x"]}))
    assert (result.ids, len(server.asked)) == ([0], 1)
    assert "only dots" in str(result.read.failed)
    escaped = poll(bench.source(server.url + "/repos/{{repo}}/issues", each={"repo": ["o/n"]}))
    assert "write {{+repo}} if the value is a path" in str(escaped.read.failed)


@pytest.mark.parametrize(
    ("value", "http"),
    [("s3cret0123456789abcdefgh", {"params": {"a": "{{v}}"}}), ("s3cret", {"headers": {"X-Api-Key": "{{v}}"}})],
)
def test_a_parent_that_may_be_a_credential_is_named_by_its_number(bench, value, http):
    result = poll(bench.source(bench.serve(lambda _: Answer(status=401)).url, each={"v": [value]}, **http))
    (message,) = result.read.failed.values()
    assert ("s3cret" in message, "v=<value 1>" in message) == (False, True)
