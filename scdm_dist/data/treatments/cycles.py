"""Periodic profiles, fitted by folding the rows onto one period."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scdm_dist.data.timeline.clock import Calendar
from scdm_dist.data.treatments.block import Block, Groups, ratio

FEWEST_REPEATS = 2
_MOST_BINS = 4096
_MOST_REPLICATES = 16
_OPENING_ROWS = 64
_ENOUGH_FREEDOM = 4
_BANDS = 2 ** np.arange(3, 10)


@dataclass(frozen=True)
class Cycle:
    name: str
    period: float
    """In steps."""
    harmonics: tuple[int, ...]
    wall: bool = False
    zone: str | None = None
    """With `wall`, its `Calendar`."""
    splits: int = 1
    """Bins per step. A clock change moves steps of several hours by a part of their length."""

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.wall, self.zone)

    @property
    def bins(self) -> int:
        bins = self.period * self.splits
        return int(bins) if bins == int(bins) <= _MOST_BINS else _MOST_BINS

    def bin_of(self, position: np.ndarray) -> np.ndarray:
        return np.round(position % self.period * (self.bins / self.period)).astype(np.int64) % self.bins

    def basis(self, bins: np.ndarray) -> np.ndarray:
        """[bin, 2 * harmonic]: the cosines, then the sines."""
        angle = 2 * np.pi / self.bins * np.outer(bins, self.harmonics)
        return np.hstack([np.cos(angle), np.sin(angle)])

    def profile(self, position: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """[row, column]."""
        bins, at = np.unique(self.bin_of(position), return_inverse=True)
        return (self.basis(bins).astype(np.float32) @ coefficients)[at]

    def find_shift(self, ticks: np.ndarray, values: np.ndarray, coefficients: np.ndarray) -> float:
        """Where in the cycle a sequence without dates starts, judged from its opening rows."""
        opening = ticks < min(max(_OPENING_ROWS, self.period), _MOST_BINS)
        used = np.argsort(-np.square(coefficients).sum(axis=0))[:32]
        values = values[opening][:, used]
        known = np.isfinite(values)
        profile = self.basis(np.arange(self.bins)) @ coefficients[:, used]
        bins = Groups(np.arange(len(values)), self.bin_of(ticks[opening]), self.bins, len(values))
        sums, counts = bins.sum(np.where(known, values, 0)), bins.sum(known.astype(np.float64))

        def slid(table: np.ndarray, template: np.ndarray) -> np.ndarray:
            spectrum = np.fft.rfft(table, axis=0).conj() * np.fft.rfft(template, axis=0)
            return np.fft.irfft(spectrum, self.bins, axis=0)

        error = slid(counts, profile**2) - 2 * slid(sums, profile)
        if len(values) >= self.period:  # a whole period shows the phase whatever its level
            error -= ratio((sums.sum(axis=0) - slid(counts, profile)) ** 2, known.sum(axis=0))
        return float(error.sum(axis=1).argmin() * self.period / self.bins)


class Folding:
    """Fits one cycle on the training rows.

    The rows are cut into consecutive replicates. A harmonic is kept as far as they agree on it, so a
    rhythm that drifts in phase, or one busy day, leaves no profile.
    """

    def __init__(
        self, cycle: Cycle, position: np.ndarray, train: np.ndarray, of_one_calendar: bool = False
    ) -> None:
        """With `of_one_calendar`, it is only for the columns that follow the cycle's calendar."""
        self.cycle, self.of_one_calendar = cycle, of_one_calendar
        bins, self._bin_of_row = np.unique(cycle.bin_of(position), return_inverse=True)
        self._basis = cycle.basis(bins).astype(np.float32)
        trained = self._bin_of_row[train]
        rows_in = np.bincount(trained, minlength=len(bins))
        slots = min(int(cycle.period), cycle.bins)
        covered = len(np.unique(bins[rows_in > 0] * slots // cycle.bins)) / slots  # perhaps one season only
        self.repeats = len(train) / (covered * cycle.period)
        self._replicates = int(np.clip(self.repeats, 2, _MOST_REPLICATES))
        replicate = np.arange(len(train)) * self._replicates // len(train)
        cells, cell_of_row = np.unique(replicate * len(bins) + trained, return_inverse=True)
        self._cells = Groups(train, cell_of_row, len(cells), len(position))
        self._bin_of_cell = cells % len(bins)
        self._bins = Groups(np.arange(len(cells)), self._bin_of_cell, len(bins), len(cells))
        self._cuts = np.searchsorted(cells // len(bins), np.arange(1, self._replicates))

        centred = self._basis - rows_in @ self._basis / len(train)
        scales, axes = np.linalg.eigh(centred.T @ (centred * rows_in[:, None]) / len(train))
        solid = scales > 1e-3 * scales[-1]
        # Harmonics are judged one by one. Where some phases are never recorded they cannot be told apart,
        # and the orthogonal waves nearest to them are judged instead.
        power = 1 if scales[0] > 0.2 * scales[-1] else 0.5
        scales, axes = scales[solid], axes[:, solid]
        self._to_coefficients = (axes * scales ** (power - 1) @ axes.T).astype(np.float32)
        self._waves = centred.astype(np.float32) @ self._to_coefficients
        self._measure = (centred @ (axes / scales**power @ axes.T) / len(train)).astype(np.float32)
        self._project = np.ascontiguousarray((self._measure * rows_in[:, None]).T, np.float32)
        self._share_of_bin = (rows_in / len(train)).astype(np.float32)
        self._rows = len(train)
        self._pairs = train[:-1][(np.diff(train) == 1) & (np.abs(np.diff(position[train])) <= 2)]

    def fit(self, block: Block, removed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients [2 * harmonic, column], and each column's evidence for the cycle as -log(chance)."""
        counts = self._cells.sum(block.weights)
        sums = self._cells.sum(block.values)
        if removed.any():
            sums += counts * (self._basis @ removed)[self._bin_of_cell]
        known = self._bins.sum(counts)
        means = ratio(self._bins.sum(sums), known)
        empty = (known == 0) & (self._share_of_bin > 0)[:, None] & known.any(axis=0)
        for _ in range(20 if empty.any() else 1):
            amplitudes = self._project @ means
            fitted = self._waves @ amplitudes + self._share_of_bin @ means
            means[empty] = fitted[empty]

        sums -= counts * fitted[self._bin_of_cell]
        scatter: Any = sum(
            np.square(self._measure[bins].T @ residual)
            for bins, residual in zip(
                np.split(self._bin_of_cell, self._cuts), np.split(sums, self._cuts), strict=True
            )
        )
        replicates = sum(part.any(axis=0) for part in np.split(counts, self._cuts))
        freedom = np.maximum(replicates - 1, 1)
        noise = ratio(scatter * replicates / freedom, (known.sum(axis=0) / self._rows) ** 2)
        power, noise = (np.add(*np.split(each.astype(np.float64), 2)) for each in (amplitudes**2, noise))
        noise, freedom = _pooled(noise, freedom, np.array(self.cycle.harmonics))
        terms = np.minimum(np.count_nonzero(known, axis=0), len(amplitudes))
        checked = (replicates >= FEWEST_REPEATS) & (known.sum(axis=0) > 1.5 * terms)  # or any profile fits
        agreement = power / (noise + 1e-13) * checked
        surprise = freedom * np.log1p(agreement / freedom)  # -log of the tail of F(2, 2 * freedom)
        surprise[2 * np.array(self.cycle.harmonics) == self.cycle.bins] /= 2  # that harmonic has no sine
        harmonics = len(surprise)
        evidence = np.maximum(surprise.max(axis=0) - np.log(harmonics), _together(surprise))
        by_chance = freedom * (20 ** (1 / freedom) - 1)  # what noise reaches one time in twenty
        kept = np.maximum(1 - np.square(by_chance / (agreement + 1e-9)), 0)
        # A sharp edge has many weak harmonics. Left in, they add up to a spike in every period.
        for first in _BANDS[harmonics / 2 >= _BANDS]:
            band = np.minimum(surprise[first : 2 * first], 8)  # one strong line is no edge
            kept[: 4 * first, _together(band) > np.log(1e4)] = 1
        kept *= evidence > np.log(100)
        return (self._to_coefficients @ (amplitudes * np.tile(kept, (2, 1)))).astype(np.float32), evidence

    def refit(self, block: Block, removed: np.ndarray, chosen: np.ndarray | bool = True) -> None:
        """Update the block and `removed`, the coefficients out of it so far. Only `chosen` have any."""
        fitted = self.fit(block, removed)[0] * chosen
        if self._replicates <= _ENOUGH_FREEDOM:
            # Folded only a few times, a slow path leaves a profile with a jump where its ends meet.
            fitted *= self._roughness(block, fitted - removed) <= 1.1 * self._roughness(block, -removed)
        if (change := fitted - removed).any():
            block.subtract((self._basis @ change)[self._bin_of_row])
        removed[:] = fitted

    def _roughness(self, block: Block, coefficients: np.ndarray) -> np.ndarray:
        """[column]: the sum of squared moves that would be left without this profile."""
        moves = np.diff(block.values - (self._basis @ coefficients)[self._bin_of_row], axis=0)
        return (np.square(moves) * block.weights[1:] * block.weights[:-1])[self._pairs].sum(axis=0)


def _together(surprise: np.ndarray) -> np.ndarray:
    """[column]: -log of the chance of so high a mean of unit exponentials [harmonic, column] (Chernoff)."""
    mean = np.maximum(surprise.mean(axis=0), 1)
    return len(surprise) * (mean - 1 - np.log(mean))


def _pooled(noise: np.ndarray, freedom: np.ndarray, harmonics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Few replicates say little of one harmonic's noise [harmonic, column], so pool its neighbours'.

    The noise may be white, or fall with the square of the frequency as in a random walk. The larger is taken.
    """
    width = min(2 * _ENOUGH_FREEDOM // int(freedom.max()), len(noise))
    if freedom.max() >= _ENOUGH_FREEDOM or width < 2:
        return noise, freedom
    first = np.clip(np.arange(len(noise)) - width // 2, 0, len(noise) - width)
    near = first[:, None] + np.arange(width)
    walking = np.square(harmonics[near] / harmonics[:, None])[..., None] * noise[near]
    return np.max([noise, noise[near].mean(axis=1), walking.mean(axis=1)], axis=0), freedom * width
