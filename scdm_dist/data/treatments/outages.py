"""Zeros and codes that stand for missing readings.

A real zero is approached like any other value. An outage is a leap to zero from several steps away.
"""

from collections.abc import Sequence

import numpy as np

from scdm_dist.data.treatments.block import ratio

_CLEAR_LEAP = 3.0
_LONE_LEAP = 8.0
_PROBED_ROWS = 2048
_PROBED_COLUMNS = 64
_CODES = -np.array([99, 99.9, 99.99, 999, 999.9, 999.25, 9999, 9999.9, 99999, 32768], np.float32)


def find_fill_values(values: np.ndarray) -> np.ndarray:
    """[column]: a customary code such as -999 that lies far below every other value, or NaN."""
    lowest = np.fmin.reduce(values)
    fill = np.full(len(lowest), np.nan)
    for column in np.flatnonzero(np.isin(np.clip(lowest, -1e6, 0).astype(np.float32), _CODES)):
        others = values[values[:, column] > lowest[column], column]
        if not len(others) or others.min() - lowest[column] > 2 * others.std():
            fill[column] = lowest[column]
    return fill


def find_blank_rows(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """bool [row]: where most of the columns that chance never puts at zero are zero together.

    A censored brain volume is written so. In centred data it makes no leap.
    """
    probe = values[:, np.argsort(names)[:: -(-len(names) // _PROBED_COLUMNS)]]
    blank = np.zeros(len(values), bool)
    if (probe == 0).any() and (signed := _ordinary_moves(probe)[1]).sum() >= 3:
        zero = probe[:, signed] == 0
        blank = zero.sum(axis=1) > np.maximum(np.isfinite(probe[:, signed]).sum(axis=1) / 2, 2)
        # Where zeros also come singly, they may have met by chance.
        blank &= _seldom_zero(zero, blank).mean() >= 0.5
    return blank


def _seldom_zero(zero: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """bool [column]: whether it is hardly ever zero outside the blank rows."""
    return zero[~blank].sum(axis=0) <= 0.01 * np.count_nonzero(~blank)


def find_outages(
    values: np.ndarray, bounds: np.ndarray, blank: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """bool [row, column] of the outages, and bool [column] of the columns whose every zero is one."""
    zero = values == 0
    if not zero.any():
        return None
    rows, columns = values.shape
    column, start, stop = _runs(zero)
    before = np.where(np.isin(start, bounds), np.nan, values[start - 1, column])
    after = np.where(np.isin(stop, bounds), np.nan, values[stop % rows, column])
    step, fills_signed = _ordinary_moves(values)
    leap = ratio(np.nan_to_num(np.fmax(np.abs(before), np.abs(after))), step[column])
    smaller_leap = ratio(np.nan_to_num(np.minimum(np.abs(before), np.abs(after))), step[column])

    runs = np.bincount(column, minlength=columns)
    zeros = np.bincount(column, stop - start, columns)
    needed = np.where(zeros >= 2 * runs, _CLEAR_LEAP, _LONE_LEAP)
    leaping = np.bincount(column, leap > needed[column], columns)
    switches = (zeros > 0.4 * rows) & (runs > 10)  # off about as often as on: a state, not a fault
    every = ((leaping > runs / 2) | (fills_signed & (zeros >= 3 * runs) & (runs > 0))) & ~switches
    zero &= every | (blank[:, None] & _seldom_zero(zero, blank)) if blank.any() else every
    # Where most zeros are real, as in a quiet night, a long run cut out of a busy stretch is still an outage.
    too_long_for_chance = (stop - start >= 4) & (rows * (zeros / rows)[column] ** (stop - start) < 1e-3)
    mixed = ~(every | (zeros > 0.4 * rows))[column] & (smaller_leap > _CLEAR_LEAP) & too_long_for_chance
    for run in np.flatnonzero(mixed):
        zero[start[run] : stop[run], column[run]] = True
    return zero, every


def _runs(zero: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The column, first row and end of each run of True."""
    padded = np.pad(zero, ((1, 1), (0, 0)))
    row, column = np.divmod(np.flatnonzero(padded[1:] != padded[:-1]), zero.shape[1])
    order = np.argsort(column, kind="stable")
    return column[order][::2], row[order][::2], row[order][1::2]


def _ordinary_moves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per column: the size of a move between non-zero values, and whether chance could never give a zero."""
    stride = max(1, len(values) // _PROBED_ROWS) | 1
    earlier, later = values[:-1:stride], values[1::stride]
    usable = np.isfinite(earlier) & np.isfinite(later) & (earlier != 0) & (later != 0)
    moves = np.where(usable, later, 0) - np.where(usable, earlier, 0)
    pairs = usable.sum(axis=0)
    step = np.sqrt(ratio(np.square(moves).sum(axis=0), (moves != 0).sum(axis=0))) * (pairs >= 10)
    continuous = ((moves == 0) & usable).sum(axis=0) < 0.005 * pairs
    negative = ratio(((later < 0) & usable).sum(axis=0), pairs)
    return step, continuous & (negative > 0) & (negative < 1)
