"""`init` on files."""

import gzip
import json
from pathlib import Path

import pytest

from graphfeed.ops.init import sample

ISSUES = [
    {
        "id": number,
        "title": f"Issue {number}",
        "updated_at": "2024-06-03T10:00:00Z",
        "user": {"id": number % 2, "login": f"writer{number % 2}"},
        "assignee": {"id": 5, "login": "writer5"} if number == 1 else None,
        "tags": ["sea", f"tag{number % 2}"],
        "lines": [{"sku": "nut", "amount": number}],
        "odd key: ${HOME}": [[1], [2]],
    }
    for number in range(4)
]
PAPERS = """<Set xmlns="urn:x"><About><Made by="me"/></About>{}</Set>""".format(
    "".join(
        f"""<Paper><Citation><ID>0{number}</ID><Year>200{number}</Year><Title>On <i>x</i> {number}</Title><Authors>
        {"".join(f"<Author><LastName>W{each}</LastName><ForeName>A</ForeName></Author>" for each in range(number))}
        </Authors></Citation></Paper>"""
        for number in (1, 2, 3)
    )
)


def saved(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("issues.json", json.dumps(ISSUES)),
        ("issues.json", json.dumps({"links": [{"a": 1}], "data": {"items": ISSUES}})),
        ("issues.txt", "\n".join(map(json.dumps, ISSUES))),
        ("issues.yaml", json.dumps({"issues": ISSUES})),
        ("issues.json.gz", gzip.compress(json.dumps(ISSUES).encode())),
    ],
    ids=["list", "wrapped", "lines", "yaml", "gzip"],
)
def test_objects_and_lists_become_edges(drafted, name, content):
    made = drafted(saved(name, content))

    assert (made.producer["key"], made.producer["version"]) == ("id", "updated_at")
    assert made.labels == {"Issue": 4, "Person": 3, "Tag": 3, "Line": 1}
    assert made.edges == {"HAS_USER": 4, "HAS_ASSIGNEE": 1, "HAS_TAG": 8, "HAS_LINE": 4}
    assert "properties: [amount]" in Path("consumers/issues.yaml").read_text()


def test_xml_with_its_key_in_a_wrapper(drafted):
    made = drafted(saved("papers.xml", PAPERS))

    assert made.producer["records"] == "Set/Paper"
    assert made.producer["fields"][made.producer["key"]] == {"path": "Citation/ID"}
    assert made.producer["fields"]["citation_year"]["type"] == "int"
    assert (made.labels, made.edges) == ({"Paper": 3, "Person": 3}, {"HAS_AUTHOR": 6})


def test_a_feed_in_an_undeclared_encoding(drafted):
    item = "<item><link>a</link><category>São</category><pubDate>Seg, 3 Fev 2020</pubDate></item>"
    made = drafted(saved("feed.xml", f"<rss><channel><image><a/></image>{item}</channel></rss>".encode("cp1252")))

    assert (made.producer["encoding"], made.labels) == ("cp1252", {"Item": 1, "Category": 1})


def test_a_table_as_people_save_it(drafted):
    rows = "".join(f"{n};0{n}1;{n % 2};{'ab'[n % 2]};{n}.5;2024-06-0{n}\r\n" for n in range(1, 7))
    made = drafted(saved("Orders.csv", f"\ufeffAll orders;;;;;\r\n\r\nOrder ID;Zip;Shop ID;Région;2nd;Day\r\n{rows}"))

    fields = made.producer["fields"]
    assert made.producer["key"] == "order_id"
    assert [fields[name].get("type") for name in ("zip", "field_2_nd", "day")] == [None, "float", "date"]
    assert made.labels == {"Order": 6, "Shop": 2, "Region": 2}


def test_rows_that_are_listed_twice_keep_their_key(drafted):
    assert drafted(saved("works.csv", "size,doi\n1,a\n1,b\n1,a\n")).producer["key"] == "doi"


def test_rows_without_an_id_get_a_key_of_several_columns(drafted):
    made = drafted(saved("stock.csv", "shelf,bin,size\na,x,1\na,y,1\nb,x,1\n"))
    assert (made.producer["key"], made.labels["Stock"]) == (["shelf", "bin"], 3)


