"""All that decides an attribution's result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from scdm_dist.attribution.jobs.settings import AttributionSettings
from scdm_dist.attribution.jobs.windows import Windows
from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.attribution.units import Scaler

SPREAD_VALUES = 1 << 20


@dataclass
class Task:
    model: Callable[..., Any]
    surrogate: Callable[..., Any] | None
    inputs: np.ndarray | Windows
    baselines: np.ndarray | Windows
    """One per input or one for all; for CEG, the set to average over."""
    settings: AttributionSettings
    home: torch.device
    """Where the model lives. A plain function cannot be moved from there."""
    scaler: Scaler | None = None
    """From the units of the inputs and baselines to the surrogate's."""
    history: np.ndarray | None = None
    """[input, time, variable]: the rows before each input. `Windows` know their own."""
    columns: Sequence[str] | None = None
    """Their names, if the inputs were a table. A function may then want one."""
    outputs: list[int] = field(default_factory=list)
    """Positions in the model's flattened output."""

    @property
    def paths_per_input(self) -> int:
        return len(self.baselines) if self.settings.method == "ceg" else 1

    @property
    def sampled(self) -> bool:
        return self.settings.method == "ceg" and self.settings.estimator == "sample"

    @property
    def lag(self) -> int:
        """How far before a window its first steps have parents."""
        return self.surrogate.lag if isinstance(self.surrogate, Surrogate) else 0

    @cached_property
    def spread(self) -> np.ndarray:
        """[variable]: a standard deviation, in the inputs' units."""
        if isinstance(self.surrogate, Surrogate) and self.surrogate.spread is not None:
            return self.surrogate.spread / (1 if self.scaler is None else np.abs(self.scaler.scale))
        some = self.inputs[:: max(1, math.prod(self.inputs.shape) // SPREAD_VALUES)] - self.baselines[:1]
        spread = np.sqrt(np.square(some).reshape(-1, some.shape[-1]).mean(0))
        return np.where(spread > 0, spread, spread.max() or 1)

    @cached_property
    def mean_baseline(self) -> np.ndarray:
        """[1, time, variable]"""
        return self.baselines[:: max(1, math.prod(self.baselines.shape) // SPREAD_VALUES)].mean(
            0, keepdims=True
        )

    def before_inputs(self, index: np.ndarray) -> np.ndarray:
        """[index, lag, variable], with NaN where unknown."""
        rows = self._before(self.inputs, index)
        if self.history is not None:
            known = self.history[index, -self.lag :]
            rows[:, self.lag - known.shape[1] :] = known
        return rows

    def before_baselines(self, index: np.ndarray) -> np.ndarray:
        return self._before(self.baselines, index)

    def _before(self, windows: np.ndarray | Windows, index: np.ndarray) -> np.ndarray:
        if isinstance(windows, Windows):
            return windows.before(index, self.lag)
        return np.full((len(index), self.lag, windows.shape[-1]), np.nan)
