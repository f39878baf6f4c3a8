"""The work of an attribution on a block of inputs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from scdm_dist.attribution.checks import LARGEST_MISS, misses
from scdm_dist.attribution.integral.history import Start, inherited
from scdm_dist.attribution.integral.path import Paths, integrate, quadrature
from scdm_dist.attribution.integral.slopes import Differences, gradients
from scdm_dist.attribution.jobs.mechanisms import mechanisms_of
from scdm_dist.attribution.jobs.sizes import Sizes
from scdm_dist.attribution.jobs.task import Task
from scdm_dist.attribution.jobs.windows import Windows
from scdm_dist.attribution.models.probed import Probed, moved_to
from scdm_dist.errors import InputError
from scdm_dist.files import Arrays

GRADIENT_STEPS, DIFFERENCE_STEPS = 50, 16
FINER_STEPS = (128, 1024)
"""The rules that tell a coarse quadrature from a hidden gradient."""
LEAST_DISTANCE = 0.25
"""In standard deviations: the shortest step that a slope is taken over."""
DIRECT, PLAIN = 0, 2
"""Among the kinds that `integrate` gives."""
Part = tuple[int, Tensor]
"""The first of some inputs of a block, and a share of their effects."""


class Explainer:
    """A task on a device. Making one tries the model and the surrogate, and refuses what cannot work."""

    def __init__(self, task: Task, device: torch.device) -> None:
        self.task, self.device = task, device
        first = task.inputs[:1]
        sample = self._tensor(np.concatenate([first, task.baselines[:1]]))
        self.scaler = None if task.scaler is None else [self._tensor(each) for each in task.scaler]
        self.scale = None if self.scaler is None else self.scaler[1]
        dtype = torch.float32 if first.dtype == np.float32 else torch.float64
        self.model = Probed(moved_to(task.model, device), sample, dtype, "model", task.columns)
        self.dtype = torch.promote_types(self.model.dtype, torch.float32)
        self.by_gradients = task.settings.gradients and self.model.differentiable
        if task.sampled and not self.by_gradients:
            raise InputError("The sample estimator needs gradients. Use the path estimator.")
        usual_steps = GRADIENT_STEPS if self.by_gradients else DIFFERENCE_STEPS
        self.steps = 1 if task.sampled else task.settings.steps or usual_steps
        self.surrogate = moved_to(task.surrogate, device)
        self.mechanisms, probed = mechanisms_of(self.surrogate, self._in_data_units(sample), self.dtype)
        self.probed = [self.model, *probed]

    def explain(self, block: range) -> Arrays:
        """The arrays of `Effects`."""
        task, rows = self.task, slice(block.start, block.stop)
        with self._evaluating():
            inputs = self._tensor(task.inputs[rows])
            effects = inputs.new_zeros(
                5 if task.lag else 3, len(inputs), len(task.outputs), *inputs.shape[1:]
            )
            for first, part in self._parts(block, inputs):
                effects[:, first : first + part.shape[1]].add_(part, alpha=1 / task.paths_per_input)
            if not effects.sum().isfinite():
                raise InputError(
                    "The model or the surrogate has a slope that is not finite on the way from the baseline "
                    f"to inputs {block.start} to {block.stop - 1}. Choose a baseline inside its domain."
                )
            prediction = self._predict(task.inputs[rows])
            per_input = task.settings.method == "cig" and len(task.baselines) > 1
            reference = self._predict(task.baselines[rows]) if per_input else self._shared_reference
            direct, indirect, plain, *earlier = effects.to(self.dtype).cpu().numpy()
            arrays = {"direct": direct, "indirect": indirect, "prediction": prediction}
            arrays["reference"] = np.broadcast_to(reference, prediction.shape).copy()
            arrays["size"] = _size(plain)
            if earlier:
                arrays["before"] = np.stack([part[:, :, : task.lag] for part in earlier], 1)
            if self.by_gradients:
                self._check_gradients(block, arrays)
        return arrays

    def _parts(self, block: range, inputs: Tensor) -> Iterator[Part]:
        """The integrals over pieces of at most `self.sizes.points` points."""
        task, each = self.task, self.task.paths_per_input
        if task.sampled:
            positions, weights = np.concatenate([self._draw(row) for row in block])[:, None], np.ones(1)
        else:
            middles = (np.arange(self.steps) + 0.5) / self.steps, np.full(self.steps, 1 / self.steps)
            nodes, weights = quadrature(self.steps) if self.by_gradients else middles
            positions = np.broadcast_to(nodes, (len(block) * each, len(nodes)))
        for piece in _pieces(len(positions), self.sizes.paths):
            paths = np.arange(piece.start, piece.stop)
            baseline = (paths if task.settings.method == "ceg" else paths + block.start) % len(task.baselines)
            owners = torch.from_numpy(paths // each).to(self.device)
            start, end = self._tensor(task.baselines[baseline]), inputs[owners]
            earlier = self._inherited(block.start + paths // each, baseline) if task.lag else None
            for some in _pieces(len(paths), self.sizes.points // self.steps):
                for taken in _pieces(self.steps, self.sizes.points):
                    at, weight = self._tensor(positions[paths[some], taken]), self._tensor(weights[taken])
                    part = Paths(start[some], end[some] - start[some], at, weight, owners[some])
                    own = None if earlier is None else earlier[some]
                    yield from self._integrals(part, end[some], taken, own)

    def _integrals(self, paths: Paths, end: Tensor, taken: slice, earlier: Tensor | None) -> Iterator[Part]:
        if self.by_gradients:
            slopes = gradients(self._outputs, paths, self.dtype)
        else:
            least = LEAST_DISTANCE * self._tensor(self.task.spread) if self.mechanisms else None
            stretches = np.arange(self.steps)[taken]
            walked = Differences(
                self._outputs, paths.start, end, stretches, self.steps, least, self.sizes.calls
            )
            slopes = walked.slopes
        if self.scale is not None:
            slopes = slopes / self.scale.to(slopes.dtype)
            paths = paths._replace(start=self._in_data_units(paths.start), change=paths.change * self.scale)
        # The model is quickest on many points at once, and the surrogate on as many as stay in the cache.
        count, hops = len(paths.weights), self.task.settings.hops
        for some in _pieces(len(end), self.sizes.cached // count):
            part, own = paths.among(some), None if earlier is None else earlier[some]
            effects = integrate(
                slopes[:, some.start * count : some.stop * count],
                self.mechanisms,
                part,
                hops,
                self.dtype,
                own,
            )
            if not self.by_gradients:
                for kind in (DIRECT, PLAIN):
                    effects[kind].index_add_(0, part.owners - part.owners[0], walked.remainder[some])
            yield int(part.owners[0]), effects

    def _inherited(self, inputs: np.ndarray, baselines: np.ndarray) -> Tensor:
        """For paths between these `inputs` and `baselines`, shaped like their windows."""
        task = self.task
        (inputs, end_of), (baselines, start_of) = (
            np.unique(each, return_inverse=True) for each in (inputs, baselines)
        )
        ends = self._start(task.inputs[inputs], task.before_inputs(inputs))
        starts = self._start(task.baselines[baselines], task.before_baselines(baselines))
        if task.settings.method == "ceg":
            anchor = self._start(task.mean_baseline, task.mean_baseline[:, :1])
            starts = starts.grown_from(anchor, self.surrogate)
        else:
            anchor = starts = starts.steady()
        picks = (torch.from_numpy(each).to(self.device) for each in (end_of, start_of))
        first = inherited(self.surrogate, ends.grown_from(anchor, self.surrogate), starts, *picks)
        return pad(first, (0, 0, 0, task.inputs.shape[1] - first.shape[1]))

    def _start(self, windows: np.ndarray, history: np.ndarray) -> Start:
        return Start(
            *(self._in_data_units(self._tensor(each)) for each in (windows[:, : self.task.lag], history))
        )

    def _check_gradients(self, block: range, arrays: Arrays) -> None:
        """Refuse the model if its gradient misses F(x) - F(b) however finely it is integrated."""
        task, missed = self.task, misses(arrays, torch.finfo(self.model.dtype).eps)
        row, output = divmod(int(missed.argmax()), missed.shape[1])
        if missed[row, output] <= LARGEST_MISS:
            return
        baseline = 0 if task.settings.method == "ceg" else (block.start + row) % len(task.baselines)
        ends = np.concatenate([task.baselines[[baseline]], task.inputs[[block.start + row]]])
        (start, end), (reference, prediction) = (
            self._tensor(ends)[:, None],
            self._predict(ends)[:, None, None],
        )
        for steps in FINER_STEPS:
            credit = torch.zeros_like(start)
            for at, weights in zip(
                *(self._tensor(each).split(self.sizes.points) for each in quadrature(steps)), strict=True
            ):
                paths = Paths(start, end - start, at[None], weights, torch.arange(1))
                (slopes,) = gradients(lambda x: self._outputs(x)[:, [output]], paths, self.dtype)
                credit += slopes.sum(0) * paths.change
            direct = credit[None].cpu().numpy()
            found = {"direct": direct, "indirect": 0 * direct, "size": _size(direct)}
            found |= {"prediction": prediction[..., output], "reference": reference[..., output]}
            if misses(found, torch.finfo(self.model.dtype).eps).max() <= LARGEST_MISS / 2:
                return
        raise InputError(
            f"The model's gradient accounts for a change of {credit.sum():.3g} from the baseline to input "
            f"{block.start + row}, where its output changes by {(prediction - reference)[0, 0, output]:.3g}. "
            "It hides part of its gradient, as a detached normalisation, an embedding or a threshold does. "
            "Pass gradients=False (--no-gradients) to explain it from its outputs alone."
        )

    def _draw(self, row: int) -> np.ndarray:
        """One position per baseline, each uniform, together spread evenly over the path."""
        random, count = np.random.default_rng([self.task.settings.seed, row]), len(self.task.baselines)
        return (random.permutation(count) + random.random(count)) / count

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self.task, self.model, self.mechanisms, self.steps, self.dtype, self.by_gradients)

    def _outputs(self, points: Tensor) -> Tensor:
        return self.model(points.to(self.model.dtype))[:, self.task.outputs]

    @torch.no_grad()
    def _predict(self, inputs: np.ndarray | Windows) -> np.ndarray:
        pieces = (
            inputs[first : first + self.sizes.calls] for first in range(0, len(inputs), self.sizes.calls)
        )
        return torch.cat([self._outputs(self._tensor(piece)) for piece in pieces]).double().cpu().numpy()

    @cached_property
    def _shared_reference(self) -> np.ndarray:
        return self._predict(self.task.baselines).mean(0)

    def _in_data_units(self, inputs: Tensor) -> Tensor:
        return inputs if self.scaler is None else torch.addcmul(self.scaler[0], inputs, self.scaler[1])

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        with ExitStack() as stack:
            for probed in self.probed:
                stack.enter_context(probed.evaluating())
            yield

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(array, np.float64, order="C")).to(self.device)


def _size(effects: np.ndarray) -> np.ndarray:
    return np.linalg.norm(effects.reshape(*effects.shape[:2], -1), axis=2)


def _pieces(count: int, most: int) -> list[slice]:
    """As few as hold `most` each, and of about one size."""
    number = -(-count // max(most, 1))
    return [slice(count * at // number, count * (at + 1) // number) for at in range(number)]
