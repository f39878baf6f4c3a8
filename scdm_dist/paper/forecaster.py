"""The trained network as a differentiable forecast of every target at once."""

import numpy as np
import torch
from torch import Tensor

from scdm_dist.model.forecaster import Forecaster
from scdm_dist.paper.network import Network


class PaperForecaster(Forecaster):
    """The shared initialisation, unadapted, with latent states at zero. Unfitted variables forecast 0."""

    shared: Tensor
    gates: Tensor
    targets: Tensor

    def __init__(self, network: Network, shared: np.ndarray, gates: np.ndarray, targets: np.ndarray) -> None:
        super().__init__()
        self.network, self.window = network, network.lag
        for name, array in ("shared", shared), ("gates", gates[:, : network.inputs]), ("targets", targets):
            self.register_buffer(name, torch.tensor(array))

    def forward(self, windows: Tensor) -> Tensor:
        first, head, *_ = self.network.split(self.shared)
        recent = windows[:, -self.window :].to(first.dtype)
        history = recent.masked_fill(recent.isnan(), 0).permute(2, 0, 1)
        encoded = history.repeat_interleave(self.network.gates_per_edge, dim=0) @ first
        incoming = (self.gates @ encoded.flatten(1)).unflatten(1, encoded.shape[1:])
        second = ((incoming + head.first_bias).relu() @ head.second + head.second_bias).relu()
        forecast = (second @ head.last.T + head.last_bias)[:, :, 0].T
        return forecast.new_zeros(len(windows), self.network.variables).index_copy(1, self.targets, forecast)
