"""What a series would be without its dynamics: subject levels and scales, trends and cycles."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from scdm_dist.config.data import DataSettings
from scdm_dist.data.timeline.clock import Clock
from scdm_dist.data.timeline.grid import Grid
from scdm_dist.data.treatments.block import Block, Groups, ratio
from scdm_dist.data.treatments.calendars import Calendars
from scdm_dist.data.treatments.cycles import Cycle
from scdm_dist.data.treatments.periods import find_cycles, known_periods
from scdm_dist.data.treatments.subjects import Differences, find_differences
from scdm_dist.data.treatments.trends import Trends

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

    def of(self, chosen: slice) -> "Baseline":
        return Baseline(*(getattr(self, each.name)[..., chosen] for each in fields(self)))

    @property
    def levelled(self) -> np.ndarray:
        return np.count_nonzero(self.level, axis=0) > 0

    @property
    def rescaled(self) -> np.ndarray:
        return np.count_nonzero(self.gain - 1, axis=0) > 0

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
        self,
        sample: Block,
        clock: Clock,
        grid: Grid,
        train: np.ndarray,
        settings: DataSettings,
        counted: Sequence[float],
    ) -> None:
        """`counted` are the periods of the columns that count time."""
        self._subject, self._subjects = grid.subject, int(grid.subject[-1]) + 1
        self._by_subject = Groups(train, grid.subject[train], self._subjects, len(grid.subject))
        self._differences = (
            find_differences(sample, train, grid.subject) if settings.offsets else Differences()
        )
        known = known_periods(clock, counted) if settings.cycles else []
        self._trends = Trends(grid.position(clock), grid.subject, train, [each.period for each in known])
        self._detrend = settings.trends
        # With few periods, trends and cycles leak into each other until they are fitted in turn.
        self._rounds = 1 if len(train) > _ROWS_FOR_ONE_ROUND else 3
        found = []
        if settings.cycles:
            self._equalise(sample)
            self._trends.refit(sample, self._trends.none(sample.values.shape[1]), tested=False)
            self._calendars = Calendars(sample, clock, grid, train)
            found = find_cycles(sample, clock, grid, train, known, self._calendars.followers(sample))
        self._foldings = [each.folding for each in found]
        shifts = np.array([each.shifts for each in found]).reshape(len(found), self._subjects)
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
        for turn in range(self._rounds if self._foldings else 0):
            self._trends.refit(block, trend, tested=False)
            if not turn:
                followers = self._calendars.followers(block)
            for folding, profile in zip(self._foldings, baseline.profile_of(self.timing.cycles), strict=True):
                folding.refit(
                    block, profile, followers[folding.cycle.calendar] if folding.of_one_calendar else True
                )
        if self._detrend:
            self._trends.refit(block, trend, tested=True)
        else:
            self._trends.restore(block, trend)
        if before is not None:  # a trend that was tried and put back leaves rounding errors, which break ties
            np.copyto(block.values, before, where=~(baseline.trending | profiles.any(axis=0)))
        if self._foldings and len(level):  # a part of a period had shifted each subject's mean
            level += self._demean(block, baseline.levelled) * (gain if len(gain) else 1)
        return baseline

    def _demean(self, block: Block, chosen: np.ndarray) -> np.ndarray:
        means = ratio(self._by_subject.sum(block.values), self._by_subject.sum(block.weights)) * chosen
        block.subtract(means[self._subject])
        return means

    def _states(self, block: Block) -> np.ndarray:
        """bool [column]: stepwise, with an autocorrelation above a half within sequences."""
        states = block.stepwise.copy()
        some = block.columns(states)
        pairs = some.weights[1:] * some.weights[:-1] * (np.diff(self._subject) == 0)[:, None]
        moves = ratio((np.square(np.diff(some.values, axis=0)) * pairs).sum(axis=0), pairs.sum(axis=0))
        counts, _, variances = self._by_subject.moments(some)
        states[block.stepwise] = (moves > 0) & (
            moves < ratio((counts * variances).sum(axis=0), counts.sum(axis=0))
        )
        return states

    def _equalise(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """A state means the same in every sequence, so it is left alone. A rare event keeps its scale."""
        level = gain = np.zeros((0, block.values.shape[1]), np.float32)
        if self._differences.level:
            level = self._demean(block, ~self._states(block))
        if self._differences.scale:
            counts, _, variances = self._by_subject.moments(block)
            varies = (counts > 3) & (variances > 1e-12) & ~block.stepwise
            typical = np.exp(ratio(np.log(np.where(varies, variances, 1)).sum(axis=0), varies.sum(axis=0)))
            gain = np.sqrt(np.where(varies, variances / typical, 1)).astype(np.float32)
            block.values /= gain[self._subject]
        return level, gain
