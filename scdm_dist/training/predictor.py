"""What the outer loop needs from a predictor, and what a fitted one offers."""

from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor


class Parameters(NamedTuple):
    """Parameters, or their gradient."""

    shared: Tensor
    """Flat: everything that all targets have in common."""
    gates: Tensor
    """[target, width]: W and whatever else belongs to one target, as one contiguous row."""


class Predictor(Protocol):
    """Each method is a pure function of its arguments, and no target's result depends on the others given.

    `targets` are variable indices, and `parameters.gates` holds their rows in the same order.
    """

    def episode_gradient(
        self, parameters: Parameters, targets: np.ndarray, step: int
    ) -> tuple[Tensor, Parameters]:
        """The query loss and its first-order meta-gradient, both summed over `targets`."""

    def validation_loss(self, parameters: Parameters, targets: np.ndarray) -> Tensor:
        """[target]: error on rows that training does not see."""
