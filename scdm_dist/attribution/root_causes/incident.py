"""Which variable and time an incident is taken to be, and how far back its causes are sought."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.errors import InputError

LONGEST_WINDOW = 500
USUAL_RANGE = 2.0
"""Standard deviations within which a variable counts as normal."""
UNUSUAL = 4.0
"""The surprise, in standard errors, at which a variable is as likely disturbed as not."""
CLEAR = 7.0
"""The size from which an excursion is no matter of chance."""
WANDERING_NOISE = 0.15
"""With less noise than this, a variable strays far from its mean with nothing wrong."""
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


@dataclass(frozen=True)
class Deviations:
    sizes: np.ndarray
    """[row, variable], in standard deviations. NaN where missing."""
    noise: np.ndarray
    bounds: np.ndarray
    margin: int
    """The steps that an effect may take to build up."""

    @classmethod
    def of(cls, values: np.ndarray, noise: np.ndarray, bounds: np.ndarray, margin: int) -> "Deviations":
        """Distance from the usual value, or from the recent one for variables that wander."""
        sizes, wandering = np.abs(values), noise < WANDERING_NOISE
        if wandering.any():
            slow = values[:, wandering]
            sequence = bounds.searchsorted(np.arange(len(slow)), "right")
            recent = pd.DataFrame(slow).groupby(sequence).rolling(margin, min_periods=1).median().to_numpy()
            sizes[:, wandering] = np.abs(slow - recent) / (noise[wandering] * np.sqrt(margin / 2) + 1e-9)
        return cls(sizes, noise, bounds, margin)

    def farthest(self, row: int) -> int:
        """The fitted variable that deviates most in `row`."""
        return int(np.where(np.isfinite(self.noise), np.nan_to_num(self.sizes[row]), -1).argmax())

    def largest_excursion(self, start: int = 0, stop: int | None = None) -> tuple[int, Excursion]:
        """Among the fitted variables, within these rows."""
        part = replace(self, sizes=self.sizes[start:stop], bounds=self.bounds - start)
        fitted = np.flatnonzero(np.isfinite(self.noise))
        peaks = np.nan_to_num(np.fmax.reduce(part.sizes))[fitted]
        shortlist = fitted[np.argsort(-peaks, kind="stable")[:SHORTLIST]].tolist()
        found = ((column, one) for column in shortlist for one in part.excursions(column))
        column, one = max(found, key=lambda pair: pair[1].size)
        return column, Excursion(start + one.row, one.size)

    def excursions(self, column: int) -> list[Excursion]:
        """Earliest first. If the variable never leaves its usual range, its farthest row."""
        deviation = np.nan_to_num(self.sizes[:, column], nan=-1)
        outside = np.flatnonzero(deviation > USUAL_RANGE)
        if not len(outside):
            return [Excursion(int(deviation.argmax()), float(deviation.max()))]
        # The slower a variable, the less each further step outside says.
        independence = np.clip(np.nan_to_num(self.noise[column]), 0, 1) ** 2 / 2
        sequence = self.bounds.searchsorted(outside, "right")
        apart = (np.diff(outside) > LONGEST_LULL + 1) | (np.diff(sequence) > 0)
        found = []
        for rows in np.split(outside, np.flatnonzero(apart) + 1):
            sizes = deviation[rows].astype(np.float64)
            took_hold = rows[np.argmax(sizes >= min(sizes.max() / 2, CLEAR))]
            row = rows[sizes[rows < took_hold + self.margin].argmax()]
            lasting = np.sum(np.sort(sizes)[:-1] ** 2 - USUAL_RANGE**2)
            found.append(Excursion(int(row), float(np.sqrt(sizes.max() ** 2 + independence * lasting))))
        return found

    def window(self, column: int, row: int) -> int:
        """The steps since the variable left its usual range on its way to `row`, and a margin."""
        first, deviation = self.sequence_start(row), self.sizes[:, column]
        calm = np.flatnonzero(
            deviation[first:row] < np.clip(deviation[row] / 2, USUAL_RANGE / 2, USUAL_RANGE)
        )
        left = first + int(calm[-1]) + 1 if len(calm) else first
        return min(row - left + self.margin, LONGEST_WINDOW)

    def sequence_start(self, row: int) -> int:
        return int(self.bounds[self.bounds.searchsorted(row, "right") - 1])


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
