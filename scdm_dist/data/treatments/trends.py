"""Smooth trends: a polynomial of as low a degree as will do, where the series keeps returning to it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.polynomial.legendre import legvander

from scdm_dist.data.treatments.block import Block, ratio
from scdm_dist.data.treatments.cycles import FEWEST_REPEATS

_TERMS = 10
_CUBIC = 4
_FEWEST_ROWS = 64
_MOST_ROWS = 2048
_STRETCHES = 32
_FEW_PERIODS = 8


def trend_basis(position: np.ndarray, span: np.ndarray) -> np.ndarray:
    """[row, term]. Beyond the fitted span it goes straight on, because a polynomial soon runs wild."""
    time = 2 * (position - span[0]) / max(span[1] - span[0], 1) - 1
    inside = np.clip(time, -1, 1)
    basis = legvander(inside, _TERMS - 1)
    beyond = time != inside
    slope = (basis[beyond] - legvander(0.8 * inside[beyond], _TERMS - 1)) / 0.2  # over the last tenth
    basis[beyond] += slope * np.abs(time - inside)[beyond, None]
    return basis


class Trends:
    """Fits each subject's trend on its training rows."""

    def __init__(
        self, position: np.ndarray, subject: np.ndarray, train: np.ndarray, periods: Sequence[float]
    ) -> None:
        """`periods` are those of the cycles that the data may have."""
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
                waves = _slow_waves(position[rows], periods)
                self._pieces.append(
                    (number, slice(start, stop), basis.astype(np.float32), rows, basis[rows - start], waves)
                )

    def none(self, columns: int) -> np.ndarray:
        """[subject, term, column], with no terms if no subject is long enough to have a trend."""
        return np.zeros((len(self.spans), _TERMS if self._pieces else 0, columns))

    def refit(self, block: Block, removed: np.ndarray, tested: bool) -> None:
        """Update the block and `removed` [subject, term, column], the trends that are out of it so far."""
        for number, everywhere, basis, rows, fitted_basis, waves in self._pieces:
            weights = block.weights[rows].astype(np.float64)
            values = block.values[rows] + (fitted_basis @ removed[number]) * weights
            fitted = (
                _fit(values, weights, fitted_basis)
                if tested
                else _cubic(values, weights, fitted_basis, waves)
            )
            fitted[:, block.stepwise & tested] = 0  # a curve would put a slope on every plateau
            if (change := fitted - removed[number]).any():
                block.subtract(basis @ change.astype(np.float32), everywhere)
            removed[number] = fitted

    def restore(self, block: Block, removed: np.ndarray) -> None:
        for number, everywhere, basis, *_ in self._pieces:
            if removed[number].any():
                block.subtract(basis @ -removed[number].astype(np.float32), everywhere)
        removed[:] = 0


def _slow_waves(position: np.ndarray, periods: Sequence[float]) -> np.ndarray:
    """[row, wave]: the first harmonics of cycles so slow that a cubic would take a part of them."""
    slow = [period for period in periods if FEWEST_REPEATS <= (np.ptp(position) + 1) / period < _FEW_PERIODS]
    angle = 2 * np.pi * np.outer(position, [harmonic / period for period in slow for harmonic in (1, 2, 3)])
    return np.hstack([np.cos(angle), np.sin(angle)])


def _orthogonal_terms(
    values: np.ndarray, weights: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[column, term]: each term's coefficient, made orthonormal to those before it, and the way back."""
    terms = basis.shape[1]
    products = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
    gram = products.sum(axis=0, keepdims=True) if weights.all() else weights.T @ products
    whiten = np.linalg.inv(np.linalg.cholesky(gram.reshape(-1, terms, terms) + 1e-7 * np.eye(terms)))
    return (whiten @ (values.T @ basis)[..., None])[..., 0], whiten.mT


def _cubic(values: np.ndarray, weights: np.ndarray, basis: np.ndarray, waves: np.ndarray) -> np.ndarray:
    """Coefficients [term, column] of a cubic that is fitted beside `waves`."""
    gains, back = _orthogonal_terms(values, weights, np.hstack([basis[:, :_CUBIC], waves]))
    return np.pad((back @ gains[..., None])[:, :_CUBIC, 0].T, ((0, _TERMS - _CUBIC), (0, 0)))


def _fit(values: np.ndarray, weights: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Coefficients [term, column] of the trend that the tests accept."""
    gains, back = _orthogonal_terms(values, weights, basis)

    def coefficients(kept: np.ndarray) -> np.ndarray:
        return (back @ (gains * kept)[..., None])[..., 0].T

    accepted = np.zeros(gains.shape, bool)
    # A supple curve follows even a random walk, so it must leave far less wandering behind than a cubic.
    for terms, most_wandering in ((_CUBIC, 1.0), (_TERMS, 0.4)):
        offered = np.arange(_TERMS) < terms
        noise, wandering = _slow_noise(values - (basis @ coefficients(offered)) * weights, weights, terms)
        strength = gains**2 / (noise[:, None] + 1e-9) * offered
        strength[:, 0] = 0
        needed = np.maximum.accumulate(strength[:, ::-1], axis=1)[:, ::-1] > 12
        new = strength[:, 1 if terms == _CUBIC else _CUBIC :].max(axis=1) > np.where(accepted[:, 0], 12, 36)
        accepted |= needed & (new & (wandering < most_wandering))[:, None]
    return coefficients(accepted)


def _slow_noise(residual: np.ndarray, weights: np.ndarray, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Per column: the long-run variance, and the variance between stretches over that within them.

    The second is near zero for a stationary series, and about five for a random walk less a cubic.
    """
    starts = np.arange(_STRETCHES) * len(residual) // _STRETCHES
    counts = np.add.reduceat(weights, starts)
    means = ratio(np.add.reduceat(residual, starts), counts)
    between = (counts * means**2).sum(axis=0)
    within = np.einsum("ij,ij->j", residual, residual) - between
    freedom = (counts > 0).sum(axis=0) - terms
    carry = ratio((means[1:] * means[:-1]).sum(axis=0), np.square(means).sum(axis=0))
    lowered_by_the_fit = 1.2 * terms / _STRETCHES
    carry = np.clip(carry + lowered_by_the_fit, 0, 0.9)
    wandering = ratio(between, within + 1e-10 * counts.sum(axis=0))
    long_run = ratio(between, freedom) * (1 + carry) / (1 - carry)
    return long_run, np.where(freedom >= 2 * terms, wandering, np.inf)