@pytest.mark.parametrize("format", ["xml", "json", "jsonl", "csv"])
def test_only_the_start_of_a_large_file_is_read(cli, monkeypatch, format):
    monkeypatch.setattr(sample, "SAMPLE_BYTES", 2**20 + 1)
    row = {"xml": '<r id="#"><t>TEXT</t></r>', "json": '{"id": #, "t": "TEXT"},', "csv": "#,TEXT\n"}
    row = row.get(format, '{"id": #, "t": "TEXT"}\n').replace("TEXT", "é" * 2000)
    start = {"xml": "<all>", "json": "[", "csv": "id,t\n"}.get(format, "")
    printed = cli("init", saved(f"big.{format}", start + "".join(row.replace("#", str(n)) for n in range(500)) + "<"))
    assert "id; chosen from 32" in printed


def test_a_second_init_adds_and_never_overwrites(cli):
    cli("init", saved("issues.json", json.dumps(ISSUES)))
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    cli("init", saved("papers.xml", PAPERS))
    cli("init", "issues.json")

    assert "exists already" in cli("init", "papers.xml", "--name", "issues", status=2)
    assert "3 producers and 3 consumers, no mistakes" in cli("check")
    assert before == {file: file.read_bytes() for file in before}


def test_a_ready_made_connector_is_copied_whole_or_not_at_all(cli):
    assert "JIRA_TOKEN" in cli("-C", "new", "init", "--from", "jira")
    Path("new/producers/jira_issues.yaml").unlink()

    assert "exists already" in cli("-C", "new", "init", "--from", "jira", status=2)
    assert not list(Path("new/producers").iterdir())
    assert "drop the other options" in cli("init", "--from", "rss", "--name", "x", status=2)
    assert 'did you mean "gitea"' in cli("init", "--from", "gitae", status=2)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", [], "it is empty"),
        ("[]", [], "found no records"),
        ("[1, 2]", [], "found no records"),
        ("just words", [], "found no records"),
        ('[{"a": ', [], "not valid JSON"),
        ("<a><b></a>", [], "sample:1: an end tag"),
        ("<!DOCTYPE html><html>", [], "a web page"),
        ("PK\3\4\0\0", [], "not text"),
        ('[{"a": 1.5}]', [], "name one with --key"),
        ('[{"name": 1}]', ["--key", "nme"], 'did you mean "name"'),
    ],
)
def test_a_useless_sample_is_explained_and_writes_nothing(cli, content, options, cause):
    assert cause in cli("init", saved("sample", content), *options, status=1)
    assert [file.name for file in Path().iterdir()] == ["sample"]


def test_the_key_is_unique_in_the_sample(drafted):
    parts = [{"type": "library", "name": f"lib{n % 61}", "purl": f"pkg:npm/lib{n % 61}@{n}"} for n in range(62)]
    made = drafted(saved("bom.json", json.dumps({"components": parts})))
    assert (made.producer["key"], made.labels["Component"]) == ("purl", 62)


@pytest.mark.parametrize(
    "rows", ["id,size\n1,0.5\n1,1.5\n", "id,updated,size\n1,2024-06-03,0.5\n1,2024-06-03,1.5\n"], ids=["plain", "log"]
)
def test_a_key_that_loses_records_is_never_guessed(cli, rows):
    assert "name one with --key" in cli("init", saved("sizes.csv", rows), status=1)
    assert "replaces 1 of them" in cli("init", "sizes.csv", "--key", "id")


def test_what_is_left_out_is_listed(drafted):
    user = {"id": 1, "avatar_url": "a", "plan": {"name": "free", "seats": 1}}
    document = {"items": [{"id": n, "user": user} for n in range(3)], "dependencies": [{"ref": 1}]}
    made = drafted(saved("bom.json", json.dumps(document)))
    assert "left out user.avatar_url, user.plan, dependencies" in made.printed


def test_a_table_with_decimal_commas(cli):
    cli("init", saved("stock.csv", "id;qty;price;lat\n1;7;9,5;52.52\n2;1.200;1.234,56;1.250\n"))
    records = [json.loads(line).get("record") for line in cli("preview", "--json").splitlines()]
    assert records[1] == {"id": "2", "qty": 1200, "price": 1234.56, "lat": 1.25}


def test_a_table_whose_numbers_are_ambiguous(cli):
    assert "ambiguous" in cli("init", saved("stock.csv", "id;qty\n1;7\n2;1.200\n"))
    assert "decimal_mark" in cli("preview", status=3)


def test_a_table_with_very_many_headings(drafted):
    header = "id," + ",".join(f"c{n}" for n in range(50_000))
    made = drafted(saved("wide.csv", header + "\n" + "".join(f"{n},x\n" for n in range(50))))
    assert made.labels == {"Wide": 50}
    assert " more" in made.printed
