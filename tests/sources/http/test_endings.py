"""A read is complete only if nothing in its responses says that there is more."""

import json
import re

import pytest
from ruamel.yaml import YAML

from tests.sources.http.mock_http import Answer, attempt, items, poll, stamp, table

ITEMS = {"records": "items"}
XML = {"format": "xml", "records": "r/i"}
ROWS = items(25)
CURSOR = {"field": "updated", "param": "since"}


def hiding(hidden, link=True, total=True, size=5):
    """100 rows, of which some are taken out after the page is cut."""

    def answer(asked):
        start = int(asked.query.get("offset", (int(asked.query.get("page", 1)) - 1) * size))
        headers = {"X-Total-Count": 100} if total else {}
        if link and start + size < 100:
            headers["Link"] = f'<?offset={start + size}>; rel="next"'
        return Answer([row for row in items(100)[start : start + size] if row["id"] not in hidden], headers=headers)

    return answer


def pages(*responses):
    responses = iter(responses)
    return lambda _: next(responses)


def suggested(error):
    return YAML(typ="safe").load(re.search(r"`(paginate: .*?)`", error)[1])


@pytest.mark.parametrize("paginate", [{"offset": "offset"}, {"page": "page"}, "link_header"])
@pytest.mark.parametrize("hidden", [range(5), range(10, 15), range(12, 73), range(85, 90), range(95, 100)])
def test_hidden_rows_do_not_end_the_list(bench, paginate, hidden):
    result = poll(bench.source(bench.serve(hiding(hidden)).url, paginate=paginate))
    assert ([row[0] for row in result.rows], result.complete) == ([n for n in range(100) if n not in hidden], True)


@pytest.mark.parametrize("style", ["offset", "page"])
@pytest.mark.parametrize("signal", [{"link": False}, {"total": False}])
@pytest.mark.parametrize("hidden", [range(10, 15), range(10, 27), {10, 11, 15, 16}])
def test_a_total_or_a_link_alone_leads_past_a_gap(bench, style, signal, hidden):
    result = poll(bench.source(bench.serve(hiding(hidden, **signal)).url, paginate={style: style}))
    assert result.ids == [number for number in range(100) if number not in hidden]


def test_a_new_token_leads_past_an_empty_page(bench):
    answer = pages({"items": ROWS[:5], "t": "a"}, {"items": [], "t": "b"}, {"items": ROWS[5:]})
    assert len(poll(bench.source(bench.serve(answer).url, ITEMS, paginate={"token": "t", "param": "t"})).ids) == 25


def test_a_filter_in_the_records_path_makes_no_page_empty(bench):
    server = bench.serve(lambda asked: {"items": table(ROWS)(asked), "total": 25})
    source = bench.source(server.url, {"records": "items[?id > `20`]"}, paginate={"offset": "offset"})
    assert [row[0] for row in poll(source).rows] == [21, 22, 23, 24]


@pytest.mark.parametrize(
    "paginate",
    ["link_header", {"next_url": "to"}, {"token": "t", "param": "t"}, {"token": "t", "param": "t", "last": "end"}],
)
@pytest.mark.parametrize(
    "says", [{"has_more": True}, {"meta": {"total_count": 40}}, {"totalPages": 3}, {"pageInfo": {"hasNextPage": True}}]
)
def test_a_last_page_that_says_there_is_more_fails(bench, paginate, says):
    first = Answer({"items": ROWS[:10], "to": "?b", "t": "b"}, headers={"Link": "<?b>; rel=next"})
    server = bench.serve(pages(first, {"items": ROWS[10:20], "end": True} | says))
    assert "page 2: " in attempt(bench.source(server.url, ITEMS, paginate=paginate)).error


@pytest.mark.parametrize("paginate", [{"page": "page"}, {"offset": "offset"}])
@pytest.mark.parametrize("total", [26, 200])
def test_a_capped_list_fails_unless_its_total_is_disregarded(bench, paginate, total):
    server = bench.serve(lambda asked: Answer(table(ROWS)(asked), headers={"X-Total-Count": total}))
    error = attempt(bench.source(server.url, paginate=paginate)).error
    assert f"ended after 25 of {total} records, as counted at header:X-Total-Count" in error
    assert len(poll(bench.source(server.url, paginate=paginate, disregard="header:x-total-count")).ids) == 25


def test_pages_that_count_from_zero_are_not_read_from_one(bench):
    server = bench.serve(lambda asked: {"items": ROWS[int(asked.query["p"]) * 10 :][:10], "totalElements": 25})
    assert "15 of 25 records" in attempt(bench.source(server.url, ITEMS, paginate={"page": "p"})).error
    assert len(poll(bench.source(server.url, ITEMS, paginate={"page": "p", "start": 0})).ids) == 25


