from datetime import UTC, date, datetime

import pytest
from pydantic import ValidationError

from tests.formats.reading import producer, typed_columns

EIGHT = int(datetime(2024, 6, 3, 8, tzinfo=UTC).timestamp()) * 1_000_000
DAY = (date(2024, 6, 3) - date(1970, 1, 1)).days


def typed(field, value, **keys):
    """The value or the reason, which must be the same alone and beside a cell that rules out bulk conversion."""
    definition = producer("json", {"v": field}, **keys)
    results = []
    for rows in ([["1", value]], [["1", value], ["2", {1j}]]):
        (ids, column), errors = typed_columns(definition, rows)
        assert ids[0] == "1"
        results.append(errors.get(0, column[0]))
    assert results[0] == results[1]
    return results[0]


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("string", 5, "5"),
        ("string", False, "false"),
        ("int", " +12 ", 12),
        ("int", "1.0", 1),
        ("int", "9007199254740993.0", 9007199254740993),
        ("int", "", None),
        ("float", "1e3", 1000.0),
        ("bool", "false", False),
        ("bool", "Yes", True),
        ("decimal", "1.10", "1.10"),
        ("json", '{"a": 1.10}', '{"a":1.10}'),
        ({"type": "decimal", "decimal_mark": ","}, "1.234,50", "1234.50"),
        ({"type": "float", "decimal_mark": "."}, "1,234.5", 1234.5),
        ({"type": "int", "nulls": ["N/A"]}, "N/A", None),
        ({"type": "int", "split": ","}, ["1, 2,"], [1, 2]),
        ({"many": True}, None, []),
        ({"many": True}, ["a", None], ["a"]),
        ("timestamp", "Mon, 03 Jun 2024 10:00:00 CEST", EIGHT),
        ("timestamp", "Mon, 03 Jun 2024 10:00:00 +02:00", EIGHT),
        ("timestamp", "Mon, 3 Jun 24 04:30 -0330", EIGHT),
        ("timestamp", "June 3, 2024 10:00 AM GMT+2", EIGHT),
        ("timestamp", "2024-06-03T10:00:00.000+0200", EIGHT),
        ("timestamp", "2024-06-03 08:00:00", EIGHT),
        ("timestamp", "2024-06-03 08:00:00 UTC", EIGHT),
        ("timestamp", "2024-06-03T08:00:00.000001999Z", EIGHT + 1),
        ({"type": "timestamp", "format": "millis"}, EIGHT // 1000, EIGHT),
        ({"type": "timestamp", "format": "%d.%m.%Y %H:%M %Z"}, "03.06.2024 10:00 CEST", EIGHT),
        ("date", "20240603", DAY),
        ("date", 20240603, DAY),
        ("date", "2024/06/03", DAY),
        ("date", "3 June 2024", DAY),
        ("date", "2024-06-03T23:30:00-08:00", DAY),
        ({"type": "date", "format": "%d/%m/%Y"}, "03/06/2024", DAY),
    ],
)
def test_accepted(field, value, expected):
    result = typed(field, value)
    assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("int", "1.9", "fraction"),
        ("int", True, "whole number"),
        ("int", 2**63, "64 bits"),
        ("int", "1_000", "whole number"),
        ("int", "2.000", "decimal_mark"),
        ("float", "1,5", "decimal_mark"),
        ("float", "inf", "expected a number"),
        ({"type": "float", "decimal_mark": ","}, "1.5", "misplaced"),
        ("decimal", "1e9999", "limit of 1000"),
        ("bool", "perhaps", "true or false"),
        ("string", "\ud800", "Unicode"),
        ("json", "{oops", "not valid JSON"),
        ("date", "03/04/2024", "ambiguous"),
        ("date", "03 04 2024", "ambiguous"),
        ("date", "3.4. 2024", "ambiguous"),
        ("date", "45446", "spreadsheet"),
        ("timestamp", "1717401600", "`format: seconds`"),
        ("date", "2024-02-30", "not a valid time"),
        ("date", "June 2024", "lacks"),
        ("timestamp", "2024", "ambiguous"),
        ("timestamp", "1701011200000", "ambiguous"),
        ("timestamp", "Mon, 03 Jun 2024 10:00:00 IST", "zone"),
        ("timestamp", "0001-01-01T00:00:00+02:00", "outside the years"),
        ({"type": "timestamp", "format": "seconds"}, 1717401600000, "outside the years"),
        ({"type": "int", "many": True}, [1, "x"], "whole number"),
        ({"many": True, "required": True}, [], "required"),
    ],
)
def test_rejected_without_showing_the_value(field, value, cause):
    reason = typed(field, value)
    assert reason.startswith('field "v": ')
    assert cause in reason
    assert str(value) not in reason


def test_timezone_applies_only_to_times_without_one():
    assert typed("timestamp", "2024-06-03T10:00:00", timezone="Europe/Berlin") == EIGHT
    assert typed("timestamp", "2024-06-03T08:00:00Z", timezone="Europe/Berlin") == EIGHT


def test_errors_point_at_their_rows():
    definition = producer("json", {"o": {"many": True, "fields": {"n": "int"}}})
    columns, errors = typed_columns(definition, [["a", []], [" ", [["1"], None]], ["c", [["2"], ["x"]]], [0, [[None]]]])
    assert columns == [["a", None, "c", "0"], [[], [{"n": 1}], [], [{"n": None}]]]
    assert {index: reason.split(":")[0] for index, reason in errors.items()} == {1: 'field "id"', 2: 'field "o.n"'}


@pytest.mark.parametrize("field", [{"format": "%Y"}, {"type": "date", "format": "dd/MM/yyyy"}, {"fields": {}}])
def test_options_that_cannot_work_are_refused(field):
    with pytest.raises(ValidationError):
        producer("json", {"v": field})
