"""Paged APIs, all the way into the graph."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing

from tests.sources.http.mock_http import (
    bench_fixture,  # noqa: F401
    items,
    table,
)

IDS = "MATCH (n:Item) RETURN n.id"


def items_from(site, http, more=""):
    site.producer("items", f"http: {http}\n{more}\nkey: id\nfields: {{id: int, updated: timestamp}}")
    site.consumer("items", "map: {items: {node: Item}}")


def test_rows_that_tie_25_to_a_timestamp_load_from_a_real_datasette(site):
    with closing(sqlite3.connect(site.folder / "news.db")) as database, database:
        database.execute("create table items (id integer primary key, updated text)")
        rows = [(number, f"2024-06-03 1{number // 25}:00:00") for number in range(100)]
        database.executemany("insert into items values (?, ?)", rows)
    command = [sys.executable, "-m", "datasette", "news.db", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, cwd=site.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as datasette:
        try:
            url = next(found[0] for line in datasette.stderr if (found := re.search(r"http://127\S+", line.decode())))
            paging = "paginate: {token: next, param: _next}, cursor: {field: updated, param: updated__gt}"
            params = "params: {_shape: objects, _size: 10, _sort: updated}"
            items_from(site, f"{{url: '{url}/news/items.json', {params}, {paging}}}", "records: rows")
            site.load(name="items")
            assert site.produce(name="items")["sent"] == 0
        finally:
            datasette.terminate()
    assert site.column(IDS) == list(range(100))


def test_a_row_that_slides_between_pages_is_not_taken_for_deleted(site, bench):
    rows, leaving = items(30), []

    def answer(asked):
        if asked.query.get("page") == "2" and leaving:
            rows.remove(leaving.pop())
        return table(rows)(asked)

    items_from(site, f"{{url: '{bench.serve(answer).url}', paginate: {{page: page}}}}", "delete_missing: true")
    site.load(name="items")
    leaving.append(rows[0])
    assert site.produce(name="items")["deleted"] == 0
    site.load(name="items")
    assert site.column(IDS) == list(range(1, 30))