def rest(asked, name):
    start = int(asked.query.get(name, 0))
    return ROWS[start : start + 10], start + 10 if start + 10 < len(ROWS) else None


def by_link(write):
    def answer(asked):
        rows, more = rest(asked, "at")
        return {"items": rows} | (write(f"?at={more}") if more else {})

    return answer


def by_header(asked):
    rows, more = rest(asked, "at")
    return Answer({"items": rows}, headers={"Link": f'<?at={more}>; rel="next"'} if more else {})


def by_last_id(asked):
    start = int(asked.query.get("starting_after", -1)) + 1
    return {"items": ROWS[start : start + 10], "has_more": start + 10 < len(ROWS)}


def by_token(asked):
    rows, more = rest(asked, "pageToken")
    return {"nextPageToken": more and f"0{more}", "items": rows}


@pytest.mark.parametrize("whole", [{}, {"fail_when": "error"}], ids=["streamed", "whole"])
@pytest.mark.parametrize(
    "answer",
    [
        by_link(lambda link: {"@odata.nextLink": link}),
        by_link(lambda link: {"_links": {"next": {"href": link}}}),
        by_link(lambda link: {"link": [{"relation": "self", "url": "?"}, {"relation": "next", "url": link}]}),
        by_header,
        by_last_id,
        by_token,
        lambda asked: {"startAt": 0, "total": 25, "items": rest(asked, "startAt")[0]},
        lambda asked: {"items": table(ROWS)(asked), "meta": {"page": 1, "last_page": 3}},
    ],
)
def test_without_paginate_a_first_page_fails_with_the_line_that_reads_all(bench, answer, whole):
    url = bench.serve(answer).url
    result = attempt(bench.source(url, ITEMS, **whole))
    assert len(poll(bench.source(url, ITEMS, **suggested(result.error))).ids) == 25


@pytest.mark.parametrize("count", [3, 30_000], ids=["small", "large"])
@pytest.mark.parametrize(
    ("records", "text"),
    [
        ("a.items", '{"a": {"items": [ROWS], "tags": [], "next": "?p=2"}, "z": "]"}'),
        ("a.items", '{"has_more": true, "a": {"items": [ROWS]}}'),
        ("r/l/i", "<r><l>ROWS<resumptionToken>t</resumptionToken></l></r>"),
        ("r/i", '<r xmlns="urn:a"><link rel="next" href="?p=2"/>ROWS</r>'),
        ("r/i", '<r total="50000">ROWS</r>'),
    ],
)
def test_a_streamed_response_is_searched_before_and_after_its_records(bench, records, text, count):
    is_xml = text.startswith("<")
    row = f"<i><id>1</id><t>{'x' * 20}</t></i>" if is_xml else json.dumps({"id": 1, "tags": ["x" * 20]})
    server = bench.serve(
        lambda _: Answer(text.replace("ROWS", ("" if is_xml else ",").join([row] * count)), headers={"ETag": "a"})
    )
    result = attempt(bench.source(server.url, {"format": "xml" if is_xml else "json", "records": records}))
    assert ("only a first page" in result.error, result.position) == (True, None)


@pytest.mark.parametrize("padding", [0, 2_000_000], ids=["small", "large"])
@pytest.mark.parametrize("says", ["has_more: true", "total: 40", "next: '?p=2'"])
def test_a_yaml_dump_that_says_there_is_more_fails(bench, says, padding):
    server = bench.serve(lambda _: f"items: [{{id: 1, text: x{'x' * padding}}}]\n{says}\n")
    assert "only a first page" in attempt(bench.source(server.url, ITEMS | {"format": "yaml"})).error


@pytest.mark.parametrize("paginate", [None, "link_header"])
def test_a_yaml_response_that_reports_an_error_fails(bench, paginate):
    server = bench.serve(lambda _: "items: []\nok: false\n")
    result = attempt(bench.source(server.url, ITEMS | {"format": "yaml"}, paginate=paginate))
    assert 'reports an error at "ok"' in result.error


def test_a_dump_of_several_yaml_documents_is_read(bench):
    server = bench.serve(lambda _: "items: [{id: 1}]\n---\nitems: [{id: 2}]\n")
    assert len(poll(bench.source(server.url, ITEMS | {"format": "yaml"})).ids) == 2


def test_without_paginate_an_empty_first_page_is_no_empty_list(bench):
    server = bench.serve(lambda _: {"items": [], "has_more": True})
    assert "only a first page" in attempt(bench.source(server.url, ITEMS)).error


def test_the_line_that_is_shown_for_xml_reads_all(bench):
    def answer(asked):
        number, link = (2, "") if asked.query else (1, '<link rel="next" href="?p=2"/>')
        return f'<r xmlns="urn:a">{link}<i><id>{number}</id></i></r>'

    url = bench.serve(answer).url
    assert poll(bench.source(url, XML, **suggested(attempt(bench.source(url, XML)).error))).ids == ["1", "2"]
    assert poll(bench.source(url, XML, disregard="all")).ids == ["1"]


