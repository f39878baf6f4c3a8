"""Smooth trends: a polynomial of degree at most three, where the series keeps returning to it."""

from itertools import pairwise

import numpy as np

from scdm_dist.data.treatments.block import Block, ratio

TERMS = 4
_FEWEST_ROWS = 64
_MOST_ROWS = 4096
_STRETCHES = 32


def trend_basis(position: np.ndarray, span: np.ndarray) -> np.ndarray:
    """[row, term]. Beyond the fitted span it follows the tangent, because a cubic soon runs wild."""
    time = 2 * (position - span[0]) / max(span[1] - span[0], 1) - 1
    inside = np.clip(time, -1, 1)[:, None]
    powers = np.arange(TERMS)
    return inside**powers + powers * inside ** np.maximum(powers - 1, 0) * (time[:, None] - inside)


class Trends:
    """Fits each subject's trend on its training rows."""

    def __init__(self, position: np.ndarray, subject: np.ndarray, train: np.ndarray) -> None:
        self.spans = np.zeros((subject[-1] + 1, 2))
        self._pieces = []
        for number, (start, stop) in enumerate(
            pairwise(np.searchsorted(subject, np.arange(subject[-1] + 2)))
        ):
            rows = train[slice(*np.searchsorted(train, [start, stop]))]
            if len(rows) >= _FEWEST_ROWS:
                self.spans[number] = position[rows[[0, -1]]]
                basis = trend_basis(position[start:stop], self.spans[number])
                if len(rows) > _MOST_ROWS:  # drawn at random, so that no cycle is aliased
                    rows = np.sort(np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False))
                self._pieces.append(
                    (number, slice(start, stop), basis.astype(np.float32), rows, basis[rows - start])
                )

    def refit(self, block: Block, removed: np.ndarray, tested: bool) -> None:
        """Update the block and `removed` [subject, term, column], the trends that are out of it so far."""
        for number, everywhere, basis, rows, fitted_basis in self._pieces:
            weights = block.weights[rows].astype(np.float64)
            values = block.values[rows] + (fitted_basis @ removed[number]) * weights
            fitted = _fit(values, weights, fitted_basis, tested)
            if (change := fitted - removed[number]).any():
                block.subtract(basis @ change.astype(np.float32), everywhere)
            removed[number] = fitted

    def restore(self, block: Block, removed: np.ndarray) -> None:
        for number, everywhere, basis, _, _ in self._pieces:
            if removed[number].any():
                block.subtract(basis @ -removed[number].astype(np.float32), everywhere)
        removed[:] = 0


def _fit(values: np.ndarray, weights: np.ndarray, basis: np.ndarray, tested: bool) -> np.ndarray:
    products = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
    root = np.linalg.cholesky((weights.T @ products).reshape(-1, TERMS, TERMS) + 1e-7 * np.eye(TERMS))
    gains = np.linalg.solve(root, (values.T @ basis)[..., None])  # each term's, given those of lower degree
    coefficients = np.linalg.solve(root.mT, gains)[..., 0].T
    if not tested:
        return coefficients
    noise, returns = _slow_noise(values - (basis @ coefficients) * weights, weights)
    strength = gains[..., 0] ** 2 / (noise[:, None] + 1e-9)
    strength[:, 0] = 0
    needed = np.maximum.accumulate(strength[:, ::-1], axis=1)[:, ::-1] > 12
    needed &= (returns & (strength.max(axis=1) > 30))[:, None]
    return np.linalg.solve(root.mT, gains * needed[..., None])[..., 0].T


def _slow_noise(residual: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per column: the long-run variance, and whether the residual is stationary.

    The means of a random walk's stretches vary several times more than it does within one.
    """
    starts = np.arange(_STRETCHES) * len(residual) // _STRETCHES
    counts = np.add.reduceat(weights, starts)
    means = ratio(np.add.reduceat(residual, starts), counts)
    between = (counts * means**2).sum(axis=0)
    within = np.square(residual).sum(axis=0) - between
    stretches = (counts > 0).sum(axis=0)
    carry = ratio((means[1:] * means[:-1]).sum(axis=0), np.square(means).sum(axis=0))
    carry = np.clip(carry + 0.15, 0, 0.9)  # fitting the trend lowers it by about this much
    noise = ratio(between, stretches - TERMS) * (1 + carry) / (1 - carry)
    exact = between + within < 1e-10 * counts.sum(axis=0)
    return noise, (stretches >= 12) & ((between < 1.5 * within) | exact)
