import json
import threading

import pytest

from graphfeed import limits
from tests.sources.http.mock_http import Answer, items, poll, stamp, table

READERS = {"fields": {"id": "string", "updated": "timestamp", "readers": {"path": "acl[].login", "many": True}}}
CHILDREN = {"acl": {"url": "/items/{{id}}/readers"}}


def api(rows, readers):
    return lambda asked: rows if asked.path == "/" else readers(asked)


def broken(result):
    return {batch.rows[index][0]: why for batch in result.batches for index, why in batch.broken.items()}


@pytest.mark.parametrize(("status", "tries"), [(403, 1), (500, 3)])
def test_an_empty_list_revokes_and_a_failure_breaks_only_its_record(bench, status, tries):
    answers = {"0": [{"login": "ann"}], "1": Answer(status=status), "2": []}
    server = bench.serve(api(items(3), lambda asked: answers[asked.path.split("/")[2]]))
    result = poll(bench.source(server.url, READERS, children=CHILDREN))
    assert [(row[0], row[2] or []) for row in result.rows] == [(0, ["ann"]), (1, []), (2, [])]
    assert list(broken(result)) == [1]
    assert f"/items/{{{{id}}}}/readers page 1: the server answered {status}" in broken(result)[1]
    assert (result.complete, len(server.asked)) == (True, 3 + tries)


def test_a_transient_failure_breaks_no_record_however_many_are_refused(bench):
    def readers(asked):
        number = int(asked.path.split("/")[2])
        is_first_try = sum(each.path == asked.path for each in server.asked) == 1
        return Answer(status=403) if number < 5 else Answer(status=500) if is_first_try else []

    server = bench.serve(api(items(10), readers))
    assert list(broken(poll(bench.source(server.url, READERS, children=CHILDREN, concurrency=1)))) == [0, 1, 2, 3, 4]


def test_a_dead_endpoint_is_not_retried_for_every_record(bench):
    server = bench.serve(api(items(40), lambda _: Answer(status=500)))
    assert len(broken(poll(bench.source(server.url, READERS, children=CHILDREN)))) == 40
    assert len(server.asked) < 60


@pytest.mark.parametrize("paginate", [None, {"page": "page"}])
def test_a_broken_record_is_asked_for_again_behind_the_cursor(bench, paginate):
    rows, refused = items(8), {"/items/1/readers"}

    def answer(asked):
        if asked.path == "/":
            return table(rows)(asked)
        return Answer(status=403) if asked.path in refused else [{"login": "ann"}]

    cursor = {"field": "updated", "param": "since"}
    source = bench.source(bench.serve(answer).url, READERS, children=CHILDREN, cursor=cursor, paginate=paginate)
    first = poll(source)
    rows.append({"id": 8, "updated": stamp(8 * 3600)})
    second = poll(source, first.position)
    assert (second.ids, list(broken(second)), second.complete) == ([1, 7, 8], [1], False)
    refused.clear()
    third = poll(source, second.position)
    assert (third.rows[0], broken(third)) == ([1, stamp(3600), ["ann"]], {})
    assert poll(source, third.position).ids == [8]


def test_a_child_list_with_more_pages_is_not_taken_for_whole(bench):
    server = bench.serve(api(items(1), lambda _: Answer([{"login": "ann"}], headers={"Link": "<?p=2>; rel=next"})))
    assert "add `paginate: link_header`" in broken(poll(bench.source(server.url, READERS, children=CHILDREN)))[0]


def test_a_child_s_later_page_shows_no_record_value(bench):
    def readers(asked):
        link = {"Link": "</v2/items/private/readers>; rel=next"}
        return Answer([{"login": "ann"}], headers=link) if asked.path.startswith("/items") else Answer(status=404)

    children = {"acl": CHILDREN["acl"] | {"paginate": "link_header", "ignore": [404]}}
    result = poll(bench.source(bench.serve(api([{"id": "private"}], readers)).url, READERS, children=children))
    assert "/v2/items/***/readers page 2: the server answered 404" in broken(result)["private"]


