"""Converts one untyped value to its type. Each ValueError gives a cause and a hint, and never the value."""

import math
import re
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from graphfeed import limits
from graphfeed.util import exact_json

INT_RANGE = range(-(2**63), 2**63)
BOOLS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}

DOT_OR_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
"""A number whose dot is the decimal mark in some countries, and separates thousands in others."""
_DECIMAL_MARK_HINT = (
    'at the top of the producer, set `decimal_mark:` to the sign that comes before decimals, "," or "."'
)
AMBIGUOUS_DOT = f"its dot is ambiguous, since it may separate thousands; {_DECIMAL_MARK_HINT}"

_TOO_LONG = f"the number has more digits than the limit of {limits.DECIMAL_DIGITS}; use type string"
_ROUNDED = re.compile(r"[+-]?[0-9](?:[.,][0-9]{1,5})?E\+1[1-8]")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,5})?")
_GROUPED = {
    mark: re.compile(
        rf"[+-]?[1-9][0-9]{{0,2}}(?:(?:[{other}'’\s][0-9]{{2,3}})*[{other}'’\s][0-9]{{3}})(?:[{mark}][0-9]*)?"
    )
    for mark, other in (".,", ",.")
}


def _wrong_type(value: Any, expected: str) -> ValueError:
    if isinstance(value, list | tuple):
        return ValueError(f"expected {expected} but found a list; set `many: true`, or pick one item in `path`")
    if isinstance(value, dict):
        return ValueError(f"expected {expected} but found an object; extend `path`, give it `fields`, or use type json")
    hint = "fix the value, change the field's `type`, or list it in `nulls:` if it stands for no value"
    return ValueError(f"expected {expected}; {hint}")


def to_string(value: Any) -> str:
    if isinstance(value, str):
        try:
            return value.encode().decode()
        except UnicodeError:
            raise ValueError("the text is not valid Unicode; fix it at the source") from None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float | Decimal):
        return to_decimal(value)
    if isinstance(value, int | UUID):
        return str(value)
    raise _wrong_type(value, "text")


def _number(value: Any, mark: str | None, expected: str) -> Decimal:
    if isinstance(value, str):
        text = value.strip().replace("−", "-")
        if len(text) > 2 * limits.DECIMAL_DIGITS:
            raise ValueError(_TOO_LONG)
        if mark and _GROUPED[mark].fullmatch(text):
            text = re.sub(rf"[^0-9+{mark}-]", "", text)
        if mark == ",":
            text = text.translate({ord(","): ".", ord("."): ","})
        if _NUMBER.fullmatch(text):
            return Decimal(text)
        if re.fullmatch(r"[+-]?[0-9.,][0-9.,'’\s]*", text):
            raise ValueError(f"its separators are ambiguous or misplaced; {_DECIMAL_MARK_HINT}")
    elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        number = Decimal(str(value)) if isinstance(value, float) else Decimal(value)
        if number.is_finite():
            return number
        raise ValueError("the number is not finite; send null in its place")
    raise _wrong_type(value, expected)


def refuse_ambiguous_dot(value: Any) -> None:
    if isinstance(value, str) and DOT_OR_THOUSANDS.fullmatch(value.strip().replace("−", "-")):
        raise ValueError(AMBIGUOUS_DOT)


def to_int(value: Any, mark: str | None = None) -> int:
    if mark is None:
        refuse_ambiguous_dot(value)
    if isinstance(value, str) and _ROUNDED.fullmatch(value.strip()):
        raise ValueError("a spreadsheet has rounded the number and lost its last digits; export the column as text")
    number = _number(value, mark, "a whole number")
    if not INT_RANGE.start <= number < INT_RANGE.stop:
        raise ValueError("the number does not fit 64 bits; use type string or decimal")
    if number != int(number):
        raise ValueError("expected a whole number but found a fraction; use type float or decimal")
    return int(number)


def to_float(value: Any, mark: str | None = None) -> float:
    number = float(_number(value, mark, "a number"))
    if not math.isfinite(number):
        raise ValueError("the number is too large for a float; use type decimal")
    return number


def to_decimal(value: Any, mark: str | None = None) -> str:
    number = _number(value, mark, "a number")
    if max(abs(number.adjusted()), len(number.as_tuple().digits)) > limits.DECIMAL_DIGITS:
        raise ValueError(_TOO_LONG)
    return format(number, "f")


def to_bool(value: Any) -> bool:
    found = BOOLS.get(str(value).strip().lower()) if isinstance(value, str | int) else None
    if found is None:
        raise _wrong_type(value, "true or false, yes or no, or 1 or 0")
    return found


def to_json(value: Any) -> str:
    """A string in a row is taken as JSON text, because the formats have already serialized their objects."""
    try:
        text = value if isinstance(value, str) else exact_json.encode(value).decode()
        msgspec.json.decode(text, type=msgspec.Raw)
        return msgspec.json.format(text, indent=-1)
    except msgspec.MsgspecError, ValueError, TypeError, RecursionError:
        raise ValueError("not valid JSON; fix the value, or use type string") from None
