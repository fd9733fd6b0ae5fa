"""Input that can be read in two ways is read as the producer says, or refused with its cause."""

import pytest

from graphfeed.errors import SourceError
from tests.formats.reading import read, stream

QTY = {"qty": "float"}
SONGS = 'id,title,year\n1,First,1991\n2,"Open ended,1992\n3,Third,1993\n4,Mix 12",1994\n5,Last,1995\n'


@pytest.mark.parametrize("type", ["float", "decimal", "int"])
@pytest.mark.parametrize(
    "data",
    [
        "id;qty;price\n2;1.200;1.234,56\n",
        "id;qty\n2;1.200\n3;7\n",
        "id\tqty\tprice\n2\t-1.200\t9\n3\t7\t12,50\n",
        'id,qty,price\n2,1.200,"1.234,56"\n',
        "id|qty\n2|1.200\n3|1.200.000\n",
    ],
)
def test_a_dot_that_may_separate_thousands_is_rejected(data, type):
    reason = read("csv", data, {"qty": type})[0]
    assert "ambiguous" in reason
    assert "decimal_mark" in reason


@pytest.mark.parametrize(
    ("format", "data"),
    [
        ("csv", "id,qty\n2,1.200\n"),
        ("csv", "id\tqty\n2\t1.200\n"),
        ("csv", "id;qty\n2;1.200\n3;0.125\n"),
        ("json", '[{"id": 2, "qty": 1.200}]'),
        ("xml", "<all><r><id>2</id><qty>1.200</qty></r></all>"),
    ],
)
def test_a_dot_is_the_decimal_mark_by_default(format, data):
    assert read(format, data, QTY)[0] == {"id": "2", "qty": 1.2}


def test_one_decimal_mark_for_a_producer():
    fields = {"qty": "int", "cost": {"fields": {"price": "decimal"}}, "lat": {"type": "float", "decimal_mark": "."}}
    records = read("csv", "id;qty;price;lat\n2;1.200;1.234,56;52.520\n", fields, decimal_mark=",")
    assert records == [{"id": "2", "qty": 1200, "cost": {"price": "1234.56"}, "lat": 52.52}]


def test_a_decimal_comma_in_one_field_makes_the_others_ambiguous():
    fields = QTY | {"price": {"type": "float", "decimal_mark": ","}}
    [reason] = read("xml", "<all><r><id>2</id><qty>1.200</qty><price>1,5</price></r></all>", fields)
    assert "ambiguous" in reason


def test_a_whole_number_that_a_spreadsheet_rounded_is_rejected():
    [reason] = read("csv", "id,ean\n1,4.00638E+12\n", {"ean": "int"})
    assert "lost its last digits" in reason


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
def test_stray_quotes_never_swallow_rows(delimiter):
    data, fields = SONGS.replace(",", delimiter), {"title": None, "year": "int"}
    with pytest.raises(SourceError, match=r"in:3: a quote opens a cell that runs to line 5.*quoting: false"):
        read("csv", data, fields)

    records = read("csv", data, fields, quoting=False)
    assert [record["year"] for record in records] == [1991, 1992, 1993, 1994, 1995]
    assert [records[1]["title"], records[3]["title"]] == ['"Open ended', 'Mix 12"']
    assert len(read("csv", data, fields, quoting=True)) == 3


@pytest.mark.parametrize("rows", ['1\t"a\tb"\n', '1\t"a\n2\tb"\tc\n', '1\ta\t"b\n2\tc"\n'])
def test_stray_quotes_in_other_columns_and_in_short_rows(rows):
    with pytest.raises(SourceError, match="in:2: a quote"):
        read("csv", "id\ta\tb\n" + rows)


@pytest.mark.parametrize(
    ("delimiter", "text"),
    [
        (",", "Main St 1, Apt 2\nBerlin, DE"),
        (",", "f(a,b)\n{\n  g(a,b,c)\n}"),
        ("\t", "if a:\n\tb\n\tc"),
        ("\t", "a\nb"),
    ],
)
def test_a_cell_of_several_lines_is_one_cell(delimiter, text):
    data = delimiter.join(["id", "text", "n\n1", f'"{text}"', "2\n"])
    assert read("csv", data, {"text": None}) == [{"id": "1", "text": text}]


@pytest.mark.parametrize("second", ["b,id,a\n4,2,3", "\ufeffid,a,b\n2,3,4", "id,new,b,a\n2,0,4,3"])
def test_exports_that_were_joined_each_keep_their_header(second):
    records = read("csv", f"id,a,b\n1,x,y\n{second}\n", {"a": None, "b": None})
    assert records == [{"id": "1", "a": "x", "b": "y"}, {"id": "2", "a": "3", "b": "4"}]


@pytest.mark.parametrize(
    ("format", "data"),
    [
        ("jsonl", "<!DOCTYPE html>\n" + "<p>Back soon</p>\n" * 150),
        ("jsonl", '\n<html>\n<script>\n{"id": 1}\n</script>\n503\n</html>\n'),
        ("jsonl", '[\n{"id": 1},\n{"id": 2},\n{"id": 3}\n]\n'),
        ("jsonl", "Bad gateway\n"),
        ("jsonl", "id,title\n" + "1,a\n" * 5000),
        ("csv", "<!DOCTYPE html>\n<th>\nID\n</th>\n" + "<p>Back soon</p>\n" * 150),
        ("csv", "<html><script>f(a,id,b)</script>\n<p>Back soon</p>\n"),
    ],
    ids=range(7),
)
def test_another_format_fails_before_any_row(format, data):
    with pytest.raises(SourceError, match=r"not (JSON Lines|CSV)"):
        next(stream(format, data))


@pytest.mark.parametrize("at", [0, 1, 2])
@pytest.mark.parametrize("damaged", ['{"id": ', "<html>"])
def test_one_damaged_line_is_one_reject(at, damaged):
    lines = ['{"id": 1}', '{"id": 2}']
    lines.insert(at, damaged)
    records = read("jsonl", "\n".join(lines) + "\n")
    assert "not valid JSON" in records.pop(at)
    assert records == [{"id": "1"}, {"id": "2"}]


def test_damaged_utf8_is_not_blamed_on_the_encoding():
    with pytest.raises(SourceError, match=r"in:3: .*cut short") as raised:
        read("csv", "id\nZoë\nZoë".encode()[:-1])
    assert "cp1252" not in str(raised.value)


def test_a_row_of_totals_is_no_record():
    records = read("csv", "id,city,n\nTotal,Paris,1\nShell,,2\nGrand Total,,3\n")
    assert "looks like totals" in records.pop()
    assert records == [{"id": "Total"}, {"id": "Shell"}]
