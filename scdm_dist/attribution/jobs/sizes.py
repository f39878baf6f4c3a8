"""How much of an attribution is worked on at once, within its memory."""

import math
from typing import NamedTuple

import numpy as np
import torch

from scdm_dist.attribution.integral.path import Mechanisms
from scdm_dist.attribution.jobs.task import Task
from scdm_dist.attribution.models.probed import Probed
from scdm_dist.attribution.surrogates.base import Surrogate

WORKING_COPIES = 12
"""Tensors of one point's size that the integral holds at once."""
MOST_POINTS = 1 << 16
"""In one call of the model. More are no quicker."""
MODEL_POINTS = 512
"""With fewer, a network's matrix products wait for its weights to be read."""


class Sizes(NamedTuple):
    paths: int
    """Those whose ends, and what they inherit, are worked out together."""
    points: int
    """Path points that the model's slopes are taken at together."""
    cached: int
    """Path points that the surrogate works on together."""
    calls: int
    """Points that the model gets together where no gradient is taken. They have half of the memory."""

    @classmethod
    def of(
        cls,
        task: Task,
        model: Probed,
        mechanisms: Mechanisms | None,
        steps: int,
        dtype: torch.dtype,
        by_gradients: bool,
    ) -> "Sizes":
        memory, features, outputs = task.settings.memory, math.prod(task.inputs.shape[1:]), len(task.outputs)
        history = task.lag * task.surrogate.row_bytes if isinstance(task.surrogate, Surrogate) else 0
        if 2 * len(task.baselines) * history <= memory:  # paths share baselines, and for CEG their input
            history //= task.paths_per_input

        point = features * ((WORKING_COPIES + 2 * outputs) * dtype.itemsize + 120 * outputs // steps)
        point += mechanisms.point_bytes if mechanisms else 0
        point += model.point_bytes if by_gradients else point + 128 * features * outputs
        cached = (mechanisms and mechanisms.best_points) or MOST_POINTS
        return cls(
            memory // (2 * history + 256 * features),
            int(np.clip(memory // point, 1, max(cached, MODEL_POINTS) if by_gradients else MOST_POINTS)),
            cached,
            int(np.clip(memory // (2 * (model.point_bytes + 48 * features)), 1, MOST_POINTS)),
        )
