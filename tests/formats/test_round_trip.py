"""Random records, written in each format, give the same typed values."""

import csv
import io
import json
from datetime import UTC, date, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from tests.formats.reading import read

FIELDS = {
    "s": "string",
    "i": "int",
    "f": "float",
    "b": "bool",
    "t": "timestamp",
    "d": "date",
    "n": "decimal",
    "l": {"type": "int", "split": "|"},
}
TEXT = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], include_characters='\n\t,;"<&'))
TEXT = TEXT.map(str.strip).filter(bool)
RECORD = st.fixed_dictionaries(
    {
        "id": TEXT,
        "s": st.none() | TEXT,
        "i": st.none() | st.integers(-(2**63), 2**63 - 1),
        "f": st.none() | st.floats(allow_nan=False, allow_infinity=False),
        "b": st.none() | st.booleans(),
        "t": st.none() | st.datetimes(timezones=st.just(UTC)),
        "d": st.none() | st.dates(),
        "n": st.none() | st.decimals(-(10**20), 10**20, places=4).map("{:f}".format),
        "l": st.lists(st.integers(-9, 9), max_size=3),
    }
)


def as_xml(records):
    root = etree.Element("f")
    for record in records:
        element = etree.SubElement(root, "r")
        for name, value in record.items():
            for item in value if isinstance(value, list) else [value]:
                etree.SubElement(element, name).text = None if item is None else str(item)
    return etree.tostring(root)


def as_csv(records):
    writer = csv.DictWriter(out := io.StringIO(), ["id", *FIELDS])
    writer.writeheader()
    writer.writerows(record | {"l": "|".join(map(str, record["l"]))} for record in records)
    return out.getvalue()


def on_the_wire(value):
    if isinstance(value, datetime):
        return (value - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    return (value - date(1970, 1, 1)).days if isinstance(value, date) else value


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(RECORD, max_size=5))
def test_every_format_gives_the_same_values(records):
    expected = [{name: on_the_wire(value) for name, value in record.items()} for record in records]
    assert read("xml", as_xml(records), FIELDS) == expected
    assert read("csv", as_csv(records), FIELDS) == expected
    assert read("json", json.dumps(records, default=str), FIELDS) == expected
    assert read("jsonl", "\n".join(json.dumps(record, default=str) for record in records), FIELDS) == expected
