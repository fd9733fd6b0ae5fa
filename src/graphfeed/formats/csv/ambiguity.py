"""Finds what a delimited file can mean in two ways: stray quotes, rows of totals, and dots in numbers."""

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
    """The indexes of the rows whose key is a word such as Total, and which hold only numbers and gaps besides."""
    if _TOTALS.isdisjoint(keys):
        return []
    found = []
    for index, (key, row) in enumerate(zip(keys, rows, strict=True)):
        if key in _TOTALS:
            others = [cell.strip() for cell in row if cell.strip() != key]
            if any(others) and not all(others) and not any(sign.isalpha() for cell in others for sign in cell):
                found.append(index)
    return found


def swallows_rows(cells: list[str], delimiter: str, width: int, spaced: bool) -> bool:
    """Whether most lines of a row would be rows of their own if its quotes were plain text.

    `spaced` says that the file writes a space after each delimiter. In any other file, that is how prose looks.
    """
    is_tab = delimiter == "\t"
    inner = re.compile(re.escape(delimiter) + ("" if spaced or is_tab else "(?! )"))
    if is_tab:
        cells = [_INDENTATION.sub("\n", cell) for cell in cells]
    if not any("\n" in cell and inner.search(cell) for cell in cells):
        return False
    marked = [inner.sub("\0", cell) if "\n" in cell else "x" for cell in cells]
    lines = [line for line in "\0".join(marked).split("\n") if line.strip()]
    if is_tab:
        # Text seldom holds a tab that is not indentation, so any other counts, even in a short row.
        whole = [line for line in lines if "\0" in line]
    else:
        whole = [line for line in lines if line.count("\0") == width - 1]
    return len(whole) > 1 and 2 * len(whole) > len(lines)


class DecimalMarks:
    """What one file has shown so far of how it writes numbers."""

    def __init__(self, delimiter: str) -> None:
        # Spreadsheets separate cells with semicolons in the countries that write a decimal comma.
        self._comma = delimiter == ";"
        self._dotted: set[str] = set()

    def ambiguous(self, column: str, cells: Sequence[str | None], rows: Iterable[list[str]]) -> list[int]:
        """The indexes of the cells such as 1.200, if the file may mean 1200 by that.

        A column is certain once it has held a number such as 0.125 or 1.5, and as long as it holds no comma.
        """
        text = "\n".join(filter(None, cells))
        if "," in text and any(cell and _DECIMAL_COMMA.fullmatch(cell) for cell in cells):
            self._comma = True
            self._dotted.discard(column)
        elif column in self._dotted or "." not in text:
            return []
        elif _DECIMAL_DOT.search(text):
            self._dotted.add(column)
            return []
        if not _SOME_DOT_OR_THOUSANDS.search(text):
            return []
        if not self._comma:
            others = (cell.strip() for row in rows for cell in row if "," in cell)
            self._comma = bool(_MILLIONS.search(text)) or any(map(_DECIMAL_COMMA.fullmatch, others))
        if not self._comma:
            return []
        return [index for index, cell in enumerate(cells) if cell and _SOME_DOT_OR_THOUSANDS.search(cell)]
