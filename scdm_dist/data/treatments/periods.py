"""Which cycles the data has: those of the calendar, and strictly periodic lines in its spectrum."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scdm_dist.data.timeline.clock import DAY, MONTH, Calendar, Clock
from scdm_dist.data.timeline.grid import Grid
from scdm_dist.data.treatments.block import Block, ratio
from scdm_dist.data.treatments.cycles import FEWEST_REPEATS, Cycle, Folding

# Days, weeks and years in the usual sampling steps. Real cycles of these lengths vary in strength.
_FAMILIAR = (7, 12, 24, 48, 52, 96, 144, 168, 288, 336, 365, 672, 720, 1440, 2016)
_FEWEST_PERIODS = 5
_MOST_FOUND = 4
_MOST_HARMONICS = 720
_MOST_SEARCHED_ROWS = 2**15
_BAND = 32


class Period(NamedTuple):
    name: str
    period: float
    harmonics: int
    """How many are tried first."""
    by_the_clock: bool = False
    """Whether it moves when clocks change."""


class Found(NamedTuple):
    folding: Folding
    shifts: np.ndarray
    """[subject]: added to its positions to put its cycle in phase with the others'."""
    removed: np.ndarray


def known_periods(clock: Clock, counted: Sequence[float]) -> list[Period]:
    """Those of the calendar, and the `counted` ones of columns such as the month."""
    known = []
    if clock.kind == "weekdays":
        known = [Period("weekly cycle", 5, 2), Period("yearly cycle", 12 * MONTH / DAY * 5 / 7, 6)]
    elif clock.dated:
        lengths = (("daily", DAY, 144), ("weekly", 7 * DAY, 84), ("yearly", 12 * MONTH, 6))
        known = [
            Period(f"{name} cycle", span / clock.step, most, span < MONTH) for name, span, most in lengths
        ]
    for period in counted:
        if not np.isclose(period, [each.period for each in known], rtol=0.03).any():
            known.append(_unnamed(period))
    return known


def _unnamed(period: float) -> Period:
    return Period(f"cycle of {period:.4g} steps", period, 144 if period in _FAMILIAR else 16)


def find_cycles(
    block: Block,
    clock: Clock,
    grid: Grid,
    train: np.ndarray,
    known: Sequence[Period],
    followers: dict[Calendar, np.ndarray],
) -> list[Found]:
    """The cycles in a detrended sample, which is left without them."""
    search = _Search(block, clock, grid, train, followers)
    for period in known:
        if np.ptp(grid.position(clock)) + 1 >= FEWEST_REPEATS * period.period or len(grid.bounds) > 2:
            for calendar in followers if period.by_the_clock else [Calendar(wall=True)]:
                search.adopt(period, calendar)
    for _ in range(_MOST_FOUND):
        for length in _locked_periods(block.take(search.longest)):
            if search.adopt(
                _unnamed(length), Calendar(), 1 if length in _FAMILIAR else len(search.longest) / 2
            ):
                break
        else:
            break
    return search.found


