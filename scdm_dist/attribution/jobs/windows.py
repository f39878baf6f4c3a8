"""The windows of a series as inputs and baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scdm_dist.attribution.jobs.settings import AttributionSettings
from scdm_dist.data.dataset import row_positions
from scdm_dist.data.preparation import Aligned
from scdm_dist.errors import InputError


@dataclass(frozen=True)
class Windows:
    """The `length` rows up to each of `ends`, as [window, time, variable], copied only when indexed."""

    values: np.ndarray
    ends: np.ndarray
    length: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.ends), self.length, self.values.shape[1])

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, windows: Any) -> np.ndarray:
        return self.values[self.ends[windows, None] + np.arange(1 - self.length, 1)]


def window_ends(aligned: Aligned, length: int) -> np.ndarray:
    """The recorded rows that end a whole window within their own sequence."""
    ends = np.flatnonzero((row_positions(aligned.bounds) >= length - 1) & aligned.recorded)
    if not len(ends):
        raise InputError(f"No sequence of the data has the {length} rows of one window.")
    return ends


def inputs_and_baselines(
    every: Windows, usual: np.ndarray, settings: AttributionSettings, last: int | None, references: int
) -> tuple[Windows, Windows]:
    """The `last` windows against `usual` [variable] or [row, variable]; for CEG, against drawn windows."""
    values, ends, length = np.where(np.isnan(every.values), usual, every.values), every.ends, every.length
    inputs = Windows(values, ends[-(last or len(ends)) :], length)
    if settings.method == "ceg":
        drawn = np.random.default_rng(settings.seed).choice(ends, min(references, len(ends)), replace=False)
        return inputs, Windows(values, drawn, length)
    if usual.size == values.shape[1]:
        return inputs, Windows(np.tile(usual, (length, 1)), np.array([length - 1]), length)
    return inputs, Windows(usual, inputs.ends, length)
