import json

import pytest

from graphfeed import limits
from tests.sources.http.mock_http import Answer, attempt, items, poll, table

ITEMS = {"records": "items"}
ROWS = items(25)


def everything(asked):
    start = int(asked.query.get("at", 0))
    following = start + 10 if start + 10 < len(ROWS) else None
    link = following and f"?at={following}"
    headers = {"Link": f'</>; rel="first", <{link}&x=a;b,c>; title="a"; rel="next last"', "X-Next": following}
    body = {"items": ROWS[start : start + 10], "next": link, "token": following, "total": len(ROWS)}
    return Answer(body, headers=headers if link else {})


@pytest.mark.parametrize(
    ("paginate", "requests"),
    [
        ("link_header", 3),
        ({"next_url": "next"}, 3),
        ({"token": "token", "param": "at"}, 3),
        ({"token": "header:X-Next", "param": "at"}, 3),
        ({"offset": "at"}, 4),
        ({"offset": "at", "total": "total"}, 3),
    ],
)
def test_each_pagination_style_lists_everything(bench, paginate, requests):
    server = bench.serve(everything)
    result = poll(bench.source(server.url, ITEMS, paginate=paginate))
    assert [row[0] for row in result.rows] == list(range(25))
    assert (len(server.asked), result.complete, result.is_unstable) == (requests, True, "offset" in paginate)


@pytest.mark.parametrize("style", ["page", "offset"])
def test_a_capped_page_is_not_the_last(bench, style):
    server = bench.serve(table(items(120), size=50))
    assert len(poll(bench.source(server.url, params={"limit": 100}, paginate={style: style})).rows) == 120


@pytest.mark.parametrize("paginate", [{"page": "p"}, {"offset": "o"}, {"token": "next", "param": "t"}])
def test_an_ignored_page_parameter_is_a_named_failure(bench, paginate):
    server = bench.serve(lambda _: {"items": ROWS, "next": "same", "request": len(server.asked)})
    assert (
        "page 2: the server sent this page before" in attempt(bench.source(server.url, ITEMS, paginate=paginate)).error
    )


def test_a_repeated_token_goes_on_until_an_empty_page(bench):
    pages = iter([ROWS[:10], ROWS[10:20], ROWS[20:], []])
    server = bench.serve(lambda _: {"items": next(pages), "next": "a+b/c=="})
    source = bench.source(server.url, ITEMS, paginate={"token": "next", "param": "cursor", "start": "*"})
    assert len(poll(source).rows) == 25
    assert [asked.query["cursor"] for asked in server.asked] == ["*", *["a+b/c=="] * 3]


def test_a_next_link_keeps_its_query_and_gains_the_params(bench):
    pages = iter([{"items": ROWS[:5], "next": "?cursor=a%2Bb,c"}, {"items": ROWS[5:]}])
    server = bench.serve(lambda _: next(pages))
    poll(bench.source(f"{server.url}/x", ITEMS, params={"limit": 5}, paginate={"next_url": "next"}))
    assert server.asked[1].target == "/x?cursor=a%2Bb,c&limit=5"


def test_a_link_is_followed_through_an_empty_page(bench):
    pages = iter([{"items": [], "next": "?a"}, {"items": ROWS, "next": "?b"}, {"items": [], "next": "?b"}])
    server = bench.serve(lambda _: next(pages))
    assert len(poll(bench.source(server.url, ITEMS, paginate={"next_url": "next"})).rows) == 25


@pytest.mark.parametrize(
    ("link", "unstable"), [("?page=2", True), ("?a=b&offset=10", True), ("?after=x&per_page=10&pageSize=5", False)]
)
def test_a_link_that_counts_records_is_unstable(bench, link, unstable):
    pages = iter([{"items": ROWS[:5], "next": link}, {"items": ROWS[5:]}])
    server = bench.serve(lambda _: next(pages))
    assert poll(bench.source(server.url, ITEMS, paginate={"next_url": "next"})).is_unstable is unstable


def test_a_list_that_ends_short_of_its_total_fails(bench):
    server = bench.serve(lambda asked: {"items": table(ROWS)(asked), "total": 1000})
    source = bench.source(server.url, ITEMS, paginate={"page": "page", "total": "total"})
    assert "ended after 25 of 1,000 records" in attempt(source).error


