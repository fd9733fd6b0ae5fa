"""Batches are cut by bytes, however much larger the rows are than their source."""

import json
import tracemalloc

import pytest

from graphfeed.limits import MIB
from tests.formats.reading import read, stream

TITLE = "t" * 300_000


def sizes(batches, slot=1):
    return [sum(len(row[slot]) for row in batch.rows) for batch in batches]


@pytest.mark.parametrize("path", ["../title", "concat(../title, '')"])
def test_xml_records_that_repeat_a_large_value(path):
    items = "".join(f"<item><id>{n}</id></item>\n" for n in range(300))
    batches = list(
        stream("xml", f"<all><title>{TITLE}</title>{items}</all>", {"t": {"path": path}}, records="all/item")
    )
    assert max(sizes(batches)) < 3 * MIB
    assert [(row[0], mark) for batch in batches for row, mark in zip(batch.rows, batch.marks, strict=True)] == [
        (str(n), n + 1) for n in range(300)
    ]


def test_one_xml_record_that_repeats_a_large_value_is_rejected_with_its_key():
    data = f"<all><title>{TITLE}</title><item><id>1</id>{'<a/>' * 3000}</item><item><id>2</id></item></all>"
    fields = {"a": {"many": True, "fields": {"t": {"path": "../../title"}}}}
    assert next(stream("xml", data, fields, records="all/item")).rows[0] == ["1", None]
    reason, other = read("xml", data, fields, records="all/item")
    assert "over the limit" in reason
    assert other == {"id": "2", "a": []}


def test_a_json_document_that_is_parsed_whole():
    data = json.dumps({"groups": [{"items": [{"id": n, "t": TITLE} for n in range(40)] + [{"id": "\ud800"}]}]})
    batches = list(stream("json", data, {"t": {"path": "t || ''"}}, records="groups[].items[]"))
    assert max(sizes(batches)) < 3 * MIB
    assert [mark for batch in batches for mark in batch.marks] == list(range(1, 42))
    assert [batch.marks[index] for batch in batches for index in batch.broken] == [41]


def test_yaml_records_that_repeat_an_anchor():
    data = f"- {{id: 0, t: &t {TITLE}}}\n" + "".join(f"- {{id: {n}, t: *t}}\n" for n in range(1, 20))
    assert max(sizes(stream("yaml", data, {"t": None}))) < 3 * MIB


def test_short_rows_under_very_many_headings_are_not_padded():
    data = "id," + ",".join(f"c{n}" for n in range(50_000)) + "\n" + "".join(f"{n},x\n" for n in range(300))
    tracemalloc.start()
    try:
        records = read("csv", data, {"c0": None, "c49999": None})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert records == [{"id": str(n), "c0": "x", "c49999": None} for n in range(300)]
    assert peak < 50 * MIB
