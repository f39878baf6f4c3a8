"""One attribution job, and its work on a block of inputs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scdm_dist.attribution.integral.autograd_jacobian import StepMechanisms, TracedMechanisms
from scdm_dist.attribution.integral.edge_jacobian import EdgeMechanisms
from scdm_dist.attribution.integral.path import Mechanisms, Paths, integrate, quadrature
from scdm_dist.attribution.jobs.settings import AttributionSettings
from scdm_dist.attribution.jobs.windows import Windows
from scdm_dist.attribution.models.probed import Probed, moved_to
from scdm_dist.attribution.surrogates.additive import AdditiveSurrogate
from scdm_dist.attribution.surrogates.predictor import PredictorSurrogate
from scdm_dist.errors import InputError
from scdm_dist.execution.pool import Worker
from scdm_dist.files import Arrays

WORKING_COPIES = 12
"""Tensors of one point's size that the integral holds at once."""
BLOCK_CELLS = 1 << 22
"""Path points times features in a block: enough work to be worth a call to a worker."""


@dataclass
class Job:
    model: Callable[..., Any]
    surrogate: Callable[..., Any] | None
    inputs: np.ndarray | Windows
    baselines: np.ndarray | Windows
    """One per input or one for all; for CEG, the set to average over."""
    settings: AttributionSettings
    home: torch.device
    """Where the model lives. A plain function cannot be moved from there."""
    outputs: list[int] = field(default_factory=list)
    """Positions in the model's flattened output."""
    _built: dict[torch.device, "Explainer"] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_built": {}}

    def with_surrogate(self, surrogate: Callable[..., Any] | None) -> "Job":
        return replace(self, surrogate=surrogate, _built={})

    def on(self, device: torch.device) -> "Explainer":
        if device not in self._built:
            self._built[device] = Explainer(self, device)
        return self._built[device]

    def build(self, worker: Worker) -> "Explainer":
        movable = isinstance(self.model, nn.Module) and isinstance(self.surrogate, nn.Module | None)
        return self.on(worker.device if movable else self.home)

    @property
    def paths_per_input(self) -> int:
        return len(self.baselines) if self.settings.method == "ceg" else 1

    @property
    def sampled(self) -> bool:
        return self.settings.method == "ceg" and self.settings.estimator == "sample"

    def blocks(self) -> list[range]:
        points = self.paths_per_input * (1 if self.sampled else self.settings.steps)
        cells = points * len(self.outputs) * np.prod(self.inputs.shape[1:])
        size = int(np.clip(BLOCK_CELLS // cells, 1, 256))
        return [range(len(self.inputs))[first : first + size] for first in range(0, len(self.inputs), size)]


def explain_block(worker: Worker, block: range) -> Arrays:
    return worker.built("attribution").explain(block)


class Explainer:
    """A job on a device. Making one tries the model and the surrogate, and refuses what cannot work."""

    def __init__(self, job: Job, device: torch.device) -> None:
        self.job, self.device = job, device
        first = job.inputs[:1]
        sample = self._tensor(np.concatenate([first, job.baselines[:1]]))
        dtype = torch.float32 if first.dtype == np.float32 else torch.float64
        self.model = Probed(moved_to(job.model, device), sample, dtype, "model")
        if not self.model.differentiable:
            raise InputError("The model's output has no gradient. It must use torch operations throughout.")
        self.dtype = torch.promote_types(self.model.dtype, torch.float32)
        self.probed = [self.model]
        self.mechanisms = self._mechanisms(moved_to(job.surrogate, device), sample)

        point_bytes = self.model.point_bytes + WORKING_COPIES * first.size * self.dtype.itemsize
        point_bytes += self.mechanisms.point_bytes if self.mechanisms else 0
        self.points = max(1, job.settings.memory // point_bytes)
        if self.mechanisms and self.mechanisms.best_points:
            self.points = min(self.points, self.mechanisms.best_points)

    def explain(self, block: range) -> Arrays:
        """`direct` and `indirect` [input, output, ...]; `prediction` and `reference` [input, output]."""
        job, rows = self.job, slice(block.start, block.stop)
        with self._evaluating():
            inputs = self._tensor(job.inputs[rows])
            effects = inputs.new_zeros(2, len(inputs), len(job.outputs), *inputs.shape[1:])
            for owners, paths in self._chunks(block, inputs):
                part = integrate(self._outputs, self.mechanisms, paths, job.settings.hops, self.dtype)
                effects.index_add_(1, owners, part)
            prediction = self._predict(job.inputs[rows])
            per_input = job.settings.method == "cig" and len(job.baselines) > 1
            reference = self._predict(job.baselines[rows]) if per_input else self._shared_reference
        if not effects.sum().isfinite():
            raise InputError(
                f"The model or the surrogate has a gradient that is not finite on the way from the baseline "
                f"to inputs {block.start} to {block.stop - 1}. Choose a baseline inside its domain."
            )
        direct, indirect = effects.to(self.dtype).cpu().numpy()
        reference = np.broadcast_to(reference, prediction.shape).copy()
        return {"direct": direct, "indirect": indirect, "prediction": prediction, "reference": reference}

    def _chunks(self, block: range, inputs: Tensor) -> Iterator[tuple[Tensor, Paths]]:
        """Pieces of at most `self.points` path points, each with the input that its paths belong to."""
        job, each = self.job, self.job.paths_per_input
        if job.sampled:
            positions, weights = np.concatenate([self._draw(row) for row in block])[:, None], np.ones(1)
        else:
            nodes, weights = quadrature(job.settings.steps)
            positions = np.broadcast_to(nodes, (len(block) * each, len(nodes)))
        stride = max(1, self.points // len(weights))
        for first in range(0, len(positions), stride):
            paths = np.arange(first, min(first + stride, len(positions)))
            baseline = paths if job.settings.method == "ceg" else paths + block.start
            start = self._tensor(job.baselines[baseline % len(job.baselines)])
            owners = torch.from_numpy(paths // each).to(self.device)
            change = inputs[owners] - start
            for point in range(0, len(weights), self.points):
                taken = slice(point, point + self.points)
                at, weight = self._tensor(positions[paths, taken]), self._tensor(weights[taken] / each)
                yield owners, Paths(start, change, at, weight)

    def _draw(self, row: int) -> np.ndarray:
        """One position per baseline, each uniform, together spread evenly over the path."""
        random, count = np.random.default_rng([self.job.settings.seed, row]), len(self.job.baselines)
        return (random.permutation(count) + random.random(count)) / count

    def _outputs(self, points: Tensor) -> Tensor:
        return self.model(points.to(self.model.dtype))[:, self.job.outputs]

    @torch.no_grad()
    def _predict(self, inputs: np.ndarray | Windows) -> np.ndarray:
        pieces = (inputs[first : first + self.points] for first in range(0, len(inputs), self.points))
        return torch.cat([self._outputs(self._tensor(piece)) for piece in pieces]).double().cpu().numpy()

    @cached_property
    def _shared_reference(self) -> np.ndarray:
        return self._predict(self.job.baselines).mean(0)

    def _mechanisms(self, surrogate: Any, sample: Tensor) -> Mechanisms | None:
        steps = sample.shape[1] if sample.ndim == 3 else 1
        if surrogate is None:
            return None
        if isinstance(surrogate, AdditiveSurrogate):
            return EdgeMechanisms(surrogate, steps, self.dtype) if len(surrogate.source) else None
        if isinstance(surrogate, PredictorSurrogate):
            step = Probed(surrogate.step, sample, self.dtype, "surrogate")
            self.probed.append(step)
            return StepMechanisms(surrogate.step, (steps + 1) * step.point_bytes)

        # At points of no special value, an output that equals its input is a root that was copied through.
        jitter = self._tensor(np.random.default_rng(0).uniform(0.01, 0.1, sample.shape))
        sample = sample + jitter * (sample.abs() + 1)
        whole = Probed(surrogate, sample, self.dtype, "surrogate")
        if whole.output.shape[1] != sample[0].numel():
            raise InputError(f"The surrogate must predict every feature: {list(sample.shape[1:])} per input.")
        if not whole.differentiable and not whole.output[0].equal(whole.output[1]):
            raise InputError(
                "The surrogate's output has no gradient. It must use torch operations throughout."
            )
        self.probed.append(whole)
        copied = (whole.output == sample.flatten(1).to(whole.dtype)).all(0)
        return TracedMechanisms(lambda x: whole(x).masked_fill(copied, 0), whole.dtype, 2 * whole.point_bytes)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        with ExitStack() as stack:
            for probed in self.probed:
                stack.enter_context(probed.evaluating())
            yield

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(array, np.float64, order="C")).to(self.device)
