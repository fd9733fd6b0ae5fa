"""Results on standard output."""

import json
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from graphfeed.cli.logs import printable
from graphfeed.util.tally import OUTCOMES, Tally

_MEASURED_ROWS = 200
_WIDEST_PADDING = 60
_UNREAD = {"deleted": "absent", "rejected": "unknown"}


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns, streamed: the first rows set the widths, and no value is cut."""
    texts = ([_cell(value) for value in row] for row in rows)
    first = [[_cell(name) for name in header], *islice(texts, _MEASURED_ROWS)]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*first, strict=True)]
    for some in (first, texts):
        for row in some:
            print("  ".join(map(str.ljust, row, widths)).rstrip())


def json_lines(rows: Iterable[Any]) -> None:
    for row in rows:
        print(json.dumps(row, default=_plain))


def summary(name: str, tally: Tally, seconds: float) -> str:
    counts = tally.counts
    parts = [f"{counts['read']:,} read"]
    for outcome in OUTCOMES:
        if counts[outcome]:
            unread = counts[_UNREAD[outcome]] if outcome in _UNREAD else 0
            parts.append(f"{counts[outcome]:,} {outcome}" + (f" ({unread:,} not listed)" if unread else ""))
    return f"{name}: {', '.join(parts)} in {seconds:.1f} s ({counts['read'] / max(seconds, 0.001):,.0f} records/s)"


def _plain(value: Any) -> str:
    return str(value.iso_format()) if hasattr(value, "iso_format") else str(value)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    return (
        _plain(value)
        if hasattr(value, "iso_format")
        else printable(json.dumps(value, default=_plain, ensure_ascii=False))
    )
