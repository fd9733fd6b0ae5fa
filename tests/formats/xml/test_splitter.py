"""Splitting a document, with or without the parse cache, gives the same result as the general parser."""

import io
import random
from contextlib import closing

import pytest

from graphfeed.errors import SourceError
from graphfeed.formats import text
from graphfeed.formats.xml import splitter
from graphfeed.producer import parse_cache
from graphfeed.records.batches import part
from graphfeed.records.rows import RowReader
from tests.formats.reading import build, producer

FIELDS = {"t": None, "a": {"path": "@a"}, "p": {"path": "p:t"}, "m": {"path": "t", "markup": True}}
KEYS = {"namespaces": {"p": "urn:p"}}
PROLOGS = [
    '<!DOCTYPE f [<!ENTITY e "one">]>',
    '<!DOCTYPE f [<!ENTITY e "two"><!ATTLIST r a CDATA "default">]>\n',
    '<?xml version="1.0" encoding="ISO-8859-1"?>\n<!DOCTYPE f [<!ENTITY e "one">]><!-- <f><g><r> -->',
    '<!DOCTYPE f [<!ENTITY e "<r><id>inner</id></r>">]>',
]
ROOTS = ['<f xmlns:q="urn:p">', '<f xmlns:q="urn:other" made="a > b">', '<f xmlns:q="urn:p" xmlns="urn:p"><h/>']
TEXTS = ["plain", "é", "&e;", "&nbsp;", "<![CDATA[<b>]]>", "a<!-- ! -->b?", "\n\n", "<b>x</b>"]
EDGE_CASES = [
    "<!-- <r><id>gone</id></r>\n<r><id>gone too</id></r> -->",
    "<r><id>c</id><t><![CDATA[</r><r><id>x</id></r>]]></t></r>",
    "<?pi </r> ?>",
    "<r><id>outer</id><r><id>inner</id></r></r>",
    "<r><id>spaced</id></r >",
    "<r/>",
    "<r><t>no key</t></r>",
    "<q:r><id>prefixed</id></q:r>",
    "<other><id>other</id></other>",
    "<wrap><r><id>wrapped</id></r></wrap>",
    '</g><g xmlns:q="urn:moved">',
    "&e;",
    "<r><id>broken</r>",
    "<r><id>&unknown;</id></r>",
]
PAIRS = [("<!--", "-->"), ("<wrap>", "</wrap>"), ("<r><id>big</id><t><![CDATA[", "]]></t></r>")]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(text, "CHUNK", 100)
    monkeypatch.setattr(splitter, "SPLIT_BYTES", 800)
    monkeypatch.setattr(splitter, "BATCH_ROWS", 7)
    monkeypatch.setattr(parse_cache, "_POINTER_BYTES", 1)


def document(records, prolog=PROLOGS[0], root=ROOTS[0]):
    return "\n".join([prolog, root, "<g>", *records, "</g></f>"]).encode()


def plain(count):
    return [f"<r><id>{n}</id><t>{TEXTS[n % len(TEXTS)]}</t><q:t>{n}</q:t></r>" for n in range(count)]


def outcome(data, file=None, path="f/g/r", fields=FIELDS, keys=KEYS):
    """Each record's key, hash, row and line, or the error; and how many records were parsed before being asked for."""
    reader = RowReader(producer("xml", fields, records=path, **keys))
    found, parsed = [], 0
    with closing(parse_cache.ParseCache(file, reader)) as cache:
        try:
            xml = build("xml", fields, records=path, **keys)
            for batch in xml.stream_cached(io.BytesIO(data), "in", cache.batch if file else None):
                parsed += sum(row is not None for row in batch.rows)
                names, contents, unreadable, _ = reader.identity(batch)
                assert all(batch.rows[index] for index in unreadable)
                whole = part(batch, list(range(len(names))))
                places = [f"{whole.origin}{mark}" for mark in whole.marks]
                found += zip(names, contents, map(list, whole.rows), places, strict=True)
        except SourceError as error:
            return str(error), parsed
    return found, parsed


def general(data, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitter, "SPLIT_BYTES", len(data) + 1)
        return outcome(data, **options)[0]


