"""Where each row goes on the regular time grid."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from scdm_dist.data.timeline.clock import SECOND, Calendar, Clock, as_numbers, lattice_phase
from scdm_dist.data.wording import count

_LONGEST_FILLED_GAP = 128
_MOST_GROWTH = 3
_ELAPSED = Calendar()


@dataclass(frozen=True, eq=False)
class Grid:
    """Where a series' rows go. A long gap splits a sequence, and a short one is filled with blanks."""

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

    def position(self, clock: Clock, calendar: Calendar = _ELAPSED) -> np.ndarray:
        """For each row, whole steps since 1970 where there are dates, else since its subject's first row."""
        if not clock.dated:
            return self.ticks.astype(np.float64)
        if calendar.zone:  # stamps without a zone are taken as UTC
            instants = as_numbers(self.index)
            local = pd.to_datetime(instants, utc=True).tz_convert(calendar.zone).tz_localize(None)
            return self.position(clock) + clock.shift(as_numbers(local) - instants)
        position = clock.measure(self.index, calendar.wall)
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


def make_grid(times: pd.Index | None, bounds: np.ndarray, clock: Clock, gaps: bool, notes: list[str]) -> Grid:
    """For a series with these `times` and `bounds`."""
    lengths = np.diff(bounds)
    subject = np.repeat(np.arange(len(lengths)), lengths)
    ticks = np.arange(len(subject)) - bounds[subject]
    if clock.kind == "rows" or (times is None and not clock.averaged) or not (gaps or clock.averaged):
        index = pd.RangeIndex(len(ticks)) if times is None else times
        return Grid(None, bounds, subject, ticks, index)
    times = pd.Index(ticks) if times is None else times
    position = clock.measure(times)
    if clock.averaged:
        ticks, error = np.floor(position + 1e-9).astype(np.int64), np.zeros(len(position))
        times = clock.floor(times)
    else:
        ticks, error = _snap(position, bounds, subject, clock, notes)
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
