import re
import sqlite3
import subprocess
import sys
import time
from datetime import datetime

import pytest

from tests.sources.http.mock_http import Answer, attempt, items, poll, stamp, table

CURSOR = {"field": "updated", "param": "since"}
PAGED = {"cursor": CURSOR, "paginate": {"page": "page"}}


@pytest.mark.parametrize(("count", "tie", "inclusive"), [(100, 25, False), (15, 15, True)])
def test_ties_span_pages(bench, count, tie, inclusive):
    rows = items(count, tie)
    source = bench.source(bench.serve(table(rows, inclusive=inclusive)).url, **PAGED)
    first = poll(source)
    assert (len(first.ids), first.complete, first.position["cursor"]) == (count, True, rows[-1]["updated"])
    second = poll(source, first.position)
    assert (len(second.ids), second.complete, second.position) == (tie, False, first.position)


@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize(("tie", "apart"), [(1, 1), (5, 1), (7, 3600), (9, 1)])
def test_without_paging_the_cursor_pages(bench, inclusive, tie, apart):
    server = bench.serve(table(items(100, tie, apart), inclusive=inclusive))
    assert len(poll(bench.source(server.url, cursor=CURSOR, params={"limit": 10})).ids) == 100


@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize(("rows", "params"), [(items(15, 15), {"limit": 10}), (items(100, 25), {})])
def test_a_tie_that_cannot_be_paged_is_a_named_failure(bench, inclusive, rows, params):
    server = bench.serve(table(rows, inclusive=inclusive))
    result = attempt(bench.source(server.url, cursor=CURSOR, params=params))
    assert "ties on the cursor; add `paginate`" in result.error
    assert result.position is None


def test_a_late_row_arrives_by_the_default_lookback(bench):
    rows = [{"id": 1, "updated": stamp(2)}]
    server = bench.serve(table(rows))
    source = bench.source(server.url, **PAGED)
    position = poll(source).position
    rows.append({"id": 2, "updated": stamp(1)})
    assert poll(source, position).ids == [1, 2]
    assert server.asked[-1].query["since"] == stamp(2 - 600)


@pytest.mark.parametrize("status", [500, 410])
def test_a_broken_newest_first_read_starts_again(bench, status):
    listing, broken = table(items(25)[::-1]), [True]
    server = bench.serve(
        lambda asked: Answer(status=status) if broken and asked.query["page"] == "2" else listing(asked)
    )
    source = bench.source(server.url, **PAGED)
    first = attempt(source)
    assert (len(first.ids), first.position) == (10, None)
    broken.clear()
    assert len(poll(source, first.position).ids) == 25


@pytest.mark.parametrize("count", [11, 35])
@pytest.mark.parametrize("style", ["page", "offset"])
def test_a_row_that_moves_across_a_boundary_arrives(bench, style, count):
    rows = items(count)

    def answer(asked):
        if len(server.asked) == 2:
            del rows[0]
        return table(rows)(asked)

    server = bench.serve(answer)
    result = poll(bench.source(server.url, cursor=CURSOR, paginate={style: style}))
    assert (result.ids, result.is_unstable) == (list(range(count)), True)


def test_rows_with_no_cursor_or_a_wrong_one_are_delivered(bench):
    rows = [{"id": 1}, {"id": 2, "updated": stamp(5)}, {"id": 3, "updated": "never"}, {"id": 4, "updated": {}}]
    result = poll(bench.source(bench.serve(lambda _: rows).url, cursor=CURSOR, paginate="link_header"))
    assert (result.ids, result.position["cursor"]) == ([1, 2, 3, 4], stamp(5))


def test_a_time_cursor_never_passes_the_start_of_its_poll(bench):
    server = bench.serve(table([{"id": 1, "updated": "2999-01-01T00:00:00Z"}]))
    cursor = poll(bench.source(server.url, **PAGED)).position["cursor"]
    assert time.time() - 60 < datetime.fromisoformat(cursor).timestamp() <= time.time()