@pytest.mark.parametrize("paginate", [None, "link_header"])
@pytest.mark.parametrize(
    ("records", "response"),
    [
        ("items", {"items": [{"id": 1, "next": "/2", "total": 90, "has_more": True}]}),
        ("@", {"id": 1, "next": "/2", "total": 90, "data": 1, "errors": [{"message": "m"}]}),
        ("data", {"data": {"id": 1, "next": "/2", "total": 90}}),
        ("lines", {"id": "invoice", "total": 90, "next": "March", "lines": [{"id": 1}]}),
        ("items", {"items": [{"id": 1}], "owner": {"total": 90, "next": "/2"}, "next_run": "soon"}),
        ("items", {"items": [{"id": 1}], "next": None, "total": 1, "has_more": False, "next_cursor": "c"}),
        ("items", {"items": [{"id": 1}], "paging": {"start": 0, "count": 10}, "nextSyncToken": "s"}),
        ("data", {"data": [{"id": 1}], "errors": []}),
    ],
)
def test_a_whole_response_is_not_taken_for_a_first_page(bench, paginate, records, response):
    result = poll(bench.source(bench.serve(lambda _: response).url, {"records": records}, paginate=paginate))
    assert (result.ids, result.complete) == ([1], True)


@pytest.mark.parametrize("paginate", [{"page": "page"}, "link_header"])
@pytest.mark.parametrize(
    "last",
    [
        {"Link": '<?page=1>; rel="first", <?page=3>; rel="prev"'},
        {"Link": '<?page=4>; rel="next"'},
        {"Link": '<?page=5>; rel="next"', "X-Total-Count": 25},
        {"Link": '<?page=5>; rel="next"; results="false"'},
    ],
)
def test_a_link_header_on_an_empty_last_page_can_be_an_end(bench, paginate, last):
    def answer(asked):
        rows, link = table(ROWS)(asked), f'<?page={int(asked.query.get("page", 1)) + 1}>; rel="next"'
        return Answer(rows, headers={"Link": link} if rows else last)

    server = bench.serve(answer)
    assert (len(poll(bench.source(server.url, paginate=paginate)).ids), len(server.asked)) == (25, 4)


@pytest.mark.parametrize("paginate", [{"page": "page"}, {"offset": "offset"}, {"token": "t", "param": "after"}])
@pytest.mark.parametrize("change", [list.pop, lambda rows: rows.insert(0, {"id": -1, "updated": stamp(0)})])
def test_a_total_may_change_while_the_list_is_read(bench, paginate, change):
    rows = items(25)

    def answer(asked):
        if len(server.asked) == 2:
            change(rows)
        found = table([row for row in rows if row["id"] > int(asked.query.get("after", -9))])(asked)
        return {"items": found, "total": len(rows), "t": found[-1]["id"] if found else None}

    server = bench.serve(answer)
    assert poll(bench.source(server.url, ITEMS, paginate=paginate)).ids == list(range(min(len(rows), 25)))


@pytest.mark.parametrize("filtered", [False, True])
def test_a_cursor_that_pages_by_itself_needs_no_paginate(bench, filtered):
    def answer(asked):
        found = table(items(45), size=100)(asked)
        return {"items": found[:10], "has_more": len(found) > 10, "total": len(found) if filtered else 45}

    source = bench.source(bench.serve(answer).url, ITEMS, cursor=CURSOR)
    first = poll(source)
    assert (len(first.ids), first.complete, poll(source, first.position).ids) == (45, True, [44])


@pytest.mark.parametrize("says", [{"has_more": True}, {"total": 15}, {"next": "?p=2"}])
def test_a_cursor_that_pages_by_itself_does_not_end_in_a_tie(bench, says):
    server = bench.serve(lambda asked: {"items": table(items(15, 15))(asked)} | says)
    assert "ties on the cursor" in attempt(bench.source(server.url, ITEMS, cursor=CURSOR)).error


def test_a_second_page_that_refuses_the_params_names_keep(bench):
    server = bench.serve(lambda asked: Answer(status=400) if {"at", "status"} <= set(asked.query) else by_header(asked))
    params = {"status": "any", "limit": 10}
    assert (
        "add `keep: [limit]`" in attempt(bench.source(server.url, ITEMS, params=params, paginate="link_header")).error
    )
    assert (
        len(poll(bench.source(server.url, ITEMS, params=params, paginate={"link_header": True, "keep": "limit"})).ids)
        == 25
    )


