"""The calendar that data follows: whose clock changes move its day, and which columns only count time."""

import re
from bisect import bisect
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from scdm_dist.data.timeline.clock import DAY, SECOND, Calendar, Clock, as_numbers
from scdm_dist.data.timeline.grid import Grid
from scdm_dist.data.timeline.stamps import COMMON_ZONES
from scdm_dist.data.treatments.block import Block, Groups, ratio
from scdm_dist.data.treatments.cells import moves_of

_CLEAR_GAIN = 40
"""In long-run variances of the noise: how much squared error another calendar must save."""
_MOST_CALENDARS = 4
_MOST_SEARCHED_COLUMNS = 32
_MOST_SEARCHED_ROWS = 2**17
_MOST_BINS = 96
_CALENDAR_NAME = re.compile(
    r"(year|yr|quarter|qtr|month|week|day|hour|minute)(of(year|month|week|day)|no|num|number)?|weekday|dow|doy"
)


class Calendars:
    """The clocks that the daily rhythms of a sample of columns follow, the commonest first."""

    def __init__(self, sample: Block, clock: Clock, grid: Grid, train: np.ndarray) -> None:
        self.found = [Calendar(wall=True)]
        if clock.kind != "stamps" or clock.step > DAY / 2:
            return
        self._train, self._period = train, DAY / clock.step
        self._bins = min(round(self._period * clock.splits), _MOST_BINS)
        self._days = [self._times_of_day(wall := grid.position(clock, self.found[0]), train)]
        noise = self._noise(sample)
        strength = _explained(sample, self._days[0]) / noise
        strongest = np.argsort(-strength)[:_MOST_SEARCHED_COLUMNS]
        if strength.max() < 2 * _CLEAR_GAIN:
            return
        rows = train
        if len(rows) > _MOST_SEARCHED_ROWS:  # drawn at random, so that no cycle is aliased
            rows = np.sort(np.random.default_rng(0).choice(rows, _MOST_SEARCHED_ROWS, replace=False))
        sample, every = sample.take(rows).columns(strongest), np.arange(len(rows))
        elapsed, seconds = grid.position(clock)[rows], as_numbers(grid.index) // SECOND
        options = [self.found[0], Calendar()]
        scores = [
            _explained(sample, self._times_of_day(position, every)) for position in (wall[rows], elapsed)
        ]
        changes, seconds = _clock_changes(int(seconds.min()), int(seconds.max())), seconds[rows]
        for zone, (instants, offsets) in changes.items():
            shift = clock.shift(np.array(offsets) * SECOND)[np.searchsorted(instants, seconds, "right")]
            options.append(Calendar(True, zone))
            scores.append(_explained(sample, self._times_of_day(elapsed + shift, every)))
        gains = (np.array(scores) - scores[0]) / noise[strongest]
        chosen = [_first_best(gains.sum(axis=1))]
        while (
            len(chosen) < _MOST_CALENDARS and (more := gains - gains[chosen].max(axis=0)).max() > _CLEAR_GAIN
        ):
            chosen.append(_first_best((more * (more > _CLEAR_GAIN)).sum(axis=1)))
        self.found = [options[number] for number in chosen]
        self._days = [self._times_of_day(grid.position(clock, calendar), train) for calendar in self.found]

    def followers(self, block: Block) -> dict[Calendar, np.ndarray]:
        """bool [column] for each calendar. A column follows the first unless another is clearly better."""
        chosen = np.zeros(block.values.shape[1], int)
        if len(self.found) > 1:
            scores = np.array([_explained(block, day) for day in self._days])
            scores[0] += _CLEAR_GAIN / 4 * self._noise(block)
            chosen = scores.argmax(axis=0)
        return {calendar: chosen == number for number, calendar in enumerate(self.found)}

    def _times_of_day(self, position: np.ndarray, rows: np.ndarray) -> Groups:
        bins = (position[rows] % self._period * (self._bins / self._period) + 1e-6).astype(int)
        return Groups(rows, bins % self._bins, self._bins, len(position))

    def _noise(self, block: Block) -> np.ndarray:
        """[column]: the variance around the daily profile, raised for its autocorrelation over some hours."""
        return np.concatenate([self._noise_of_part(part) for _, part in block.parts()])

    def _noise_of_part(self, block: Block) -> np.ndarray:
        day = self._days[0]
        residual = (
            block.values - day.spread(ratio(day.sum(block.values), day.sum(block.weights)))
        ) * block.weights
        residual, known = residual[self._train], block.weights[self._train].sum(axis=0)
        squares = np.square(residual).sum(axis=0)
        carry = np.clip(ratio((residual[1:] * residual[:-1]).sum(axis=0), squares), 0, 0.999)
        return ratio(squares, known) * np.minimum((1 + carry) / (1 - carry), self._period / 8 + 1) + 1e-6


