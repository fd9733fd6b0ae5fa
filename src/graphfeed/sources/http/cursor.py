"""Cursor values: reads them from records, stores them in a position, and writes them as the API does."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from email.utils import format_datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from graphfeed.config.base import ConfigError, unknown
from graphfeed.config.contract import EPOCH_UNITS
from graphfeed.config.http import Cursor
from graphfeed.config.producer import Producer
from graphfeed.records.batches import Position, Row
from graphfeed.records.times import parse_time
from graphfeed.sources.http.request import Unset
from graphfeed.util.epoch import from_micros

SECOND = 1_000_000
_DAY = 86400 * SECOND
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:(?P<separator>[T ])\d\d:\d\d(?P<seconds>:\d\d)?(?:\.(?P<fraction>\d+))?"
    r"(?P<offset>Z|[+-]\d\d(?::?\d\d)?)?)?"
)
_TICKS = {"%f": 1, "%S": SECOND, "%T": SECOND, "%M": 60 * SECOND, "%H": 3600 * SECOND}


@dataclass(order=True, slots=True)
class CursorValue:
    value: int
    """The field's own integer, or microseconds since 1970."""
    example: Any = field(default=None, compare=False)
    """A value as the API wrote it. Many APIs compare times as text, so the cursor is sent in the same format."""


class Window(NamedTuple):
    """A range of cursor values to request. Under `cursor.window`, reading it moves the cursor to `covers_until`."""

    low: CursorValue | None = None
    high: CursorValue | None = None
    covers_until: int | None = None
    is_last: bool = True


