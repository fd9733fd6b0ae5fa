"""A last line with no line break may be cut short, and its batch says so."""

import pytest

from graphfeed.errors import SourceError
from tests.formats.reading import read, stream

LINES = {"csv": lambda n: f"{n},kim", "yaml": lambda n: f"- id: {n}"}


@pytest.mark.parametrize("format", LINES)
@pytest.mark.parametrize("count", [1, 3, 2000, 2001])
@pytest.mark.parametrize("end", ["", "\n", "\r\n", "\r", "\n  "])
def test_only_the_batch_of_a_last_line_without_a_break_is_unterminated(format, count, end):
    data = ("id,reader\n" if format == "csv" else "") + "\n".join(map(LINES[format], range(count))) + end
    batches = list(stream(format, data))
    may_be_cut = not end or (format == "yaml" and end.endswith(" "))  # In YAML, spaces can start the next key's line.
    last_rows = [str(batch.rows[-1][0]) for batch in batches if batch.unterminated]
    assert last_rows == ([str(count - 1)] if may_be_cut else [])


def test_a_last_row_of_several_lines():
    [batch] = stream("csv", 'id,a,b\n1,"x\ny",ki')
    assert batch.unterminated


def test_short_rows_above_an_unterminated_last_line_are_filled():
    assert read("csv", "id,a,b\n1,x\n2,y,z", {"b": None}) == [{"id": "1", "b": None}, {"id": "2", "b": "z"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_yaml_that_stops_inside_a_line(encoding):
    whole = "- id: 1\n  reader: kimberly\n"
    marked = [
        next(stream("yaml", text.encode(encoding), encoding=encoding)).unterminated for text in (whole, whole[:-6])
    ]
    assert marked == [False, True]


def test_an_empty_yaml_file_deletes_nothing():
    assert read("yaml", "") == read("yaml", "[]", delete_missing=True) == []
    with pytest.raises(SourceError, match="no document"):
        read("yaml", "# Exported\n", delete_missing=True)
