"""Heavy-tailed variables as normal scores, in which their noise is of one size at every level.

In its own units, a latency that is ten times too high is also ten times as noisy. That noise would pass
for a cause, and its everyday peaks for incidents.
"""

import copy

import numpy as np
import torch

from scdm_dist.model.forecaster import Forecaster

TRUSTED = 2.4
"""The score beyond which the training values are so few that they may be one past incident."""
STEPS_BEYOND = np.geomspace(0.05, 100, 200)


class NormalScores:
    """The map that the fit chose for each heavy-tailed variable, with its tails continued from its body."""

    def __init__(self, forecaster: Forecaster) -> None:
        self.forecaster = copy.deepcopy(forecaster)
        """Reads and forecasts scores."""
        fitted = dict(self.forecaster.named_buffers())
        ranked = fitted.get("ranked", torch.zeros(0))
        self._maps: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for column in ranked.nonzero()[:, 0].tolist():
            knots, levels = (fitted[name][column].double().numpy() for name in ("knots", "levels"))
            knots, levels = _with_upper_tail(knots, levels)
            knots, levels = _with_upper_tail(-knots[::-1], -levels[::-1])
            self._maps[column] = -knots[::-1], -levels[::-1]
        ranked.zero_()

    def of(self, values: np.ndarray) -> np.ndarray:
        """[row, variable], from `Dataset` units."""
        scores = values.copy()
        for column, (knots, levels) in self._maps.items():
            scores[:, column] = np.interp(values[:, column], knots, levels)
        return scores

    def value(self, score: float, column: int) -> float:
        """Back in `Dataset` units."""
        return float(np.interp(score, *self._maps[column][::-1])) if column in self._maps else score


def _with_upper_tail(knots: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values go on growing with the score at the rate seen in the body: straight if normal, else faster."""
    half = TRUSTED / 2
    middle, inner, edge = np.interp([0, half, TRUSTED], levels, knots)
    if min(inner - middle, edge - inner) > 0.01 * (edge - middle) > 1e-5 and levels[-1] > TRUSTED:
        rate = np.clip(np.log((edge - inner) / (inner - middle)) / half, 0.01, 2)
        reach, start = (edge - inner) / -np.expm1(-rate * half), TRUSTED
    else:  # ties, as in a rare count, leave no shape to continue
        rate, reach, edge, start = 1 / TRUSTED, 1 + abs(knots[-1]) / 2, knots[-1], levels[-1]
    body = levels < start
    return (
        np.concatenate([knots[body], [edge], edge + reach * np.expm1(rate * STEPS_BEYOND)]),
        np.concatenate([levels[body], [start], start + STEPS_BEYOND]),
    )
