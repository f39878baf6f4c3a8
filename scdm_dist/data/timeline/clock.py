"""The step that time advances by."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.data.series import Series
from scdm_dist.data.wording import count, duration
from scdm_dist.errors import InputError

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
MONTH = 2_629_746 * SECOND


class Calendar(NamedTuple):
    """What a cycle counts: elapsed time, or a wall clock with its changes for the summer."""

    wall: bool = False
    zone: str | None = None
    """Whose wall clock, if not that of the stamps."""


@dataclass(frozen=True)
class Clock:
    kind: Literal["rows", "numbers", "stamps", "days", "weekdays", "months"]
    step: float = 1
    """Nanoseconds where there are dates, else the time column's own unit."""
    zone: str | None = None
    averaged: bool = False
    """Whether the rows of a step are averaged. Otherwise the row nearest to the step stands for it."""

    @property
    def dated(self) -> bool:
        return self.kind not in ("rows", "numbers")

    @property
    def splits(self) -> int:
        """The hours in a step, or 1 for a shorter one."""
        return max(1, round(self.step / HOUR))

    def shift(self, offset: np.ndarray) -> np.ndarray:
        """A zone's offset in nanoseconds, as steps: whole ones, or whole hours of longer ones."""
        return offset * self.splits // self.step / self.splits

    def describe(self, steps: int = 1) -> str:
        if self.kind == "months":
            months = round(self.step / MONTH)
            size, unit = next(
                each for each in ((12, "year"), (3, "quarter"), (1, "month")) if months % each[0] == 0
            )
            return count(steps * months // size, unit)
        if self.kind == "weekdays":
            return count(steps, "weekday")
        return duration(pd.Timedelta(steps * self.step)) if self.dated else f"{steps * self.step:g}"

    def lengths(self, steps: pd.Series) -> pd.Series:
        """The time that each number of steps takes. Months differ in length, so those are given in words."""
        if self.kind == "months":
            return steps.map(lambda number: self.describe(int(number)), na_action="ignore")
        return steps * pd.Timedelta(int(self.step))

    def measure(self, times: pd.Index, wall: bool = False) -> np.ndarray:
        """Times in steps: since 1970 for dates, on the local clock if `wall`."""
        if not self.dated:
            return as_numbers(times) / self.step
        if self.kind == "months":
            return ((times.year - 1970) * 12 + times.month - 1).to_numpy() / round(self.step / MONTH)
        if self.kind == "weekdays":
            days = times.tz_localize(None).to_numpy().astype("datetime64[D]")
            return np.busday_count(np.datetime64(0, "D"), days).astype(np.float64)
        whole, part = np.divmod(
            as_numbers(times.tz_localize(None) if wall or self.kind == "days" else times), int(self.step)
        )
        return whole + part / self.step

    def floor(self, times: pd.Index) -> pd.Index:
        """The start of each time's step."""
        if not self.dated:
            return times // self.step * self.step
        if self.kind == "stamps":
            return times - pd.to_timedelta(as_numbers(times) % int(self.step))
        days = times.tz_localize(None).floor(pd.Timedelta(self.step))
        return days.tz_localize(times.tz, ambiguous=np.ones(len(days), bool), nonexistent="shift_forward")

    def advance(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        """Each time moved on by its number of steps."""
        if not self.dated:
            whole = times.dtype.kind in "iu" and self.step == int(self.step)
            return times + steps * (int(self.step) if whole else self.step)
        if self.kind == "stamps":
            return times + pd.to_timedelta(steps * int(self.step))
        unit = {"months": pd.DateOffset(months=round(self.step / MONTH)), "weekdays": pd.offsets.BDay()}
        offset = unit.get(self.kind, pd.DateOffset(days=round(self.step / DAY)))
        if self.kind == "months" and times.is_month_end.all():
            offset = pd.offsets.MonthEnd(round(self.step / MONTH))
        for number in np.unique(steps[steps > 0]):
            times = times.where(steps != number, times + offset * int(number))
        return times


def as_numbers(times: pd.Index) -> np.ndarray:
    """Nanoseconds for stamps."""
    if not isinstance(times, pd.DatetimeIndex):
        return times.to_numpy(np.float64)
    try:
        return times.as_unit("ns").asi8
    except pd.errors.OutOfBoundsDatetime as error:
        raise InputError(f"Dates must lie between 1678 and 2261 ({error}). Set time=false.") from error


def usual_step(moves: np.ndarray) -> float:
    """The commonest move between neighbouring times, or a round number near them where they jitter."""
    middle = float(np.median(moves))
    distinct, first, counts = np.unique(np.round(moves / middle, 6), return_index=True, return_counts=True)
    best = counts.argmax()
    jitters = np.count_nonzero(np.abs(distinct - distinct[best]) < 0.4 * distinct[best]) > 1
    if counts[best] > (0.6 if jitters else 0.2) * len(moves):
        return float(f"{moves[first[best]]:.12g}")
    step = middle
    for _ in range(3):
        near = moves[np.abs(moves / step - 1) < 0.5]
        step = float(near.mean()) if len(near) else step
    units = [unit for unit in (DAY, HOUR, 60 * SECOND, SECOND) if moves.dtype.kind == "i"]
    rounded = [round(step / unit) * unit for unit in units] + [float(f"{step:.{n}g}") for n in (1, 2, 3)]
    return float(next(each for each in rounded if abs(each / step - 1) < 0.02))


def lattice_phase(position: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each group: where between whole numbers its positions gather, and how tightly (0 to 1)."""
    angle = 2 * np.pi * (position % 1)
    cosine, sine = np.bincount(group, np.cos(angle)), np.bincount(group, np.sin(angle))
    return np.arctan2(sine, cosine) / (2 * np.pi), np.hypot(cosine, sine) / np.maximum(np.bincount(group), 1)


def _moves(series: Series) -> np.ndarray:
    return np.delete(np.diff(as_numbers(series.times)), series.bounds[1:-1] - 1)


def choose_clock(series: Series, resample: str | None) -> Clock:
    times = series.times
    dated = isinstance(times, pd.DatetimeIndex)
    if times is None or not len(moves := _moves(series)):
        if resample and times is None:
            return Clock("numbers", _resampling_step(resample, dated), averaged=True)
        return Clock("rows")
    step = _resampling_step(resample, dated) if resample else usual_step(moves)
    if not isinstance(times, pd.DatetimeIndex):
        return Clock("numbers", step, averaged=bool(resample))
    zone = None if times.tz is None else str(times.tz)
    if not resample and step > 27 * DAY and abs(step / MONTH - round(step / MONTH)) < 0.1:
        return Clock("months", round(step / MONTH) * MONTH, zone)
    if step == DAY and len(times) >= 15 and times.day_of_week.max() < 5:
        return Clock("weekdays", DAY, zone, bool(resample))
    return Clock("stamps" if step % DAY else "days", step, zone, bool(resample))


def _resampling_step(text: str, dated: bool) -> float:
    try:
        step = pd.Timedelta(text if text[0].isdigit() else f"1{text}").value if dated else float(text)
    except ValueError:
        step = 0
    if step <= 0 or (dated and text.isdigit()):
        wanted = "a length of time, such as 15min" if dated else "a plain number, as the data has no dates"
        raise InputError(f"resample is {text}, but must be {wanted}.")
    return step
