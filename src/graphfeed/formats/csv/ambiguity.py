"""Detects CSV that could be misread silently: rows of totals, stray quotes, and numbers such as 1.200."""

import re
from collections.abc import Iterable, Sequence

from graphfeed.records.values import DOT_OR_THOUSANDS

_SOME_DOT_OR_THOUSANDS = re.compile(rf"(?<![0-9.,]){DOT_OR_THOUSANDS.pattern}(?![0-9eE.,])")
_DECIMAL_DOT = re.compile(r"^[+-]?(?:(?:0?|[0-9]{4,})\.[0-9]+|[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,}))$", re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"[+-]?(?:[0-9]{1,3}(?:\.[0-9]{3})+,[0-9]+|[0-9]+,[0-9]{1,2}|0,[0-9]+)")
_INDENTATION = re.compile(r"\n[\t ]+")
_MILLIONS = re.compile(r"[0-9]\.[0-9]{3}\.[0-9]{3}")
_TOTALS = frozenset(
    spelling + end
    for word in ("total", "totals", "grand total", "subtotal", "sum")
    for spelling in (word, word.capitalize(), word.title(), word.upper())
    for end in ("", ":")
)


def rows_of_totals(keys: Sequence[str | None], rows: Iterable[list[str]]) -> list[int]:
    """Return the indexes of rows whose key is a word such as Total, and whose other cells are numbers and blanks."""
    if _TOTALS.isdisjoint(keys):
        return []
    found = []
    for index, (key, row) in enumerate(zip(keys, rows, strict=True)):
        if key in _TOTALS:
            others = [cell.strip() for cell in row if cell.strip() != key]
            if any(others) and not all(others) and not any(char.isalpha() for cell in others for char in cell):
                found.append(index)
    return found


def swallows_rows(cells: list[str], delimiter: str, width: int, spaced: bool) -> bool:
    """Whether a row of several lines looks like several rows that a stray quote has joined.

    A delimiter with a space after it counts as prose, unless the file is `spaced`, which means that its header has one.
    """
    is_tab = delimiter == "\t"
    inner = re.compile(re.escape(delimiter) + ("" if spaced or is_tab else "(?! )"))
    if is_tab:
        cells = [_INDENTATION.sub("\n", cell) for cell in cells]
    if not any("\n" in cell and inner.search(cell) for cell in cells):
        return False
    # Rebuild the lines as if the quotes were plain text, with NUL for each delimiter.
    marked = [inner.sub("\0", cell) if "\n" in cell else "x" for cell in cells]
    lines = [line for line in "\0".join(marked).split("\n") if line.strip()]
    if is_tab:
        # Text seldom holds a tab that is not indentation, so any other counts, even in a short row.
        full_rows = [line for line in lines if "\0" in line]
    else:
        full_rows = [line for line in lines if line.count("\0") == width - 1]
    return len(full_rows) > 1 and 2 * len(full_rows) > len(lines)


class DecimalMarks:
    """Tracks the evidence in one file for whether its decimal mark is a dot or a comma."""

    def __init__(self, delimiter: str) -> None:
        # Spreadsheets separate cells with semicolons in the countries that write a decimal comma.
        self._has_decimal_comma = delimiter == ";"
        self._dot_columns: set[str] = set()

    def ambiguous(self, column: str, cells: Sequence[str | None], rows: Iterable[list[str]]) -> list[int]:
        """Return the indexes of cells such as 1.200, if the file may mean 1200 by that.

        A number such as 0.125 or 1.5 proves that a column uses a decimal dot, until the column shows a decimal comma.
        """
        text = "\n".join(filter(None, cells))
        if "," in text and any(cell and _DECIMAL_COMMA.fullmatch(cell) for cell in cells):
            self._has_decimal_comma = True
            self._dot_columns.discard(column)
        elif column in self._dot_columns or "." not in text:
            return []
        elif _DECIMAL_DOT.search(text):
            self._dot_columns.add(column)
            return []
        if not _SOME_DOT_OR_THOUSANDS.search(text):
            return []
        if not self._has_decimal_comma:
            others = (cell.strip() for row in rows for cell in row if "," in cell)
            self._has_decimal_comma = bool(_MILLIONS.search(text)) or any(map(_DECIMAL_COMMA.fullmatch, others))
        if not self._has_decimal_comma:
            return []
        return [index for index, cell in enumerate(cells) if cell and _SOME_DOT_OR_THOUSANDS.search(cell)]
