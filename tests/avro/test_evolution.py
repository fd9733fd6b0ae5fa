"""Changing a producer's fields while its old messages remain."""

from argparse import Namespace

import pytest

from graphfeed.cli.schema import run as schema
from graphfeed.errors import ProjectError
from graphfeed.ops import check
from tests.sources.http.mock_http import items, table

BEFORE = """
file: articles.jsonl
key: id
version: n
fields:
  id: string
  n: int
  title: string
  dropped: string
  score: int
  ranks: {type: int, many: true}
  at: timestamp
  authors: {many: true, fields: {name: string, gone: bool, share: int}}
"""
AFTER = """
file: articles.jsonl
key: id
version: n
fields:
  authors: {many: true, fields: {share: float, role: string, name: string}}
  at: timestamp
  score: float
  added: {many: true}
  ranks: {type: float, many: true}
  title: string
  n: int
  id: string
"""
MAPPING = """
map:
  articles:
    node: Article
    set: [title, score, ranks]
    edges: [{type: WROTE, from: Person, each: authors, key: {name: name}, properties: [share]}]
"""


def record(id, **fields):
    known = {"id": id, "n": 1, "title": f"T{id}", "dropped": "x", "score": 3, "ranks": [1, 2], "added": ["new"]}
    return known | {"authors": [{"name": "kim", "gone": True, "share": 1, "role": "lead"}]} | fields


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("title: string", "title: int", r':8: "title" is string .* read as int; add a field under a new name'),
        ("title: string", "title: {many: true}", "cannot be read as many string"),
        ("title: string", "title: decimal", "cannot be read as decimal"),
        ("at: timestamp", "at: int", '"at" is timestamp'),
        ("gone: bool", "gone: string", ':13: "gone" is bool'),
        ("key: id", "key: [id, title]", r":3: the key is \(id\) .* a new name, which starts a new topic"),
        ("version: n", "version: at", ':4: the version is "n"'),
    ],
)
def test_check_refuses_a_breaking_change(offline, old, new, message):
    offline.producer("articles", BEFORE)
    schema(Namespace(folder=offline.folder, names=[]))
    offline.producer("articles", AFTER)
    check.check(offline.project, ["articles"])

    offline.producer("articles", BEFORE.replace(old, new))
    with pytest.raises(ProjectError, match=message):
        check.check(offline.project, ["articles"])


def test_old_and_new_messages_decode_to_the_right_values(site):
    site.news(BEFORE, MAPPING).produce([record("old")])
    site.news(AFTER, MAPPING).produce([record("new", score=0.5, authors=[{"name": "lee", "share": 0.25}])])
    site.consume()

    nodes = (
        "MATCH (p)-[w:WROTE]->(a) RETURN [a.title, toString(a.score), toString(a.ranks[1]), p.name, toString(w.share)]"
    )
    assert site.column(nodes) == [["Tnew", "0.5", "2.0", "lee", "0.25"], ["Told", "3.0", "2.0", "kim", "1.0"]]
    assert site.letters() == []


def test_a_producer_refuses_what_breaks_any_stored_message(site):
    site.news(BEFORE, MAPPING).produce([record("1")])
    site.news(AFTER, MAPPING).produce()
    for changed, message in [
        (AFTER + "  dropped: int\n", '"dropped" is string in the messages of'),
        (AFTER.replace("score: float", "score: int"), '"score" is float in the messages of'),
    ]:
        with pytest.raises(ProjectError, match=message):
            site.news(changed, MAPPING).produce()


def test_a_removed_version_cannot_be_replaced_by_another(site):
    site.news(BEFORE, MAPPING).produce([record("1")])
    assert site.news(BEFORE.replace("version: n", ""), MAPPING).produce()["sent"] == 1
    with pytest.raises(ProjectError, match='the version is "n" in the messages of'):
        site.news(BEFORE.replace("version: n", "version: score"), MAPPING).produce()


def test_a_new_field_reaches_the_records_of_an_unchanged_file(site):
    site.news(BEFORE, MAPPING).load([record("1")])
    site.news(AFTER, MAPPING.replace("title,", "title, added,")).load()
    assert site.column("MATCH (a:Article) RETURN a.added") == [["new"]]


def test_a_new_field_reaches_records_behind_the_cursor(site, bench):
    api = bench.serve(table([row | {"title": f"T{row['id']}"} for row in items(3)]))
    producer = f"http: {{url: '{api.url}', cursor: {{field: updated, param: since}}}}\nkey: id\nversion: updated\n"
    producer += "fields:\n  id: string\n  updated: timestamp\n"
    site.news(producer, "map: {articles: {node: Article}}").load()
    site.produce()
    assert "since" in api.asked[-1].query

    site.news(producer + "  title: string\n", "map: {articles: {node: Article, set: [title]}}").load()
    assert site.column("MATCH (a:Article) RETURN a.title") == ["T0", "T1", "T2"]
