"""From errors to weights and quantiles. Errors are [origin, step, target], NaN if unscored."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from scdm_dist.forecasting.forecaster import NORMAL_SCORES

WEIGHTS = np.array([0, 0.25, 0.5, 0.7, 0.85, 1], np.float32)
PRIOR_TAIL_ROWS = 10
"""A target's own quantile counts as much as that of all targets once this many rows lie beyond it."""
MODEL_MARGIN, NETWORK_MARGIN = 0.015, 0.004
"""Shares of the absolute error by which a blend must beat each forecaster alone, as less may be chance."""
OWN_WEIGHT_ERRORS = 3
CUTS = (0.1, 0.5, 0.9)
FEWEST_TESTED, MOST_TESTED = 5000, 2**16


def mean_size(errors: np.ndarray) -> np.ndarray:
    """[step, target]: the mean absolute error, or 0 where there is none."""
    return np.nansum(np.abs(errors), 0) / np.maximum(np.isfinite(errors).sum(0), 1).astype(np.float32)


def relative_errors(errors: np.ndarray, last_errors: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """[step]: the absolute error over that of the last value, each target in its `unit`, or NaN.

    A mean of each target's own ratio would be ruled by those that hardly moved in a few held-out rows.
    """
    unscored, weights = np.isnan(errors + last_errors), (unit > 0) / np.maximum(unit, 1e-12)
    own, naive = (mean_size(np.where(unscored, np.nan, each)) @ weights for each in (errors, last_errors))
    return own / np.where(naive > 0, naive, np.nan)


def shared_gain(errors: np.ndarray, change: np.ndarray, last_change: np.ndarray, level: np.ndarray) -> float:
    """The share of the absolute one-step error that one table of corrections for all targets removes.

    Its cells are ranges of the forecast `change`, the `last_change` and the `level`, all [origin, target].
    Where the model holds, errors depend on none of them.
    """
    size = mean_size(errors) + 1e-9
    columns = np.stack((errors / size, change / size, last_change / size, level)).reshape(4, -1)
    errors, *states = columns[:, np.isfinite(columns).all(0)][:, :MOST_TESTED]
    if len(errors) < FEWEST_TESTED:
        return 0.0
    ranges = [np.digitize(state, np.quantile(state, CUTS)) for state in states]
    cells = np.ravel_multi_index(ranges, [len(CUTS) + 1] * len(ranges))
    corrected = errors - pd.Series(errors).groupby(cells).transform("median").to_numpy()
    by_chance = len(np.unique(cells)) / len(errors)
    return float(1 - np.abs(corrected).sum() / (np.abs(errors - np.median(errors)).sum() + 1e-9) - by_chance)


def best_weights(errors: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """[step, target]: the weight on `rival` with the least absolute error.

    One target's few rows are noisy, so it takes the best weight of all targets unless its own is better
    by `OWN_WEIGHT_ERRORS` standard errors.
    """

    def sizes(weights: np.ndarray) -> np.ndarray:
        return np.abs(errors + weights * (rival - errors))

    losses = np.log(np.stack([mean_size(sizes(weight)) for weight in WEIGHTS]) + 1e-9)
    losses[0] -= MODEL_MARGIN
    losses[-1] -= NETWORK_MARGIN
    own, common = WEIGHTS[losses.argmin(0)], WEIGHTS[losses.mean(2, keepdims=True).argmin(0)]
    gains = sizes(common) - sizes(own)
    overlap = np.arange(1, errors.shape[1] + 1)[:, None]  # forecasts that overlap share their errors
    error = np.sqrt(overlap * np.nansum(gains**2, 0))
    return np.where(np.nansum(gains, 0) > OWN_WEIGHT_ERRORS * error, own, common)


def error_quantiles(errors: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """[step, level, target], shrunk towards the quantiles of all targets' errors / `scale` [step, target]."""
    levels, table = ndtr(NORMAL_SCORES)[:, None], []
    for step, (own, size) in enumerate(zip(errors.transpose(1, 0, 2), scale, strict=True), 1):
        pooled = _quantiles((own[:, size > 0] / size[size > 0]).reshape(-1, 1), levels) * size
        # Forecasts that overlap share their errors.
        tail = np.isfinite(own).sum(0) / np.sqrt(step) * np.minimum(levels, 1 - levels)
        table.append(pooled + tail / (tail + PRIOR_TAIL_ROWS) * (_quantiles(own, levels) - pooled))
    return np.maximum.accumulate(table, axis=1).astype(np.float32)


def _quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """[level, column], without NaN. The k-th of n values is at level k / (n + 1), as a new one would find."""
    ordered = np.nan_to_num(np.sort(np.pad(values, ((0, 1), (0, 0)), constant_values=np.nan), 0))
    count = np.maximum(np.isfinite(values).sum(0), 1)
    place = np.clip(levels * (count + 1) - 1, 0, count - 1)
    lower, upper = (np.take_along_axis(ordered, at(place).astype(int), 0) for at in (np.floor, np.ceil))
    return lower + place % 1 * (upper - lower)
