"""Zeros that stand for missing readings.

A real zero is approached like any other value. An outage is a leap to zero from several steps away,
of which the other variables show no sign.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scdm_dist.data.treatments.block import Block, ratio
from scdm_dist.data.treatments.cells import Probe, runs

_CLEAR_LEAP = 3.0
_LONE_LEAP = 8.0
_PROBED_ROWS = 2048
_DELAYS = (1, 4)
_REACH = 16
_WITHIN, _AROUND = [1, 3], [0, 4]
"""Of the five stretches: before a run, its start, its middle, its end, and after it."""
_POOLED_FREEDOM = 20


class Outages(NamedTuple):
    cells: np.ndarray
    """bool [row, column]."""
    every: np.ndarray
    """bool [column]: whether its every zero is an outage."""
    really_off: np.ndarray
    """bool [column]: whether its zeros leap as outages do, but are real."""


class Witnesses:
    """A sample of columns. A machine that is off moves some of them, and a sensor that is out does not."""

    def __init__(self, sample: Block, variables: int) -> None:
        """`sample` is without its cycles, as outages keep hours too. `variables` columns may be judged.

        Its arrays become the running sums of its innovations, and of their weights.
        """
        self._sums, self._counts = sample.values, sample.weights
        self._variance = np.zeros(sample.values.shape[1])
        for columns, part in sample.parts():
            values, known = part.values, part.weights[1:] * part.weights[:-1]
            carry = ratio(
                (values[1:] * values[:-1]).sum(axis=0), (np.square(values[:-1]) * known).sum(axis=0)
            )
            innovations = (values[1:] - carry * values[:-1]) * known
            self._sums[1:, columns] = innovations.cumsum(axis=0, dtype=np.float64)
            self._counts[1:, columns] = known.cumsum(axis=0, dtype=np.float64)
            self._variance[columns] = ratio(np.square(innovations).sum(axis=0), known.sum(axis=0))
        self._sums[0] = self._counts[0] = 0
        self._level = 0.01 / (variables * len(self._variance) * len(_DELAYS))

    def respond(self, zero: np.ndarray) -> bool:
        """A t-test of whether some witness differs, in the runs of `zero` [row], from the rows nearby."""
        from scipy.special import stdtr

        starts, stops = runs(zero)
        reach = np.minimum(stops - starts, _REACH)
        edges = np.stack([starts - _REACH, starts, starts + reach, stops - reach, stops, stops + _REACH])
        shape = (2 * len(starts), -1)
        for delay in _DELAYS:
            ends = np.clip(edges + delay - 1, 0, len(self._sums) - 1)
            sums, counts = (np.diff(each[ends], axis=0) for each in (self._sums, self._counts))
            # Each start and each end of a run is one comparison, of the rows inside with those outside.
            within, around = counts[_WITHIN].reshape(shape), counts[_AROUND].reshape(shape)
            steps = ratio(sums[_WITHIN].reshape(shape), within) - ratio(sums[_AROUND].reshape(shape), around)
            shared = np.tile(np.clip(2 * reach / (stops - starts), 1, 2), 2)[
                :, None
            ]  # a short run counts once
            weights = ratio(within * around, around * shared + within)
            number = np.count_nonzero(weights, axis=0)
            mean = ratio((weights * steps).sum(axis=0), weights.sum(axis=0))
            scatter = (weights * shared * np.square(steps - mean)).sum(axis=0)
            freedom = number - 1 + _POOLED_FREEDOM  # few runs borrow the variance of all rows
            variance = (scatter + _POOLED_FREEDOM * self._variance) / freedom
            t = np.sqrt(ratio(weights.sum(axis=0) * mean**2, variance)) * (number >= 4)
            if 2 * stdtr(freedom[t.argmax()], -t.max()) < self._level:
                return True
        return False


def find_blank_rows(probe: Probe, rows: int) -> np.ndarray:
    """bool [row]: where most of some columns that chance never puts at zero are zero together.

    A censored brain volume is written so. In centred data it makes no leap.
    """
    zeros, known, signed = np.zeros(rows, np.int8), np.zeros(rows, np.int8), []
    for values in probe():
        signed.append(_ordinary_moves(values)[1])
        zeros += (values[:, signed[-1]] == 0).sum(axis=1)
        known += np.isfinite(values[:, signed[-1]]).sum(axis=1)
    if (blank := zeros > np.maximum(known / 2, 2)).any():
        # Where zeros also come singly, they may have met by chance.
        seldom = [
            _seldom_zero(values[:, some] == 0, blank) for values, some in zip(probe(), signed, strict=True)
        ]
        blank &= np.concatenate(seldom).mean() >= 0.5
    return blank


def _seldom_zero(zero: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """bool [column]: whether it is hardly ever zero outside the blank rows."""
    return zero[~blank].sum(axis=0) <= 0.01 * np.count_nonzero(~blank)


def find_outages(
    values: np.ndarray,
    bounds: np.ndarray,
    blank: np.ndarray,
    is_real: Callable[[np.ndarray], bool] | None = None,
) -> Outages | None:
    """`is_real` judges the zeros bool [row] of one column."""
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

    stops = np.bincount(column, minlength=columns)
    zeros = np.bincount(column, stop - start, columns)
    needed = np.where(zeros >= 2 * stops, _CLEAR_LEAP, _LONE_LEAP)
    leaping = np.bincount(column, leap > needed[column], columns)
    switches = (zeros > 0.4 * rows) & (stops > 10)  # off about as often as on: a state, not a fault
    every = ((leaping > stops / 2) | (fills_signed & (zeros >= 3 * stops) & (stops > 0))) & ~switches
    zero &= every | (blank[:, None] & _seldom_zero(zero, blank)) if blank.any() else every
    # Where most zeros are real, as in a quiet night, a long run cut out of a busy stretch is still an outage.
    too_long_for_chance = (stop - start >= 4) & (rows * (zeros / rows)[column] ** (stop - start) < 1e-3)
    mixed = ~(every | (zeros > 0.4 * rows))[column] & (smaller_leap > _CLEAR_LEAP) & too_long_for_chance
    for run in np.flatnonzero(mixed):
        zero[start[run] : stop[run], column[run]] = True
    really_off = np.zeros(columns, bool)
    for each in np.flatnonzero(zero.any(axis=0)) if is_real else ():
        if is_real and (own := zero[:, each] & ~blank).any() and is_real(own):
            zero[:, each] &= blank
            really_off[each] = True
    return Outages(zero, every & ~really_off, really_off)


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
