"""Which rows of new data get a forecast, and from which earlier row: its *origin*."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.data.dataset import row_positions
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.preparation.aligned import Aligned
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.clock import choose_clock
from scdm_dist.data.wording import count
from scdm_dist.errors import InputError


class Request(NamedTuple):
    aligned: Aligned
    rows: np.ndarray
    origins: np.ndarray
    """For each of `rows`: the last with any reading, of those at least `horizon` steps before it."""


def request_for(preparation: Preparation, data: Any, lag: int, horizon: int, future: int) -> Request:
    from scdm_dist.data.read import read  # opening a saved run needs no readers

    series = read(data, **preparation.reading)
    aligned = _without_hindsight(preparation).apply(
        extended(series, preparation, future) if future else series
    )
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
    has_reading = (~np.isnan(aligned.values)).any(axis=1, where=varying)
    latest = np.maximum.accumulate(np.where(has_reading, np.arange(len(position)), -1))[rows - horizon]
    return Request(aligned, rows, np.where(latest >= rows - position[rows], latest, rows - horizon))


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
    values = np.insert(series.values, places, np.nan, axis=0)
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
