"""Runs in which a series' first or second difference is zero, to within rounding."""

import numpy as np

from scdm_dist.data.treatments.block import ratio
from scdm_dist.data.treatments.cells import inside, runs

HELD, INTERPOLATED = 0, 1
FALSE_RUNS = 0.01
"""Per column, the number of runs that chance may pass off as fills."""
_COARSE = 0.1
"""A gauge that repeats itself this often by chance also has calm stretches, which look like fills."""
_FEWEST_READINGS = 20
_MOST_STATES = 8
_PROBED_ROWS = 2048


class Differences:
    """Of a block [row, column]: the first for kind `HELD`, the second for `INTERPOLATED`."""

    def __init__(
        self, values: np.ndarray, moves: np.ndarray, bounds: np.ndarray, units: np.ndarray, kind: int
    ) -> None:
        self.values, self.moves, self.bounds, self.units, self.kind = values, moves, bounds, units, kind
        self.size, self.tolerance = moves, np.zeros(len(units))
        if kind == INTERPOLATED:
            self.size = np.full_like(moves, np.nan)
            np.subtract(moves[1:], moves[:-1], out=self.size[:-1])
            some = slice(None, None, max(1, len(values) // 128) | 1)
            level, move = (np.fmax.reduce(np.abs(each[some]), initial=0) for each in (values, moves))
            self.tolerance = np.maximum(1.01 * units, np.minimum(2e-5 * level, 0.003 * move))  # or six digits
        self.size = np.abs(self.size, out=None if kind == HELD else self.size)
        self.flat, self.changed = self.size <= self.tolerance, self.size > self.tolerance
        self.changes = self.changed.sum(axis=0, dtype=np.int32)
        self.runs = (self.flat[1:] > self.flat[:-1]).sum(axis=0, dtype=np.int32)
        self.chance = self._chance()

    def _chance(self) -> np.ndarray:
        """[column]: how often a run starts by chance.

        That is how often one starts, unless the same difference over two steps, which has no fills, is
        zero far less often.
        """
        rows = np.arange(2, len(self.values) - 2, max(1, len(self.values) // _PROBED_ROWS) | 1)
        used = np.flatnonzero(self.runs >= 10)
        x = [self.values[rows + step][:, used] for step in ((0, -2), (0, -2, 2))[self.kind]]
        wider = x[0] - x[1] if self.kind == HELD else x[1] + x[2] - 2 * x[0]
        changed = self.changed[rows][:, used]
        met = ratio(1 + ((np.abs(wider) <= self.tolerance[used]) & changed).sum(axis=0), changed.sum(axis=0))
        chance = ratio(self.runs, self.changes)
        chance[used] = np.where(chance[used] < 10 * met, chance[used], met)
        return chance

    def suspects(self) -> np.ndarray:
        """The columns that may have a schedule, or runs that chance would not make."""
        found = (self.runs > 0.9 * self.changes) | (self.changes * self.chance < 0.1 * self.runs)
        alive, length = self.flat, 1
        while (has_run := alive.any(axis=0) & ~found & (self.chance < _COARSE)).any():
            found |= has_run & (self.changes * self.chance**length < FALSE_RUNS)
            alive, length = alive[1:] & alive[:-1], length + 1
        return np.flatnonzero(found & (self.runs > 0))


class Flats:
    """The runs of one column."""

    def __init__(self, block: Differences, column: int) -> None:
        self._series, self._moves, self._size, self.flat, self._changed = (
            each[:, column].copy()
            for each in (block.values, block.moves, block.size, block.flat, block.changed)
        )
        self._kind, self._unit, self._tolerance = block.kind, block.units[column], block.tolerance[column]
        self._firsts = block.bounds[:-1]
        self.changes, self._chance = int(block.changes[column]), block.chance[column]
        self.starts, self.stops = runs(self.flat)
        self.lengths = self.stops - self.starts

    @property
    def lively(self) -> bool:
        """Whether a change is mostly followed by another."""
        return self.changes >= max(_FEWEST_READINGS, 2 * len(self.starts), self.lengths.sum() / 2)

    def schedule(self) -> int:
        """The steps between readings, if the series changes only at such intervals, or 0."""
        if self.changes < _FEWEST_READINGS or len(self.starts) < 0.9 * self.changes:
            return 0
        whole = self._changed[self.starts - 1] & np.append(self._changed, False)[self.stops]
        if not len(spacing := self.lengths[whole] + 1):
            return 0
        every = int(np.bincount(spacing).argmax())
        near = np.abs(spacing - every) <= _jitter(every)
        regular = near.mean() > 0.5 and (near | (spacing % every == 0)).mean() > 0.9
        sizes = self._size[self._changed]
        varied = len(np.unique(np.round(sizes / np.median(sizes), 2))) > _MOST_STATES
        return every if regular and varied and self.changes >= 2 * every else 0

    def between_readings(self, every: int) -> np.ndarray:
        """All flat cells, but for those at which a reading was due and happened to bring no change."""
        cells = inside(self.starts, self.stops)
        since, until = (
            cells + 1 - np.repeat(self.starts, self.lengths),
            np.repeat(self.stops, self.lengths) - cells,
        )
        return cells[(since % every > 0) | (until <= _jitter(every))]

    def chances(self) -> np.ndarray:
        """[run]: the chance of a flat step, from how often runs start and the changes beside this one."""
        beside = np.stack([self._size[self.starts - 1], np.append(self._size, np.nan)[self.stops]])
        with np.errstate(invalid="ignore"):
            local = (2 * self._tolerance + self._unit) / (
                np.nansum(beside, axis=0) / (beside >= 0).sum(axis=0)
            )
        return np.clip(np.nan_to_num(local, nan=1), min(self._chance, 1), 1)

    def too_long_for_chance(self) -> np.ndarray:
        counter = self._kind == HELD and np.count_nonzero(self._moves > 0) > 0.9 * self.changes
        if counter or not (self.lively and len(self.starts)):
            return self.starts[:0]
        chosen = self.off_own_levels(np.arange(len(self.starts)))
        chances = self.chances()[chosen]
        # A run is a fill if chance makes no such run, or few of the many that there are.
        unlikely = (self.changes * chances ** self.lengths[chosen] < FALSE_RUNS) & (chances < _COARSE)
        if np.count_nonzero(common := self.changes * chances < 0.1 * len(chosen)) > len(chosen) / 2:
            unlikely |= common
        chosen = self.without_pauses(self.off_own_levels(chosen[unlikely]))
        return inside(self.starts[chosen], self.stops[chosen])

    def off_own_levels(self, chosen: np.ndarray) -> np.ndarray:
        """Of some runs, those that are not at zero, a limit, or a level or slope that most of them share."""
        if not len(chosen):
            return chosen
        x, starts = self._series, self.starts[chosen]
        if self._kind == HELD:
            level = x[starts]
            sequence = np.searchsorted(self._firsts, starts, "right") - 1
            low, high = (extreme.reduceat(x, self._firsts)[sequence] for extreme in (np.fmin, np.fmax))
            own = (level == 0) | (level == low) | (level == high)
        else:
            slope = (x[self.stops[chosen]] - x[starts - 1]) / (self.lengths[chosen] + 1)
            level = np.round(slope / (self._tolerance or 1))
            own = slope == 0
        _, which, counts = np.unique(level, return_inverse=True, return_counts=True)
        return chosen[~own & (counts[which] < max(3, len(chosen) / 2))]

    def without_pauses(self, chosen: np.ndarray) -> np.ndarray:
        """No runs if the series goes on from where it stopped. One that was held has to catch up.

        With v(k) the mean log size of a move over k steps, the log of the move that ends a run of n repeats
        has mean v(1) after a pause and v(n + 1) after a hold.
        """
        ends = np.append(self._size, np.nan)[self.stops[chosen]]
        ends, spans = np.log(ends[ends > 0]), self.lengths[chosen][ends > 0] + 1
        if self._kind != HELD or not len(ends):
            return chosen
        x = np.where(self.flat, np.nan, self._series)
        steps = 2 ** np.arange(int(np.log2(min(spans.max(), len(x) / 4))) + 2)
        sizes = (np.abs(x[step:] - x[:-step])[:: max(1, len(x) // 2048) | 1] for step in steps)
        usual = np.maximum.accumulate(
            [np.log(each[each > 0]).mean() if (each > 0).any() else -99 for each in sizes]
        )
        held = np.interp(np.log(spans), np.log(steps), usual)
        log_odds = (
            (held - usual[0]) @ (ends - (held + usual[0]) / 2) / 1.5
        )  # about the variance of a log size
        # Where the two look alike, the series is too rough for a pause to be plausible.
        return chosen[:0] if log_odds < min(3 * np.mean(held - usual[0]) - 4, 0) else chosen


def _jitter(every: int) -> int:
    return max(1, every // 10)