@pytest.mark.parametrize(
    ("kind", "written", "format", "sent"),
    [
        ("timestamp", "2024-06-03 10:00:00", None, "2024-06-03 09:50:00"),
        ("timestamp", "2024-06-03T10:00:00.250+02:00", None, "2024-06-03T09:50:00.250+02:00"),
        ({"type": "timestamp", "format": "seconds"}, 1717408800, None, "1717408200"),
        ({"type": "timestamp", "format": "millis"}, 1717408800000, None, "1717408200000"),
        ("timestamp", "Mon, 03 Jun 2024 10:00:00 GMT", None, "Mon, 03 Jun 2024 09:50:00 GMT"),
        ("timestamp", stamp(0), "seconds", "1717408200"),
        ("timestamp", stamp(0), "%Y/%m/%d %H:%M", "2024/06/03 09:50"),
        ("date", "2024-06-03", None, "2024-06-02"),
        ("int", "1000", None, "900"),
    ],
)
def test_the_cursor_is_sent_as_the_api_writes_it(bench, kind, written, format, sent):
    server = bench.serve(lambda _: [{"id": 1, "updated": written}])
    fields = {"fields": {"id": "string", "updated": kind}}
    source = bench.source(server.url, fields, cursor=CURSOR | {"format": format}, paginate="link_header")
    poll(source, poll(source).position)
    assert [asked.query for asked in server.asked] == [{}, {"since": sent}]


def test_a_number_with_a_trailing_zero_moves_the_cursor(bench):
    server = bench.serve(lambda _: '[{"id": 1, "updated": 1717408800.50}]')
    fields = {"fields": {"id": "string", "updated": {"type": "timestamp", "format": "seconds"}}}
    source = bench.source(server.url, fields, cursor=CURSOR, paginate="link_header")
    assert poll(source).position["cursor"] == "2024-06-03T10:00:00.500000Z"


def test_a_full_read_is_repeated(bench):
    source = bench.source(bench.serve(table(items(5))).url, **PAGED)
    position = poll(source).position
    again = poll(source, position | {"full_read": position["full_read"] - 3601})
    assert (len(again.ids), again.complete) == (5, True)
    assert not poll(source, again.position).complete


def test_a_read_from_a_first_value_is_not_complete(bench):
    source = bench.source(bench.serve(table(items(5))).url, cursor=CURSOR | {"start": stamp(7000)})
    result = poll(source)
    assert (result.ids, result.complete) == ([2, 3, 4], False)


def test_a_backfill_resumes_at_its_last_window(bench):
    listing, broken = table(items(6, apart=100 * 86400)), [True]
    server = bench.serve(
        lambda asked: Answer(status=400) if broken and asked.query["since"] > "2025" else listing(asked)
    )
    cursor = CURSOR | {"start": "2024-06-01", "end_param": "until", "window": "150d"}
    source = bench.source(server.url, cursor=cursor, paginate="link_header")
    first = attempt(source)
    assert (first.ids, first.position["cursor"]) == ([0, 1, 2], "2025-03-28T00:00:00Z")
    broken.clear()
    assert poll(source, first.position).ids == [3, 4, 5]


def test_newest_first_stops_at_old_pages(bench):
    server = bench.serve(table(items(100)[::-1]))
    source = bench.source(server.url, cursor={"field": "updated", "newest_first": True}, paginate={"page": "page"})
    assert poll(source, poll(source).position).ids == list(range(80, 100))


def test_a_new_list_is_read_from_its_start(bench):
    names = [{"name": "a"}]
    server = bench.serve(lambda asked: names if asked.path == "/names" else table(items(5))(asked))
    source = bench.source(server.url + "/{{n}}", each={"n": {"url": "/names", "value": "name"}}, **PAGED)
    position = poll(source).position
    assert poll(source, position).ids == [4]
    names.append({"name": "b"})
    assert len(poll(source, position).ids) == 5


@pytest.mark.servers
def test_ties_from_a_real_datasette(bench, tmp_path):
    database = sqlite3.connect(tmp_path / "news.db", isolation_level=None)
    database.execute("create table items (id integer primary key, updated text)")
    database.executemany("insert into items values (?, ?)", [(n, f"2024-06-03 1{n // 25}:00:00") for n in range(100)])
    command = [sys.executable, "-m", "datasette", "news.db", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://127\S+", line)))
            source = bench.source(
                f"{url}/news/items.json",
                {"records": "rows"},
                params={"_shape": "objects", "_size": 10, "_sort": "updated"},
                paginate={"token": "next", "param": "_next"},
                cursor={"field": "updated", "param": "updated__gt"},
            )
            first = poll(source)
            assert first.ids == list(range(100))
            database.execute("insert into items values (100, '2024-06-03 13:00:00')")
            assert poll(source, first.position).ids == list(range(75, 101))
        finally:
            process.terminate()
            database.close()


def test_a_capped_response_that_is_out_of_order_is_a_named_failure(bench):
    rows = [{"id": id, "updated": stamp(second)} for id, second in enumerate([3, 1, 9])]
    server = bench.serve(lambda _: {"items": rows, "meta": {"total": 43}})
    result = attempt(bench.source(server.url, {"records": "items"}, cursor=CURSOR))
    assert "lists its records out of order; add `paginate`" in result.error
    assert result.position is None
