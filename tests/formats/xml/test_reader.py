import io

import pytest

from graphfeed import limits
from graphfeed.config.base import ConfigError
from graphfeed.errors import SourceError
from graphfeed.formats import text
from graphfeed.formats.xml import extractor, splitter
from tests.formats.reading import build, read, stream

PADDING = "<other>text</other>" * 4000
"""Enough to make a document too large to be parsed whole, with `small_chunks`."""


@pytest.fixture
def small_chunks(monkeypatch):
    """Shrinks by 20 the sizes above which a document is streamed, so that a small one takes the same code paths."""
    for module, name in [(text, "CHUNK"), (splitter, "SPLIT_BYTES"), (limits, "XML_PROLOG_BYTES")]:
        monkeypatch.setattr(module, name, getattr(module, name) // 20)


def one(inner, field=None, prolog="", **keys):
    [record] = read("xml", f"{prolog}<f><r><id>1</id>{inner}</r></f>", {"t": field}, records="f/r", **keys)
    return record["t"]


def test_entities_come_from_the_named_dtd(tmp_path):
    (tmp_path / "f.dtd").write_text('<!ENTITY uuml "&#252;"><!ENTITY firm "Acme">')
    prolog = '<!DOCTYPE f SYSTEM "elsewhere.dtd">'
    assert one("<t>M&uuml;ller &firm;</t>", prolog=prolog, dtd="f.dtd", folder=tmp_path) == "Müller Acme"


@pytest.mark.parametrize("inner", ["<t>a&firm;</t>", '<t a="&firm;"/>'])
def test_an_undefined_entity_lets_no_record_out(small_chunks, inner):
    data = f'<!DOCTYPE f\nSYSTEM "f.dtd">\n<f><r><id>1</id>{inner}</r>{PADDING}</f>'
    with pytest.raises(SourceError, match=r"in:3: entity &firm; is not defined.*`dtd:` in producers/p.yaml"):
        next(stream("xml", data, records="f/r"))


@pytest.mark.parametrize("padding", ["", PADDING], ids=["small", "large"])
@pytest.mark.parametrize("prolog", ["", '<?xml version="1.0" standalone="yes"?>', '<!DOCTYPE f [<!ENTITY a "]>">]>'])
def test_html_entities(small_chunks, prolog, padding):
    assert one(f"{padding}<t>A&nbsp;B&LT;&amp;</t>", prolog=prolog) == "A\xa0B<&"


@pytest.mark.parametrize("subset", ['<!ENTITY e SYSTEM "{}">', '<!ENTITY % p SYSTEM "{}">%p;'])
def test_an_entity_reads_no_file(tmp_path, subset):
    (tmp_path / "private").write_text('<!ENTITY e "private">' if "%" in subset else "private")
    with pytest.raises(SourceError, match="never read"):
        one("<t>&e;</t>", prolog=f"<!DOCTYPE f [{subset.format((tmp_path / 'private').as_uri())}]>")


def test_limits_on_entities_nesting_and_prolog():
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    with pytest.raises(SourceError, match="past the limit"):
        one("<t>&e9;</t>", prolog=f'<!DOCTYPE f [<!ENTITY e0 "x">{entities}]>')
    with pytest.raises(SourceError, match="past the limit"):
        one("<t>" * 3000 + "</t>" * 3000)
    with pytest.raises(SourceError, match="limit of 1 MiB"):
        one("", prolog=f"<!--{' ' * 2 * limits.XML_PROLOG_BYTES}-->")


def test_record_size_limit(monkeypatch):
    assert len(one(f"<t>{'x' * 11_000_000}</t>")) == 11_000_000
    monkeypatch.setattr(limits, "PARSE_BYTES", limits.MIB)
    with pytest.raises(SourceError, match="one record is over the limit"):
        one(PADDING * 40)


def test_names_prefer_their_parents_namespace():
    data = """<f xmlns="urn:a" xmlns:m="urn:m"><r m:at="7"><m:t>other</m:t><t>own</t><m:id>1</m:id></r></f>"""
    fields = {"t": {"many": True}, "m": {"path": "x:t"}, "at": {"path": "@at"}, "n": {"path": "count(x:*)"}}
    assert read("xml", data, fields, records="f/r", namespaces={"x": "urn:m"}) == [
        {"id": "1", "t": ["own"], "m": "other", "at": "7", "n": "2"}
    ]


@pytest.mark.parametrize("records", ["f/item", "g/r", "f/list/r"])
def test_no_match_shows_the_paths_that_exist(records):
    with pytest.raises(SourceError, match=r"matches nothing; the document has: .*f/r"):
        read("xml", "<f><r><id>1</id></r></f>", records=records)


@pytest.mark.parametrize(
    ("data", "records"),
    [
        ("<f/>", "f/list/r"),
        ("<f><title>x</title></f>", "f/r"),
        ("<rss><channel><image><url>x</url></image></channel></rss>", "rss/channel/item"),
        ('<feed xmlns="http://www.w3.org/2005/Atom"><link href="x"/></feed>', "feed/entry"),
    ],
)
def test_an_empty_feed_is_no_error(data, records):
    assert read("xml", data, records=records) == []


def test_values():
    assert one("<t> CO<sub>2</sub><!-- no --> level </t>") == "CO2 level"
    assert one("<t>a &lt; <b>c</b> d</t>", {"markup": True}) == "a &lt; <b>c</b> d"
    assert one("<t>false</t>", "bool") is False
    assert one("<t></t>", "int") is None
    assert one("<t>a</t><t/><t>b</t>", {"many": True}) == ["a", "b"]
    assert one('<t k="a">1</t><t k="b">2</t>', {"path": "t[@k='b']", "type": "int"}) == 2
    person = {"many": True, "fields": {"name": {"path": "."}, "n": {"path": "@n", "type": "int"}}}
    nil = '<t n="2" xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:nil="true"/>'
    assert one(f'<t n="1">A</t>{nil}<t>B</t>', person) == [{"name": "A", "n": 1}, {"name": "B", "n": None}]


def test_an_element_inside_a_record_is_no_record():
    assert read("xml", "<f><r><id>1</id><sub><r>x</r></sub></r></f>", records="f/r") == [{"id": "1"}]


@pytest.mark.parametrize("path", ["../title", "../title[1]", "ancestor::c/title"])
def test_values_from_ancestors_outlive_pruning(small_chunks, path):
    items = "".join(f"<r><id>{n}</id></r>" for n in range(2000))
    data = f"<f><c><title>A</title>{items}</c><c><title>B</title>{items}</c></f>"
    records = read("xml", data, {"t": {"path": path}}, records="f/c/r")
    assert records == [{"id": str(n), "t": title} for title in "AB" for n in range(2000)]


def test_an_ancestors_value_is_never_silently_missed(small_chunks):
    fields = {"t": {"path": "../title"}}
    assert read("xml", "<f><r><id>1</id></r><title>A</title></f>", fields, records="f/r")[0]["t"] == "A"
    with pytest.raises(SourceError, match="<title> comes after records"):
        read("xml", f"<f><r><id>1</id></r>{PADDING}<title>A</title></f>", fields, records="f/r")
    with pytest.raises(SourceError, match="limit of 1000"):
        read("xml", f"<f>{'<title/>' * 1001}<r/></f>", fields, records="f/r")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "iso-8859-1"])