def test_children_run_at_once(bench):
    together = threading.Barrier(4, timeout=5)
    server = bench.serve(api(items(8), lambda _: [{"login": str(together.wait())}]))
    rows = poll(bench.source(server.url, READERS, children=CHILDREN)).rows
    assert sorted(row[2][0] for row in rows) == list("00112233")


def test_children_page_and_nest(bench):
    def answer(asked):
        return {"login": f"user{asked.path[7:]}"} if asked.path.startswith("/users") else table(items(12))(asked)

    children = {
        "acl": CHILDREN["acl"]
        | {"paginate": {"page": "page"}, "children": {"user": {"url": "/users/{{id}}", "records": "@"}}}
    }
    fields = {"fields": {"id": "string", "readers": {"path": "acl[].user[].login", "many": True}}}
    rows = poll(bench.source(bench.serve(api(items(1), answer)).url, fields, children=children)).rows
    assert rows == [[0, [f"user{number}" for number in range(12)]]]


def test_an_ignored_status_and_a_missing_value_mean_no_children(bench):
    server = bench.serve(api([{"id": 1, "n": 1}, {"id": 2}], lambda _: Answer(status=404)))
    rows = poll(bench.source(server.url, READERS, children={"acl": {"url": "/x/{{n}}", "ignore": [404]}})).rows
    assert ([row[2] or [] for row in rows], len(server.asked)) == ([[], []], 2)


def test_record_values_stay_text(bench):
    value = '../a?b=c#"<&>{{id}}'
    server = bench.serve(api([{"id": value}], lambda _: []))
    children = {
        "a": {"url": "/x/{{id}}", "params": {"q": "{{id}}"}, "body": {"id": "={{id}}"}},
        "b": {"url": "/soap", "body": "<id>{{id}}</id>"},
    }
    poll(bench.source(server.url, children=children))
    _, first, second = server.asked
    assert (first.path.count("/"), first.query, json.loads(first.body)) == (2, {"q": value}, {"id": f"={value}"})
    assert second.body == b"<id>../a?b=c#&quot;&lt;&amp;&gt;{{id}}</id>"


@pytest.mark.parametrize(
    ("child", "value"), [({"url": "/x/{{id}}/y"}, ".."), ({"url": "/x", "headers": {"X": "{{id}}"}}, "a\r\nY: b")]
)
def test_a_value_that_cannot_stay_text_rejects_its_record(bench, child, value):
    server = bench.serve(api([{"id": "fine"}, {"id": value}], lambda _: []))
    result = poll(bench.source(server.url, children={"acl": child}))
    assert (list(result.batches[0].broken), len(server.asked)) == ([1], 2)


def test_a_record_s_link_is_followed_only_to_a_trusted_origin(bench):
    other = bench.serve(lambda _: [])
    server = bench.serve(api([{"id": 1, "to": "/x?a=b"}, {"id": 2, "to": other.url}], lambda _: [{"login": "ann"}]))
    result = poll(bench.source(server.url, READERS, children={"acl": {"url": "{{to}}"}}))
    assert (result.rows[0][2], list(result.batches[0].broken), other.asked) == (["ann"], [1], [])


def test_xml_children(bench):
    server = bench.serve(api('<r><i id="7"/></r>', lambda asked: f"<l><user>{asked.path}</user></l>"))
    fields = {"id": {"path": "@id"}, "readers": {"path": "acl", "many": True}}
    children = {"acl": {"url": "/x/{{@id}}", "records": "l/user"}}
    source = bench.source(server.url, {"format": "xml", "records": "r/i", "fields": fields}, children=children)
    assert poll(source).rows == [["7", ["/x/7"]]]


def test_an_endless_child_list_is_refused(bench, monkeypatch):
    monkeypatch.setattr(limits, "CHILD_PAGES", 5)
    server = bench.serve(lambda _: [{"id": len(server.asked)}])
    source = bench.source(server.url, children={"c": {"url": "/c", "paginate": {"page": "page"}}})
    assert "page 6: too many pages" in poll(source).batches[0].broken[0]
