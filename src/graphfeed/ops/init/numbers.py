"""Guesses how a sample of text writes its numbers."""

import re
from collections.abc import Iterable

from graphfeed.records.values import DOT_OR_THOUSANDS

_WHOLE = r"(?:0|[1-9][0-9]{0,17})"
_GROUPED = r"[1-9][0-9]{0,2}(?:\.[0-9]{3}){1,5}"
_WITH_DOT = re.compile(rf"-?{_WHOLE}(?:\.[0-9]+)?")
_WITH_COMMA = re.compile(rf"-?(?:{_WHOLE}|{_GROUPED})(?:,[0-9]+)?")
_BOTH_SIGNS = re.compile(rf"-?{_GROUPED},[0-9]+")
_COMMA_OR_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")


def fit(texts: Iterable[str], mark: str | None) -> bool:
    """Whether every text is a number under this decimal mark. Leading zeros make a text a code."""
    return all(map((_WITH_COMMA if mark == "," else _WITH_DOT).fullmatch, texts))


def shows_decimal_comma(texts: list[str], delimiter: str | None) -> bool:
    """Whether a column proves it. 1,5 may also be a list, so it counts only between semicolons."""
    if not fit(texts, ","):
        return False
    if delimiter == ";":
        return any("," in text and not _COMMA_OR_THOUSANDS.fullmatch(text) for text in texts)
    return any(map(_BOTH_SIGNS.fullmatch, texts))


def is_ambiguous(texts: list[str]) -> bool:
    """Whether a column reads as other numbers under a decimal comma, as 1.200 does."""
    return any(map(DOT_OR_THOUSANDS.fullmatch, texts)) and fit(texts, ",") and fit(texts, ".")
