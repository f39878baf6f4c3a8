"""A run's own predictor in the data's units, as a model to explain and as a surrogate."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.model.forecaster import Forecaster
from scdm_dist.model.structural import StructuralModel

NUDGE = 1e-3
"""Small enough to follow a slope, and large enough for float32."""


class Standardiser(nn.Module):
    """From the data's units, without cycles and trends, to `Dataset` units."""

    center: Tensor
    scale: Tensor
    held: Tensor

    def __init__(self, center: np.ndarray, scale: np.ndarray, held: np.ndarray | None = None) -> None:
        """Variables in `held` count as being at their usual value, but keep their slopes."""
        super().__init__()
        self.register_buffer("center", torch.tensor(center, dtype=torch.float64))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))
        self.register_buffer("held", torch.tensor(np.zeros(len(scale), bool) if held is None else held))

    def forward(self, x: Tensor) -> Tensor:
        z = (x - self.center) / self.scale
        return z - z.detach().nan_to_num() * self.held

    def through(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """function(z), plus what the held variables add to it along their slopes."""
        usual = function(self(x))
        if not self.held.any():
            return usual
        nudge = NUDGE * self.held * (x - self.center) / self.scale
        return usual + (function(self(x) + nudge) - usual) / NUDGE

    def restore(self, z: Tensor) -> Tensor:
        return z * self.scale + self.center


class ScaledForecaster(nn.Module):
    """[batch, time, variable] -> the next step, both in the data's units without cycles and trends."""

    input_dtype = torch.float64
    """Centring must come before the cast to the forecaster's float32."""

    def __init__(
        self, forecaster: Forecaster, center: np.ndarray, scale: np.ndarray, held: np.ndarray | None = None
    ) -> None:
        super().__init__()
        self.forecaster, self.window = forecaster, forecaster.window
        self.units = Standardiser(center, scale, held)

    def forward(self, x: Tensor) -> Tensor:
        return self.units.restore(self.standardised(self.units(x[:, -self.window :])))

    def standardised(self, z: Tensor) -> Tensor:
        z = z[:, -self.window :].float()
        return self.forecaster(nn.functional.pad(z, (0, 0, self.window - z.shape[1], 0), value=torch.nan))

    def narrowed(self, targets: Tensor) -> tuple["ScaledForecaster", Tensor] | None:
        """The same over only the variables that `targets` read, and those variables."""
        if not isinstance(self.forecaster, StructuralModel):
            return None
        forecaster, kept = self.forecaster.subset(self.forecaster.ancestors(targets))
        units = (buffer[kept].cpu().numpy() for buffer in self.units.buffers())
        return ScaledForecaster(forecaster, *units).to(targets.device), kept


class PredictorSurrogate(Surrogate):
    """Each step of a window forecast from the steps before it, for a run whose predictor holds a network."""

    def __init__(self, step: ScaledForecaster, names: Sequence[str]) -> None:
        super().__init__(len(names), names, step.window)
        self.step = step

    @property
    def persistence(self) -> np.ndarray:
        return np.sqrt(np.nan_to_num(self.held_out_r2).clip(0))

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([self.step(x[:, :t]) for t in range(x.shape[1])], 1).to(x.dtype)

    def innovations(self, x: Tensor) -> Tensor:
        def forecasts(z: Tensor) -> Tensor:
            return torch.stack([self.step.standardised(z[:, :t]) for t in range(z.shape[1])], 1)

        return x - self.step.units.restore(self.step.units.through(forecasts, x))


def narrowed(model: Any, targets: Sequence[int]) -> Any:
    """For a run's own equations, a module that works out only `targets`. Any other model stays as it is."""
    part: tuple[Any, Tensor] | None = None
    if isinstance(model, ScaledForecaster):
        part = model.narrowed(torch.tensor(targets, device=model.units.scale.device))
    elif isinstance(model, StructuralModel):
        part = model.subset(model.ancestors(model.targets.new_tensor(targets)))
    return _Narrowed(*part) if part else model


class _Narrowed(nn.Module):
    """The outputs that `part` does not work out are 0."""

    kept: Tensor

    def __init__(self, part: ScaledForecaster | StructuralModel, kept: Tensor) -> None:
        super().__init__()
        self.part, self.input_dtype = part, getattr(part, "input_dtype", torch.float32)
        self.register_buffer("kept", kept)

    def forward(self, x: Tensor) -> Tensor:
        recent = x[:, -self.part.window :].index_select(2, self.kept)
        return torch.zeros_like(x[:, -1]).index_copy(1, self.kept, self.part(recent))
