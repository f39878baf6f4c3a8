"""The windows of a series as inputs and baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scdm_dist.attribution.units import Scaler
from scdm_dist.data.dataset import row_positions
from scdm_dist.data.preparation import Aligned
from scdm_dist.errors import InputError

ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Windows:
    """The `length` rows up to each of `ends`, as [window, time, variable], copied only when indexed."""

    values: np.ndarray
    ends: np.ndarray
    length: int
    earlier: np.ndarray
    """[window]: how many of the rows before it are its history."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.ends), self.length, self.values.shape[1])

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, windows: Any) -> np.ndarray:
        return self.values[self.ends[windows, None] + np.arange(1 - self.length, 1)]

    def before(self, windows: np.ndarray, steps: int) -> np.ndarray:
        """[window, steps, variable], with NaN before the start of a sequence."""
        back = np.arange(steps, 0, -1)
        rows = self.values[np.maximum(self.ends[windows, None] + 1 - self.length - back, 0)]
        return np.where((back <= self.earlier[windows, None])[..., None], rows, np.nan)


@dataclass(frozen=True)
class Source:
    """Cuts windows of `length` rows from a series. Each set of them holds only the rows that it reads."""

    aligned: Aligned
    values: Callable[[np.ndarray], np.ndarray]
    """Gives some rows in the data's units, with NaN where missing."""
    offset: np.ndarray
    """[variable] or [row, variable]: the usual values."""
    length: int
    scaler: Scaler | None
    history: int = 0
    """How many rows before each window are kept too."""

    @cached_property
    def ends(self) -> np.ndarray:
        """The recorded rows that end a whole window within their own sequence."""
        ends = np.flatnonzero((self._positions >= self.length - 1) & self.aligned.recorded)
        if not len(ends):
            raise InputError(f"No sequence of the data has the {self.length} rows of one window.")
        return ends

    def windows(self, ends: np.ndarray) -> Windows:
        """With the usual value in place of a missing one."""

        def observed(rows: np.ndarray) -> np.ndarray:
            values = self.values(rows)
            return np.where(np.isnan(values), self._usual(rows), values)

        return self._cut(ends, observed)

    def usual(self, ends: np.ndarray) -> Windows:
        """Each variable's usual value at those times: one window for all if it is constant."""
        return self._cut(ends[:1] if self.offset.ndim == 1 else ends, self._usual)

    @cached_property
    def _positions(self) -> np.ndarray:
        return row_positions(self.aligned.bounds)

    def _usual(self, rows: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.offset, self.aligned.values.shape)[rows]

    def _cut(self, ends: np.ndarray, read: Callable[[np.ndarray], np.ndarray]) -> Windows:
        earlier = np.minimum(self._positions[ends] + 1 - self.length, self.history)
        marks = np.zeros(len(self._positions) + 1, np.int64)
        np.add.at(marks, ends + 1 - self.length - earlier, 1)
        np.add.at(marks, ends + 1, -1)
        rows = np.flatnonzero(marks.cumsum())
        values, (center, scale) = np.empty((len(rows), len(self.aligned.names))), self.scaler or (0, 1)
        for first in range(0, len(rows), ROWS_AT_ONCE):
            values[first : first + ROWS_AT_ONCE] = (read(rows[first : first + ROWS_AT_ONCE]) - center) / scale
        return Windows(values, np.searchsorted(rows, ends), self.length, earlier)
