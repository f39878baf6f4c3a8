"""A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""

import re

_FORMULA = re.compile(r"'*([=+\-@\t\r]|\s+[=+\-@])")


def guard(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    """The exact inverse of `guard`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