@pytest.mark.parametrize("lead", ["", "\r\n"])
def test_files_as_saved(encoding, lead):
    data = f'{lead}<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?><f><r><id>é</id></r></f>'
    assert read("xml", data.encode(encoding)) == [{"id": "é"}]


def test_undeclared_latin1():
    data = "<f>\n<r><id>é</id></r></f>".encode("latin-1")
    with pytest.raises(SourceError, match=r"in:2: .*`encoding:`"):
        read("xml", data)
    assert read("xml", data, encoding="latin-1") == [{"id": "é"}]


@pytest.mark.parametrize("data", ["", "hello", "<f><r><id>secret", "<f><r>a&secret b</r></f>", "<f/><secret/>"])
def test_broken_documents_fail_without_quoting(data):
    with pytest.raises(SourceError, match=r"^in:1: ") as caught:
        read("xml", data)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("around", ["{}", "<box><in>{}</in></box>"])
def test_other_elements_are_pruned(small_chunks, monkeypatch, around):
    sizes, finished_records = [], extractor.RecordExtractor.finished_records

    def watched(self, root, complete):
        sizes.append(root.xpath("count(//*)"))
        return finished_records(self, root, complete)

    monkeypatch.setattr(extractor.RecordExtractor, "finished_records", watched)
    data = f"<f>{around.format(PADDING * 3)}{'<r><id>1</id></r>' * 10}</f>"
    assert len(read("xml", data, records="f/r")) == 10
    assert max(sizes) < 4000


def test_a_records_place_is_its_line():
    [batch] = build("xml").stream(io.BytesIO(b"\n<?xml version='1.0'?>\n<f>\n<r/>\n\n<r/></f>"), "a.xml")
    assert (batch.origin, list(batch.marks)) == ("a.xml:", [4, 6])


def test_a_reply_can_be_looked_into_and_added_to():
    xml = build("xml", {"who": {"path": "readers/name", "many": True}})
    page = xml.parse(b'<f xmlns="urn:a"><r><id>1</id></r><next n="2">abc</next></f>', "page")
    assert [page.value(path) for path in ("f/next", "/f/next/@n", "next", "f/none")] == ["abc", "2", "abc", None]
    [record] = page.records("f/r")
    xml.fold(record, "readers", xml.parse(b"<l><u><name>ann</name></u></l>", "child").records("l/u"))
    assert xml.batch([record], "page #").rows == [["1", ["ann"]]]


@pytest.mark.parametrize("path", ["a[", "x:a", "a[x:b]", "nothing(a)"])
def test_bad_paths_have_a_place(path):
    with pytest.raises(ConfigError) as caught:
        build("xml", {"o": {"fields": {"t": {"path": path}}}})
    assert caught.value.at == ("fields", "o", "fields", "t", "path")


@pytest.mark.parametrize("count", [2, 600])
def test_several_records_paths_give_their_records_in_the_order_of_the_document(small_chunks, count):
    part = "<item><id>a#</id><t>" + "x" * 80 + "</t></item><note/><gone><id>b#</id><id>c#</id></gone>"
    data = "<all>" + "".join(part.replace("#", str(n)) for n in range(count)) + "</all>"
    records = read("xml", data, {"id": {"path": "id | self::id"}}, records="all/item | all/gone/id")
    assert [record["id"] for record in records] == [f"{kind}{n}" for n in range(count) for kind in "abc"]
