"""JSON that keeps every digit of a number. Numbers are not turned into text, to which `decimal_mark` would apply."""

from decimal import Decimal

import msgspec


def number(text: str) -> float | Decimal:
    """A float if it prints exactly as `text`, and otherwise a Decimal."""
    value = float(text)
    try:
        return value if repr(value) == text else Decimal(text)
    except ArithmeticError:
        return value


encode = msgspec.json.Encoder(decimal_format="number").encode
decode = msgspec.json.Decoder(float_hook=number).decode
