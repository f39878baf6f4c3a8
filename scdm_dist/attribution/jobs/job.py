"""What to explain, and how it is cut into blocks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from scdm_dist.attribution.jobs.explainer import Explainer
from scdm_dist.attribution.jobs.task import Task
from scdm_dist.attribution.jobs.windows import Windows
from scdm_dist.attribution.models.probed import moved_to
from scdm_dist.data.disk.lazy import Matrix
from scdm_dist.execution.pool import Worker
from scdm_dist.files import Arrays

BLOCK_CELLS = 1 << 22
"""Model calls times features in a block: enough work to be worth a call to a worker."""
SMALL_CELLS = 16 * BLOCK_CELLS
"""One core does this much in about the time that workers take to start."""


@dataclass
class Job(Task):
    _built: dict[torch.device, Explainer] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        """Modules travel on the CPU: a worker may lack the GPU that they live on, or number it otherwise."""
        cpu = torch.device("cpu")
        moved = {name: moved_to(getattr(self, name), cpu) for name in ("model", "surrogate") if self.movable}
        return {**self.__dict__, **moved, "_built": {}}

    @property
    def movable(self) -> bool:
        return isinstance(self.model, nn.Module) and isinstance(self.surrogate, nn.Module | None)

    def with_model(self, model: Callable[..., Any]) -> "Job":
        return self if model is self.model else replace(self, model=model)

    def with_surrogate(self, surrogate: Callable[..., Any] | None) -> "Job":
        return replace(self, surrogate=surrogate)

    def with_rows(self, moved: Callable[[Matrix], Matrix]) -> "Job":
        """With the rows of its windows `moved` elsewhere."""
        inputs, baselines = self.inputs, self.baselines
        if not (isinstance(inputs, Windows) and isinstance(baselines, Windows)):
            return self
        values = moved(inputs.values)
        others = values if baselines.values is inputs.values else moved(baselines.values)
        if values is inputs.values and others is baselines.values:
            return self
        return replace(
            self, inputs=replace(inputs, values=values), baselines=replace(baselines, values=others)
        )

    def on(self, device: torch.device) -> Explainer:
        if device not in self._built:
            self._built[device] = Explainer(self, device)
        return self._built[device]

    def build(self, worker: Worker) -> Explainer:
        return self.on(worker.device if self.movable else self.home)

    @property
    def small(self) -> bool:
        """What a model keeps for its backward pass stands for the work inside it."""
        cells = self._features + self.on(self.home).model.point_bytes // 4
        return len(self.blocks()) == 1 or len(self.inputs) * self._calls * cells <= SMALL_CELLS

    @property
    def _features(self) -> int:
        return math.prod(self.inputs.shape[1:])

    @property
    def _calls(self) -> int:
        """Of the model, for each input, at most."""
        explainer = self.on(self.home)
        each = len(self.outputs) + (0 if explainer.by_gradients else self._features)
        return self.paths_per_input * explainer.steps * each

    def blocks(self) -> list[range]:
        size = int(np.clip(BLOCK_CELLS // (self._calls * self._features), 1, 256))
        return [range(len(self.inputs))[first : first + size] for first in range(0, len(self.inputs), size)]


def explain_block(worker: Worker, block: range) -> Arrays:
    return worker.built("attribution").explain(block)
