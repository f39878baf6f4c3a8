"""What a series would be without its dynamics: subject levels and scales, trends and cycles."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from scdm_dist.config.data import DataSettings
from scdm_dist.data.timeline.clock import Clock
from scdm_dist.data.timeline.grid import Grid
from scdm_dist.data.treatments.block import Block, Groups, ratio
from scdm_dist.data.treatments.cycles import Cycle
from scdm_dist.data.treatments.periods import find_cycles
from scdm_dist.data.treatments.subjects import Differences, find_differences
from scdm_dist.data.treatments.trends import Trends, trend_basis

_ROWS_FOR_ONE_ROUND = 20_000


@dataclass(frozen=True, eq=False)
class Baseline:
    """standardised value = level + gain * (trend + cycles + residual)."""

    level: np.ndarray
    """[subject, variable], with no rows when subjects do not differ."""
    gain: np.ndarray
    """[subject, variable], likewise."""
    trend: np.ndarray
    """[subject, term, variable]."""
    profiles: np.ndarray
    """[coefficient, variable], for one cycle after another."""

    @classmethod
    def side_by_side(cls, parts: Sequence["Baseline"]) -> "Baseline":
        return cls(
            *(np.concatenate([getattr(part, each.name) for part in parts], -1) for each in fields(cls))
        )

    @property
    def trending(self) -> np.ndarray:
        return np.count_nonzero(self.trend, axis=(0, 1)) > 0

    def cycling(self, cycles: Sequence[Cycle]) -> dict[str, np.ndarray]:
        """By each cycle's name, bool [variable]: which have it."""
        profiles = zip(cycles, self.profile_of(cycles), strict=True)
        return {cycle.name: np.count_nonzero(profile, axis=0) > 0 for cycle, profile in profiles}

    def profile_of(self, cycles: Sequence[Cycle]) -> list[np.ndarray]:
        ends = np.cumsum([2 * len(cycle.harmonics) for cycle in cycles], dtype=int)
        return np.split(self.profiles, ends)[:-1]


@dataclass(frozen=True, eq=False)
class Timing:
    """When the training subjects were recorded, as their trends and cycles need it."""

    cycles: tuple[Cycle, ...]
    shifts: np.ndarray
    """[cycle, subject]."""
    spans: np.ndarray
    """[subject, 2]: the first and last position of its trend."""


