"""Which cycles the data has: those of the calendar, and strictly periodic lines in its spectrum."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from scdm_dist.data.timeline.clock import DAY, MONTH, Clock
from scdm_dist.data.timeline.grid import Grid
from scdm_dist.data.treatments.block import Block, ratio
from scdm_dist.data.treatments.cycles import FEWEST_REPEATS, Cycle, Folding

# Days, weeks and years in the usual sampling steps. Real cycles of these lengths vary in strength.
_FAMILIAR = (7, 12, 24, 48, 52, 96, 144, 168, 288, 336, 365, 672, 720, 1440, 2016)
_FEWEST_PERIODS = 5
_MOST_FOUND = 4
_MOST_SEARCHED_ROWS = 2**15
_BAND = 32

Shifts = np.ndarray
"""[subject]: added to its positions to put its cycle in phase with the others'."""


def find_cycles(block: Block, clock: Clock, grid: Grid, train: np.ndarray) -> list[tuple[Folding, Shifts]]:
    """The cycles in a detrended sample, which is left without them."""
    found: list[tuple[Folding, Shifts]] = []
    unshifted = np.zeros(grid.subject[-1] + 1)
    elapsed, wall = grid.position(clock), grid.position(clock, wall=True)

    def adopt(options: list[Cycle], shifts: Shifts, rivals: float = 1) -> bool:
        """`rivals` is the number of periods that these were picked from."""
        best, most = None, np.log(1e4 * rivals * block.values.shape[1])
        for cycle in options:
            folding = Folding(cycle, (wall if cycle.wall else elapsed) + shifts[grid.subject], train)
            if folding.repeats >= FEWEST_REPEATS:
                evidence = folding.fit(block, _nothing(cycle, block))[1]
                strength = max(evidence.max(), 3 * np.median(evidence))
                best, most = (folding, strength) if strength > most else (best, most)
        if best:
            best.refit(block, _nothing(best.cycle, block))
            found.append((best, shifts))
        return best is not None

    for name, period, harmonics in _calendar(clock):
        cycle = _cycle(name, period, harmonics, found)
        if cycle.harmonics and np.ptp(elapsed) + 1 >= (FEWEST_REPEATS - 1) * period:
            local = replace(cycle, wall=True)
            adopt([local, cycle] if np.ptp(wall - elapsed) else [local], unshifted)

    piece = max(pairwise(np.searchsorted(train, grid.bounds)), key=lambda ends: ends[1] - ends[0])
    longest = train[slice(*piece)][:_MOST_SEARCHED_ROWS]
    for _ in range(_MOST_FOUND):
        for period in _locked_periods(block.take(longest)):
            cycle = _cycle(f"cycle of {period:.4g} steps", period, 144 if period in _FAMILIAR else 16, found)
            if cycle.harmonics[:1] == (1,):
                aligned = clock.dated or len(unshifted) == 1
                shifts = unshifted if aligned else _shifts(cycle, block, grid, longest)
                if adopt([cycle], shifts, 1 if period in _FAMILIAR else len(longest) / 2):
                    break
        else:
            break
    return found


def _nothing(cycle: Cycle, block: Block) -> np.ndarray:
    return np.zeros((2 * len(cycle.harmonics), block.values.shape[1]), np.float32)


def _calendar(clock: Clock) -> list[tuple[str, float, int]]:
    """Name, period in steps and most harmonics."""
    if not clock.dated:
        return []
    if clock.kind == "weekdays":
        return [("weekly cycle", 5, 2), ("yearly cycle", 12 * MONTH / DAY * 5 / 7, 6)]
    lengths = (("daily", DAY, 144), ("weekly", 7 * DAY, 84), ("yearly", 12 * MONTH, 6))
    return [(f"{name} cycle", length / clock.step, harmonics) for name, length, harmonics in lengths]


def _cycle(name: str, period: float, most: int, found: list[tuple[Folding, Shifts]]) -> Cycle:
    """With the harmonics that the sampling resolves and that no earlier cycle has."""
    taken = [harmonic / folding.cycle.period for folding, _ in found for harmonic in folding.cycle.harmonics]
    wanted = range(1, min(most, int(period // 2)) + 1)
    return Cycle(name, period, tuple(h for h in wanted if not np.isclose(h / period, taken, 1e-9, 0).any()))


def _shifts(cycle: Cycle, block: Block, grid: Grid, reference: np.ndarray) -> Shifts:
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
        whole = round(rows / cycles)
        miss = abs(rows / whole - cycles) - 1.2 / np.sqrt(sharpness)  # three standard errors
        if whole in _FAMILIAR and miss < 0.03:
            yield float(whole)
        elif bump < 4:
            yield float(whole) if miss < 0 else rows / cycles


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
