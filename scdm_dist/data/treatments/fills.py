"""Values that were filled in and not measured: the last reading held, or a line between two readings.

Both are runs in which a difference is zero: the first for a held value, the second for a line. Such a run
is a fill where readings come on a schedule, or where it is too long for chance in a series that otherwise
moves at every step. States, settings, counters and coarse gauges are neither.
"""

from dataclasses import dataclass

import numpy as np

from scdm_dist.data.treatments.cells import Probe, inside, moves_of, rounding_unit, runs
from scdm_dist.data.treatments.flats import FALSE_RUNS, HELD, INTERPOLATED, Differences, Flats


@dataclass(frozen=True, eq=False)
class Fills:
    cells: np.ndarray
    """int [column, kind]: how many values were filled in."""
    every: np.ndarray
    """int [column, kind]: the steps from one reading to the next, or 0 where there is no schedule."""


def remove_fills(
    values: np.ndarray, bounds: np.ndarray, stalled: np.ndarray, known: Fills | None = None
) -> Fills:
    """Set the fills of `values` [row, column] to NaN.

    `stalled` marks the rows in which the whole recorder held its values. New data is given what is `known`
    from training, and has only the kinds of fill that training had.
    """
    found = Fills(*np.zeros((2, values.shape[1], 2), np.int64))
    units, moves = rounding_unit(values), moves_of(values, bounds)
    for kind in (HELD, INTERPOLATED):
        block = Differences(values, moves, bounds, units, kind)
        filled = np.zeros_like(block.flat)
        if kind == HELD:
            filled[stalled] = block.flat[stalled] & (block.changes > 0)
        suspects = np.flatnonzero(known.cells[:, kind]) if known else block.suspects()
        for column in suspects.tolist():
            flats = Flats(block, column)
            every = found.every[column, kind] = known.every[column, kind] if known else flats.schedule()
            filled[flats.between_readings(every) if every else flats.too_long_for_chance(), column] = True
        if filled.any():
            found.cells[:, kind] = np.count_nonzero(filled, axis=0)
            values[filled] = np.nan
            moves = moves_of(values, bounds)
    return found


def find_stalled_rows(probe: Probe, bounds: np.ndarray) -> np.ndarray:
    """The rows in which nearly all of some columns [row, column] repeat, and chance would not make them."""
    repeats, known = np.zeros((2, bounds[-1]), np.int8)
    for values in probe():
        moves = moves_of(values, bounds)
        repeats += np.count_nonzero(moves == 0, axis=1)
        known += np.count_nonzero(~np.isnan(moves), axis=1)
    rows = (repeats >= 2) & (repeats >= 0.9 * known)
    if not rows.any():
        return np.flatnonzero(rows)
    so_far, surprise, witnesses = np.append(0, np.cumsum(rows)), np.zeros(len(rows)), np.zeros_like(known)
    blocks = (
        Differences(each, moves_of(each, bounds), bounds, rounding_unit(each), HELD) for each in probe()
    )
    for flats in (Flats(block, column) for block in blocks for column in range(len(block.units))):
        if len(flats.starts) and flats.lively:
            shared = so_far[flats.stops] - so_far[flats.starts] > 0.6 * flats.lengths
            chosen = flats.without_pauses(flats.off_own_levels(np.flatnonzero(shared)))
            cells = inside(flats.starts[chosen], flats.stops[chosen])
            surprise[cells] -= np.log(np.repeat(flats.chances()[chosen], flats.lengths[chosen]))
            witnesses[cells] += 1
    starts, stops = runs(rows)
    total = np.append(0, np.cumsum(surprise * (witnesses >= 2)))
    sure = total[stops] - total[starts] > np.log(len(rows) / FALSE_RUNS)
    return inside(starts[sure], stops[sure])
