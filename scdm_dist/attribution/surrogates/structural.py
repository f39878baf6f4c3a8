"""A run's structural equations as a surrogate: lagged and same-step edges, curves and products."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.attribution.surrogates.predictor import NUDGE, Standardiser
from scdm_dist.attribution.surrogates.storage import write
from scdm_dist.files import local_path
from scdm_dist.model.structural import StructuralModel


class StructuralSurrogate(Surrogate):
    """s_j(t) = the equation of variable j without its noise. What lies before the window is missing to it."""

    order: Tensor
    """[variable of `model`]: its column in the inputs."""

    def __init__(
        self, model: StructuralModel, units: Standardiser, names: Sequence[str], order: np.ndarray
    ) -> None:
        """`names` are in the order of the inputs, and `units` in that of `model`."""
        super().__init__(len(names), names, model.window)
        self.model, self.units = model, units
        self.register_buffer("order", torch.tensor(order))

    @property
    def persistence(self) -> np.ndarray:
        return self.model.basis.persistence[self.order.argsort()].cpu().numpy()

    @property
    def row_bytes(self) -> int:
        return 128 * len(self.model.terms) + 1024 * self.variables

    def forward(self, x: Any) -> Tensor:
        x = self._checked(x, self.order.device)
        expected = self.units.restore(self.model.expected(self.units(x[..., self.order])))
        return expected[..., self.order.argsort()].to(x.dtype)

    def innovations(self, x: Tensor) -> Tensor:
        """In `Dataset` units, or in normal scores."""
        return self.units.through(self.model.innovations, x[..., self.order])[..., self.order.argsort()]

    def in_data_units(self, innovations: Tensor, x: Tensor, b: Tensor) -> Tensor:
        """Back from normal scores by the secant between b and x."""
        basis, stretch = self.model.basis, self.units.scale
        if basis.ranked.any():
            x, b = (self.units(each[..., self.order]).transpose(0, 2).float() for each in (x, b))
            low, high = x.minimum(b) - NUDGE, x.maximum(b) + NUDGE
            scores = basis.transform(high) - basis.transform(low)
            stretch = ((high - low) / scores).where(scores > 0, 1).transpose(0, 2) * stretch
        return innovations * stretch[..., self.order.argsort()]

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, which `load_surrogate` reads."""
        write(self, "structural", {"window": self.lag}, local_path(path))

    @classmethod
    def restored(cls, header: dict[str, Any], tensors: dict[str, Tensor]) -> "StructuralSurrogate":
        arrays = {name.removeprefix("model."): tensor.numpy() for name, tensor in tensors.items()}
        model = StructuralModel(arrays | {"window": np.array(header["window"])})
        units = Standardiser(*(arrays[f"units.{name}"] for name in ("center", "scale", "held")))
        return cls(model, units, header["names"], arrays["order"])
