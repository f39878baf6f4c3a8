"""Which rows of new data get a forecast, and from which earlier row: its *origin*."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.dataset import row_positions
from scdm_dist.data.disk.lazy import concatenate, pieces, take
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.limits import room_for_data
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.preparation.aligned import Aligned
from scdm_dist.data.preparation.new_data import NewData
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.clock import choose_clock
from scdm_dist.data.wording import count
from scdm_dist.errors import InputError


class Request(NamedTuple):
    aligned: Aligned
    """Its `values`, `offset` and `scale` may be on disk."""
    rows: np.ndarray
    origins: np.ndarray
    """For each of `rows`: the last with any reading, of those at least `horizon` steps before it."""

    def restore(self, rows: np.ndarray | slice, values: np.ndarray | None = None) -> pd.DataFrame:
        """Those rows of the data, or `values` for them, in the data's units."""
        aligned = self.aligned
        offset, scale = (
            each if len(each.shape) == 1 else each[rows] for each in (aligned.offset, aligned.scale)
        )
        some = replace(aligned, index=aligned.index[rows], offset=offset, scale=scale)
        return some.restore(aligned.values[rows] if values is None else values)


def request_for(preparation: Preparation, data: Any, lag: int, horizon: int, future: int) -> Request:
    from scdm_dist.data.read import read_within  # opening a saved run needs no readers

    scratch = Scratch(room_for_data(None))
    series = read_within(scratch, data, DataSettings(**preparation.reading))
    new = NewData(
        _without_hindsight(preparation), extended(series, preparation, future) if future else series
    )
    aligned = _stored(new, preparation, scratch)
    position, needed = row_positions(aligned.bounds), lag + horizon - 1
    wanted = (position >= needed) & aligned.recorded
    if future:
        ends = np.append(np.flatnonzero(aligned.sequences[1:] != aligned.sequences[:-1]) + 1, len(position))
        wanted &= np.isin(
            np.arange(len(position)), ends[position[ends - future] >= lag, None] - 1 - np.arange(future)
        )
    if not len(rows := np.flatnonzero(wanted)):
        raise InputError(
            f"A forecast needs the {count(needed, 'row')} before it. "
            f"Give at least {count(needed + (not future), 'row')}."
        )
    varying = ~(aligned.columns.constant | aligned.columns.copied)
    parts = pieces(len(position), len(varying))
    has_reading = np.concatenate(
        [np.any(~np.isnan(aligned.values[part]) & varying, axis=1) for part in parts]
    )
    latest = np.maximum.accumulate(np.where(has_reading, np.arange(len(position)), -1))[rows - horizon]
    return Request(aligned, rows, np.where(latest >= rows - position[rows], latest, rows - horizon))


def _stored(new: NewData, preparation: Preparation, scratch: Scratch) -> Aligned:
    """`new.aligned()`, made a block of columns at a time."""
    rows, variables = len(new.grid.ticks), len(preparation.names)
    whole: dict[str, Any] = {}
    for chosen in pieces(variables, rows):
        part = new.aligned(chosen)
        for name in ("values", "offset", "scale"):
            array = getattr(part, name)
            if array.ndim == 1:
                whole[name] = np.append(whole.get(name, []), array)
                continue
            if name not in whole:
                whole[name] = scratch.empty(rows, variables, array.dtype)
            whole[name][:, chosen] = array
    return replace(part, names=preparation.names, columns=preparation.columns, **whole)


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
