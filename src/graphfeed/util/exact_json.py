"""JSON in which a number keeps its digits and stays a number, so that `decimal_mark` never applies to it."""

from decimal import Decimal

import msgspec


def number(text: str) -> float | Decimal:
    """A float where that keeps every digit as written, and else a Decimal."""
    value = float(text)
    try:
        return value if repr(value) == text else Decimal(text)
    except ArithmeticError:
        return value


encode = msgspec.json.Encoder(decimal_format="number").encode
decode = msgspec.json.Decoder(float_hook=number).decode
