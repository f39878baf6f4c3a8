"""The regular time grid that rows are placed on."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from scdm_dist.data.series import Series
from scdm_dist.data.wording import count, duration
from scdm_dist.errors import InputError

SECOND = 10**9
DAY = 86_400 * SECOND
MONTH = 2_629_746 * SECOND
_LONGEST_FILLED_GAP = 128
_MOST_GROWTH = 3


@dataclass(frozen=True)
class Clock:
    kind: Literal["rows", "numbers", "stamps", "days", "weekdays", "months"]
    step: float = 1
    """Nanoseconds where there are dates, else the time column's own unit."""
    zone: str | None = None
    averaged: bool = False
    """Whether the rows of a step are averaged. Otherwise the row nearest to the step stands for it."""

    @property
    def dated(self) -> bool:
        return self.kind not in ("rows", "numbers")

    def describe(self) -> str:
        if self.kind == "months":
            return count(round(self.step / MONTH), "month")
        if self.kind == "weekdays":
            return "1 weekday"
        return duration(pd.Timedelta(self.step)) if self.dated else f"{self.step:g}"

    def measure(self, times: pd.Index, wall: bool = False) -> np.ndarray:
        """Times in steps: since 1970 for dates, on the local clock if `wall`."""
        if not self.dated:
            return as_numbers(times) / self.step
        if self.kind == "months":
            return ((times.year - 1970) * 12 + times.month - 1).to_numpy() / round(self.step / MONTH)
        if self.kind == "weekdays":
            days = times.tz_localize(None).to_numpy().astype("datetime64[D]")
            return np.busday_count(np.datetime64(0, "D"), days).astype(np.float64)
        whole, part = np.divmod(
            as_numbers(times.tz_localize(None) if wall or self.kind == "days" else times), int(self.step)
        )
        return whole + part / self.step

    def advance(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        """Each time moved on by its number of steps."""
        if not self.dated:
            whole = times.dtype.kind in "iu" and self.step == int(self.step)
            return times + steps * (int(self.step) if whole else self.step)
        if self.kind == "stamps":
            return times + pd.to_timedelta(steps * int(self.step))
        unit = {"months": pd.DateOffset(months=round(self.step / MONTH)), "weekdays": pd.offsets.BDay()}
        offset = unit.get(self.kind, pd.DateOffset(days=round(self.step / DAY)))
        for number in np.unique(steps[steps > 0]):
            times = times.where(steps != number, times + offset * int(number))
        return times


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the rows of a `Series` go. A long gap splits a sequence, and a short one is filled with blanks."""

    rows: np.ndarray | None
    """For each grid row, the series' row, or -1 in a gap. None when they are the same rows."""
    bounds: np.ndarray
    subject: np.ndarray
    """For each grid row, the sequence of the series that it comes from."""
    ticks: np.ndarray
    """For each grid row, the steps since its subject's first row."""
    index: pd.Index
    pooled: np.ndarray | None = None
    """When averaging, the first of the series' rows in each step. `rows` then counts steps."""

    @property
    def recorded(self) -> np.ndarray:
        return np.ones(len(self.ticks), bool) if self.rows is None else self.rows >= 0

    @property
    def moves_rows(self) -> bool:
        return self.rows is not None or self.pooled is not None

    def position(self, clock: Clock, wall: bool = False) -> np.ndarray:
        """For each row, whole steps since 1970 where there are dates, else since its subject's first row."""
        if not clock.dated:
            return self.ticks.astype(np.float64)
        position = clock.measure(self.index, wall)
        phase = (lattice_phase(position, self.subject)[0] + 0.45) % 1 - 0.45  # half past always rounds down
        return np.round(position - phase[self.subject])

    def place(self, values: np.ndarray) -> np.ndarray:
        if self.pooled is not None:
            known = ~np.isnan(values)
            with np.errstate(invalid="ignore"):
                sums = np.add.reduceat(np.where(known, values, 0), self.pooled)
                values = sums / np.add.reduceat(known, self.pooled, dtype=np.int64)
        if self.rows is not None:
            values = values[self.rows]
            values[self.rows < 0] = np.nan
        return values


def as_numbers(times: pd.Index) -> np.ndarray:
    """Nanoseconds for stamps."""
    if not isinstance(times, pd.DatetimeIndex):
        return times.to_numpy(np.float64)
    try:
        return times.as_unit("ns").asi8
    except pd.errors.OutOfBoundsDatetime as error:
        raise InputError(f"Dates must lie between 1678 and 2261 ({error}). Set time=false.") from error


def usual_step(moves: np.ndarray) -> float:
    """The commonest move between neighbouring times, or a round number near them where they jitter."""
    middle = float(np.median(moves))
    distinct, first, counts = np.unique(np.round(moves / middle, 6), return_index=True, return_counts=True)
    best = counts.argmax()
    jitters = np.count_nonzero(np.abs(distinct - distinct[best]) < 0.4 * distinct[best]) > 1
    if counts[best] > (0.6 if jitters else 0.2) * len(moves):
        return float(f"{moves[first[best]]:.12g}")
    step = middle
    for _ in range(3):
        near = moves[np.abs(moves / step - 1) < 0.5]
        step = float(near.mean()) if len(near) else step
    units = [unit for unit in (DAY, 3600 * SECOND, 60 * SECOND, SECOND) if moves.dtype.kind == "i"]
    rounded = [round(step / unit) * unit for unit in units] + [float(f"{step:.{n}g}") for n in (1, 2, 3)]
    return float(next(each for each in rounded if abs(each / step - 1) < 0.02))


def lattice_phase(position: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each group: where between whole numbers its positions gather, and how tightly (0 to 1)."""
    angle = 2 * np.pi * (position % 1)
    cosine, sine = np.bincount(group, np.cos(angle)), np.bincount(group, np.sin(angle))
    return np.arctan2(sine, cosine) / (2 * np.pi), np.hypot(cosine, sine) / np.maximum(np.bincount(group), 1)


def _moves(series: Series) -> np.ndarray:
    return np.delete(np.diff(as_numbers(series.times)), series.bounds[1:-1] - 1)


def choose_clock(series: Series, resample: str | None) -> Clock:
    times = series.times
    dated = isinstance(times, pd.DatetimeIndex)
    if times is None or not len(moves := _moves(series)):
        if resample and times is None:
            return Clock("numbers", _resampling_step(resample, dated), averaged=True)
        return Clock("rows")
    step = _resampling_step(resample, dated) if resample else usual_step(moves)
    if not isinstance(times, pd.DatetimeIndex):
        return Clock("numbers", step, averaged=bool(resample))
    zone = None if times.tz is None else str(times.tz)
    if not resample and step > 27 * DAY and abs(step / MONTH - round(step / MONTH)) < 0.1:
        return Clock("months", round(step / MONTH) * MONTH, zone)
    if step == DAY and len(times) >= 15 and times.day_of_week.max() < 5:
        return Clock("weekdays", DAY, zone, bool(resample))
    return Clock("stamps" if step % DAY else "days", step, zone, bool(resample))


def _resampling_step(text: str, dated: bool) -> float:
    try:
        step = pd.Timedelta(text if text[0].isdigit() else f"1{text}").value if dated else float(text)
    except ValueError:
        step = 0
    if step <= 0 or (dated and text.isdigit()):
        wanted = "a length of time, such as 15min" if dated else "a plain number, as the data has no dates"
        raise InputError(f"resample is {text}, but must be {wanted}.")
    return step


def make_grid(series: Series, clock: Clock, gaps: bool, notes: list[str]) -> Grid:
    lengths = np.diff(series.bounds)
    subject = np.repeat(np.arange(len(lengths)), lengths)
    ticks = np.arange(len(subject)) - series.bounds[subject]
    if clock.kind == "rows" or (series.times is None and not clock.averaged) or not (gaps or clock.averaged):
        index = pd.RangeIndex(len(ticks)) if series.times is None else series.times
        return Grid(None, series.bounds, subject, ticks, index)
    times = pd.Index(ticks) if series.times is None else series.times
    position = clock.measure(times)
    if clock.averaged:
        ticks, error = np.floor(position + 1e-9).astype(np.int64), np.zeros(len(position))
    else:
        ticks, error = _snap(position, series.bounds, subject, clock, notes)
    firsts = np.flatnonzero(np.append(True, (np.diff(ticks) != 0) | (np.diff(subject) != 0)))
    kept = np.lexsort((error, ticks, subject))[firsts]
    if clock.averaged:
        notes.append(f"Averaged {count(len(ticks), 'row')} into steps of {clock.describe()}.")
    elif len(kept) < len(ticks):
        extra = count(len(ticks) - len(kept), "row")
        notes.append(f"Left out {extra} recorded between steps. Set resample to average them instead.")
    subject, ticks, times = subject[kept], ticks[kept], times[kept]
    ticks = ticks - ticks[np.searchsorted(subject, subject)]

    joined = np.append(np.diff(subject) == 0, False)
    absent = np.where(joined, np.append(np.diff(ticks), 0) - 1, 0) * gaps
    longest = _LONGEST_FILLED_GAP
    while absent[absent <= longest].sum() > (_MOST_GROWTH - 1) * len(ticks):
        longest //= 2
    if absent.any():
        gaps_found = count(np.count_nonzero(absent), "gap")
        notes.append(f"Absent: {count(absent.sum(), 'time step')} in {gaps_found}. No lag bridges a gap.")
    spans = 1 + np.where(absent <= longest, absent, 0)
    before = np.repeat(np.arange(len(ticks)), spans)
    beyond = np.arange(len(before)) - (np.cumsum(spans) - spans)[before]
    bounds = np.append(0, np.cumsum(spans)[~joined | (absent > longest)])
    rows = np.where(beyond == 0, before if clock.averaged else kept[before], -1)
    return Grid(
        None if np.array_equal(rows, np.arange(len(position))) else rows,
        bounds,
        subject[before],
        ticks[before] + beyond,
        clock.advance(times[before], beyond).rename(times.name) if beyond.any() else times,
        firsts if clock.averaged else None,
    )


def _snap(
    position: np.ndarray, bounds: np.ndarray, subject: np.ndarray, clock: Clock, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's step, and how far from it the row was recorded."""
    phase, tightness = lattice_phase(position, subject)
    exact = position - phase[subject]
    ticks = np.round(exact)
    error = np.abs(exact - ticks)
    for (start, stop), tight in zip(pairwise(bounds), tightness, strict=True):
        moves = np.diff(position[start:stop])
        if clock.kind == "stamps" and clock.step == SECOND and _only_rounding(moves):
            notes.append("Rows come slightly slower than their stamps in whole seconds, and are consecutive.")
            ticks[start:stop] = np.arange(stop - start)
        elif tight < 0.9 and np.mean(np.diff(ticks[start:stop]) == 1) < np.mean(np.round(moves) == 1):
            # The recorder drifts or was restarted, so count the steps from each row to the next.
            ticks[start:stop] = np.append(0, np.cumsum(np.maximum(np.round(moves), moves > 0.34)))
    if np.mean(error > 0.05) > 0.01:
        notes.append(f"Times are uneven, and each row was moved to the nearest step of {clock.describe()}.")
    notes[:] = dict.fromkeys(notes)
    return ticks.astype(np.int64), error


def _only_rounding(moves: np.ndarray) -> bool:
    """A loop that sleeps for a second skips one stamp at steady intervals. Lost rows come at random."""
    spacing = np.diff(np.flatnonzero(moves > 1.5))
    return bool(len(spacing) >= 5 and moves.max() < 2.5 and 0 < spacing.std() < 0.45 * spacing.mean())
