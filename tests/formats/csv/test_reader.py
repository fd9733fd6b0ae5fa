import pytest

from graphfeed import limits
from graphfeed.errors import SourceError
from tests.formats.reading import read, stream

FIELDS = {"full_name": None, "tags": {"split": "|"}}
CLEAN = 'id,full_name,tags\n1,"Zoë\nZ",a| b|\n2,,\n'


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        "People, by id\nid\n\n" + CLEAN,
        CLEAN.replace("2,", "\n,,\n2,") + "\n",
        CLEAN.replace("id,full_name", " ID ,Full Name"),
        CLEAN.replace("2,,", "id,full_name,tags\n2,"),
        CLEAN.rstrip(),
    ],
)
def test_files_as_saved(data):
    assert read("csv", data, FIELDS) == [
        {"id": "1", "full_name": "Zoë\nZ", "tags": ["a", "b"]},
        {"id": "2", "full_name": None, "tags": []},
    ]


def test_marks_and_rows_that_do_not_fit():
    [batch] = stream("csv", f"title\n{CLEAN}3,a,b,c\nExported today\n", FIELDS)
    assert (batch.marks, list(batch.broken)) == ([3, 5, 6, 7], [2, 3])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a,b\n1,2\n", 'no header naming "id"'),
        ("", "it is empty"),
        ("title\n" * limits.CSV_HEADER_ROWS + "id\n", "first 100 lines"),
        ("id,id\n1,2\n", "2 columns are named"),
        ('id,b\n1,"x\n2,y\n', "in:2: a quoted cell is not closed"),
        ("id,b\n1,2\n3", "in:3: the file ends inside a row"),
        (b"id\n1\n\xe9\n", "in:3: .*`encoding:`"),
    ],
)
def test_broken_files(data, message):
    with pytest.raises(SourceError, match=message):
        read("csv", data)


def test_an_absent_column_is_null_with_a_warning(caplog):
    assert read("csv", "id\né\n".encode("utf-16"), {"t": None}, encoding="utf-16") == [{"id": "é", "t": None}]
    assert 'no column "t"' in caplog.text


def test_row_size_limit(monkeypatch):
    monkeypatch.setattr(limits, "PARSE_BYTES", limits.MIB)
    with pytest.raises(SourceError, match="over the limit"):
        read("csv", 'id\n"' + "text\n" * limits.MIB)
    assert len(read("csv", "id\n" + ("x" * 999 + "\n") * 5000)) == 5000
