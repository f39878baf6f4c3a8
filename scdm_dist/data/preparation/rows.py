"""The rows that preparation works on, in an order that does not depend on how they were given."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scdm_dist.data.disk.lazy import Matrix, pieces, sequences
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.clock import Clock, as_numbers
from scdm_dist.data.timeline.grid import Grid, make_grid
from scdm_dist.data.treatments.cells import PROBED_COLUMNS, inside, sample_columns


@dataclass(frozen=True, eq=False)
class Rows:
    """Sequences are sorted by their start and their content, and blank rows count as absent."""

    order: np.ndarray
    """[sequence]: its place as given."""
    taken: np.ndarray | slice
    """The rows of the series, in working order."""
    bounds: np.ndarray
    """Of the sequences in `taken`."""
    grid: Grid

    @classmethod
    def of(cls, series: Series, clock: Clock, gaps: bool, notes: list[str]) -> "Rows":
        order = _canonical_order(series)
        taken = inside(series.bounds[order], series.bounds[order + 1])
        bounds = np.append(0, np.cumsum(np.diff(series.bounds)[order]))
        times = None if series.times is None else series.times[taken]
        said: list[str] = []
        grid = make_grid(times, bounds, clock, gaps, said)
        if gaps and len(kept := _without_blanks(series, taken, bounds)) < len(taken):
            if times is None:
                times = pd.Index(np.arange(len(taken)) - np.repeat(bounds[:-1], np.diff(bounds)))
            steps = replace(clock, kind="numbers") if clock.kind == "rows" else clock
            fewer, other = np.searchsorted(kept, bounds), list[str]()
            # Short gaps are filled with blanks again, so mostly nothing changes.
            if len((compact := make_grid(times[kept], fewer, steps, gaps, other)).ticks) < len(grid.ticks):
                taken, bounds, grid, said = taken[kept], fewer, compact, other
        notes += said
        unmoved = np.array_equal(taken, np.arange(len(series.values)))
        return cls(order, slice(None) if unmoved else taken, bounds, grid)

    def as_given(self) -> tuple[np.ndarray | slice, np.ndarray, np.ndarray]:
        """With the sequences in their given order: the grid's rows, their bounds, and the way back."""
        place = self.order[self.grid.subject]
        pieces = np.argsort(place[self.grid.bounds[:-1]], kind="stable")
        bounds = np.append(0, np.cumsum(np.diff(self.grid.bounds)[pieces]))
        rows = slice(None) if (np.diff(self.order) > 0).all() else np.argsort(place, kind="stable")
        return rows, bounds, np.argsort(pieces)


def _canonical_order(series: Series) -> np.ndarray:
    if len(series.bounds) == 2:
        return np.zeros(1, np.int64)
    columns = sample_columns(series.names, PROBED_COLUMNS)
    contents = [_checksum(values) for values in sequences(series.values, series.bounds, columns)]
    starts = np.zeros(len(contents)) if series.times is None else as_numbers(series.times)[series.bounds[:-1]]
    return np.lexsort((np.array(contents), starts))


def _checksum(values: Matrix) -> int:
    checksum = 0
    for rows in pieces(*values.shape):
        checksum = zlib.crc32(np.nan_to_num(values[rows]).tobytes(), checksum)
    return checksum


def _without_blanks(series: Series, taken: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The places in `taken` of the rows that have a value. Every sequence keeps at least one row."""
    blank = np.arange(len(taken))
    for start in range(0, len(series.names), 8):
        if not len(blank := blank[np.isnan(series.values[taken[blank], start : start + 8]).all(axis=1)]):
            break
    kept = np.ones(len(taken), bool)
    kept[blank] = False
    if isinstance(series.times, pd.DatetimeIndex):
        kept[bounds[:-1]] |= ~np.logical_or.reduceat(kept, bounds[:-1])
    else:  # without dates, time counts from a sequence's first row
        kept[bounds[:-1]] = kept[bounds[1:] - 1] = True
    return np.flatnonzero(kept)