class _Search:
    def __init__(
        self, block: Block, clock: Clock, grid: Grid, train: np.ndarray, followers: dict[Calendar, np.ndarray]
    ) -> None:
        self._block, self._clock, self._grid, self._train, self._followers = (
            block,
            clock,
            grid,
            train,
            followers,
        )
        piece = max(pairwise(np.searchsorted(train, grid.bounds)), key=lambda ends: ends[1] - ends[0])
        self.longest = train[slice(*piece)][:_MOST_SEARCHED_ROWS]
        self.found: list[Found] = []

    def adopt(self, period: Period, calendar: Calendar, rivals: float = 1) -> bool:
        """Remove the cycle if the sample has it. It was picked from `rivals` periods."""
        name = period.name + (f" by the clocks of {calendar.zone}" if calendar.zone else "")
        if period.by_the_clock and not calendar.wall and len(self._followers) > 1:
            name += " without clock changes"
        cycle = Cycle(name, period.period, (), *calendar, self._clock.splits if calendar.zone else 1)
        cycle = replace(cycle, harmonics=self._free(cycle, 0, period.harmonics, period.by_the_clock))
        if cycle.harmonics[:1] != (1,):
            return False
        grid = self._grid
        aligned = self._clock.dated or not grid.subject[-1]
        shifts = (
            np.zeros(grid.subject[-1] + 1) if aligned else _shifts(cycle, self._block, grid, self.longest)
        )
        position = grid.position(self._clock, calendar) + shifts[grid.subject]
        chosen = self._followers[calendar] if period.by_the_clock else np.ones_like(self._block.stepwise)

        def shown(harmonics: tuple[int, ...], rivals: float = 1) -> Folding | None:
            folding = Folding(replace(cycle, harmonics=harmonics), position, self._train, period.by_the_clock)
            if folding.repeats < FEWEST_REPEATS or not chosen.any():
                return None
            evidence = folding.fit(self._block, _nothing(folding.cycle, self._block))[1][chosen]
            strength = max(evidence.max(), 3 * np.median(evidence))
            return folding if strength > np.log(1e4 * rivals * len(evidence)) else None

        if not (folding := shown(cycle.harmonics, rivals)):
            return False
        self._remove(folding, shifts, chosen)
        # Sharp edges need more harmonics, or what is left of them would be in step in all columns.
        harmonics, most = cycle.harmonics, period.harmonics
        while (more := self._free(cycle, most, 2 * most, period.by_the_clock)) and shown(more):
            harmonics, most = harmonics + more, 2 * most
        parts = [
            each for each in self.found if each.folding is folding or _is_harmonic(each.folding.cycle, cycle)
        ]
        if harmonics != cycle.harmonics or len(parts) > 1:
            for part in parts:
                part.folding.refit(self._block, part.removed, False)
            self.found = [each for each in self.found if not any(each is part for part in parts)]
            whole = replace(cycle, harmonics=self._free(cycle, 0, most, period.by_the_clock))
            self._remove(Folding(whole, position, self._train, period.by_the_clock), shifts, chosen)
        return True

    def _remove(self, folding: Folding, shifts: np.ndarray, chosen: np.ndarray) -> None:
        self.found.append(Found(folding, shifts, _nothing(folding.cycle, self._block)))
        folding.refit(self._block, self.found[-1].removed, chosen)

    def _free(self, cycle: Cycle, after: int, most: int, by_the_clock: bool) -> tuple[int, ...]:
        """The harmonics that the sampling resolves and that no earlier cycle of the same columns has."""
        earlier = [
            each.folding.cycle
            for each in self.found
            if not (by_the_clock and each.folding.of_one_calendar)
            or each.folding.cycle.calendar == cycle.calendar
        ]
        taken = [harmonic / each.period for each in earlier for harmonic in each.harmonics]
        wanted = np.arange(after + 1, min(most, _MOST_HARMONICS, int(cycle.period * cycle.splits // 2)) + 1)
        return tuple(wanted[~np.isclose(wanted[:, None] / cycle.period, taken, 1e-9, 0).any(axis=1)].tolist())


def _is_harmonic(earlier: Cycle, cycle: Cycle) -> bool:
    """Whether a line that was found in the spectrum is only a harmonic of this cycle."""
    times = cycle.period / earlier.period
    spectral = not earlier.wall and earlier.name.startswith("cycle of") and earlier.period not in _FAMILIAR
    return spectral and 2 <= round(times) <= 16 and abs(times / round(times) - 1) < 1e-3


def _nothing(cycle: Cycle, block: Block) -> np.ndarray:
    return np.zeros((2 * len(cycle.harmonics), block.values.shape[1]), np.float32)


def _shifts(cycle: Cycle, block: Block, grid: Grid, reference: np.ndarray) -> np.ndarray:
    template = Folding(cycle, grid.ticks, reference).fit(block, _nothing(cycle, block))[0]
    values = np.where(block.weights > 0, block.values, np.nan)
    cuts = np.flatnonzero(np.diff(grid.subject)) + 1
    pieces = zip(np.split(grid.ticks, cuts), np.split(values, cuts), strict=True)
    return np.array([cycle.find_shift(ticks, rows, template) for ticks, rows in pieces])


def _locked_periods(block: Block) -> Iterator[float]:
    """Periods of spectral lines that are sharp, strongest first.

    An oscillation that the dynamics produce wanders in phase. Taking a sinusoid out of it leaves a bump
    in the spectrum around the line, where a forced cycle leaves none.
    """
    rows = len(block.values)
    if rows < 2 * _BAND + 2:
        return
    standing = _standing_out(block.values)
    standing[:_FEWEST_PERIODS] = 0
    threshold = np.log(standing.size) + 7
    for _ in range(4):
        line = int(np.square(standing * (standing > threshold)).sum(axis=1).argmax())
        carriers = [
            column for column in np.argsort(-standing[line])[:8] if standing[line, column] > threshold
        ]
        if not carriers:
            return
        standing[max(line - 2, 0) : line + 3] = 0
        values = _bridged(block.values[:, carriers], block.weights[:, carriers], line)
        cycles = _refine(values, line)
        sharpness, bump = _line_shape(values, cycles)
        if sharpness < 20:
            continue
        error = 1.2 / np.sqrt(sharpness)  # three standard errors
        whole, familiar = round(rows / cycles), min(_FAMILIAR, key=lambda period: abs(rows / period - cycles))
        if abs(rows / familiar - cycles) < error + 0.03:
            yield float(familiar)
        elif bump < 4:
            yield float(whole) if abs(rows / whole - cycles) < error else rows / cycles


def _whitened(values: np.ndarray) -> np.ndarray:
    carry = ratio((values[1:] * values[:-1]).sum(axis=0), np.square(values).sum(axis=0))
    return np.vstack([np.zeros_like(values[:1]), values[1:] - carry * values[:-1]])


def _standing_out(values: np.ndarray) -> np.ndarray:
    """[frequency, column]: power over the usual power of its band."""
    tapered = np.ascontiguousarray(_whitened(values).T) * np.hanning(len(values)).astype(np.float32)
    power = np.abs(np.fft.rfft(tapered)) ** 2
    bands = power.shape[1] // _BAND
    usual = np.sort(power[:, : bands * _BAND].reshape(len(power), bands, _BAND))[..., _BAND // 2] / np.log(2)
    floor = 1e-10 * len(values)  # rounding error is periodic too
    return (power / (usual[:, np.minimum(np.arange(power.shape[1]) // _BAND, bands - 1)] + floor)).T


def _sinusoid(values: np.ndarray, cycles: float) -> np.ndarray:
    """The best fit by a line plus a sinusoid with this many cycles in all."""
    time = np.arange(len(values)) / len(values)
    basis = np.stack([np.cos(2 * np.pi * cycles * time), np.sin(2 * np.pi * cycles * time), time**0, time])
    return basis.T @ np.linalg.solve(basis @ basis.T + 1e-6 * np.eye(4), basis @ values)


def _bridged(values: np.ndarray, weights: np.ndarray, line: int) -> np.ndarray:
    """Holes in a cycle would spread it over the spectrum, so fill them from the sinusoid."""
    values = values.astype(np.float64)
    if not weights.all():
        cycles = _refine(values, line)
        for _ in range(10):
            values = np.where(weights > 0, values, _sinusoid(values, cycles))
    return values


def _refine(values: np.ndarray, line: int) -> float:
    cycles = float(line)
    for width in 4.0 ** -np.arange(6):
        tried = np.minimum(cycles + width * np.linspace(-1, 1, 9), len(values) / 2)
        cycles = float(max(tried, key=lambda each: np.square(_sinusoid(values, each)).sum()))
    return cycles


def _line_shape(values: np.ndarray, cycles: float) -> tuple[float, float]:
    """The line's power over that next to it, and the power next to it over that further off."""
    fitted = _sinusoid(values, cycles)
    power = np.abs(np.fft.rfft(values - fitted, axis=0)) ** 2
    distance = np.abs(np.arange(len(power)) - cycles)
    line = (np.abs(np.fft.rfft(fitted, axis=0)[distance < 2]) ** 2).sum(axis=0)
    near = power[(distance > 0.7) & (distance < 3.7)].mean(axis=0) + 1e-12
    below = np.arange(len(power)) < cycles
    sides = [power[(distance > 5) & (distance < 21) & side] for side in (below, ~below)]
    further = np.mean([np.median(side, axis=0) for side in sides if len(side)], axis=0) / np.log(2)
    return float(np.median(line / near)), float(np.median(near / (further + 1e-12)))
