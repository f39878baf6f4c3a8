"""Products with the Jacobian of any differentiable surrogate, by autograd."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.attribution.integral.gradients import depends_on, pullback
from scdm_dist.attribution.integral.path import Jacobian, Paths
from scdm_dist.attribution.surrogates.predictor import ScaledForecaster
from scdm_dist.errors import InputError

Function = Callable[[Tensor], Tensor]
MOST_FEEDBACK_HOPS = 2000


@dataclass(frozen=True)
class TracedMechanisms:
    """`function` predicts the whole input."""

    function: Function
    dtype: torch.dtype
    point_bytes: int
    order: None = None
    best_points: None = None

    def along(self, paths: Paths, read: Tensor) -> Jacobian:
        return _WholeJacobian(self.function, paths.points(self.dtype), len(paths.start))


class _Part(NamedTuple):
    """Forecasts of some `targets` from the variables that they read."""

    forecast: Function
    sources: Tensor | slice
    targets: Tensor | slice


class StepMechanisms:
    """`forecaster` predicts one step from the steps before it."""

    order = best_points = None

    def __init__(self, forecaster: ScaledForecaster, point_bytes: int) -> None:
        self.forecaster, self.point_bytes = forecaster, point_bytes
        self._parts: dict[int, tuple[Tensor, _Part]] = {}

    def along(self, paths: Paths, read: Tensor) -> Jacobian:
        points = paths.points(self.forecaster.input_dtype)
        return _StepJacobian(self._part, self.forecaster.window, points, len(paths.start), read)

    def _part(self, step: int, needed: Tensor) -> _Part:
        """Most chunks need the same variables as the one before."""
        if step not in self._parts or not self._parts[step][0].equal(needed):
            self._parts[step] = needed.clone(), self._narrowed(needed.nonzero()[:, 0], len(needed))
        return self._parts[step][1]

    def _narrowed(self, targets: Tensor, variables: int) -> _Part:
        if 2 * len(targets) > variables or not (narrow := self.forecaster.narrowed(targets)):
            return _Part(self.forecaster, slice(None), slice(None))
        forecast, sources = narrow
        places = torch.searchsorted(sources, targets)
        return _Part(lambda windows: forecast(windows)[:, places], sources, targets)


class _Trace:
    """One call of a function, kept for products with its Jacobian on either side."""

    def __init__(self, function: Function, at: Tensor) -> None:
        self.input = at.detach().requires_grad_()
        with torch.enable_grad():
            self.output = function(self.input)

    def pull(self, credit: Tensor) -> Tensor:
        return pullback(self.output, self.input, credit.reshape(self.output.shape))

    def push(self, change: Tensor) -> Tensor:
        """The pull is linear in its argument, so its own pull is the push. Forward mode covers fewer ops."""
        credit = torch.zeros_like(self.output, requires_grad=True)
        pulled = pullback(self.output, self.input, credit, trace=True)
        return pullback(pulled, credit, change.reshape(pulled.shape))


class _Layout:
    """Between the integral's [time, variable, path, point] and a module's [path * point, time, variable]."""

    def __init__(self, points: Tensor, paths: int) -> None:
        self.shape = (paths, len(points) // paths, points[0].numel() // points.shape[-1], points.shape[-1])

    def by_point(self, tensor: Tensor) -> Tensor:
        return tensor.permute(2, 3, 0, 1).expand(self.shape).flatten(0, 1)

    def by_variable(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(self.shape).permute(2, 3, 0, 1)


class _WholeJacobian(_Layout):
    def __init__(self, function: Function, points: Tensor, paths: int) -> None:
        super().__init__(points, paths)
        self.trace = _Trace(function, points)

    def push(self, change: Tensor) -> Tensor:
        return self.by_variable(self.trace.push(self.by_point(change))).to(change.dtype)

    def pull(self, credit: Tensor) -> Tensor:
        return self.by_variable(self.trace.pull(self.by_point(credit)))

    def pull_all(self, credit: Tensor) -> Tensor:
        """The sum of J^h credit. On a DAG it ends at the graph's depth; with feedback it must die out."""
        nodes = credit.shape[0] * credit.shape[1]
        total = credit.clone()
        for hop in range(nodes + MOST_FEEDBACK_HOPS):
            credit = self.pull(credit)
            if not credit.isfinite().all():
                break
            before, total = total, total + credit
            if not credit.any() or (hop >= nodes and total.equal(before)):
                return total
        raise InputError(
            "Credit passed back through the surrogate does not die out: it has a cycle, or a derivative "
            "that is not finite. Let features depend only on parents in a DAG, or give `hops` a number."
        )


class _StepJacobian(_Layout):
    """A one-step forecaster unrolled over the window. What lies before the window is missing to it.

    Each step forecasts only the variables that credit can get to, which for one output are few.
    """

    def __init__(
        self, part: Callable[[int, Tensor], _Part], window: int, points: Tensor, paths: int, read: Tensor
    ) -> None:
        super().__init__(points, paths)
        self.window = window
        padded, needed = self._padded(points, torch.nan), self._padded(read, False)
        self.steps: list[tuple[int, _Part, _Trace]] = []
        """Latest first."""
        for t in reversed(range(1, len(read))):
            if needed[t + window].any():
                step = part(t, needed[t + window])
                trace = _Trace(step.forecast, padded[:, t : t + window, step.sources])
                whole = isinstance(step.sources, slice)
                needed[t : t + window, step.sources] |= whole or depends_on(trace.output, trace.input)
                self.steps.append((t, step, trace))

    def push(self, change: Tensor) -> Tensor:
        padded = self._padded(self.by_point(change), 0)
        inherited = torch.zeros_like(padded[:, self.window :])
        for t, step, trace in self.steps:
            inherited[:, t, step.targets] = trace.push(padded[:, t : t + self.window, step.sources]).to(
                padded
            )
        return self.by_variable(inherited)

    def pull(self, credit: Tensor) -> Tensor:
        padded = self._padded(self.by_point(credit), 0)
        return self._sweep(padded, into=torch.zeros_like(padded))

    def pull_all(self, credit: Tensor) -> Tensor:
        padded = self._padded(self.by_point(credit), 0)
        return self._sweep(padded, into=padded)

    def _sweep(self, credit: Tensor, into: Tensor) -> Tensor:
        for t, step, trace in self.steps:
            into[:, t : t + self.window, step.sources] += trace.pull(credit[:, t + self.window, step.targets])
        return self.by_variable(into[:, self.window :])

    def _padded(self, steps: Tensor, value: float) -> Tensor:
        return torch.nn.functional.pad(steps, (0, 0, self.window, 0), value=value)
