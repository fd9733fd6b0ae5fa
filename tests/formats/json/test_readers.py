import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import msgspec
import pytest

from graphfeed import limits
from graphfeed.config.base import ConfigError
from graphfeed.errors import SourceError
from graphfeed.formats import text
from tests.formats.reading import build, producer, read, stream, typed_columns


def test_numbers_stay_exact():
    data = '[{"id": 18446744073709551617, "d": 0.10000000000000000001, "j": {"a": 1.10}}, {"id": 1.10, "j": "x"}]'
    fields = {"d": "decimal", "j": "json"}
    assert read("json", data, fields) == [
        {"id": "18446744073709551617", "d": "0.10000000000000000001", "j": '{"a":1.10}'},
        {"id": "1.10", "d": None, "j": '"x"'},
    ]
    format = build("json", fields)
    assert (
        format.batch(format.parse(data.encode(), "page").records(None), "").rows
        == next(stream("json", data, fields)).rows
    )


@pytest.mark.parametrize("chunk", [1, 2, 3, 7, 1000])
def test_a_file_may_be_split_into_chunks_anywhere(monkeypatch, chunk):
    monkeypatch.setattr(text, "CHUNK", chunk)
    items = [{"id": f'é"😀{n}', "n": -1.5e30, "b": False} for n in range(20)]
    data = json.dumps({"skip": [123456.5, {"a": "]"}], "a": {"items": items}, "total": 12345}, indent=1)
    assert read("json", "\ufeff" + data, {"n": "float", "b": "bool"}, records="a.items") == items


def test_paths():
    data = '[{"id": 1, "a": {"b": "x"}, "l": [{"n": 1.50}, null, {"n": 2}], "a-b": "y"}, {"id": 2, "a": "text"}]'
    fields = {
        "b": {"path": "a.b"},
        "quoted": {"path": '"a-b"', "many": True},
        "l": {"many": True, "fields": {"n": "float"}},
        "sum": {"path": "sum(l[].n || `[]`)", "type": "float"},
    }
    assert read("json", data, fields) == [
        {"id": "1", "b": "x", "quoted": ["y"], "l": [{"n": 1.5}, {"n": 2.0}], "sum": 3.5},
        {"id": "2", "b": None, "quoted": [], "l": [], "sum": 0.0},
    ]


@pytest.mark.parametrize(
    ("value", "field", "reason"),
    [
        (r'"\ud83d"', "string", "not valid Unicode"),
        ("NaN", "float", "not finite"),
        ("[1]", "string", "many: true"),
        ('"text"', {"fields": {"a": None}}, "expected an object"),
        ('["text"]', {"fields": {"a": None}}, "expected an object"),
        ("5", {"path": "length(v || '')"}, "another type"),
    ],
)
def test_one_bad_value_rejects_one_record(value, field, reason):
    data = f'[{{"id": 1, "v": {value}}}, {{"id": 2}}]'
    bad, good = read("json", data, {"v": field})
    assert reason in bad
    assert good["id"] == "2"
    format = build("json", {"v": field})
    assert msgspec.json.encode(format.batch(format.parse(data.encode(), "page").records(None), "").rows)


def test_missing_records_path():
    with pytest.raises(SourceError, match=r'records path "items".*: ok;'):
        read("json", '{"ok": false}', records="items")
    for body in (b'{"ok": false}', b"<html>"):
        with pytest.raises(SourceError, match='records path "items"'):
            build("json", records="items").parse(body, "page").records("items")
    with pytest.raises(SourceError, match=r"not a list.*items"):
        read("json", '{"items": []}')
    assert read("json", '{"items": null}', records="items") == []
    assert read("json", '{"id": 1}') == [{"id": "1"}]


@pytest.mark.parametrize("data", ['[\n{"id": "secret', '[\n{"id": 1},', '[\n{"id": secret}]', '{"id": 1}\n{"id": 2}'])
def test_broken_files_give_the_line(data):
    with pytest.raises(SourceError, match=r"^in:2: ") as caught:
        read("json", data)
    assert "secret" not in str(caught.value)


def test_limits(monkeypatch):
    with pytest.raises(SourceError, match="nested too deeply"):
        read("json", "[" * 200_000)
    with pytest.raises(SourceError, match="too many digits"):
        read("json", f"[{'1' * 5000}]")
    monkeypatch.setattr(limits, "PARSE_BYTES", limits.MIB)
    for format in ("json", "jsonl"):
        with pytest.raises(SourceError, match="over the limit"):
            read(format, f'[{{"id": "{"x" * 2 * limits.MIB}"}}]')
    assert len(read("json", json.dumps([{"id": "x" * 1000}] * 3000))) == 3000


def test_json_lines():
    [batch] = stream("jsonl", '{"id": 1}\r\n\r\n{"id": \r\n{"id": "\u2028"}\n')
    assert (batch.rows, batch.marks, list(batch.broken)) == ([(1,), (None,), ("\u2028",)], [1, 3, 4], [1])
    with pytest.raises(SourceError, match="in:2: the last line is cut short"):
        read("jsonl", '{"id": 1}\n{"id"')


def test_python_values():
    fields = {"t": "timestamp", "d": "date", "n": "decimal"}
    record = {"id": 1, "t": datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), "d": date(1970, 1, 3), "n": Decimal("1.50")}
    batch = build("json", fields).batch([record, {"id": 2, "n": object()}], "")
    columns, _ = typed_columns(producer("json", fields), batch.rows)
    assert columns == [["1", "2"], [1_000_000, None], [2, None], ["1.50", None]]
    assert list(batch.broken) == [1]


@pytest.mark.parametrize("path", ["first-name", "a[", "lenght(a)"])
def test_bad_paths_have_a_place(path):
    with pytest.raises(ConfigError) as caught:
        build("json", {"t": {"path": path}})
    assert caught.value.at == ("fields", "t", "path")


@pytest.mark.parametrize("seed", range(30))
def test_records_that_have_every_key_give_the_rows_that_they_give_beside_others(seed):
    pick = random.Random(seed)
    nested = {"fields": {"a": "string", "b": {"many": True}}}
    fields = {"m": {"many": True}, "o": nested, "l": nested | {"many": True}, "j": "json", "deep": {"path": "o.a"}}
    format = build("json", fields)

    def value():
        inner = {"a": pick.choice([1, "x", None]), "b": pick.choice([[1], "y", None])}
        return pick.choice([inner, inner, [inner, inner], [inner, None], [], None, "text"])

    records = [{name: value() for name in ("id", "m", "o", "l", "j")} for _ in range(pick.randint(1, 3))]
    lacking = {"o": {}, "l": [{}, 1]}
    assert format.batch(records, "").rows == format.batch([*records, lacking], "").rows[:-1]
