"""What becomes of the graph when a child request, a parent's list or a page fails."""

import pytest

from graphfeed.errors import SourceError
from tests.sources.http.mock_http import (
    Answer,
    bench_fixture,  # noqa: F401
    items,
    stamp,  # noqa: F401
    table,
)
from tests.sources.http.test_each import Forge
from tests.sources.http.test_endings import hiding

IDS = "MATCH (n:Item) RETURN n.id"
EVE_READS = "MATCH (:User {login: 'eve'})-[:CAN_READ]->(n:Item) RETURN n.id"
CURSOR = "cursor: {field: updated, param: since}"


def define(site, http, fields="", mapping=""):
    fields = f"fields: {{id: string, updated: timestamp, {fields}}}"
    http = f"http: {{{http}, retry: {{times: 2, wait: 1ms}}}}"
    site.producer("items", f"{http}\nkey: id\nversion: updated\ndelete_missing: true\n{fields}")
    site.consumer("items", f"map: {{items: {{node: Item, {mapping}}}}}")


def load(site, **options):
    try:
        site.produce(name="items", **options)
    finally:
        site.consume()


@pytest.fixture
def documents(site, bench):
    """Four documents that eve reads. Returns their rows, and by id, the error statuses to answer for their readers."""
    rows, statuses = items(4), {}

    def answer(asked):
        if asked.path == "/":
            return table(rows)(asked)
        waiting = statuses.get(asked.path.split("/")[2])
        return Answer(status=waiting.pop()) if waiting else [{"login": "eve"}]

    children = "children: {acl: {url: '/docs/{{id}}/readers'}}"
    http = f"url: '{bench.serve(answer).url}', paginate: {{page: page}}, {CURSOR}, {children}"
    define(site, http, "readers: {path: 'acl[].login', many: true}", "access: {users: readers}")
    load(site)
    assert site.column(EVE_READS) == ["0", "1", "2", "3"]
    return rows, statuses


def test_a_record_whose_readers_are_refused_has_no_grants_until_they_are_answered(site, documents):
    rows, statuses = documents
    statuses["1"] = [403] * 100
    del rows[2]
    load(site, full=True)
    (letter,) = site.letters()
    assert (letter.key, "403" in letter.reason) == ("1", True)
    assert site.column(EVE_READS) == ["0", "3"]
    assert "2" not in site.column(IDS)

    load(site)
    assert site.column(EVE_READS) == ["0", "3"]
    statuses.clear()
    load(site)
    assert (site.column(EVE_READS), site.letters()) == (["0", "1", "3"], [])


def test_a_500_revokes_grants_only_if_it_lasts(site, documents):
    _, statuses = documents
    statuses.update({"0": [500] * 2, "1": [500] * 100})
    load(site, full=True)
    assert (site.column(EVE_READS), [letter.key for letter in site.letters()]) == (["0", "2", "3"], ["1"])


@pytest.fixture
def forge(bench):
    forge = Forge(bench)
    forge.add("b", 2)
    forge.add("b", 3)
    return forge


def issues(forge, more):
    return f"url: '{forge.url}', each: {{repo: {{url: /repos, value: name}}}}, paginate: {{page: page}}, {more}"


def test_an_ignored_parent_stops_no_other_s_deletes(site, forge):
    define(site, issues(forge, "ignore: [404]"))
    load(site)
    forge.statuses["a"] = 404
    del forge.repos["b"][0]
    load(site)
    assert site.column(IDS) == ["a1", "b2", "b3"]
    assert [letter.key for letter in site.letters()] == ["a1"]

    forge.statuses.clear()
    load(site)
    assert site.letters() == []


def test_a_failing_parent_loses_nothing_and_one_that_leaves_takes_its_records(site, forge):
    define(site, issues(forge, CURSOR))
    load(site)
    forge.statuses["a"] = 404
    forge.add("a", 4)
    forge.add("b", 9)
    with pytest.raises(SourceError, match="for repo=a: "):
        load(site)
    assert site.column(IDS) == ["a1", "b1", "b2", "b3", "b9"]

    del forge.repos["b"][0]
    with pytest.raises(SourceError, match="for repo=a: "):
        load(site, full=True)
    assert site.column(IDS) == ["a1", "b2", "b3", "b9"]

    forge.statuses.clear()
    del forge.repos["a"][0]
    load(site)
    assert site.column(IDS) == ["a4", "b2", "b3", "b9"]

    del forge.repos["a"]
    load(site)
    assert site.column(IDS) == ["b2", "b3", "b9"]


def test_an_empty_page_near_the_end_deletes_only_what_it_hides(site, bench):
    hidden = set()
    define(site, f"url: '{bench.serve(hiding(hidden)).url}', paginate: {{offset: offset}}")
    load(site)
    hidden.update(range(85, 90))
    load(site)
    assert site.column(IDS) == sorted(str(number) for number in range(100) if number not in hidden)


def test_every_record_loses_its_grants_when_all_child_requests_fail(site, bench):
    rows, failing = items(150), []

    def answer(asked):
        if asked.path == "/":
            return table(rows, size=50)(asked)
        return Answer(status=500) if failing else [{"login": "eve"}]

    http = f"url: '{bench.serve(answer).url}', paginate: {{page: page}}, children: {{acl: {{url: '/d/{{{{id}}}}'}}}}"
    define(site, http, "readers: {path: 'acl[].login', many: true}", "access: {users: readers}")
    load(site)
    failing.append(True)
    load(site)
    assert (site.column(EVE_READS), len(site.letters())) == ([], 150)


@pytest.mark.parametrize(
    "reply",
    [{"ok": False, "items": None}, {"error": "expired", "items": []}, {"incompleteSearch": True, "items": items(1)}],
)
def test_a_reply_that_says_it_failed_or_is_partial_deletes_nothing(site, bench, reply):
    replies = [{"ok": True, "error": None, "items": items(2)}]
    define(site, f"url: '{bench.serve(lambda _: replies[-1]).url}'")
    site.producer("items", (site.folder / "producers/items.yaml").read_text() + "\nrecords: items")
    load(site)
    replies.append(reply)
    with pytest.raises(SourceError):
        load(site)
    assert len(site.column(IDS)) == 2
