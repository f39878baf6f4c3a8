"""What a preset asks of the outer loop."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from scdm_dist.files import Arrays


@dataclass(frozen=True)
class Plan:
    targets: np.ndarray
    """The variables to train. Row i of the gates belongs to `targets[i]`."""
    seed: int
    steps: int
    tasks_per_step: int
    sampler: Literal["uniform", "least_visited"]
    rate: float
    """The server's rate for the shared parameters."""
    gate_rate: float
    weight_decay: float
    clip_norm: float
    validate_every: int
    patience: int | None
    """Validations without a new best that end training."""
    dense_gates: bool = True
    """Whether Adam also moves the gates of targets that a step did not sample."""
    cosine_decay: bool = False
    """Whether both rates fall to zero over `steps`."""
    validation_targets: int | None = None
    """Validate on a fixed sample of at most this many targets. None takes all."""
    episodes_per_step: int = 1
    """Episodes whose gradients a worker averages between one pull and one push."""
    tasks_per_share: int | None = None
    """Cut each step into shares of at most this many tasks, so that its sums round alike on any number of
    workers. None gives each worker one share."""
    momentum: float | None = None
    """In place of Adam, take plain steps, with this Nesterov momentum for the shared parameters. It suits
    episodes whose gradient is the distance that they moved."""


class Trained(NamedTuple):
    """The parameters with the lowest validation loss, and the losses on the way (see `FitResult.history`)."""

    shared: np.ndarray
    gates: np.ndarray
    history: Arrays