class Remover:
    """Decides on a sample of columns what the system has, then fits and removes it a block at a time."""

    def __init__(
        self, sample: Block, clock: Clock, grid: Grid, train: np.ndarray, settings: DataSettings
    ) -> None:
        self._subject, self._subjects = grid.subject, int(grid.subject[-1]) + 1
        self._by_subject = Groups(train, grid.subject[train], self._subjects, len(grid.subject))
        self._differences = (
            find_differences(sample, train, grid.subject) if settings.offsets else Differences()
        )
        self._trends = Trends(grid.position(clock), grid.subject, train)
        self._detrend = settings.trends
        # With few periods, trends and cycles leak into each other until they are fitted in turn.
        self._rounds = 1 if len(train) > _ROWS_FOR_ONE_ROUND else 3
        found = []
        if settings.cycles:
            self._equalise(sample)
            self._trends.refit(sample, self._trends.none(sample.values.shape[1]), tested=False)
            found = find_cycles(sample, clock, grid, train)
        self._foldings = [folding for folding, _ in found]
        shifts = np.array([shifts for _, shifts in found]).reshape(len(found), self._subjects)
        self.timing = Timing(tuple(folding.cycle for folding in self._foldings), shifts, self._trends.spans)

    def remove(self, block: Block) -> Baseline:
        columns = block.values.shape[1]
        level, gain = self._equalise(block)
        trend = self._trends.none(columns)
        profiles = np.zeros(
            (sum(2 * len(cycle.harmonics) for cycle in self.timing.cycles), columns), np.float32
        )
        baseline = Baseline(level, gain, trend, profiles)
        before = block.values.copy() if self._foldings else None
        for _ in range(self._rounds if self._foldings else 0):
            self._trends.refit(block, trend, tested=False)
            for folding, profile in zip(self._foldings, baseline.profile_of(self.timing.cycles), strict=True):
                folding.refit(block, profile)
        if self._detrend:
            self._trends.refit(block, trend, tested=True)
        else:
            self._trends.restore(block, trend)
        if before is not None:  # a trend that was tried and put back leaves rounding errors, which break ties
            np.copyto(block.values, before, where=~(baseline.trending | profiles.any(axis=0)))
        if self._foldings and len(level):  # a part of a period had shifted each subject's mean
            level += self._demean(block) * (gain if len(gain) else 1)
        return baseline

    def _demean(self, block: Block) -> np.ndarray:
        means = ratio(self._by_subject.sum(block.values), self._by_subject.sum(block.weights))
        block.subtract(means[self._subject])
        return means

    def _equalise(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        level = gain = np.zeros((0, block.values.shape[1]), np.float32)
        if self._differences.level:
            level = self._demean(block)
        if self._differences.scale:
            counts, _, variances = self._by_subject.moments(block)
            varies = (counts > 3) & (variances > 1e-12)
            typical = np.exp(ratio(np.log(np.where(varies, variances, 1)).sum(axis=0), varies.sum(axis=0)))
            gain = np.sqrt(np.where(varies, variances / typical, 1)).astype(np.float32)
            block.values /= gain[self._subject]
        return level, gain


@dataclass(frozen=True)
class Sitting:
    """One sequence of new data, and what is known of its place in the training data."""

    subject: int | None
    """The training subject that it belongs to."""
    ticks: np.ndarray
    positions: dict[bool, np.ndarray] | None
    """By whether the clock is the local one. None when nothing ties its time to the training data's."""


def expected(values: np.ndarray, sitting: Sitting, baseline: Baseline, timing: Timing) -> tuple[Any, Any]:
    """The offset and gain of a sequence of standardised values, each broadcastable to them.

    What the training data cannot say of it is taken from its own earlier rows.
    """
    subject, positions = sitting.subject, sitting.positions
    level = baseline.level[subject] if subject is not None and len(baseline.level) else 0.0
    gain = baseline.gain[subject] if subject is not None and len(baseline.gain) else 1.0
    moving: Any = np.zeros((1, values.shape[1]), np.float32)
    if subject is not None and baseline.trend[subject].any():
        position = positions[False] if positions else timing.spans[subject, 1] + sitting.ticks
        moving = trend_basis(position, timing.spans[subject]) @ baseline.trend[subject]
    for cycle, profile, shifts in zip(
        timing.cycles, baseline.profile_of(timing.cycles), timing.shifts, strict=True
    ):
        if positions:
            position = positions[cycle.wall] + (0 if subject is None else shifts[subject])
        else:
            position = sitting.ticks + cycle.find_shift(
                sitting.ticks, (values - level) / gain - moving, profile
            )
        moving = moving + cycle.profile(position, profile)
    offset = level + gain * moving

    adrift = baseline.trending & (subject is None or not positions)
    adrift |= subject is None and len(baseline.level) > 0
    if adrift.any():
        offset = offset + adrift * _mean_so_far(values - offset)
    return offset, gain


def gain_so_far(residual: np.ndarray) -> np.ndarray:
    """A new subject's scale from its earlier rows, starting from the training subjects' typical one."""
    known = np.isfinite(residual)
    squares = np.where(known, residual, 0) ** 2
    return np.sqrt((_sum_so_far(squares) + 2) / (_sum_so_far(known) + 2))


def _sum_so_far(values: np.ndarray) -> np.ndarray:
    return np.pad(np.cumsum(values[:-1], axis=0), ((1, 0), (0, 0)))


def _mean_so_far(values: np.ndarray) -> np.ndarray:
    """The mean of the rows before each, so that no forecast sees its future. The first is its own."""
    known = np.isfinite(values)
    filled = np.where(known, values, 0)
    earlier = _sum_so_far(known)
    return np.where(earlier > 0, ratio(_sum_so_far(filled), earlier), filled)
