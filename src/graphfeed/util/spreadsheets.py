"""Keeps text from running as a formula in a spreadsheet, in a way that can be undone."""

import re

_FORMULA = re.compile(r"'*\s*[=+\-@]")


def guard(text: str) -> str:
    """Text that already looks guarded gets one more apostrophe, so `unguard` gives back every text."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
