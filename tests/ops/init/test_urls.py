"""`init` on APIs."""

import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.sources.http.mock_http import Answer, items, table
from tests.support import wait_for

ROWS = items(25)


def at(asked, name, step=1, first=0):
    start = (int(asked.query.get(name, first)) - first) * step
    return ROWS[start : start + 10], start + 10 if start + 10 < len(ROWS) else None


def by_header(asked):
    rows, more = at(asked, "x")
    return Answer(rows, headers={"Link": f'<?x={more}>; rel="next"'} if more else {})


def by_link(asked):
    rows, more = at(asked, "x")
    return {"results": rows, "links": {"next": more and f"/things?x={more}"}}


def by_token(asked):
    rows, more = at(asked, "cursor")
    return {"data": rows, "meta": {"next_cursor": more and str(more)}}


def odata(asked):
    rows, more = at(asked, "$skiptoken")
    return {"value": rows} | ({"@odata.nextLink": f"/v1/things?$skiptoken={more}"} if more else {})


def stripe(asked):
    start = int(asked.query.get("starting_after", -1)) + 1
    return {"object": "list", "data": ROWS[start : start + 10], "has_more": start + 10 < len(ROWS)}


def shopify(asked):
    if "page_info" in asked.query and "status" in asked.query:
        return Answer(status=400)
    rows, more = at(asked, "page_info")
    return Answer({"things": rows}, headers={"Link": f'<?limit=10&page_info={more}>; rel="next"'} if more else {})


def token_only(asked):
    return Answer(status=400) if "cursor" in asked.query and len(asked.query) > 1 else by_token(asked)


def behind_a_gateway(asked):
    return by_link(asked) if asked.path.startswith("/v1") else Answer(status=404)


def with_an_empty_page(asked):
    return {"results": [], "links": {"next": "?x=10&again=1"}} if asked.query == {"x": "10"} else by_link(asked)


@pytest.mark.parametrize(
    ("answer", "query", "paginate"),
    [
        (by_header, "", "link_header"),
        (by_link, "", {"next_url": "links.next"}),
        (odata, "", {"next_url": '"@odata.nextLink"'}),
        (stripe, "", {"token": "data[-1].id", "param": "starting_after", "more": "has_more"}),
        (shopify, "?status=any&limit=10", {"link_header": True, "keep": ["limit"]}),
        (token_only, "?status=any&limit=10", {"token": "meta.next_cursor", "param": "cursor", "keep": []}),
        (behind_a_gateway, "", {"next_url": "links.next", "prefix": "/v1"}),
        (with_an_empty_page, "", {"next_url": "links.next"}),
        (by_token, "", {"token": "meta.next_cursor", "param": "cursor"}),
        (lambda asked: at(asked, "page", 10, 1)[0], "?page=2", {"page": "page"}),
        (lambda asked: at(asked, "page", 10)[0], "", {"page": "page", "start": 0}),
        (lambda asked: {"skip": 0, "items": at(asked, "skip")[0]}, "", {"offset": "skip"}),
        (lambda _: {"items": ROWS, "next": None}, "", {"next_url": "next"}),
        (lambda _: ROWS, "", None),
    ],
)
def test_the_paging_that_is_found_reaches_every_record(bench, drafted, answer, query, paginate):
    made = drafted(f"{bench.serve(answer).url}/v1/things{query}")

    assert made.producer["http"].get("paginate") == paginate
    assert "cursor" not in made.producer["http"]
    assert made.labels == {"Thing": 25}


def test_paging_that_cannot_be_found_is_not_called_absent(bench, cli):
    printed = cli("init", bench.serve(lambda _: {"items": ROWS, "has_more": True}).url + "/things")
    assert "the response shows that there is more" in printed


def test_a_sample_is_read_in_the_charset_of_its_reply(bench, cli):
    body = "<r><i><id>1</id><цена>5</цена></i><i><id>2</id><цена>6</цена></i></r>".encode("koi8-r")
    cli(
        "init",
        bench.serve(lambda _: Answer(body, headers={"Content-Type": "text/xml; charset=koi8-r"})).url + "/things",
    )
    written = Path("producers/things.yaml").read_text()
    assert "цена" in written
    assert "encoding" not in written


def test_an_api_with_a_token_and_a_filter(bench, cli, drafted, monkeypatch):
    def answer(asked):
        return table(ROWS)(asked) if asked.headers.get("authorization") == "Bearer s3cret" else Answer(status=401)

    url = bench.serve(answer).url + "/things"
    assert "name it with --token" in cli("init", url, status=1)
    assert "s3cret" not in cli("init", url, "--token", "s3cret", status=2)
    monkeypatch.setenv("THINGS_TOKEN", "s3cret")
    made = drafted(url, "--token", "THINGS_TOKEN")

    assert made.producer["http"]["auth"] == {"bearer": "${THINGS_TOKEN}"}
    assert made.producer["http"]["cursor"] == {"field": "updated", "param": "since"}
    assert made.labels == {"Thing": 25}


def test_secrets_in_a_url_become_variables(bench, cli, monkeypatch):
    server, in_path = bench.serve(by_link), "s3cret0123456789abcdefgh"
    printed = cli("init", server.url.replace("//", "//s3cretU:s3cret%40P@") + f"/things/{in_path}?apiKey=s3cretK&q=a")
    written = "".join(file.read_text() + str(file) for file in Path().rglob("*") if file.is_file())
    assert "s3cret" not in printed + written

    secrets = {"USERNAME": "s3cretU", "PASSWORD": "s3cret@P", "PATH_KEY": in_path, "API_KEY": "s3cretK"}
    for name, value in secrets.items():
        assert f"THINGS_{name}" in printed
        monkeypatch.setenv(f"THINGS_{name}", value)
    first = server.asked[0]
    server.asked.clear()
    cli("preview")
    assert server.asked[0] == first
    assert (first.path, first.query) == (f"/things/{in_path}", {"apiKey": "s3cretK", "q": "a"})


@pytest.mark.servers
def test_a_table_in_datasette(drafted, tmp_path):
    with closing(sqlite3.connect("shop.db")) as database, database:
        database.execute("CREATE TABLE books (code TEXT PRIMARY KEY, title TEXT, author_id INTEGER, updated TEXT)")
        rows = [(f"b{n}", f"Book {n}", n % 7, "2024-06-03T10:00:00Z") for n in range(250)]
        database.executemany("INSERT INTO books VALUES (?, ?, ?, ?)", rows)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path / "datasette.log"
    with log.open("w") as output:
        line = [sys.executable, "-m", "datasette", "shop.db", "-p", str(port)]
        server = subprocess.Popen(line, stdout=output, stderr=output)
    try:
        wait_for(lambda: "running on" in log.read_text())
        made = drafted(f"http://127.0.0.1:{port}/shop/books")
    finally:
        server.kill()
        server.wait()

    assert made.producer["key"] == "code"
    assert made.producer["http"]["cursor"]["param"] == "updated__gte"
    assert made.labels == {"Book": 250, "Person": 7}


def test_a_preview_names_a_parent_whose_list_failed(bench, offline, cli):
    url = bench.serve(lambda asked: [{"id": 1}] if asked.path == "/a" else Answer(status=403)).url
    offline.producer(
        "items", f"http: {{url: '{url}/{{{{repo}}}}', each: {{repo: [a, b]}}}}\nkey: id\nfields: {{id: int}}"
    )
    offline.consumer("items", "map: {items: {node: Item}}")
    assert "403" in cli("preview", status=1)