@pytest.mark.parametrize("seed", range(60))
def test_any_series_of_dumps_reads_as_the_general_parser_reads_it(tmp_path, seed):
    pick = random.Random(seed)
    prolog, root, path = PROLOGS[0], ROOTS[0], pick.choice(["f/g/r", "f/g/r", "f/*/*"])
    for _ in range(6):
        records = plain(50)
        for _ in range(pick.randrange(3)):
            records.insert(pick.randrange(len(records)), pick.choice(EDGE_CASES))
        records[pick.randrange(50)] = f"<r><id>{pick.randrange(50)}</id>\n<t>changed</t></r>"
        if pick.random() < 0.2:
            (opening, ending), at = pick.choice(PAIRS), pick.randrange(45)
            records[at : at + 3] = [opening, *records[at : at + 3], ending]
        if pick.random() < 0.3:
            prolog, root = pick.choice(PROLOGS), pick.choice(ROOTS)
        data = document(records, prolog, root)[: pick.choice([None] * 9 + [-30])]

        expected = general(data, path=path)
        assert outcome(data, path=path)[0] == expected
        assert outcome(data, tmp_path / "cache", path)[0] == expected


@pytest.mark.parametrize(
    "data",
    [
        document(plain(300), f'<!DOCTYPE f [<!ENTITY e "{"long " * 20}">]>'),
        document(plain(300), "<!DOCTYPE f [<!ENTITY d 'one'><!ENTITY e '&d;&d;'>]>"),
        document(plain(300)).replace(b"\n", b"\r"),
    ],
    ids=["a long entity", "a nested entity", "lone returns"],
)
def test_a_document_whose_limits_or_lines_splitting_would_change_is_parsed_whole(tmp_path, data):
    outcome(data, tmp_path / "cache")
    assert outcome(data, tmp_path / "cache") == (general(data), 300)


def test_only_changed_records_are_parsed_again_whatever_the_date_on_the_root(tmp_path):
    records = plain(300)
    assert outcome(document(records), tmp_path / "cache")[1] == 300
    records[100:140] = ["<r><id>new</id></r>"]
    for day in range(3):
        again = document(records, root=f'<f xmlns:q="urn:p" day="{day}">')
        found, parsed = outcome(again, tmp_path / "cache")
        assert found == general(again)
        assert parsed == (day == 0)


@pytest.mark.parametrize(
    "edit", [{"fields": FIELDS | {"t": {"path": "t/b"}}}, {"keys": {"namespaces": {"p": "urn:other"}}}]
)
def test_an_edited_producer_reuses_nothing_from_the_cache(tmp_path, edit):
    data = document(plain(50))
    outcome(data, tmp_path / "cache")
    assert outcome(data, tmp_path / "cache", **edit) == (general(data, **edit), 50)


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 999, lambda data: data.replace(b"\xa217", b"\xa271")])
def test_a_damaged_cache_changes_nothing(tmp_path, damage):
    data, file = document(plain(50)), tmp_path / "cache"
    outcome(data, file)
    file.write_bytes(damage(file.read_bytes()))
    assert outcome(data, file)[0] == general(data)
    assert not file.exists()


def test_the_cache_does_not_grow_with_the_number_of_reads(tmp_path):
    sizes = []
    for day in range(12):
        outcome(document([f"<r><id>{day:02}-{n}</id></r>" for n in range(500)]), tmp_path / "cache")
        sizes.append((tmp_path / "cache").stat().st_size)
    assert sizes[-1] < 1.3 * sizes[2]


@pytest.mark.parametrize(
    "path",
    ["../@a", "/f/@a", "//t", "t[/f]", "1+/f", "2*/f", "t or/f", "1-/f", "following::t", "id('x')", "lang ('en')"],
)
def test_a_path_that_may_leave_its_record_prevents_splitting(path):
    assert not splitter.paths_stay_inside(producer("xml", {"n": {"fields": {"t": {"path": path}}}}).fields)


@pytest.mark.parametrize("path", ["author/name", ".//t", "*/t", "t[@a='../']/b", "@id", "count(t)"])
def test_other_paths_allow_splitting(path):
    assert splitter.paths_stay_inside(producer("xml", {"t": {"path": path}}).fields)
