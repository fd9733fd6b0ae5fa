"""Parses times and dates. Each ValueError gives a cause and a hint, and never the value."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

lazy from dateutil import parser

from graphfeed.config.contract import EPOCH_UNITS
from graphfeed.util import epoch

_FIRST, _LAST = (epoch.to_micros(moment.replace(tzinfo=UTC)) for moment in (datetime.min, datetime.max))
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ZONE_HOURS = {
    **dict.fromkeys(("Z", "UT", "UTC", "GMT", "WET"), 0),
    "BST": 1,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "HKT": 8,
    "SGT": 8,
    "JST": 9,
    "KST": 9,
    "AWST": 8,
    "ACST": 9.5,
    "ACDT": 10.5,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "HST": -10,
    "BRT": -3,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AKST": -9,
    "AKDT": -8,
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[Tt ]|$)|\d{8}(?:T|$)")
_RSS = re.compile(r"(?:\w+, *)?(\d\d?) (\w{3}) (\d{4}|\d\d) (\d\d?):(\d\d)(?::(\d\d))? *([A-Z]+|[+-]\d\d:?\d\d)?")
_NUMBER = re.compile(r"[+-]?[0-9]{1,20}(\.[0-9]+)?")
_FORMAT_BY_DIGITS = {4: '"%Y"', 9: "seconds", 10: "seconds", 12: "millis", 13: "millis", 15: "micros", 16: "micros"}
_UNKNOWN = 'not a valid time in a known spelling; give its `format:`, such as "%d/%m/%Y %H:%M"'


class _TimeError(ValueError):
    """A ValueError that is safe to show. Those of libraries quote the value, so they are replaced."""


def _zone(name: str | None) -> tzinfo | None:
    if name is None:
        return None
    if name[0] in "+-":
        offset = timedelta(hours=int(name[1:3]), minutes=int(name[-2:]))
        return timezone(-offset if name[0] == "-" else offset)
    if name not in _ZONE_HOURS:
        raise _TimeError("its zone's abbreviation is unknown or ambiguous; spell it in `format:` and set `timezone:`")
    return timezone(timedelta(hours=_ZONE_HOURS[name]))


def _parse_with_pattern(text: str, pattern: str) -> datetime:
    zone = None
    if "%Z" in pattern and (names := re.findall(r"\b(?![AP]M\b)[A-Z]{1,5}\b", text)):
        # strptime knows only the host's zone names, and then ignores them.
        zone, pattern = _zone(names[-1]), pattern.replace("%Z", names[-1])
    try:
        moment = datetime.strptime(text, pattern)
    except ValueError:
        raise _TimeError("it does not fit the field's `format:`; fix the value or the format") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def _parse_free_text(text: str) -> datetime:
    if _NUMBER.fullmatch(text):
        digits = len(text.lstrip("+-").partition(".")[0])
        hint = "if it is a spreadsheet's day number, export the column as dates, and else give its `format:`"
        if digits in _FORMAT_BY_DIGITS:
            hint = f"if it is what it looks like, set `format: {_FORMAT_BY_DIGITS[digits]}`"
        raise _TimeError(f"a bare number is ambiguous as a time; {hint}")
    if re.search(r"(?<![\d:./-])\d\d?([./-]) ?\d\d?\1 ?\d\d|^\d\d?[\s,./-]+\d\d?[\s,./-]+\d{4}", text):
        raise _TimeError('the order of day and month is ambiguous; set `format:` to "%d/%m/%Y" or "%m/%d/%Y"')
    if len(text) > 100 or not re.search(r"(?<![\d+-])\d{4}|-[A-Za-z]{3}-\d{4}", text):
        raise ValueError
    # dateutil reads GMT+2 as POSIX does, as two hours behind UTC.
    text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)", "", text)
    # It also fills in missing parts from a default, so parsing with two defaults shows whether any are missing.
    one, other = (
        parser.parse(text, default=default, tzinfos=lambda name, offset: _zone(name) if offset is None else offset)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
    )
    if one != other:
        raise _TimeError('it lacks a year, month or day; give its `format:`, such as "%Y-%m"')
    return one


def _parse_without_pattern(text: str) -> datetime:
    if _ISO.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    elif (rss := _RSS.fullmatch(text)) and rss[2].lower() in _MONTHS:
        year = int(rss[3])
        if len(rss[3]) == 2:
            year += 2000 if year < 50 else 1900
        month = _MONTHS.index(rss[2].lower()) + 1
        return datetime(year, month, int(rss[1]), int(rss[4]), int(rss[5]), int(rss[6] or 0), tzinfo=_zone(rss[7]))
    return _parse_free_text(text)


def _parse(value: Any, format: str | None) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise _TimeError("expected one time; check the field's `path`, `type` and `many`")
    try:
        text = str(value).strip()
        if format in EPOCH_UNITS:
            if not _NUMBER.fullmatch(text):
                raise _TimeError(f"expected a number of {format} since 1970; check the field's `format:`")
            return epoch.from_micros(int(Decimal(text) * EPOCH_UNITS[format]))
        return _parse_with_pattern(text, format) if format else _parse_without_pattern(text)
    except _TimeError:
        raise
    except OverflowError:
        raise _TimeError("the time is outside the years 1 to 9999; check the field's `format:`") from None
    except ValueError, ArithmeticError:
        raise _TimeError(_UNKNOWN) from None


def in_range(micros: int) -> bool:
    return _FIRST <= micros <= _LAST


def parse_time(value: Any, format: str | None, zone: str) -> int:
    """Microseconds since 1970. `zone` applies if the time names no zone itself."""
    moment = _parse(value, format)
    micros = epoch.to_micros(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone)))
    if not in_range(micros):
        raise ValueError("in UTC the time is outside the years 1 to 9999; list it in `nulls:` if it means none")
    return micros


def parse_date(value: Any, format: str | None, zone: str) -> int:
    """Days since 1970. A written time gives the day as written, and an epoch number gives the day in `zone`."""
    moment = _parse(value, format)
    if format in EPOCH_UNITS and moment.tzinfo and 1 < moment.year < 9999:
        moment = moment.astimezone(ZoneInfo(zone))
    return epoch.to_days(moment)
