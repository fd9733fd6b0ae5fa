"""Keeps text from running as a formula in a spreadsheet, in a way that can be undone."""

import re

_FORMULA = re.compile(r"'*\s*[=+\-@]")


def guard(text: str) -> str:
    """Prefix a formula with an apostrophe. Text that already has one gets another, so that `unguard` is exact."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
