"""A fitted preparation: what was done to the training data, to be done again to new data and undone."""

import hashlib
import json
from collections import Counter
from dataclasses import asdict, dataclass, fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.data.preparation.aligned import Aligned
from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.clock import Clock, choose_clock
from scdm_dist.data.timeline.grid import Grid, make_grid
from scdm_dist.data.treatments.baseline import Baseline, Sitting, Timing, expected, gain_so_far
from scdm_dist.data.treatments.cycles import Cycle
from scdm_dist.data.treatments.outages import find_blank_rows, find_outages
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path, load_arrays, save_arrays

FORMAT = 1
READING = (
    *("time", "subject", "name_column", "value_column", "transpose", "key", "header", "separator"),
    *("decimal", "encoding", "day_first", "timezone", "gaps"),
)
"""The settings that new data is read with."""


@dataclass(frozen=True, eq=False)
class Preparation:
    names: tuple[str, ...]
    summary: list[str]
    digest: str
    """Of the names, the values and their places in time."""
    coordinates: pd.DataFrame | None
    """Indexed by name: latitude and longitude, or x, y and perhaps z."""
    reading: dict[str, Any]
    clock: Clock
    columns: Columns
    baseline: Baseline
    timing: Timing
    subjects: tuple[str, ...] | None
    fingerprints: list[str]
    """Of each training sequence's first rows, to know it again when it has no dates or label."""

    @property
    def step(self) -> pd.Timedelta | None:
        return pd.Timedelta(int(self.clock.step)) if self.clock.dated else None

    @property
    def center(self) -> np.ndarray:
        """[variable]: the mean offset."""
        return self.columns.center

    @property
    def scale(self) -> np.ndarray:
        """[variable]: one unit of the dataset, in the data's units."""
        return self.columns.spread * self.columns.spread_left

    @property
    def constant(self) -> np.ndarray:
        return self.columns.constant

    @property
    def drifting(self) -> np.ndarray:
        """bool [variable]: whether the offset varies, over time or subjects, by over a quarter of `scale`."""
        left = self.columns.spread_left
        return (1 - left**2 > (left / 4) ** 2) | self.columns.explained

    @property
    def twins(self) -> list[list[str]]:
        """Groups of indistinguishable variables, each led by the one that has the edges."""
        return [[self.names[column] for column in group] for group in self.columns.twins()]

    def treatments(self) -> pd.DataFrame:
        """What was done to each variable, where the summary names only the first few."""
        columns = self.columns
        table = {"missing": columns.missing, "outages": columns.outages + columns.filled}
        table |= {"isolated": columns.constant, "trend": self.baseline.trending}
        table |= self.baseline.cycling(self.timing.cycles)
        table["copy of"] = np.where(columns.copied, np.array(self.names, object)[columns.original], None)
        return pd.DataFrame(table, pd.Index(self.names, name="variable"))

    def apply(self, data: Any) -> Aligned:
        """Prepare new data as the training data was. Columns match by name."""
        from scdm_dist.data.read import read  # opening a saved run needs no readers

        series = self._matched(read(data, **self.reading))
        grid, dated = self._grid(series)
        columns = self.columns
        values = grid.place(self._without_outages(series))
        values -= columns.center
        values /= columns.spread

        offset, gain = self._expected(series, grid, dated, values)
        offset += gain * columns.mean_left
        gain *= columns.spread_left
        values -= offset
        values /= gain
        values[:, columns.copied | columns.empty] = 0
        offset *= columns.spread
        offset += columns.center
        sequences = pd.Index(series.subjects or range(len(series.bounds) - 1), name="sequence")
        return Aligned(
            values=values.astype(np.float32),
            bounds=grid.bounds,
            index=grid.index,
            recorded=grid.recorded,
            offset=offset,
            scale=gain * columns.spread,
            names=self.names,
            columns=columns,
            sequences=sequences[grid.subject],
        )

    def _without_outages(self, series: Series) -> np.ndarray:
        """Only a column that had outages in training, or whose peers had, can have one now."""
        columns = self.columns
        raw = np.where(np.isfinite(series.values), series.values, np.float64(np.nan))
        raw[((raw == 0) & columns.zero_is_missing) | (raw == columns.fill)] = np.nan
        if (mixed := (columns.outages > 0) & ~columns.zero_is_missing).any():
            blank_rows = find_blank_rows(series.values, series.names)
            if found := find_outages(raw[:, mixed], series.bounds, blank_rows):
                raw[:, mixed] = np.where(found[0], np.nan, raw[:, mixed])
        return raw

    def _matched(self, series: Series) -> Series:
        if not len(series.values):
            raise InputError("The new data has no rows.")
        if not series.named and len(series.names) == len(self.names):
            return replace(series, names=self.names)
        given = set(series.names)
        needed = ~(self.columns.constant | self.columns.copied)
        if absent := [
            name for name, need in zip(self.names, needed, strict=True) if need and name not in given
        ]:
            raise InputError(f"The new data lacks {listing(absent)}. It has {listing(series.names)}.")
        return replace(series, names=self.names, values=series.select(self.names))

    def _grid(self, series: Series) -> tuple[Grid, bool]:
        """The grid of new data, and whether its dates tie it to the training data."""
        own, clock = choose_clock(series, None), self.clock
        dated = clock.dated and isinstance(series.times, pd.DatetimeIndex)
        if dated and own.dated and own.step > 1.5 * clock.step and len(series.values) > 20:
            raise InputError(
                f"The new data has steps of {own.describe()}, and the model was fitted on steps of "
                f"{clock.describe()}. Give data at that step or a finer one."
            )
        same = dated or (clock.averaged and not (clock.dated or own.dated))
        return make_grid(series, clock if same else own, self.reading["gaps"], []), dated

    def _expected(
        self, series: Series, grid: Grid, dated: bool, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        baseline, shape = self.baseline, values.shape
        varies = len(baseline.level) or self.timing.cycles or baseline.trending.any()
        offset, gain = (
            np.zeros(shape if varies else shape[1]),
            np.ones(shape if len(baseline.gain) else shape[1]),
        )
        if not varies:
            return offset, gain
        clocks = {wall: grid.position(self.clock, wall) for wall in (False, True)} if dated else None
        labelled = {label: number for number, label in enumerate(self.subjects or ())}
        alike = Counter(self.fingerprints)
        printed = {mark: number for number, mark in enumerate(self.fingerprints) if alike[mark] == 1}
        for number, ends in enumerate(pairwise(np.searchsorted(grid.subject, np.arange(len(series.bounds))))):
            rows = slice(*ends)
            subject = printed.get(fingerprint(series.values[slice(*series.bounds[number : number + 2])]))
            positions = None if clocks is None else {wall: clock[rows] for wall, clock in clocks.items()}
            if subject is not None and not self.clock.dated:
                positions = dict.fromkeys((False, True), grid.ticks[rows])
            if subject is None:
                label = series.subjects[number] if series.subjects else None
                subject = 0 if len(self.fingerprints) == 1 else labelled.get(label or "")
            sitting = Sitting(subject, grid.ticks[rows], positions)
            offset[rows], own_gain = expected(values[rows], sitting, baseline, self.timing)
            if len(baseline.gain) and subject is None:
                gain[rows] = gain_so_far((values[rows] - offset[rows]) / self.columns.spread_left)
            elif len(baseline.gain):
                gain[rows] = own_gain
        return offset, gain

    def save(self, folder: Path) -> None:
        arrays = {
            each.name: getattr(part, each.name)
            for part in (self.columns, self.baseline)
            for each in fields(part)
        }
        arrays |= {"shifts": self.timing.shifts, "spans": self.timing.spans}
        record = {
            name: getattr(self, name)
            for name in ("names", "summary", "digest", "reading", "subjects", "fingerprints")
        }
        record |= {
            "format": FORMAT,
            "clock": asdict(self.clock),
            "cycles": [asdict(cycle) for cycle in self.timing.cycles],
        }
        if self.coordinates is not None:
            arrays["coordinates"], record["axes"] = (
                self.coordinates.to_numpy(np.float64),
                list(self.coordinates),
            )
        save_arrays(Path(folder) / "preparation.safetensors", arrays)
        with atomic_path(Path(folder) / "preparation.json") as scratch:
            scratch.write_text(json.dumps(record, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Preparation":
        record = json.loads((Path(folder) / "preparation.json").read_text(encoding="utf-8"))
        if record.get("format") != FORMAT:
            raise InputError(
                f"{folder} was saved by another version of scdm-dist. Use that version, or fit again."
            )
        arrays = load_arrays(Path(folder) / "preparation.safetensors")
        names = pd.Index(record["names"], name="name")
        cycles = tuple(
            Cycle(**cycle | {"harmonics": tuple(cycle["harmonics"])}) for cycle in record["cycles"]
        )
        return cls(
            names=tuple(record["names"]),
            summary=record["summary"],
            digest=record["digest"],
            coordinates=pd.DataFrame(arrays["coordinates"], names, record["axes"])
            if "axes" in record
            else None,
            reading=record["reading"],
            clock=Clock(**record["clock"]),
            columns=Columns(*(arrays[each.name] for each in fields(Columns))),
            baseline=Baseline(*(arrays[each.name] for each in fields(Baseline))),
            timing=Timing(cycles, arrays["shifts"], arrays["spans"]),
            subjects=record["subjects"] and tuple(record["subjects"]),
            fingerprints=record["fingerprints"],
        )


def fingerprint(values: np.ndarray) -> str:
    """Of a sequence's first rows. Many sequences may start with a blank stretch, so that is passed over."""
    openings = (np.nan_to_num(values[start : start + 8]) for start in range(0, len(values), 8))
    opening = next((rows for rows in openings if rows.any()), np.zeros_like(values[:8]))
    return hashlib.sha256(opening.astype(np.float32).tobytes()).hexdigest()[:16]
