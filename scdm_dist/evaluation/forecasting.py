"""One ridge forecaster for any graph, so that graphs differ only in which series it may read."""

from collections.abc import Iterator

import numpy as np

from scdm_dist.config.paper import VALIDATION_END
from scdm_dist.data.dataset import row_positions
from scdm_dist.errors import InputError
from scdm_dist.evaluation.controls import Parents

EARLIER_SHARE = VALIDATION_END
"""Preset `paper` never learns from the rest of a sequence, so its runs can be checked as they are."""
MOST_ROWS = 8192
RIDGE = 1.0
BLOCK_VALUES = 2**23


def is_earlier(bounds: np.ndarray) -> np.ndarray:
    """bool [row]: whether a row lies in the first part of its sequence."""
    lengths = np.diff(bounds)
    return np.arange(bounds[-1]) < np.repeat(bounds[:-1] + (EARLIER_SHARE * lengths).astype(int), lengths)


class RidgeForecast:
    """Fits on earlier rows and scores on later ones. `values` is standardised, [row, variable]."""

    def __init__(self, values: np.ndarray, bounds: np.ndarray, lag: int) -> None:
        has_window = row_positions(bounds) >= lag
        earlier = is_earlier(bounds)
        fitted, scored = (_thinned(np.flatnonzero(has_window & part)) for part in (earlier, ~earlier))
        if len(fitted) <= 2 * lag or not len(scored):
            raise InputError(f"The sequences are too short to check forecasts at lag {lag}. Give more rows.")
        self._split = len(fitted)
        self._rows = np.concatenate([fitted, scored])
        self._window_rows = self._rows - np.arange(1, lag + 1)[:, None]
        self._values = values
        self._history = np.nan_to_num(np.array(values.T, np.float32, order="C"), copy=False)

    def errors(self, parents: Parents, targets: np.ndarray, scale: np.ndarray) -> tuple[float, float]:
        """MAE and RMSE over the later readings of `targets` that are not missing, in units of `scale`."""
        later_scale = np.broadcast_to(scale, self._values.shape)[self._rows[self._split :]]
        absolute = squared = count = 0.0
        for block in self._blocks(parents, targets):
            misses = (
                self._misses(np.array([[target, *parents[target]] for target in block]))
                * later_scale[:, block].T
            )
            absolute += np.nansum(np.abs(misses))
            squared += np.nansum(misses**2)
            count += np.isfinite(misses).sum()
        if not count:
            raise InputError("The later rows hold no readings to check forecasts on.")
        return float(absolute / count), float(np.sqrt(squared / count))

    def _blocks(self, parents: Parents, targets: np.ndarray) -> Iterator[np.ndarray]:
        """Targets with equally many parents, so that a block needs no padding."""
        degrees = np.array([len(parents[target]) for target in targets])
        for degree in np.unique(degrees):
            alike = targets[degrees == degree]
            size = max(1, BLOCK_VALUES // ((degree + 1) * self._window_rows.size))
            yield from np.split(alike, range(size, len(alike), size))

    def _misses(self, inputs: np.ndarray) -> np.ndarray:
        """[target, later row], from `inputs` [target, variable], where each target comes first in its row."""
        lagged = (
            self._history[inputs].take(self._window_rows, axis=2).reshape(len(inputs), -1, len(self._rows))
        )
        design = np.concatenate([lagged, np.ones_like(lagged[:, :1])], axis=1, dtype=float)
        actual = self._values[self._rows, inputs[:, :1]]
        known, wanted = design[:, :, : self._split], actual[:, : self._split, None]
        known *= np.isfinite(wanted).mT
        gram = known @ known.mT + RIDGE * np.eye(design.shape[1])
        weights = np.linalg.solve(gram, known @ np.nan_to_num(wanted))
        return (weights.mT @ design[:, :, self._split :])[:, 0] - actual[:, self._split :]


def _thinned(rows: np.ndarray) -> np.ndarray:
    """At random, since an even stride could fall in step with a daily cycle."""
    if len(rows) <= MOST_ROWS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