@pytest.mark.parametrize("ignore", [[], [404]])
def test_a_next_link_without_the_gateway_s_prefix_shows_its_own_path(bench, ignore):
    listing = by_link(lambda link: {"next": f"/rest/content{link}"})
    server = bench.serve(lambda asked: listing(asked) if asked.path.startswith("/wiki") else Answer(status=404))
    url = f"{server.url}/wiki/rest/content"
    error = attempt(bench.source(url, ITEMS, paginate={"next_url": "next"}, ignore=ignore)).error
    assert error.startswith(f"{server.url}/rest/content page 2: the server answered 404")
    assert ("`prefix: /wiki`" in error, "ignore" in error) == (True, False)
    assert len(poll(bench.source(url, ITEMS, paginate={"next_url": "next", "prefix": "/wiki"})).ids) == 25


@pytest.mark.parametrize(("headers", "is_end"), [({}, True), ({"X-Total": 40}, False), ({"X-Next-Page": 9}, False)])
def test_a_status_ends_numbered_pages_only_if_nothing_says_there_is_more(bench, headers, is_end):
    server = bench.serve(
        lambda asked: Answer(rows, headers=headers) if (rows := table(ROWS)(asked)) else Answer(status=404)
    )
    assert "page 4" in attempt(bench.source(server.url, paginate={"page": "page"}, ignore=[404])).error
    result = attempt(bench.source(server.url, paginate={"page": "page", "end_statuses": [404]}))
    assert (len(result.ids), result.error is None) == (25, is_end)


@pytest.mark.parametrize("http", [{}, {"body": {"query": "{ items { id } }"}}, {"paginate": "link_header"}])
@pytest.mark.parametrize("error", [{"type": "FORBIDDEN"}, {"extensions": {"code": "FORBIDDEN"}}])
def test_graphql_errors_fail_the_read_before_any_null_is_loaded(bench, http, error):
    response = {"data": {"items": [{"id": 1, "updated": None}]}, "errors": [error | {"message": "private words"}]}
    result = attempt(bench.source(bench.serve(lambda _: response).url, {"records": "data.items"}, **http))
    assert (result.rows, "of type FORBIDDEN" in result.error, "private" in result.error) == ([], True, False)


@pytest.mark.parametrize("paginate", [None, "link_header"])
@pytest.mark.parametrize(
    ("status", "headers", "cause"),
    [
        (200, {"X-Seraph-LoginReason": "AUTHENTICATED_FAILED"}, "the login failed"),
        (404, {"X-Seraph-LoginReason": "OUT, AUTHENTICATION_DENIED"}, "the login failed"),
        (200, {"WWW-Authenticate": 'Bearer error="invalid_token"'}, "the login failed"),
        (202, {}, "not ready"),
        (206, {"Content-Range": "bytes 0-12/900"}, "only a part"),
        (206, {"Content-Range": "0-0/900"}, "Content-Range"),
    ],
)
def test_a_success_that_its_headers_deny_is_a_failure(bench, paginate, status, headers, cause):
    server = bench.serve(lambda _: Answer({"items": ROWS[:1]}, status, headers))
    assert cause in attempt(bench.source(server.url, ITEMS, paginate=paginate, ignore=[404])).error


@pytest.mark.parametrize(("params", "requests"), [({}, 20), ({"after": "2020"}, 39)])
def test_a_link_with_a_cursor_and_a_page_number_is_not_fetched_again(bench, params, requests):
    def answer(asked):
        page = int(asked.query.get("page", 1))
        link = f'<?after={params.get("after", f"c{page}")}&page={page + 1}>; rel="next"'
        return Answer(table(items(200))(asked), headers={"Link": link} if page < 20 else {})

    server = bench.serve(answer)
    result = poll(bench.source(server.url, params=params, paginate="link_header", cursor=CURSOR))
    assert (len(result.ids), len(server.asked)) == (200, requests)


def test_a_token_that_is_a_page_number_is_unstable(bench):
    server = bench.serve(pages({"items": ROWS[:5], "next_page": 2}, {"items": ROWS[5:]}))
    assert poll(bench.source(server.url, ITEMS, paginate={"token": "next_page", "param": "page"})).is_unstable


def test_newest_first_does_not_stop_in_a_list_that_is_oldest_first(bench):
    rows = items(25)
    cursor = {"field": "updated", "newest_first": True}
    source = bench.source(bench.serve(table(rows)).url, cursor=cursor, paginate={"page": "page"})
    position = poll(source).position
    rows.append({"id": 25, "updated": stamp(25 * 3600)})
    assert 25 in poll(source, position).ids


def test_a_full_read_lowers_an_int_cursor_that_no_record_reaches(bench):
    rows = [{"id": 1, "n": 10**9}]
    server = bench.serve(lambda _: rows)
    cursor = {"field": "n", "param": "since"}
    source = bench.source(server.url, {"fields": {"id": "string", "n": "int"}}, cursor=cursor, paginate="link_header")
    position = poll(source).position
    rows[0]["n"] = 7
    assert poll(source, position | {"full_read": 0}).position["cursor"] == 7