def test_graphql_pages_in_its_variables(bench):
    def answer(asked):
        start = json.loads(asked.body)["variables"].get("after", 0)
        return {"items": ROWS[start : start + 10], "info": {"end": start + 10, "more": start < 20}}

    server = bench.serve(answer)
    body = {"query": "query($after: Int) {items(after: $after) {id}}", "variables": {"after": "{{after}}"}}
    paginate = {"token": "info.end", "param": "after", "more": "info.more"}
    assert len(poll(bench.source(server.url, ITEMS, body=body, paginate=paginate)).rows) == 25
    assert [(asked.method, asked.query) for asked in server.asked] == [("POST", {})] * 3


def test_a_partial_graphql_response_fails(bench):
    server = bench.serve(lambda _: {"items": ROWS, "errors": [{"message": "private words"}]})
    result = attempt(bench.source(server.url, ITEMS, fail_when="errors"))
    assert (result.rows, "private" in result.error, '"errors"' in result.error) == ([], False, True)


def test_oai_pmh_sends_its_token_alone(bench):
    def answer(asked):
        number, token = (2, "") if "resumptionToken" in asked.query else (1, "t/1")
        return f'<OAI xmlns="urn:o"><List><record><id>{number}</id></record><token>{token}</token></List></OAI>'

    server = bench.serve(answer)
    paginate = {"token": "OAI/List/token", "param": "resumptionToken", "keep": "verb"}
    xml = {"format": "xml", "records": "OAI/List/record"}
    assert poll(bench.source(server.url, xml, params={"verb": "List", "set": "a"}, paginate=paginate)).ids == ["1", "2"]
    assert server.asked[1].query == {"verb": "List", "resumptionToken": "t/1"}


def test_soap_pages_in_its_body(bench):
    pages = iter(["<r><i><id>1</id></i><t>a&lt;b</t></r>", "<r><i><id>2</id></i></r>"])
    server = bench.serve(lambda _: next(pages))
    xml, paginate = {"format": "xml", "records": "r/i"}, {"token": "r/t", "param": "t"}
    assert poll(bench.source(server.url, xml, body="<get>{{t}}</get>", paginate=paginate)).ids == ["1", "2"]
    assert [asked.body for asked in server.asked] == [b"<get></get>", b"<get>a&lt;b</get>"]


@pytest.mark.parametrize("paginate", [None, {"page": "page"}])
@pytest.mark.parametrize("body", [{"ok": False}, "<html><body>Sign in</body></html>"])
def test_a_200_without_records_names_the_path(bench, paginate, body):
    result = attempt(bench.source(bench.serve(lambda _: body).url, ITEMS, paginate=paginate))
    assert "items" in result.error
    assert result.position is None


@pytest.mark.parametrize("paginate", [None, "link_header"])
def test_long_ids_stay_exact(bench, paginate):
    ids = [9007199254740993, 18446744073709551617]
    server = bench.serve(lambda _: [{"id": number} for number in ids])
    assert [str(row[0]) for row in poll(bench.source(server.url, paginate=paginate)).rows] == list(map(str, ids))


def test_each_repeats_the_request_for_listed_values(bench):
    def answer(asked):
        return [{"name": "x"}, {"name": "y z"}] if asked.path.endswith("repos") else [{"id": asked.path}]

    each = {"org": ["a", "b"], "repo": {"url": "/{{org}}/repos", "value": "name"}}
    result = poll(bench.source(bench.serve(answer).url + "/{{org}}/{{repo}}", each=each))
    assert result.ids == ["/a/x", "/a/y%20z", "/b/x", "/b/y%20z"]


def test_a_full_only_page_warns_once_of_a_wrong_path(bench, caplog):
    server = bench.serve(lambda _: {"items": ROWS[:10], "onward": "?at=10"})
    source = bench.source(server.url, ITEMS, params={"limit": 10}, paginate={"next_url": "nxet"})
    assert len(poll(source).rows + poll(source).rows) == 20
    assert caplog.text.count("leads to no other") == 1


@pytest.mark.parametrize("paginate", [{"next_url": "nxt"}, {"token": "meta.cursor", "param": "at"}])
def test_a_wrong_paging_path_is_no_list_of_one_page(bench, paginate):
    result = attempt(bench.source(bench.serve(everything).url, ITEMS, paginate=paginate))
    assert "finds no next page, but next names one" in result.error


@pytest.mark.parametrize("more", [None, True])
def test_endless_empty_pages_fail_at_the_limit(bench, monkeypatch, more):
    monkeypatch.setattr(limits, "EMPTY_PAGES", 20)
    server = bench.serve(lambda _: {"items": [], "next": f"?c={len(server.asked)}", "more": more})
    result = attempt(bench.source(server.url, {"records": "items"}, paginate={"next_url": "next", "more": "more"}))
    assert "only empty pages, past the limit of 20" in result.error
    assert len(server.asked) == 21
