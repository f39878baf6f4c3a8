"""A fitted preparation, repeated on new data."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scdm_dist.data.disk.lazy import Matrix
from scdm_dist.data.preparation.aligned import Aligned
from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.clock import Calendar, choose_clock
from scdm_dist.data.timeline.grid import Grid, make_grid
from scdm_dist.data.treatments.cells import probe_of
from scdm_dist.data.treatments.codes import is_code
from scdm_dist.data.treatments.expected import NewSequence, expected, gain_so_far
from scdm_dist.data.treatments.fills import find_stalled_rows, remove_fills
from scdm_dist.data.treatments.outages import find_blank_rows, find_outages
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

if TYPE_CHECKING:
    from scdm_dist.data.preparation.record import Preparation


def align(fitted: Preparation, series: Series, as_recorded: bool) -> Aligned:
    series = _matched(fitted, series)
    grid, dated = _grid(fitted, series)
    columns = fitted.columns

    def readings() -> np.ndarray:
        raw = np.array(series.values, np.float64)
        raw[np.isinf(raw) | is_code(raw, columns.codes)] = np.nan
        return raw

    values = grid.place(readings()) if as_recorded else _observed(readings(), series, grid, columns)
    values -= columns.center
    values /= columns.spread

    offset, gain = _expected(fitted, series, grid, dated, values)
    offset += gain * columns.mean_left
    gain *= columns.spread_left
    if columns.calendar.any():  # the time is known, and is no deviation
        offset = np.where(columns.calendar & ~np.isnan(values), values, offset)
    values -= offset
    values /= gain
    values[:, columns.copied | columns.empty | columns.calendar] = 0
    offset *= columns.spread
    offset += columns.center
    sequences = pd.Index(series.subjects or range(len(series.bounds) - 1), name="sequence")
    return Aligned(
        values=values.astype(np.float32),
        bounds=grid.bounds,
        index=grid.index,
        recorded=grid.recorded,
        offset=offset,
        scale=gain * columns.spread,
        names=fitted.names,
        columns=columns,
        sequences=sequences[grid.subject],
        raw=lambda: grid.place(readings()),
    )


def _observed(raw: np.ndarray, series: Series, grid: Grid, columns: Columns) -> np.ndarray:
    """On the grid. Only a column with outages or fills in training, or whose peers had, has them now."""
    raw[(raw == 0) & columns.zero_is_missing] = np.nan
    if (mixed := (columns.outages > 0) & ~columns.zero_is_missing).any():
        blank_rows = find_blank_rows(
            probe_of(series.names, len(raw), lambda some: series.values[:, some]), len(raw)
        )
        if found := find_outages(raw[:, mixed], series.bounds, blank_rows):
            raw[:, mixed] = np.where(found.cells, np.nan, raw[:, mixed])
    values = grid.place(raw)
    if len(filled := np.flatnonzero(columns.fills.sum(axis=1))):
        stalled = find_stalled_rows(
            probe_of(series.names, len(values), lambda some: values[:, some]), grid.bounds
        )
        some = values[:, filled]
        remove_fills(some, grid.bounds, stalled, columns.fills_of(filled))
        values[:, filled] = some
    return values


def _matched(fitted: Preparation, series: Series) -> Series:
    if not len(series.values):
        raise InputError("The new data has no rows.")
    if not series.named and len(series.names) == len(fitted.names):
        return replace(series, names=fitted.names)
    series = series.like(fitted.names, fitted.units)
    given = set(series.names)
    needed = ~(fitted.columns.constant | fitted.columns.copied)
    if absent := [
        name for name, need in zip(fitted.names, needed, strict=True) if need and name not in given
    ]:
        raise InputError(f"The new data lacks {listing(absent)}. It has {listing(series.names)}.")
    return replace(series, names=fitted.names, values=series.select(fitted.names))


def _grid(fitted: Preparation, series: Series) -> tuple[Grid, bool]:
    """The grid of new data, and whether its dates tie it to the training data."""
    own, clock = choose_clock(series, None), fitted.clock
    dated = clock.dated and isinstance(series.times, pd.DatetimeIndex)
    if dated and own.dated and own.step > 1.5 * clock.step and len(series.values) > 20:
        raise InputError(
            f"The new data has steps of {own.describe()}, and the model was fitted on steps of "
            f"{clock.describe()}. Give data at that step or a finer one."
        )
    same = dated or (clock.averaged and not (clock.dated or own.dated))
    return make_grid(series.times, series.bounds, clock if same else own, fitted.reading["gaps"], []), dated


def _expected(
    fitted: Preparation, series: Series, grid: Grid, dated: bool, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    baseline, shape = fitted.baseline, values.shape
    varies = len(baseline.level) or fitted.timing.cycles or baseline.trending.any()
    offset, gain = (
        np.zeros(shape if varies else shape[1]),
        np.ones(shape if len(baseline.gain) else shape[1]),
    )
    if not varies:
        return offset, gain
    calendars = {Calendar(), *(cycle.calendar for cycle in fitted.timing.cycles)}
    clocks = {calendar: grid.position(fitted.clock, calendar) for calendar in calendars} if dated else None
    labelled = {label: number for number, label in enumerate(fitted.subjects or ())}
    alike = Counter(fitted.fingerprints)
    printed = {mark: number for number, mark in enumerate(fitted.fingerprints) if alike[mark] == 1}
    for number, ends in enumerate(pairwise(np.searchsorted(grid.subject, np.arange(len(series.bounds))))):
        rows = slice(*ends)
        subject = printed.get(fingerprint(series.values[slice(*series.bounds[number : number + 2])]))
        positions = None if clocks is None else {each: clock[rows] for each, clock in clocks.items()}
        if subject is not None and not fitted.clock.dated:
            positions = dict.fromkeys(calendars, grid.ticks[rows])
        if subject is None:
            label = series.subjects[number] if series.subjects else None
            subject = 0 if len(fitted.fingerprints) == 1 else labelled.get(label or "")
        sequence = NewSequence(subject, grid.ticks[rows], positions)
        offset[rows], own_gain = expected(values[rows], sequence, baseline, fitted.timing)
        if len(baseline.gain) and subject is None:
            own_gain = gain_so_far((values[rows] - offset[rows]) / fitted.columns.spread_left)
            gain[rows] = np.where(baseline.rescaled, own_gain, 1)
        elif len(baseline.gain):
            gain[rows] = own_gain
    return offset, gain


def fingerprint(values: Matrix) -> str:
    """Of a sequence's first rows. Many sequences may start with a blank stretch, so that is passed over."""
    openings = (np.nan_to_num(values[start : start + 8]) for start in range(0, len(values), 8))
    opening = next((rows for rows in openings if rows.any()), np.zeros_like(values[:8]))
    with np.errstate(over="ignore"):
        return hashlib.sha256(opening.astype(np.float32).tobytes()).hexdigest()[:16]
