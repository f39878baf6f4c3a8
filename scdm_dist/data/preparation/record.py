"""A fitted preparation: what was done to the training data, to be done again to new data and undone."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.data.preparation import storage
from scdm_dist.data.preparation.aligned import Aligned
from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.preparation.new_data import NewData
from scdm_dist.data.timeline.clock import Clock
from scdm_dist.data.treatments.baseline import Baseline, Timing
from scdm_dist.data.treatments.flats import HELD, INTERPOLATED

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
    levels: pd.DataFrame | None = None
    """Indexed by name: the parts that names were joined from, such as a service and a metric."""
    units: dict[str, str] = field(default_factory=dict)
    """By name: the unit of each variable whose cells had one."""
    totals: dict[int, list[int]] = field(default_factory=dict)
    """The parts of each column that is computed from others. It is a target, but no source."""
    known_edges: dict[str, np.ndarray] = field(default_factory=dict)
    """By setting, such as `forbidden`: its edges [edge, 2] as (source, target). Their files may be gone."""
    rows: int | None = None
    """Of the fitted data. Version 0.2 did not keep it."""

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
    def copies(self) -> list[list[str]]:
        """Groups of indistinguishable variables, each led by the one that has the edges."""
        return [[self.names[column] for column in group] for group in self.columns.copies()]

    def treatments(self) -> pd.DataFrame:
        """What was done to each variable, where the summary names only the first few."""
        columns, baseline, names = self.columns, self.baseline, np.array(self.names, object)
        parts = {total: ", ".join(names[some]) for total, some in self.totals.items()}
        table = {
            "unit": [self.units.get(name) for name in self.names],
            "missing": columns.missing,
            "outages": columns.outages + columns.coded,
            "codes": [
                ", ".join(f"{code:.10g}" for code in codes[~np.isnan(codes)]) if used else None
                for codes, used in zip(columns.codes, columns.coded, strict=True)
            ],
            "held": columns.fills[:, HELD],
            "interpolated": columns.fills[:, INTERPOLATED],
            "read every": columns.every.max(axis=1, initial=1),
            "really off": columns.really_off,
            "isolated": columns.constant,
            "calendar": columns.calendar,
            "offset": baseline.levelled,
            "scale": baseline.rescaled,
            "trend": baseline.trending,
            **baseline.cycling(self.timing.cycles),
            "copy of": np.where(columns.copied, names[columns.original], None),
            "computed from": [parts.get(column) for column in range(len(names))],
        }
        return pd.DataFrame(table, pd.Index(self.names, name="variable"))

    def apply(self, data: Any, as_recorded: bool = False) -> Aligned:
        """Prepare new data as the training data was. Columns match by name.

        `as_recorded` keeps zeros, held and interpolated values: in an incident they may be the fault itself.
        """
        from scdm_dist.data.read import read  # opening a saved run needs no readers

        return NewData(self, read(data, **self.reading)).aligned(as_recorded=as_recorded)

    def save(self, folder: Path) -> None:
        storage.write(vars(self), Path(folder))

    @classmethod
    def load(cls, folder: Path) -> "Preparation":
        return cls(**storage.read(Path(folder)))
