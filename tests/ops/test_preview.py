"""`preview`, and its page."""

import json
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from lxml import html

from graphfeed.ops.preview.preview_graph import preview_graph
from tests.graph.test_ownership import LINES, ORDERS, order
from tests.support import article

MARKUP = "</script><img src=x onerror=document.title=1><!-- $style \x1b[2J"


def test_a_preview_holds_what_a_load_would(site):
    site.news()
    site.producer("orders", ORDERS)
    site.consumer("shop", LINES)
    first = [
        article(1, 2, author="a", author_name="A", tags=["x", "y"], readers=["r"], open=True),
        article(1, tags="z"),
    ]
    site.produce([*first, article(2, team="t"), article(3, tags=["gone"]), article(3, 2, removed=True), {"id": " "}])
    site.load([order(1, ("nut", 2), ("bolt", 3), readers=["r"]), order(2, ("nut", 9))], "orders")

    found, loaded = preview_graph(site.project, ["news", "shop"], 100), site.sandbox.snapshot()
    nodes = {node: ((node[0].label,), tuple(sorted(values.items()))) for node, values in found.nodes.items()}
    edges = [(nodes[a], kind, tuple(values.items()), nodes[b]) for a, kind, b, values in found.edges]
    assert (Counter(nodes.values()), Counter(edges)) == loaded
    assert [place for place, _ in found.rejects] == ["articles.jsonl:6"]


def test_rejects_are_shown_with_their_place(offline, cli):
    offline.news().records([article(1, title=MARKUP), article(2, year="soon"), article(3)])
    printed = cli("preview", status=3)

    assert 'articles.jsonl:2  field "year": expected a whole number' in printed
    assert "\x1b" not in printed
    entries = [json.loads(line) for line in cli("preview", "--json", "--limit", 1).splitlines()]
    assert [entry["properties"]["title"] for entry in entries if "node" in entry] == [MARKUP]


def test_a_page_replaces_only_a_page(offline, cli):
    offline.news().records([article(1, title=MARKUP)])
    cli("preview", "--html")
    cli("preview", "--html")

    page = html.parse("preview.html")
    assert not page.xpath("//img | //*[@src or @href]")
    assert ["title", MARKUP] in json.loads(page.xpath("//script[@id='data']")[0].text)["nodes"][0][1]
    assert "did not write it" in cli("preview", "--html", "graphfeed.yaml", status=2)
    assert "cannot write" in cli("preview", "--html", "none/page.html", status=2)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_the_page_and_text_stays_text(offline, cli, tmp_path):
    offline.news().records([article(1, title=MARKUP, tags=["<b>a</b>", "c"])])
    cli("preview", "--html")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}/browser"]
    line = ["chromium", *options, "--dump-dom", Path("preview.html").absolute().as_uri()]
    page = html.fromstring(subprocess.run(line, capture_output=True, text=True, timeout=120).stdout)

    assert (len(page.xpath("//circle[@cx != 'NaN']")), len(page.xpath("//line"))) == (3, 2)
    assert "<b>a</b>" in page.xpath("//text/text()")
    assert not page.xpath("//img | //b")


def test_a_python_mapping_gets_native_values(offline, cli):
    fields = "{id: string, at: timestamp, day: date, cost: decimal, raw: json, parts: {many: true, fields: {at: date}}}"
    mapping = "map: {articles: {node: Article, python: 'native_mapping:article'}}"
    offline.news(f"file: articles.jsonl\nkey: id\nfields: {fields}", mapping)
    offline.write(
        "native_mapping.py",
        """
        def article(record, graph):
            graph.node.set(at=record["at"], year=record["day"].year, cost=record["cost"] * 2, n=record["raw"]["n"])
            graph.node.set(days=[part["at"] for part in record.pop("parts")])
        """,
    )
    given = {"id": "1", "at": "2024-06-03T10:00:00Z", "day": "2024-06-03", "cost": "1.10"}
    offline.records([given | {"raw": {"n": 7}, "parts": [{"at": "2020-01-02"}]}])

    record, node = map(json.loads, cli("preview", "--json").splitlines())
    assert record["record"] == given | {"raw": '{"n":7}', "parts": [{"at": "2020-01-02"}]}
    assert node["properties"] == {
        "id": "1",
        "at": given["at"],
        "year": 2024,
        "cost": "2.20",
        "n": 7,
        "days": ["2020-01-02"],
    }


def test_a_preview_of_shared_values_holds_what_a_load_would(site):
    site.news()
    named = [article(1, author="a", author_name="A"), article(2, author="a", author_name="A", open=True)]
    site.load([*named, article(3, author="a"), article(4, author="b", author_name="Gone"), article(4, 2, removed=True)])

    found = preview_graph(site.project, ["news"], 100)
    nodes = Counter(((kind.label,), tuple(sorted(values.items()))) for (kind, _), values in found.nodes.items())
    assert nodes == site.sandbox.snapshot()[0]
