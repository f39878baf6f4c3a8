"""Names that take several rows of a text table, such as a service above each of its metrics."""

import re

import pandas as pd

from scdm_dist.data.formats.formulas import unguard

UNIT = re.compile(r"[\[(].*[\])]|.*[/%°].*")


def stacked_names(above: list[list[str]], width: int, first_is_key: bool) -> pd.MultiIndex | None:
    """The columns' levels, from the rows `above` the values. None unless they tell all columns apart.

    pandas writes the names of the levels in the first column, and below them a row with that column's name.
    """
    rows = [[unguard(cell) for cell in row] + [""] * (width - len(row)) for row in above]
    rows = [row[:width] for row in rows if any(row)]
    own_name = rows.pop()[0] if rows and not any(rows[-1][1:]) else None
    rows = [row for row in rows if any(row[1:])]
    plain = [row for row in rows if sum(bool(UNIT.fullmatch(cell)) for cell in row) < sum(map(bool, row)) / 2]
    for levels in (plain, rows):
        if len(levels) < 2:
            continue
        names, firsts = None, [row[0] for row in levels]
        if own_name is not None or (first_is_key and all(firsts) and len(set(firsts)) == len(firsts)):
            names, firsts = [cell or None for cell in firsts], [own_name or "", *[""] * (len(levels) - 1)]
        filled = [_carried_right(row[1:]) for row in levels[:-1]] + [levels[-1][1:]]
        labels = pd.MultiIndex.from_arrays(
            [[first, *row] for first, row in zip(firsts, filled, strict=True)], names=names
        )
        if labels.is_unique:
            return labels
    return None


def _carried_right(row: list[str]) -> list[str]:
    """A merged cell is written once, at its left."""
    return pd.Series([cell or None for cell in row], dtype=object).ffill().fillna("").tolist()
