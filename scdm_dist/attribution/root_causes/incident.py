"""When an incident is taken to be, and how far back its causes are sought."""

from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.errors import InputError

LONGEST_WINDOW = 500
USUAL_RANGE = 2.0
"""Standard deviations within which a variable counts as normal."""
WANDERING_NOISE = 0.15
"""With less noise than this, a variable strays far from its mean with nothing wrong."""


def deviations(values: np.ndarray, noise: np.ndarray, margin: int) -> np.ndarray:
    """[row, variable]: distance from the usual value, or from the recent one for variables that wander."""
    distance = np.abs(values)
    wandering = noise < WANDERING_NOISE
    if wandering.any():
        slow = values[:, wandering]
        recent = pd.DataFrame(slow).rolling(margin, min_periods=1).median().to_numpy()
        distance[:, wandering] = np.abs(slow - recent) / (noise[wandering] * np.sqrt(margin / 2) + 1e-9)
    return distance


def excursion_start(deviation: np.ndarray, row: int, first: int) -> int:
    """The row, from `first` on, where the target left its usual range on its way to `row`."""
    calm = np.flatnonzero(deviation[first:row] < min(USUAL_RANGE, deviation[row] / 2))
    return first + int(calm[-1]) + 1 if len(calm) else first


def sequence_start(bounds: np.ndarray, row: int) -> int:
    return int(bounds[np.searchsorted(bounds, row, "right") - 1])


def worst_row(deviation: np.ndarray, bounds: np.ndarray, margin: int) -> int:
    """The peak of the largest excursion, or its peak within `margin` rows if it goes on for longer."""
    peak = int(np.nanargmax(deviation))
    start = excursion_start(deviation, peak, sequence_start(bounds, peak))
    early = deviation[start : min(peak + 1, start + margin)]
    return peak if np.isnan(early).all() else start + int(np.nanargmax(early))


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
