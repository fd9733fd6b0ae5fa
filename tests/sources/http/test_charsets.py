"""XML and CSV are decoded as RFC 7303 says: by a byte-order mark, then by the Content-Type's charset."""

import gzip

import pytest

from tests.sources.http.mock_http import Answer, attempt, poll

TEXT = "It’s 5 €"
XML, CSV = f"<r><i><id>{TEXT}</id></i></r>", f"id,updated\n{TEXT},\n"
DECLARED = '<?xml version="1.0" encoding="{}"?>' + XML

pytestmark = pytest.mark.parametrize("paginate", [None, "link_header"], ids=["dump", "page"])


def source(bench, paginate, text, body, content_type, **producer):
    producer |= {"format": "csv"} if text is CSV else {"format": "xml", "records": "r/i"}
    server = bench.serve(lambda _: Answer(body, headers={"Content-Type": content_type}))
    return bench.source(server.url, producer, paginate=paginate)


@pytest.mark.parametrize("text", [XML, CSV, DECLARED.format("ISO-8859-1")], ids=["xml", "csv", "declared"])
@pytest.mark.parametrize(
    ("written", "charset"),
    [
        ("cp1252", "windows-1252"),
        ("utf-8", '"UTF-8"'),
        ("utf-16-be", "utf-16be"),
        ("utf-8-sig", "windows-1252"),
        ("utf-16", "utf-8"),
    ],
)
def test_the_charset_decides_unless_there_is_a_byte_order_mark(bench, paginate, text, written, charset):
    assert poll(source(bench, paginate, text, text.encode(written), f"text/xml; Charset={charset}")).ids == [TEXT]


@pytest.mark.parametrize("text", [XML, CSV], ids=["xml", "csv"])
def test_the_producer_s_encoding_wins(bench, paginate, text):
    assert poll(source(bench, paginate, text, text.encode(), "text/xml; charset=latin1", encoding="utf-8")).ids == [
        TEXT
    ]


def test_without_a_charset_the_declaration_decides(bench, paginate):
    text = DECLARED.format("windows-1252")
    assert poll(source(bench, paginate, text, text.encode("cp1252"), "text/xml")).ids == [TEXT]


def test_an_archive_s_charset_is_not_that_of_its_text(bench, paginate):
    body = CSV.encode() if paginate else gzip.compress(CSV.encode())
    assert poll(source(bench, paginate, CSV, body, "application/x-gzip; charset=latin1")).ids == [TEXT]


@pytest.mark.parametrize(("charset", "cause"), [("klingon", "unknown charset 'klingon'"), ("ascii", "not valid ascii")])
def test_a_wrong_charset_is_named_and_not_guessed_around(bench, paginate, charset, cause):
    assert cause in attempt(source(bench, paginate, CSV, CSV.encode(), f"text/csv; charset={charset}")).error