def _first_best(gains: np.ndarray) -> int:
    """Zones that change in the same night are hard to tell apart, so the commonest is named."""
    return int((gains >= gains.max() - _CLEAR_GAIN).argmax())


def _explained(block: Block, day: Groups) -> np.ndarray:
    """[column]: the sum of squares of the means by time of day."""
    return ratio(np.square(day.sum(block.values), dtype=np.float64), day.sum(block.weights)).sum(axis=0)


@cache
def _zones() -> list[ZoneInfo]:
    others = sorted(name for name in available_timezones() - {*COMMON_ZONES} if "/" in name)
    return [ZoneInfo(name) for name in (*COMMON_ZONES, *others)]


def _clock_changes(first: int, last: int) -> dict[str, tuple[list[int], list[float]]]:
    """A zone for each pattern of changes between two Unix times: their times, and the offsets."""
    patterns: dict[tuple[float, ...], tuple[str, tuple[list[int], list[float]]]] = {}
    looks = [*range(first, last, 20 * 86_400), last]
    for zone in _zones():
        offsets = [_offset(zone, instant) for instant in looks]
        turns = [number for number in range(len(looks) - 1) if offsets[number] != offsets[number + 1]]
        instants = [_change(zone, looks[number], looks[number + 1]) for number in turns]
        offsets = [offsets[0], *(offsets[number + 1] for number in turns)]
        if instants:
            patterns.setdefault((*instants, *np.diff(offsets)), (zone.key, (instants, offsets)))
    return dict(patterns.values())


def _offset(zone: ZoneInfo, instant: int) -> float:
    offset = datetime.fromtimestamp(instant, zone).utcoffset()
    return offset.total_seconds() if offset else 0.0


def _change(zone: ZoneInfo, first: int, last: int) -> int:
    before = _offset(zone, first)
    return first + bisect(range(first, last), False, key=lambda instant: _offset(zone, instant) != before)


def may_count_time(opening: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """bool [column], from the first rows: whether it has a calendar's name, or rises in equal steps."""
    with np.errstate(invalid="ignore"):
        moves = np.diff(opening, axis=0)
    rises = np.where(moves > 0, moves, np.nan)
    even = np.fmax.reduce(rises, initial=np.nan) < 1.01 * np.fmin.reduce(rises, initial=np.nan)
    return (even & ((moves < 0).mean(axis=0) < 0.35)) | [_has_calendar_name(name) for name in names]


def counter_period(series: np.ndarray, bounds: np.ndarray, name: str) -> float | None:
    """The period of a column that counts time, such as the month: infinite if it never wraps, else None."""
    moves = moves_of(series, bounds)
    rises, wraps = moves[moves > 0], np.flatnonzero(moves < 0)
    spacing = np.diff(wraps)[np.diff(np.searchsorted(bounds, wraps, "right")) == 0]
    named = _has_calendar_name(name)
    if not len(rises) or len(wraps) > 0.55 * len(rises) + 1:
        return None
    if len(spacing) < 2:
        return np.inf if named and not (series % 1 > 0).any() else None
    period = np.median(spacing)
    laps = np.maximum(np.round(spacing / period), 1)  # a wrap may be missing
    regular = np.abs(spacing - laps * period) <= (0.12 if named else 0.02) * period
    even = np.abs(rises - np.median(rises)) < 0.01 * np.median(rises)
    if period < 3 or regular.mean() < 0.9 or not (named or even.mean() > 0.98):
        return None
    return float(spacing[regular].sum() / laps[regular].sum())


def _has_calendar_name(name: str) -> bool:
    return bool(_CALENDAR_NAME.fullmatch(re.sub(r"[\W_]", "", name.lower())))
