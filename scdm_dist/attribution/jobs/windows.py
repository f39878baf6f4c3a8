"""The windows of a series as inputs and baselines."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scdm_dist.attribution.units import Scaler
from scdm_dist.data.dataset import row_positions
from scdm_dist.data.disk.lazy import Matrix, pieces
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.preparation.new_data import NewData
from scdm_dist.errors import InputError


@dataclass(frozen=True)
class Windows:
    """The `length` rows up to each of `ends`, as [window, time, variable], read only when indexed."""

    values: Matrix
    ends: np.ndarray
    length: int
    earlier: np.ndarray
    """[window]: how many of the rows before it are its history."""

    @classmethod
    def constant(cls, row: np.ndarray, length: int) -> "Windows":
        return cls(np.tile(row, (length, 1)), np.array([length - 1]), length, np.zeros(1, int))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.ends), self.length, self.values.shape[1])

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, windows: Any) -> np.ndarray:
        return self._rows(self.ends[windows, None] + np.arange(1 - self.length, 1))

    def before(self, windows: np.ndarray, steps: int) -> np.ndarray:
        """[window, steps, variable], with NaN before the start of a sequence."""
        back = np.arange(steps, 0, -1)
        rows = self._rows(np.maximum(self.ends[windows, None] + 1 - self.length - back, 0))
        return np.where((back <= self.earlier[windows, None])[..., None], rows, np.nan)

    def _rows(self, index: np.ndarray) -> np.ndarray:
        return self.values[index.ravel()].reshape(*index.shape, -1)


@dataclass(frozen=True)
class WindowCutter:
    """Keeps only the rows that the windows read, and prepares them a few columns at a time."""

    data: NewData
    preparation: Preparation
    length: int
    deseasonalised: bool
    """Whether the model sees the data without cycles and trends, or else as it was recorded."""
    scaler: Scaler | None

    @cached_property
    def ends(self) -> np.ndarray:
        """The recorded rows that end a whole window within their own sequence."""
        ends = np.flatnonzero((self._positions >= self.length - 1) & self.data.grid.recorded)
        if not len(ends):
            raise InputError(f"No sequence of the data has the {self.length} rows of one window.")
        return ends

    def typical(self, deviation: float) -> Windows:
        """One window, with every variable this many standard deviations from its mean."""
        row = self.preparation.center + deviation * self.preparation.scale
        return Windows.constant(self._scaled(row), self.length)

    def cut(
        self, ends: np.ndarray, references: np.ndarray | None, history: int, scratch: Scratch
    ) -> tuple[Windows, Windows]:
        """The windows up to `ends`, and their baselines: those up to `references`, or else the usual values.

        A usual value also stands in for a missing one. Each window keeps `history` rows before it.
        """
        rows = self._rows_read(ends if references is None else np.concatenate([ends, references]), history)
        center, scale = self.preparation.center, self.preparation.scale
        values = scratch.empty(len(rows), len(center), np.float64)
        constant = self.deseasonalised or references is not None
        usual, varies = None if constant else scratch.empty(len(rows), len(center), np.float64), False
        for columns in pieces(len(center), len(self._positions)):
            part = self.data.aligned(columns)
            if self.deseasonalised:
                seen, offset = part.values[rows] * scale[columns] + center[columns], center[columns]
            else:
                seen, offset = part.raw()[rows], part.offset if part.offset.ndim == 1 else part.offset[rows]
            values[:, columns] = self._scaled(np.where(np.isnan(seen), offset, seen), columns)
            if usual is not None:
                usual[:, columns], varies = self._scaled(offset, columns), varies or offset.ndim == 2

        def windows(matrix: Matrix, last: np.ndarray) -> Windows:
            return Windows(matrix, np.searchsorted(rows, last), self.length, self._earlier(last, history))

        if references is not None:
            return windows(values, ends), windows(values, references)
        return windows(values, ends), windows(usual, ends) if usual is not None and varies else self.typical(
            0
        )

    @cached_property
    def _positions(self) -> np.ndarray:
        return row_positions(self.data.grid.bounds)

    def _scaled(self, values: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        if self.scaler is None:
            return values
        return (values - self.scaler.center[columns]) / self.scaler.scale[columns]

    def _earlier(self, ends: np.ndarray, history: int) -> np.ndarray:
        return np.minimum(self._positions[ends] + 1 - self.length, history)

    def _rows_read(self, ends: np.ndarray, history: int) -> np.ndarray:
        marks = np.zeros(len(self._positions) + 1, np.int64)
        np.add.at(marks, ends + 1 - self.length - self._earlier(ends, history), 1)
        np.add.at(marks, ends + 1, -1)
        return np.flatnonzero(marks.cumsum())
