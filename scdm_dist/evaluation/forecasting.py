"""One ridge forecaster for any graph, so that graphs differ only in which series it may read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scdm_dist.config.paper import VALIDATION_END
from scdm_dist.data.dataset import row_positions
from scdm_dist.data.disk.lazy import Matrix, crossed
from scdm_dist.errors import InputError
from scdm_dist.evaluation.controls import Parents

EARLIER_SHARE = VALIDATION_END
"""Preset `paper` never learns from the rest of a sequence, so its runs can be checked as they are."""
MOST_ROWS = 8192
RIDGE = 1.0
BLOCK_VALUES = 2**23
STRETCHES = 10


class Errors(NamedTuple):
    """[target], in its own units. NaN for a target with no later reading."""

    mae: np.ndarray
    rmse: np.ndarray
    squares: np.ndarray
    """[target, stretch]: the sum of squared errors in each of `STRETCHES` parts of the later rows."""


def is_earlier(bounds: np.ndarray) -> np.ndarray:
    """bool [row]: whether a row lies in the first part of its sequence."""
    lengths = np.diff(bounds)
    return np.arange(bounds[-1]) < np.repeat(bounds[:-1] + (EARLIER_SHARE * lengths).astype(int), lengths)


class RidgeForecast:
    """Fits on earlier rows and scores on later ones. `values` is standardised, [row, variable]."""

    def __init__(self, values: Matrix, bounds: np.ndarray, lag: int) -> None:
        has_window = row_positions(bounds) >= lag
        earlier = is_earlier(bounds)
        fitted, scored = (_thinned(np.flatnonzero(has_window & part)) for part in (earlier, ~earlier))
        if len(fitted) <= 2 * lag or not len(scored):
            raise InputError(f"The sequences are too short to check forecasts at lag {lag}. Give more rows.")
        self._split = len(fitted)
        self._rows = np.concatenate([fitted, scored])
        self._window_rows = self._rows - np.arange(1, lag + 1)[:, None]
        self._values = np.asfortranarray(values) if isinstance(values, np.ndarray) else values

    def errors(
        self, parents: Parents, targets: np.ndarray, scale: Matrix, same_step: np.ndarray | None = None
    ) -> Errors:
        """Over the later readings of `targets` that are not missing, in units of `scale` [row, variable].

        `same_step` [variable] is how many of its first parents a target also reads within the step.
        """
        later = self._rows[self._split :]
        stretch = np.arange(len(later)) * STRETCHES // len(later)
        same_step = np.zeros(len(parents), int) if same_step is None else same_step
        absolute, counts = np.zeros((2, len(targets)))
        squares = np.zeros((len(targets), STRETCHES))
        for block in self._blocks(np.array([(len(parents[each]), same_step[each]) for each in targets])):
            some = targets[block]
            inputs = np.array([[target, *parents[target]] for target in some])
            misses = self._misses(inputs, same_step[some[0]]) * crossed(scale, later, some).T
            absolute[block], counts[block] = np.nansum(np.abs(misses), 1), np.isfinite(misses).sum(1)
            squares[block] = np.nan_to_num(misses) ** 2 @ np.eye(STRETCHES)[stretch]
        if not counts.any():
            raise InputError("The later rows hold no readings to check forecasts on.")
        counts[counts == 0] = np.nan
        return Errors(absolute / counts, np.sqrt(squares.sum(1) / counts), squares)

    def _blocks(self, shapes: np.ndarray) -> Iterator[np.ndarray]:
        """Places of targets with equally many parents of each kind, so that a block needs no padding."""
        for shape in np.unique(shapes, axis=0):
            alike = np.flatnonzero((shapes == shape).all(axis=1))
            size = max(1, BLOCK_VALUES // ((shape[0] + 1) * max(self._window_rows.size, len(self._values))))
            yield from np.split(alike, range(size, len(alike), size))

    def _misses(self, inputs: np.ndarray, same_step: int) -> np.ndarray:
        """[target, later row], from `inputs` [target, variable], where each target comes first in its row."""
        history = self._values[:, inputs.ravel()].T.reshape(*inputs.shape, -1)
        actual = history[:, 0, self._rows]
        history = np.nan_to_num(history, copy=False)
        lagged = history.take(self._window_rows, axis=2).reshape(len(inputs), -1, len(self._rows))
        present = history[:, 1 : 1 + same_step].take(self._rows, axis=2)
        design = np.concatenate([lagged, present, np.ones_like(lagged[:, :1])], axis=1, dtype=float)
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
