"""Which rows of new data get a forecast, and from which earlier row: its *origin*."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.dataset import row_positions
from scdm_dist.data.disk.lazy import Matrix, concatenate, pieces, take
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.disk.tiles import TiledArray
from scdm_dist.data.limits import room_for_data
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.preparation.new_data import NewData
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.clock import choose_clock
from scdm_dist.data.treatments.flats import HELD
from scdm_dist.data.wording import count
from scdm_dist.errors import InputError

WORKING_COPIES = 8
"""Of a block of columns, while it is prepared."""


@dataclass(frozen=True, eq=False)
class Request:
    """New data on its time grid. The matrices are [row, variable], and may be on disk."""

    values: Matrix
    """In `Dataset` units: data = values * scale + offset + level."""
    scale: Matrix
    offset: Matrix
    level: Matrix
    """What the rows before each one say of the level of a new subject, or of a trend without dates."""
    latest: Matrix
    """The last reading so far in the sequence, in the data's units."""
    first_negative: np.ndarray
    """[variable]: the row of its first negative reading, or the number of rows."""
    columns: Columns
    index: pd.Index
    labels: pd.Index
    bounds: np.ndarray
    position: np.ndarray
    lag: int
    rows: np.ndarray
    """Those to forecast."""
    origins: np.ndarray
    """For each of `rows`: the last with any reading, of those at least `horizon` steps before it."""

    def readings(self, rows: np.ndarray | slice) -> np.ndarray:
        """In the data's units, or NaN. A slow series that holds its value is read in every row."""
        missing = np.isnan(self.values[rows]) & (self.columns.every[:, HELD] == 0)
        return np.where(missing[:, self.columns.original], np.nan, self.latest[rows])

    def restore(self, rows: np.ndarray, origins: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`values` for `rows` in the data's units, with the level and scale that were known at `origins`."""
        return values * self.scale[origins + 1] + self.offset[rows] + self.level[origins + 1]


def request_for(
    preparation: Preparation, data: Any, lag: int, horizon: int, future: int, memory: int | None = None
) -> Request:
    from scdm_dist.data.read import read_within  # opening a saved run needs no readers

    scratch = Scratch(room_for_data(memory))
    series = read_within(scratch, data, DataSettings(**preparation.reading))
    new = NewData(
        _without_hindsight(preparation), extended(series, preparation, future) if future else series
    )
    position, columns = row_positions(new.grid.bounds), preparation.columns
    shape, needed = (len(position), len(preparation.names)), lag + horizon - 1
    matrices = {name: _Matrix(scratch, shape) for name in ("values", "scale", "offset", "level", "latest")}
    has_reading, first_negative = np.zeros(len(position), bool), np.empty(shape[1], int)
    # Without dates, a cycle's phase is read from the columns of a block, so those blocks stay wide.
    wide = preparation.timing.cycles and not preparation.clock.dated
    for chosen in pieces(shape[1], shape[0] * (1 if wide else WORKING_COPIES)):
        part = new.aligned(chosen)
        observed = ~np.isnan(part.values)
        readings = np.where(observed, part.raw(), np.nan)
        blocks = part.values, part.scale, part.offset - part.level, part.level, _latest(readings, position)
        for matrix, block in zip(matrices.values(), blocks, strict=True):
            matrix.put(chosen, block)
        has_reading |= np.any(observed & ~(columns.constant | columns.copied)[chosen], axis=1)
        first_negative[chosen] = np.where((readings < 0).any(0), (readings < 0).argmax(0), len(position))

    wanted = (position >= needed) & part.recorded
    if future:
        ends = np.append(np.flatnonzero(part.sequences[1:] != part.sequences[:-1]) + 1, len(position))
        wanted &= np.isin(
            np.arange(len(position)), ends[position[ends - future] >= lag, None] - 1 - np.arange(future)
        )
    if not len(rows := np.flatnonzero(wanted)):
        raise InputError(
            f"A forecast needs the {count(needed, 'row')} before it. "
            f"Give at least {count(needed + (not future), 'row')}."
        )
    read = np.maximum.accumulate(np.where(has_reading, np.arange(len(position)), -1))[rows - horizon]
    return Request(
        **{name: matrix.whole for name, matrix in matrices.items()},
        first_negative=first_negative,
        columns=columns,
        index=part.index,
        labels=part.labels(),
        bounds=part.bounds,
        position=position,
        lag=lag,
        rows=rows,
        origins=np.where(read >= rows - position[rows], read, rows - horizon),
    )


class _Matrix:
    """A matrix that is filled a block of columns at a time. It takes no room while all its rows are alike."""

    def __init__(self, scratch: Scratch, shape: tuple[int, int]) -> None:
        self._scratch, self._row = scratch, np.zeros(shape[1])
        self._stored: np.ndarray | TiledArray | None = None
        self.whole: Any = np.broadcast_to(self._row, shape)

    def put(self, chosen: slice, block: np.ndarray) -> None:
        rows = len(self.whole)
        if self._stored is None and block.ndim == 2:
            self._stored = self._scratch.empty(rows, len(self._row), block.dtype)
            for earlier in pieces(chosen.start, rows):
                self._stored[:, earlier] = self.whole[:, earlier]
            self.whole = self._stored
        if self._stored is None:
            self._row[chosen] = block
        else:
            self._stored[:, chosen] = np.broadcast_to(block, (rows, block.shape[-1]))


def _latest(readings: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Each gap holds the reading before it, within its sequence."""
    seen = np.where(np.isnan(readings) & (position > 0)[:, None], 0, np.arange(len(readings))[:, None])
    return np.take_along_axis(readings, np.maximum.accumulate(seen), 0)


def _without_hindsight(preparation: Preparation) -> Preparation:
    """Only later rows show that a value was held or interpolated, so it counts as a reading.

    A slow series is known to be filled between its readings, and stays as it was in the fit.
    """
    columns = preparation.columns
    return replace(preparation, columns=replace(columns, fills=columns.fills * (columns.every > 0)))


def extended(series: Series, preparation: Preparation, steps: int) -> Series:
    """With `steps` empty rows after each sequence, at the times that come next."""
    if not len(series.values):
        return series
    sequences, times = len(series.bounds) - 1, series.times
    places = np.repeat(series.bounds[1:], steps)
    source = np.insert(np.arange(len(series.values)), places, places - 1)
    beyond = np.insert(np.zeros(len(series.values), int), places, np.tile(np.arange(1, steps + 1), sequences))
    padded = concatenate([series.values, np.full((1, len(series.names)), np.nan, series.values.dtype)])
    values = take(padded, np.where(beyond > 0, len(series.values), source))
    if times is not None:
        clock = preparation.clock
        if clock.dated != isinstance(times, pd.DatetimeIndex) or not (clock.dated or clock.averaged):
            clock = choose_clock(series, None)
        if clock.dated != isinstance(times, pd.DatetimeIndex):
            raise InputError("One dated row does not show the times that come next. Give more rows.")
        times = clock.advance(times[source], beyond).rename(times.name)
    elif preparation.clock.averaged and not preparation.clock.dated:
        raise InputError(
            "Rows that are averaged need a time column for future. Add one, or append empty rows."
        )
    return replace(
        series, values=values, bounds=series.bounds + steps * np.arange(sequences + 1), times=times
    )
