"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from scdm_dist.errors import InputError

_BLANKS = {
    *("", "-", "--", ".", "?", "\u2013", "\u2014", "\\n", "<na>", "na", "n/a", "n.a.", "nan", "-nan"),
    *("null", "none", "nil", "missing"),
    *("#n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}
_TRUTH = {"true": "1", "false": "0"}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_DIGITS = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?")


def _plain(cell: str) -> str:
    """Without currency and percent signs or spaces between thousands, and with the minus sign in front."""
    if _DIGITS.fullmatch(cell):
        return cell
    text = unicodedata.normalize("NFKC", cell).lower().replace("\u2212", "-").replace("\u2013", "-")
    text = re.sub(r"(?<=\d)[ '\u2019](?=\d{3})|[$€£¥%]", "", text).strip()
    if text.startswith("(") and text.endswith(")"):
        return f"-{text[1:-1]}"
    return f"-{text[:-1]}" if text.endswith("-") else _TRUTH.get(text, text)


def is_blank(cell: str) -> bool:
    return cell.strip().lower() in _BLANKS


def is_number(cell: str) -> bool:
    return bool(_DIGITS.fullmatch(_plain(cell)))


def decimal_mark(cells: Iterable[str], separator: str = ",") -> str:
    """The mark that these cells use. 1,234 alone settles nothing."""
    votes = {".": 0, ",": 0}
    unsettled, hundreds = {}, False
    for cell in map(_plain, cells):
        marks = re.findall("[.,]", cell)
        hundreds |= len(cell) == 3 and cell.isdigit()
        if not marks or not _DIGITS.fullmatch(cell):
            continue
        if _GROUPED.fullmatch(cell):
            unsettled[marks[0]] = cell
        elif marks.count(marks[-1]) == 1:
            votes[marks[-1]] += 1
        if votes["."] + votes[","] > 50:
            break
    if votes["."] == votes[","] and "," in unsettled and separator != ",":
        if not hundreds:  # with no plain 987 beside them, a wrong choice could change only the unit
            return ","
        raise InputError(
            f"The comma in {unsettled[',']} may mark decimals or thousands. Set decimal to ',' or '.'."
        )
    return "," if votes[","] > votes["."] else "."


def parse_number(cell: str, decimal: str) -> float:
    text = _plain(cell)
    thousands = "," if decimal == "." else "."
    if re.match(rf"[-+]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+($|[{decimal}])", text):
        text = text.replace(thousands, "")
    try:
        return float(text.replace(",", ".")) if _DIGITS.fullmatch(text) else np.nan
    except ValueError:
        return np.nan


def to_numbers(column: pd.Series | np.ndarray, decimal: str | None) -> tuple[np.ndarray, list[str]] | None:
    """A text column's numbers and the cells that hold none, or None if it is mostly words."""
    codes, distinct = pd.factorize(column)
    cells = np.asarray(distinct, object)
    probe = [str(cell) for cell in cells[:: max(1, len(cells) // 200)] if not is_blank(str(cell))]
    if len(probe) > 20 and sum(map(is_number, probe)) < len(probe) / 4:
        return None
    mark = decimal or decimal_mark(probe)
    numbers = np.full(len(cells) + 1, np.nan)  # the last is for empty cells, whose code is -1
    unreadable = np.zeros(len(cells) + 1, bool)
    if mark == ".":
        numbers[:-1] = pd.to_numeric(cells, errors="coerce")
    for code in np.flatnonzero(np.isnan(numbers[:-1])):
        cell = cells[code]
        numbers[code] = cell if isinstance(cell, float) else parse_number(str(cell), mark)
        unreadable[code] = np.isnan(numbers[code]) and not is_blank(str(cell))
    values, rows = numbers[codes], np.flatnonzero(unreadable[codes])
    if len(rows) > np.count_nonzero(~np.isnan(values)):
        return None
    return values, [str(cells[code]) for code in codes[rows]]
