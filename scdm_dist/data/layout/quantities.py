"""Cells that hold more than a number: a quantity such as 925 MiB, or a state such as ON."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.data.layout.numerals import decimal_mark, is_blank, parse_number
from scdm_dist.data.units import conversion

_STATES = dict.fromkeys(("on", "yes", "up", "open", "enabled", "active", "running"), 1.0)
_STATES |= dict.fromkeys(("off", "no", "down", "closed", "disabled", "inactive", "stopped"), 0.0)
_QUANTITY = re.compile(r"(.*?\d(?:[eE][-+]?\d+)?)\s*((?:°|[^\W\d_])[^\s\d]{0,11}(?:(?<=m)[23](?:/\w+)?)?)")
_LEAST_READABLE = 0.9


class Quantities(NamedTuple):
    values: np.ndarray
    units: np.ndarray
    """[row]: the unit that each value is in, or None."""
    strays: list[str]


def to_quantities(column: pd.Series, decimal: str | None, several_kinds: bool) -> Quantities | None:
    """Each cell in the commonest unit of its kind, or None unless nearly all cells can be read.

    Only the values of a long table come in `several_kinds`, such as times and sizes.
    """
    codes, distinct = pd.factorize(column)
    cells = [str(cell).strip() for cell in distinct]
    probe = [_split(cell)[0] for cell in cells[:: max(1, len(cells) // 200)]]
    mark = decimal or decimal_mark(probe)
    if len(probe) > 20 and np.isnan([parse_number(text, mark) for text in probe]).mean() > 0.5:
        return None
    texts, written = zip(*map(_split, [*cells, ""]), strict=True)  # the last is for code -1, an empty cell
    numbers = np.array([_STATES.get(text.lower(), parse_number(text, mark)) for text in texts])
    units, kinds = np.full(len(numbers), None), list[str]()
    unit_of_cell = np.where(np.isnan(numbers), "", written)
    for unit in pd.Series(unit_of_cell[codes]).value_counts().index.drop("", errors="ignore"):
        kind = next((kind for kind in kinds if conversion(unit, kind)), unit)
        if kind not in kinds and (several_kinds or not kinds):
            kinds.append(kind)
        numbers[unit_of_cell == unit] *= conversion(unit, kind) if kind in kinds else np.nan
        units[unit_of_cell == unit] = kind
    if kinds and not several_kinds:  # 950 beside 1.2k
        numbers[unit_of_cell == ""] *= conversion("", kinds[0]) or 1
    stray = (np.isnan(numbers) & ~np.array([*map(is_blank, cells), True]))[codes]
    read = np.count_nonzero(~np.isnan(numbers[codes]))
    if read <= _LEAST_READABLE * (read + stray.sum()):
        return None
    return Quantities(numbers[codes], units[codes], [cells[code] for code in codes[stray]])


def _split(cell: str) -> tuple[str, str]:
    match = _QUANTITY.fullmatch(cell)
    return (match[1], match[2]) if match else (cell, "")
