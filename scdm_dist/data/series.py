"""Named time series, as read and before any treatment."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from scdm_dist.data.disk.lazy import LazyArray, Matrix, View, concatenate
from scdm_dist.data.names import spelled_as
from scdm_dist.data.units import conversion
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError


@dataclass(frozen=True, eq=False)
class Series:
    names: tuple[str, ...]
    values: Matrix
    """float [row, variable], NaN where missing. May be the caller's own array, so it is never written to.

    It is lazy only from `read_within`.
    """
    bounds: np.ndarray
    """int64 [sequence + 1]. Sequence s is rows bounds[s]:bounds[s + 1]."""
    times: pd.Index | None = None
    """Stamps or plain numbers, one per row, ascending within each sequence."""
    subjects: tuple[str, ...] | None = None
    """Each sequence's entry in the subject column, where there was one."""
    notes: tuple[str, ...] = ()
    """Sentences for the summary: what reading changed or left out."""
    named: bool = True
    """False when the input had no names, so that its columns match others by position."""
    ignored: tuple[str, ...] = ()
    """The columns and variables that were left out, as asked."""
    levels: pd.DataFrame | None = None
    """Indexed by name: the parts that names were joined from. It may list more than `names`."""
    units: Mapping[str, str] = field(default_factory=dict)
    """By name: the unit of each variable whose cells had one."""

    @classmethod
    def of(cls, values: np.ndarray, names: Iterable[object] | None = None) -> "Series":
        """From an array [time, variable] or [sequence, time, variable]."""
        values = _as_floats(values)
        if values.ndim == 1:
            values = values[:, None]
        if values.ndim not in (2, 3):
            raise InputError(
                f"The array has shape {values.shape}. Give [time, variable] or [sequence, time, variable]."
            )
        sequences, length, variables = values.shape if values.ndim == 3 else (1, *values.shape)
        labels = tuple(f"x{i}" for i in range(variables)) if names is None else tuple(map(str, names))
        if len(labels) != variables:
            raise InputError(f"There are {len(labels)} names for {variables} variables.")
        bounds = np.arange(sequences + 1) * length
        return cls(labels, values.reshape(sequences * length, variables), bounds, named=names is not None)

    def __post_init__(self) -> None:
        require_distinct(self.names)

    def noting(self, *notes: str) -> "Series":
        return replace(self, notes=(*notes, *self.notes))

    def without(self, names: Sequence[str]) -> "Series":
        """Leave out those of `names` that are here."""
        if not (found := [name for name in spelled_as(names, self.names) if name in self.names]):
            return self
        kept = tuple(name for name in self.names if name not in found)
        return replace(self, names=kept, values=self.select(kept), ignored=(*self.ignored, *found))

    def like(self, names: Sequence[str], units: Mapping[str, str]) -> "Series":
        """With the spelling and the units that other data has for the same variables."""
        spelling = dict(zip(self.names, spelled_as(self.names, names), strict=True))
        own = {spelling[name]: unit for name, unit in self.units.items() if name in spelling}
        factors = {name: conversion(own[name], units[name]) for name in own if name in units}
        if clash := [f"{name} ({own[name]}, {units[name]})" for name in factors if factors[name] is None]:
            raise InputError(f"Units differ between tables: {listing(clash)}. Convert one of them.")
        values = self.values
        if factors:
            scale = np.array([factors.get(name, 1) for name in spelling.values()], np.float64)
            values = View(values, factors=scale) if isinstance(values, LazyArray) else values * scale
        levels = None if self.levels is None else self.levels.rename(index=spelling)
        return replace(
            self, names=tuple(spelling.values()), values=values, levels=levels, units=own | {**units}
        )

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(np.asarray(self.values), index=self.times, columns=list(self.names))

    def select(self, names: Sequence[str]) -> Matrix:
        """Values [row, name], all NaN for a name that is not here."""
        if tuple(names) == self.names:
            return self.values
        columns = pd.Index(self.names).get_indexer(spelled_as(names, self.names))
        if isinstance(self.values, LazyArray):
            return View(self.values, columns=columns)
        values = self.values[:, columns]
        values[:, columns < 0] = np.nan
        return values


def require_distinct(names: Iterable[Hashable]) -> None:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"Several columns have the same name: {listing(repeated)}. Rename or remove them.")


def _as_floats(values: np.ndarray) -> np.ndarray:
    try:
        if not np.iscomplexobj(array := np.asarray(values)):
            array = array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
            return np.where(np.ma.getmask(values), np.nan, array) if np.ma.is_masked(values) else array
    except (TypeError, ValueError) as error:
        raise InputError(f"The array must hold numbers only, in rows of one length: {error}") from error
    raise InputError("The values are complex numbers. Give their real and imaginary parts as variables.")


def join(parts: Sequence[Series]) -> Series:
    """Stack sequences, matching columns by name. A variable that a part lacks is missing there."""
    if len(parts) == 1:
        return parts[0]
    if empty := [number for number, part in enumerate(parts, 1) if not len(part.values)]:
        raise InputError(f"Sequence {listing(empty)} has no rows. Leave it out.")
    units = {name: unit for part in reversed(parts) for name, unit in part.units.items()}
    parts = [part.like(parts[0].names, units) for part in parts]
    levels = [part.levels for part in parts if part.levels is not None]
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))
    shared = set(names).intersection(*(part.names for part in parts))
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    if partial := [name for name in names if name not in shared]:
        if 2 * len(shared) < min(len(part.names) for part in parts) or not all(p.named for p in parts):
            raise InputError(
                f"Each file or table is one sequence of the same variables, but not all have "
                f"{listing(partial)}. Give them the same column names, or choose the files by a pattern, "
                "with any covariates in covariate_files."
            )
        notes.append(f"Absent from some sequences, and missing there: {listing(partial)}.")
    lengths = np.concatenate([np.diff(part.bounds) for part in parts])
    subjects = [subject for part in parts for subject in part.subjects or ()]
    return Series(
        names,
        concatenate([part.select(names) for part in parts]),
        np.concatenate([[0], np.cumsum(lengths)]),
        _join_times(parts),
        tuple(subjects) if len(subjects) == len(lengths) else None,
        tuple(notes),
        named=any(part.named for part in parts),
        ignored=tuple(dict.fromkeys(name for part in parts for name in part.ignored)),
        levels=pd.concat(levels).groupby(level=0, sort=False).first() if levels else None,
        units=units,
    )


def _join_times(parts: Sequence[Series]) -> pd.Index | None:
    if all(part.times is None for part in parts):
        return None
    times = [pd.RangeIndex(len(part.values)) if part.times is None else part.times for part in parts]
    if len({isinstance(each, pd.DatetimeIndex) for each in times}) > 1:
        raise InputError("Some sequences have time stamps and some do not. Add them, or set time=false.")
    if zone := next((each.tz for each in times if getattr(each, "tz", None)), None):
        times = [
            each.tz_convert(zone)
            if each.tz
            else each.tz_localize(zone, ambiguous=np.ones(len(each), bool), nonexistent="shift_forward")
            for each in times
        ]
    return times[0].append(times[1:])