class CursorCodec:
    """Converts one producer's cursor values. A tick is the smallest step that their written format can show."""

    def __init__(self, producer: Producer, config: Cursor) -> None:
        source = producer.fields.get(config.field)
        if source is None:
            raise ConfigError(unknown("field", config.field, producer.fields), "http", "cursor", "field")
        if source.many or source.fields or source.type not in ("timestamp", "date", "int"):
            message = f'a cursor needs one value of type timestamp, date or int; give "{config.field}" such a type'
            raise ConfigError(message, "http", "cursor", "field")
        self.config, self.is_time = config, source.type != "int"
        self._column = list(producer.fields).index(config.field)
        self._field_format, self._zone = source.format, ZoneInfo(producer.timezone)
        default_lookback, unit = (600, SECOND) if self.is_time else (100, 1)
        self._lookback = math.ceil((default_lookback if config.lookback is None else config.lookback) * unit)
        if config.format and not (self.is_time and (config.format in ("iso", *EPOCH_UNITS) or "%" in config.format)):
            formats = "iso, seconds, millis, micros or a strftime pattern"
            raise ConfigError(f"only a time has a format: {formats}", "http", "cursor", "format")
        if config.end_param and not self.is_time:
            raise ConfigError("windows need a timestamp or date field", "http", "cursor", "end_param")
        self.start = None
        if config.start:
            self.start = self._parse(config.start, source.format) or self._parse(config.start, None)
            if self.start is None:
                expected = "a time such as 2024-01-31" if self.is_time else "a whole number"
                raise ConfigError(f"expected {expected}", "http", "cursor", "start")
            if source.type == "timestamp" and re.fullmatch(r"\d{4}-\d\d-\d\d", config.start):
                self.start = CursorValue(self.start.value)  # A date alone is no example of the API's timestamps.

    def values_in(self, rows: list[Row]) -> list[CursorValue]:
        """The distinct values in the order of the rows, without those that are missing or invalid."""
        values = [row[self._column] for row in rows if isinstance(row[self._column], str | int | float | Decimal)]
        distinct = dict.fromkeys(float(value) if type(value) is Decimal else value for value in values)
        return list(filter(None, [self._parse(raw, self._field_format) for raw in distinct]))

    def highest(self, rows: list[Row]) -> CursorValue | None:
        return max(self.values_in(rows), default=None)

    def has_passed(self, low: CursorValue, rows: list[Row]) -> bool:
        """Under `newest_first`, whether a page is all older than `low`. If it is out of order, newer may follow."""
        values = self.values_in(rows) if self.config.newest_first else []
        return bool(values) and values[0] < low and values == sorted(values, reverse=True)

    def to_position(self, cursor: CursorValue | None) -> Position:
        if cursor is None:
            return {}
        if not self.is_time:
            return {"cursor": cursor.value}
        return {"cursor": _to_datetime(cursor.value, UTC).isoformat().replace("+00:00", "Z"), "like": cursor.example}

    def from_position(self, position: Position) -> CursorValue | None:
        stored = self._parse(position.get("cursor"), None)
        return CursorValue(stored.value, position.get("like")) if stored else None

    def with_lookback(self, cursor: CursorValue) -> CursorValue:
        """Where a poll starts. That is at least one tick back, so that an exclusive filter still returns the ties."""
        value = cursor.value - max(self._lookback, self._tick(cursor.example))
        return CursorValue(max(value, 0) if cursor.value >= 0 else value, cursor.example)

    def add_ticks(self, cursor: CursorValue, ticks: int) -> CursorValue:
        return CursorValue(cursor.value + ticks * self._tick(cursor.example), cursor.example)

    def windows(self, low: CursorValue | None, now: int) -> Iterator[Window]:
        """The ranges to request from `low` until `now`. They overlap by a tick at both ends."""
        example = low.example if low else None
        tick = self._tick(example)
        if low and self.config.window:
            length = max(int(self.config.window * SECOND), tick)
            for end in range(low.value + length, now, length):
                yield Window(low, CursorValue(end + tick, example), end, is_last=False)
                low = CursorValue(end - tick, example)
        high = CursorValue(now + max(self._lookback, tick), example) if self.config.end_param else None
        yield Window(low, high, now if self.config.window else None)

    def values(self, low: CursorValue | None, high: CursorValue | None = None) -> dict[str, Any]:
        """The cursor's parameters for one request."""
        params = {self.config.param: self._write(low) if low else Unset(str(self._write(CursorValue(0))))}
        if high:
            params[self.config.end_param] = self._write(high)
        return {name: value for name, value in params.items() if name}

    def _parse(self, raw: Any, format: str | None) -> CursorValue | None:
        """None for a missing or invalid value. A record with an invalid value is rejected later, when it is typed."""
        if raw is None:
            return None
        try:
            return CursorValue(parse_time(raw, format, self._zone.key) if self.is_time else int(raw), raw)
        except ValueError, TypeError, OverflowError:
            return None

    def _format(self, example: Any) -> str:
        """The configured format, or else one that the example shows. Empty if the example is to be imitated."""
        default = "%Y%m%d" if re.fullmatch(r"\d{8}", str(example)) else ""
        return self.config.format or self._field_format or default

    def _iso_parts(self, example: Any) -> re.Match[str] | None:
        return None if self.config.format else _ISO.fullmatch(str(example))

    def _tick(self, example: Any) -> int:
        if not self.is_time:
            return 1
        format, iso = self._format(example), self._iso_parts(example)
        if format in EPOCH_UNITS:
            return EPOCH_UNITS[format]
        if "%" in format:
            return next((tick for code, tick in _TICKS.items() if code in format), _DAY)
        if iso and iso["fraction"]:
            return int(10 ** max(6 - len(iso["fraction"]), 0))
        if not iso or iso["seconds"]:
            return SECOND
        return 60 * SECOND if iso["separator"] else _DAY

    def _write(self, cursor: CursorValue) -> str | int:
        if not self.is_time:
            return cursor.value
        format = self._format(cursor.example)
        if format in EPOCH_UNITS:
            return cursor.value // EPOCH_UNITS[format]
        if "%" in format:
            return _to_datetime(cursor.value, UTC if format.endswith(("Z", "GMT")) else self._zone).strftime(format)
        if iso := self._iso_parts(cursor.example):
            return self._write_like(iso, cursor.value)
        if not format and re.match(r"[A-Z][a-z]{2}, ", str(cursor.example)):
            return format_datetime(_to_datetime(cursor.value, UTC), usegmt=True)
        return _to_datetime(cursor.value, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def _write_like(self, iso: re.Match[str], micros: int) -> str:
        """A time with the same separator, precision and offset as an ISO 8601 example."""
        zone = timezone(datetime.fromisoformat(iso[0]).utcoffset() or timedelta()) if iso["offset"] else self._zone
        moment = _to_datetime(micros, zone)
        text = moment.strftime("%Y-%m-%d")
        if iso["separator"]:
            text += iso["separator"] + moment.strftime("%H:%M:%S" if iso["seconds"] else "%H:%M")
        if digits := len(iso["fraction"] or ""):
            text += "." + f"{moment.microsecond:06}".ljust(digits, "0")[:digits]
        return text + (iso["offset"] or "")


def _to_datetime(micros: int, zone: tzinfo) -> datetime:
    """Some APIs write the year 1 for "never". A lookback from there would overflow, so very early times are clamped."""
    return from_micros(max(micros, -300_000 * _DAY)).astimezone(zone)
