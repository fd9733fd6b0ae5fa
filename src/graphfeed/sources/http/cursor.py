"""A cursor's values: read from records, stored in a position, and written as the API writes them.

Inside, a value is an integer: the field's own, or microseconds since 1970.
"""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from email.utils import format_datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from graphfeed.config.base import ConfigError, unknown
from graphfeed.config.contract import EPOCH_UNITS
from graphfeed.config.http import Cursor
from graphfeed.config.producer import Producer
from graphfeed.records.batches import Row
from graphfeed.records.times import EPOCH, parse_time
from graphfeed.sources.http.calls import Absent

SECOND = 1_000_000
_DAY = 86400 * SECOND
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d)?(?:\.(\d+))?(Z|[+-]\d\d(?::?\d\d)?)?)?")
_TICKS = {"%f": 1, "%S": SECOND, "%T": SECOND, "%M": 60 * SECOND, "%H": 3600 * SECOND}


class Mark(NamedTuple):
    value: int
    like: Any = None
    """A value as the API wrote it. Many APIs compare times as text, so the cursor is sent in the same shape."""


class Scale:
    def __init__(self, producer: Producer, cursor: Cursor) -> None:
        field = producer.fields.get(cursor.field)
        if field is None:
            raise ConfigError(unknown("field", cursor.field, producer.fields), "http", "cursor", "field")
        if field.many or field.fields or field.type not in ("timestamp", "date", "int"):
            message = f'a cursor needs one value of type timestamp, date or int; give "{cursor.field}" such a type'
            raise ConfigError(message, "http", "cursor", "field")
        self.timed = field.type != "int"
        self.column = list(producer.fields).index(cursor.field)
        self._cursor, self._read_as, self._zone = cursor, field.format, ZoneInfo(producer.timezone)
        self._unit = SECOND if self.timed else 1
        lookback = cursor.lookback if cursor.lookback is not None else 600 if self.timed else 100
        self._lookback = math.ceil(lookback * self._unit)
        if cursor.format and not (self.timed and (cursor.format in ("iso", *EPOCH_UNITS) or "%" in cursor.format)):
            formats = "iso, seconds, millis, micros or a strftime pattern"
            raise ConfigError(f"only a time has a format: {formats}", "http", "cursor", "format")
        if cursor.end_param and not self.timed:
            raise ConfigError("windows need a timestamp or date field", "http", "cursor", "end_param")
        self.start = None
        if cursor.start:
            value = self.parse(cursor.start)
            value = self._parse(cursor.start, None) if value is None else value
            if value is None:
                expected = "a time such as 2024-01-31" if self.timed else "a whole number"
                raise ConfigError(f"expected {expected}", "http", "cursor", "start")
            only_a_day = field.type == "timestamp" and re.fullmatch(r"\d{4}-\d\d-\d\d", cursor.start)
            self.start = Mark(value, None if only_a_day else cursor.start)

    def parse(self, raw: Any) -> int | None:
        """None for a value that is missing or wrong. The typing rejects a wrong one."""
        return self._parse(raw, self._read_as)

    def _parse(self, raw: Any, format: str | None) -> int | None:
        try:
            return None if raw is None else parse_time(raw, format, self._zone.key) if self.timed else int(raw)
        except (ValueError, TypeError, OverflowError):
            return None

    def highest(self, rows: list[Row]) -> Mark | None:
        """A page's highest value. With mixed zones it may be a lower one, which only makes a poll read more."""
        column = self.column
        try:
            raw = max([row[column] for row in rows if row[column] is not None], default=None)
        except TypeError:
            raw = None
        ordered = isinstance(raw, int | float) or (isinstance(raw, str) and not self._read_as and _ISO.fullmatch(raw))
        if ordered and (value := self.parse(raw)) is not None:
            return Mark(value, raw)
        return max(self.marks(rows), key=lambda mark: mark.value, default=None)

    def marks(self, rows: list[Row]) -> list[Mark]:
        """The distinct values, in the order of the rows."""
        raws = dict.fromkeys(raw for row in rows if isinstance(raw := row[self.column], str | int | float))
        return [Mark(value, raw) for raw in raws if (value := self.parse(raw)) is not None]

    def stored(self, mark: Mark) -> dict[str, Any]:
        if not self.timed:
            return {"cursor": mark.value}
        return {"cursor": _moment(mark.value, UTC).isoformat().replace("+00:00", "Z"), "like": mark.like}

    def restored(self, position: dict[str, Any]) -> Mark | None:
        value = self._parse(position.get("cursor"), None)
        return None if value is None else Mark(value, position.get("like"))

    def since(self, mark: Mark) -> Mark:
        """Where a poll starts: at least one tick back, so that an exclusive filter keeps the ties."""
        value = mark.value - max(self._lookback, self.tick(mark))
        return Mark(max(value, 0) if mark.value >= 0 else value, mark.like)

    def before(self, mark: Mark) -> Mark:
        return Mark(mark.value - self.tick(mark), mark.like)

    def windows(self, low: Mark | None, now: int) -> Iterator[tuple[Mark | None, Mark | None, int | None]]:
        """Each span to ask for, a tick wider than it is at both ends, and the time that it covers up to."""
        like = low.like if low else None
        tick = self.tick(Mark(now, like))
        if low and self._cursor.window:
            span = max(int(self._cursor.window * SECOND), tick)
            for end in range(low.value + span, now, span):
                yield low, Mark(end + tick, like), end
                low = Mark(end - tick, like)
        end_mark = Mark(now + max(self._lookback, tick), like) if self._cursor.end_param else None
        yield low, end_mark, now if self._cursor.window else None

    def values(self, low: Mark | None, high: Mark | None = None) -> dict[str, Any]:
        """The cursor's parameters for one request."""
        sent = {self._cursor.param: self._write(low) if low else Absent(str(self._write(Mark(0))))}
        if high:
            sent[self._cursor.end_param] = self._write(high)
        return {name: value for name, value in sent.items() if name}

    def tick(self, mark: Mark) -> int:
        """The smallest step that the written form can show."""
        if not self.timed:
            return 1
        format = self._format(mark)
        if format in EPOCH_UNITS:
            return EPOCH_UNITS[format]
        if "%" in format:
            return next((tick for code, tick in _TICKS.items() if code in format), _DAY)
        shape = self._shape(mark)
        if shape and shape[3]:
            return int(10 ** max(6 - len(shape[3]), 0))
        return SECOND if not shape or shape[2] else 60 * SECOND if shape[1] else _DAY

    def _format(self, mark: Mark) -> str:
        if format := self._cursor.format or self._read_as:
            return format
        return "%Y%m%d" if re.fullmatch(r"\d{8}", str(mark.like)) else "like"

    def _shape(self, mark: Mark) -> re.Match[str] | None:
        return None if self._cursor.format else _ISO.fullmatch(str(mark.like))

    def _write(self, mark: Mark) -> str | int:
        if not self.timed:
            return mark.value
        format = self._format(mark)
        if format in EPOCH_UNITS:
            return mark.value // EPOCH_UNITS[format]
        if "%" in format:
            return _moment(mark.value, UTC if format.endswith(("Z", "GMT")) else self._zone).strftime(format)
        shape = self._shape(mark)
        if not shape:
            moment = _moment(mark.value, UTC)
            if format == "like" and re.match(r"[A-Z][a-z]{2}, ", str(mark.like)):
                return format_datetime(moment, usegmt=True)
            return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
        separator, seconds, fraction, offset = shape.groups()
        zone = timezone(datetime.fromisoformat(shape[0]).utcoffset() or timedelta()) if offset else self._zone
        moment = _moment(mark.value, zone)
        clock = f"{separator}%H:%M{':%S' if seconds else ''}" if separator else ""
        digits = f".{moment.microsecond:06}".ljust(len(fraction) + 1, "0")[: len(fraction) + 1] if fraction else ""
        return f"{moment.strftime(f'%Y-%m-%d{clock}')}{digits}{offset or ''}"


def _moment(micros: int, zone: tzinfo) -> datetime:
    """Kept clear of year 1, which some APIs write for "never" and which cannot be looked back from."""
    return (EPOCH + timedelta(microseconds=max(micros, -300_000 * _DAY))).astimezone(zone)
