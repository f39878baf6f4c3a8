"""A run's own predictor in the data's units, as a model to explain and as a surrogate."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.model.forecaster import Forecaster
from scdm_dist.model.structural import StructuralModel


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
        z = self.units(x[:, -self.window :]).float()
        z = nn.functional.pad(z, (0, 0, self.window - z.shape[1], 0), value=torch.nan)
        return self.units.restore(self.forecaster(z))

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
