"""A fitted preparation, repeated on new data."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.disk.lazy import ALL, Index, Matrix, pieces, sequences
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.names import spelled_as
from scdm_dist.data.preparation.aligned import Aligned
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.clock import Calendar, choose_clock
from scdm_dist.data.timeline.grid import Grid, make_grid
from scdm_dist.data.treatments.baseline import Baseline
from scdm_dist.data.treatments.cells import probe_of
from scdm_dist.data.treatments.codes import is_code
from scdm_dist.data.treatments.expected import NewSequence, expected, gain_so_far
from scdm_dist.data.treatments.fills import find_stalled_rows, remove_fills
from scdm_dist.data.treatments.outages import find_blank_rows, find_outages
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

if TYPE_CHECKING:
    from scdm_dist.data.preparation.record import Preparation


class NewData:
    """Holds what all columns share, so that they can be aligned together or a block at a time."""

    def __init__(self, fitted: Preparation, series: Series, incomplete: bool = False) -> None:
        """`incomplete` lets up to half of the variables be absent."""
        self._fitted, self._given = fitted, _named(fitted, series)
        self._series = _matched(fitted, self._given, incomplete)
        self.grid, self._dated = _grid(fitted, self._series)

    def aligned(self, chosen: slice = ALL, as_recorded: bool = False) -> Aligned:
        """Without dates, the phase of a cycle is read from the `chosen` columns."""
        fitted, series, grid = self._fitted, self._series, self.grid
        columns = fitted.columns.of(chosen)
        values = grid.place(self._readings(chosen)) if as_recorded else self._observed(chosen)
        values -= columns.center
        values /= columns.spread

        offset, gain, level = self._expected(values, fitted.baseline.of(chosen), columns.spread_left)
        offset += gain * columns.mean_left
        level = (level + gain * columns.mean_left) * ~columns.calendar
        gain *= columns.spread_left
        if columns.calendar.any():  # the time is known, and is no deviation
            offset = np.where(columns.calendar & ~np.isnan(values), values, offset)
        values -= offset
        values /= gain
        values[:, fitted.columns.copied[chosen] | columns.empty | columns.calendar] = 0
        offset *= columns.spread
        offset += columns.center
        labels = pd.Index(series.subjects or range(len(series.bounds) - 1), name="sequence")
        return Aligned(
            values=values.astype(np.float32),
            bounds=grid.bounds,
            index=grid.index,
            recorded=grid.recorded,
            offset=offset,
            scale=gain * columns.spread,
            level=level * columns.spread,
            names=fitted.names[chosen],
            columns=columns,
            sequences=labels[grid.subject],
            raw=lambda: grid.place(self._readings(chosen)),
        )

    def others(self, settings: DataSettings) -> Series:
        """The variables that the fit has never seen, on the grid, unless its `settings` left them out."""
        given = pd.Index(self._given.names)
        unseen = given.difference([*self._fitted.names, *spelled_as(settings.ignore, given)], sort=False)
        names = () if settings.keep or settings.first_variables else tuple(unseen)
        raw = np.array(self._given.select(names), np.float64)
        raw[np.isinf(raw)] = np.nan
        return Series(names, self.grid.place(raw), self.grid.bounds, levels=self._given.levels)

    def out_of_phase(self) -> np.ndarray:
        """bool [variable]: it has a cycle that no calendar keeps, and the fit is too far off to time it."""
        fitted, lost = self._fitted, np.zeros(len(self._fitted.names), bool)
        if not (self._dated and fitted.timing.cycles and fitted.step):
            return lost
        first, last = fitted.timing.spans.min(), fitted.timing.spans.max()
        position = self.grid.position(fitted.clock, Calendar())
        if np.abs(position - position.clip(first, last)).min() > last - first:
            week, cycles = pd.Timedelta(weeks=1) / fitted.step, fitted.timing.cycles
            for cycle, has in zip(cycles, fitted.baseline.cycling(cycles).values(), strict=False):
                lost |= has & (
                    cycle.period < week and not np.isclose(round(week / cycle.period), week / cycle.period)
                )
        return lost

    def stored(self, scratch: Scratch) -> tuple[Matrix, Matrix]:
        """The `values` and `scale` of `aligned`, on disk if `scratch` has no room for them."""
        shape = len(self.grid.ticks), len(self._fitted.names)
        values = scratch.empty(*shape, np.float32)
        scale = scratch.empty(*shape, np.float64) if len(self._fitted.baseline.gain) else None
        for chosen in pieces(*shape[::-1]):
            part = self.aligned(chosen)
            values[:, chosen] = part.values
            if scale is not None:
                scale[:, chosen] = part.scale
        return values, np.broadcast_to(self._fitted.scale, shape) if scale is None else scale

    @cached_property
    def fingerprints(self) -> list[str]:
        return [fingerprint(each) for each in sequences(self._series.values, self._series.bounds)]

    def _readings(self, chosen: Index) -> np.ndarray:
        raw = np.array(self._series.values[:, chosen], np.float64)
        raw[np.isinf(raw) | is_code(raw, self._fitted.columns.codes[chosen])] = np.nan
        return raw

    def _observed(self, chosen: slice) -> np.ndarray:
        """On the grid. Only a column with outages or fills in training, or whose peers had, has them now."""
        values, columns = self._without_outages(chosen), self._fitted.columns.of(chosen)
        if len(filled := np.flatnonzero(columns.fills.sum(axis=1))):
            some = values[:, filled]
            remove_fills(some, self.grid.bounds, self._stalled_rows, columns.fills_of(filled))
            values[:, filled] = some
        return values

    def _without_outages(self, chosen: Index) -> np.ndarray:
        raw, columns = self._readings(chosen), self._fitted.columns.of(chosen)
        raw[(raw == 0) & columns.zero_is_missing] = np.nan
        mixed = (columns.outages > 0) & ~columns.zero_is_missing
        if mixed.any() and (found := find_outages(raw[:, mixed], self._series.bounds, self._blank_rows)):
            raw[:, mixed] = np.where(found.cells, np.nan, raw[:, mixed])
        return self.grid.place(raw)

    @cached_property
    def _blank_rows(self) -> np.ndarray:
        values = self._series.values
        return find_blank_rows(
            probe_of(self._series.names, len(values), lambda some: values[:, some]), len(values)
        )

    @cached_property
    def _stalled_rows(self) -> np.ndarray:
        probe = probe_of(self._series.names, len(self.grid.ticks), self._without_outages)
        return find_stalled_rows(probe, self.grid.bounds)

    @cached_property
    def _sequences(self) -> list[tuple[slice, NewSequence]]:
        """Each one's rows on the grid, and its place in the training data."""
        fitted, series, grid = self._fitted, self._series, self.grid
        calendars = {Calendar(), *(cycle.calendar for cycle in fitted.timing.cycles)}
        clocks = {each: grid.position(fitted.clock, each) for each in calendars} if self._dated else None
        labelled = {label: number for number, label in enumerate(fitted.subjects or ())}
        alike = Counter(fitted.fingerprints)
        printed = {mark: number for number, mark in enumerate(fitted.fingerprints) if alike[mark] == 1}
        found = []
        for number, ends in enumerate(pairwise(np.searchsorted(grid.subject, np.arange(len(series.bounds))))):
            rows, subject = slice(*ends), printed.get(self.fingerprints[number])
            positions = None if clocks is None else {each: clock[rows] for each, clock in clocks.items()}
            if subject is not None and not fitted.clock.dated:
                positions = dict.fromkeys(calendars, grid.ticks[rows])
            if subject is None:
                label = series.subjects[number] if series.subjects else None
                subject = 0 if len(fitted.fingerprints) == 1 else labelled.get(label or "")
            found.append((rows, NewSequence(subject, grid.ticks[rows], positions)))
        return found

    def _expected(
        self, values: np.ndarray, baseline: Baseline, spread: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        timing, shape = self._fitted.timing, values.shape
        varies = len(baseline.level) or timing.cycles or baseline.trending.any()
        offset, gain = (
            np.zeros(shape if varies else shape[1]),
            np.ones(shape if len(baseline.gain) else shape[1]),
        )
        level = np.zeros(shape if len(baseline.level) or baseline.trending.any() else shape[1])
        for rows, sequence in self._sequences if varies else ():
            offset[rows], own_gain, learned = expected(values[rows], sequence, baseline, timing)
            if level.ndim == 2:
                level[rows] = learned
            if len(baseline.gain) and sequence.subject is None:
                gain[rows] = np.where(
                    baseline.rescaled, gain_so_far((values[rows] - offset[rows]) / spread), 1
                )
            elif len(baseline.gain):
                gain[rows] = own_gain
        return offset, gain, level


def _named(fitted: Preparation, series: Series) -> Series:
    if not len(series.values):
        raise InputError("The new data has no rows.")
    if not series.named and len(series.names) == len(fitted.names):
        return replace(series, names=fitted.names)
    return series.like(fitted.names, fitted.units)


def _matched(fitted: Preparation, series: Series, incomplete: bool) -> Series:
    given = set(series.names)
    needed = ~(fitted.columns.constant | fitted.columns.copied)
    absent = [name for name, need in zip(fitted.names, needed, strict=True) if need and name not in given]
    if len(absent) > incomplete * needed.sum() / 2:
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


def fingerprint(values: Matrix) -> str:
    """Of a sequence's first rows. Many sequences may start with a blank stretch, so that is passed over."""
    openings = (np.nan_to_num(values[start : start + 8]) for start in range(0, len(values), 8))
    opening = next((rows for rows in openings if rows.any()), np.zeros_like(values[:8]))
    with np.errstate(over="ignore"):
        return hashlib.sha256(opening.astype(np.float32).tobytes()).hexdigest()[:16]
