"""Which variable and rows an incident is taken to be, and how far back its causes are sought."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.errors import InputError
from scdm_dist.queries.root_causes.recording import CLEAR, Recording

LONGEST_WINDOW = 500
USUAL_RANGE = 2.0
"""Standard deviations within which a variable counts as normal."""
UNUSUAL = 4.0
"""The surprise, in standard errors, at which a variable is as likely disturbed as not."""
WANDERING_NOISE = 0.15
"""With less noise than this, a persistent variable strays far from its mean with nothing wrong."""
LONGEST_LULL = 5
"""Steps within the usual range that do not end an excursion."""
MOST_RIVALS, RIVAL_SHARE = 5, 0.6
SHORTLIST = 20
"""The variables with the highest peaks, among which the largest excursion is sought."""


class Excursion(NamedTuple):
    """A stretch of rows outside the usual range."""

    row: int
    """The row that stands for it: its peak or, in a long one, the peak soon after it took hold."""
    size: float
    """Its peak in standard deviations, and more the longer it lasts."""


class Incident(NamedTuple):
    """Row numbers in the recording."""

    target: int
    start: int
    """The first row that is searched for causes."""
    onset: int
    """The target is disturbed from here until before `stop`."""
    at: int
    stop: int
    weights: np.ndarray
    """How disturbed it is in each of those rows. They sum to 1."""
    before: slice
    """Rows that show how things stood before. None do if the recording starts inside the incident."""


@dataclass(frozen=True, eq=False)
class Deviations:
    """How far each variable is from where it should be, to choose the incident by."""

    recording: Recording
    sizes: np.ndarray
    """[row, variable], in standard deviations. NaN where missing."""
    off_throughout: np.ndarray
    """[variable]: it is as far out at the start as it ever gets, so it may only have drifted."""
    noise: np.ndarray
    margin: int
    """The steps that an effect may take to build up."""

    @classmethod
    def of(cls, recording: Recording, noise: np.ndarray, margin: int) -> "Deviations":
        """Distance from the usual value, or from the first values if nearer, or from the recent ones."""
        sizes, off = np.abs(recording.sizes), np.zeros(len(noise), bool)
        wandering = (noise < WANDERING_NOISE) & recording.persistent
        for first, stop in pairwise(recording.bounds):
            signed, own = recording.sizes[first:stop], sizes[first:stop]
            start = median(signed[: np.clip((stop - first) // 5, 1, margin)])
            calm = np.abs(start) < np.fmax(np.fmax.reduce(own) / 2, UNUSUAL)
            off |= ~calm
            own[:] = np.abs(nearer(signed, start * calm))
            if (slow := wandering & (calm | (stop - first > margin))).any():
                recent = pd.DataFrame(signed[:, slow]).rolling(margin, min_periods=1).median().to_numpy()
                own[:, slow] = np.abs(signed[:, slow] - recent) / (noise[slow] * np.sqrt(margin / 2) + 1e-9)
        return cls(recording, sizes, off & ~wandering, noise, margin)

    def most_disturbed(self, row: int | None) -> int:
        """The variable with the largest excursion, or the farthest in `row`.

        One that varied in normal data and moved within the recording goes first, if its size is clear.
        """
        peaks = np.nan_to_num(np.fmax.reduce(self.sizes) if row is None else self.sizes[row], nan=-1)
        moved = ~self.off_throughout
        for among in (moved & self.recording.varied, moved, np.ones_like(moved)):
            shortlist = np.argsort(-np.where(among, peaks, -2), kind="stable")[: min(SHORTLIST, among.sum())]
            sizes = {
                column: max(one.size for one in self.excursions(column)) if row is None else peaks[column]
                for column in shortlist.tolist()
            }
            if max(sizes.values(), default=0) >= CLEAR:
                break
        return max(sizes, key=sizes.__getitem__)

    def excursions(self, column: int) -> list[Excursion]:
        """Earliest first. If the variable never leaves its usual range, its farthest row."""
        deviation = np.nan_to_num(self.sizes[:, column], nan=-1)
        outside = np.flatnonzero(deviation > USUAL_RANGE)
        if not len(outside):
            return [Excursion(int(deviation.argmax()), float(deviation.max()))]
        # The slower a variable, the less each further step outside says.
        independence = np.clip(np.nan_to_num(self.noise[column]), 0, 1) ** 2 / 2
        sequence = self.recording.bounds.searchsorted(outside, "right")
        apart = (np.diff(outside) > LONGEST_LULL + 1) | (np.diff(sequence) > 0)
        found = []
        for rows in np.split(outside, np.flatnonzero(apart) + 1):
            sizes = deviation[rows]
            took_hold = rows[np.argmax(sizes >= min(sizes.max() / 2, max(CLEAR, sizes.max() / 10)))]
            row = rows[sizes[rows < took_hold + self.margin].argmax()]
            lasting = np.sum(np.sort(sizes)[:-1] ** 2 - USUAL_RANGE**2)
            found.append(Excursion(int(row), float(np.sqrt(sizes.max() ** 2 + independence * lasting))))
        return found

    def incident(self, column: int, at: int, window: int | None, ends_there: bool) -> Incident:
        """The rows around `at` in which the variable is disturbed, and a margin before them."""
        rows = self.recording.sequence(at)
        sizes = pd.Series(self.sizes[:, column]).interpolate(limit_area="inside").fillna(0).to_numpy()
        calm = np.flatnonzero(sizes <= max(min(sizes[at] / 2, USUAL_RANGE), sizes[at] / 5))
        earliest = max(rows.start, at + 1 - (window or LONGEST_WINDOW))
        onset = max(earliest, int(calm[calm < at].max(initial=-1)) + 1)
        onset = onset if sizes[at] > USUAL_RANGE else max(onset, at - LONGEST_LULL)
        latest = at + 1 if ends_there else min(rows.stop, max(at + 1, onset + self.margin))
        stop = int(calm[calm > at].min(initial=latest))
        start = earliest if window else max(earliest, onset - self.margin)
        # In a short recording, the cause may already show in the rows just before the onset.
        quiet = max(start, (rows.start + onset + 1) // 2) if onset > rows.start else onset
        weights = sizes[onset:stop] + 1e-9
        before = slice(max(rows.start, min(quiet, start) - self.margin), min(quiet, start + self.margin // 2))
        return Incident(column, start, onset, at, stop, weights / weights.sum(), before)


def median(rows: np.ndarray) -> np.ndarray:
    """Of each column, or 0 if it has no value. Much quicker than numpy's for a few rows."""
    if not len(rows):
        return np.zeros(rows.shape[1])
    ordered, counts = np.sort(rows, axis=0), np.isfinite(rows).sum(0)  # NaN sorts last
    middle = np.take_along_axis(ordered, np.stack([np.maximum(counts - 1, 0) // 2, counts // 2]), 0)
    return np.nan_to_num(middle.mean(0))


def nearer(moves: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Each move from 0 or from `level`, whichever is smaller."""
    return np.where(np.abs(moves - level) < np.abs(moves), moves - level, moves)


def largest(found: list[Excursion]) -> list[Excursion]:
    """The largest excursion, and the few that chance alone could have put behind it."""
    ranked = sorted(found, key=lambda one: -one.size)[:MOST_RIVALS]
    return [one for one in ranked if one.size >= RIVAL_SHARE * ranked[0].size]


def row_at(index: pd.Index, at: Any) -> int:
    """The row of a time (the last one not after it) or of a row number, which may count from the end."""
    if isinstance(at, str) and at.removeprefix("-").isdecimal():
        at = int(at)
    if isinstance(at, int | np.integer):
        if pd.api.types.is_integer_dtype(index) and (index == at).sum() == 1:
            return int((index == at).argmax())
        if -len(index) <= at < len(index):
            return int(at % len(index))
    elif isinstance(index, pd.DatetimeIndex):
        try:
            time = pd.Timestamp(at)
            time = time.tz_localize(index.tz) if time.tz is None else time
            if index.min() <= time <= index.max():
                return int(index.where(index <= time).argmax())
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot use {at!r} as the incident's time: {error}") from error
    raise InputError(
        f"The incident's time {at!r} is not in the data, which runs from {index[0]} to {index[-1]}."
    )
