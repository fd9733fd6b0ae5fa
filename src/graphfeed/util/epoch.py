"""Times and dates as numbers. Messages and the planner carry microseconds and days since 1970."""

from datetime import UTC, date, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_DAY = _EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)


def to_micros(moment: datetime) -> int:
    """The time must have a zone."""
    return (moment - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def to_days(day: date) -> int:
    return day.toordinal() - _EPOCH_DAY


def from_days(days: int) -> date:
    return date.fromordinal(_EPOCH_DAY + days)


def iso_millis(micros: float) -> str:
    """A time as commands show it, such as 2026-06-03T10:00:00.000Z."""
    return from_micros(int(micros)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
