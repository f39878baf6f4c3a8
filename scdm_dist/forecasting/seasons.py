"""Where in a day or a week each row lies. A cycle can change the dynamics, and not only the mean."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import fft
from torch import Tensor

from scdm_dist.data.dataset import Dataset
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.treatments.cycles import Cycle
from scdm_dist.files import Arrays
from scdm_dist.forecasting.network import SEASONS

USUAL_PERIODS = (7, 12, 24, 48, 52, 96, 144, 168, 288, 336, 365, 672, 720, 1440, 2016)
"""Days, weeks and years in the usual sampling steps."""
FEWEST_REPEATS = 4
LEAST_RISE = 0.1
"""Of the mean autocorrelation, from half a period to a whole one."""
SAMPLE_ROWS, SAMPLE_VARIABLES = 2**14, 256
PROFILE_HARMONICS = 8


def find_seasons(dataset: Dataset) -> Arrays:
    """`periods` [season], padded with NaN. Phase 0 is step 0 of `Dataset.times`.

    They are those of the cycles that preparation removed, or else a usual period at which the series
    repeat themselves. Its `profile` [wave, variable] is kept, to place new data without dates in it.
    """
    periods, found = sorted(dataset.periods)[:SEASONS], {}
    if dataset.starts is None and len(dataset.bounds) > 2:  # nothing says when each sequence began
        periods = []
    elif not periods:
        variables = dataset.sources[:: -(-len(dataset.sources) // SAMPLE_VARIABLES)]
        times = dataset.times(np.arange(dataset.rows))
        rows = np.flatnonzero(times < times.min() + SAMPLE_ROWS)[:SAMPLE_ROWS]
        steps = np.arange(times[rows].min(), times[rows].max() + 1)
        sample = np.zeros((len(variables), len(steps)), np.float32)
        sample[:, times[rows] - steps[0]] = np.nan_to_num(dataset.read(rows, variables))
        if period := _repeating(sample):
            periods.append(period)
            waves = _cycle(period).basis(steps % period)
            found["profile"] = np.zeros((waves.shape[1], dataset.variables), np.float32)
            found["profile"][:, variables] = 2 * (sample @ waves).T / len(np.unique(times[rows]))
    return found | {"periods": np.array([*periods, *[np.nan] * (SEASONS - len(periods))])}


def _repeating(sample: np.ndarray) -> int | None:
    rows = sample.shape[1]
    power = np.square(np.abs(fft.rfft(sample, 2 * rows))).mean(0)
    correlation = fft.irfft(power)[:rows] / max(np.count_nonzero(sample.any(0)), 1)
    rises = {
        period: correlation[period] - max(correlation[period // 2], correlation[period + period // 2])
        for period in USUAL_PERIODS
        if FEWEST_REPEATS * period <= rows and correlation[period] > 0
    }
    best = max(rises, key=rises.__getitem__, default=0)
    if not best or rises[best] < LEAST_RISE:
        return None
    # The multiples of a period do about as well as it.
    return min(period for period, rise in rises.items() if best % period == 0 and rise > 0.8 * rises[best])


def _cycle(period: int) -> Cycle:
    return Cycle("season", period, tuple(range(1, min(PROFILE_HARMONICS, (period - 1) // 2) + 1)))


def phases_at(times: Tensor, periods: Tensor) -> Tensor:
    """float32 [..., season]: the share of each period that has passed, at `Dataset.times`."""
    return (times[..., None] / periods % 1).float()


def phases_of(
    index: pd.Index,
    bounds: np.ndarray,
    readings: Callable[[slice], np.ndarray],
    preparation: Preparation,
    seasons: Arrays,
) -> np.ndarray:
    """[row, season] for new data: by its dates, or by how its first period matches the profile."""
    periods, clock, columns = seasons["periods"], preparation.clock, preparation.columns
    positions = np.full((len(index), len(periods)), np.nan)
    if clock.dated and index.dtype.kind == "M":
        positions[:] = np.round(clock.measure(index) - preparation.timing.spans[0, 0])[:, None]
        return (positions / periods % 1).astype(np.float32)
    cycles = preparation.timing.cycles
    known = dict(zip(cycles, preparation.baseline.profile_of(cycles), strict=True))
    if "profile" in seasons:
        known[_cycle(int(periods[0]))] = seasons["profile"]
    for cycle, profile in known.items():
        for start, stop in pairwise(bounds):
            if stop - start < cycle.period / 2:  # too little to tell
                continue
            rows = slice(start, min(stop, start + max(64, int(cycle.period))))
            levels = (readings(rows) - columns.center) / columns.spread
            shift = cycle.find_shift(np.arange(len(levels)), levels, profile)
            positions[start:stop, periods == cycle.period] = np.arange(stop - start)[:, None] + shift
    return (positions / periods % 1).astype(np.float32)
