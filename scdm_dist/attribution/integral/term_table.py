"""The factors of a run's equations along paths, and their derivatives."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from scdm_dist.attribution.integral.gradients import pullback
from scdm_dist.model import terms as codes
from scdm_dist.model.structural import StructuralModel


class TermTable:
    """Two tables [series * time, point] over a window, and the `model.window` missing steps before it.

    The series are the constant, every value, every change, and the curves of the variables that have some.
    The derivatives by x(t) come in that order, and then again those by x(t - 1).
    """

    def __init__(self, model: StructuralModel, factors: Tensor, steps: int) -> None:
        self.basis, self.window, self.times = model.basis, model.window, model.window + steps
        self.variables = len(model.fitted)
        self.curved = codes.variable_of(factors[codes.function_of(factors) >= codes.CURVE]).unique()
        self.series = 1 + 2 * self.variables + codes.CURVES * len(self.curved)

    def rows(self, factors: Tensor) -> Tensor:
        """Where each factor stands for the equations of the window's first step."""
        variable, function = codes.variable_of(factors), codes.function_of(factors)
        curve = torch.searchsorted(self.curved, variable) * codes.CURVES + function - codes.CURVE
        series = torch.where(
            function < codes.CURVE, function * self.variables + variable, 2 * self.variables + curve
        )
        return (1 + series) * (variable >= 0) * self.times + self.window - codes.lag_of(factors)

    def derivative_rows(self, factors: Tensor, earlier: Tensor) -> Tensor:
        """Likewise for its derivative by the latest value that it reads, or by the `earlier` one."""
        return self.rows(factors) + earlier * self.series * self.times

    def at(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Values and derivatives, at `z` [variable, step, point] in `Dataset` units."""
        value, slope = (pad(each, (0, 0, self.window, 0)) for each in _elementwise(self.basis.transform, z))
        measured = (torch.arange(self.times, device=z.device) > self.window)[:, None]
        moved = (value - value.roll(1, 1)) * measured
        change = self.basis.ordinary(moved, measured)
        follows = measured & (change == moved)  # not at a counter's reset
        now, before = slope * follows, -slope.roll(1, 1) * follows

        curves, by_value, by_change = self._curves(value[self.curved], change[self.curved])
        slopes, nows, befores = (each[self.curved, None] for each in (slope, now, before))
        one = torch.ones_like(value[:1])
        derivatives = [
            one,
            slope,
            now,
            by_value * slopes + by_change * nows,
            one,
            slope,
            before,
            by_change * befores,
        ]
        return _stacked([one, value, change, curves]), _stacked(derivatives)

    def restoring(
        self, values: Tensor, targets: Tensor, first: Tensor, second: Tensor, weights: Tensor
    ) -> Tensor:
        """[variable, step, point]: the slope of `Basis.restore` at the sum of these terms."""
        first, second = self.rows(first), self.rows(second)
        means = values.new_zeros(self.times - self.window, self.variables, values.shape[1])
        for t, mean in enumerate(means):
            mean.index_add_(0, targets, values[first + t] * values[second + t] * weights[:, None])
        return _elementwise(self.basis.restore, means.transpose(0, 1))[1]

    def _curves(self, value: Tensor, change: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[variable, curve, time, point] each: the curves, and their derivatives by value and by change."""
        if not len(value):
            none = value.new_zeros(0, codes.CURVES, *value.shape[1:])
            return none, none, none
        kind = self.basis.mixing.dtype
        with torch.enable_grad():
            both = torch.stack([value, change]).to(kind).requires_grad_()
            curves = self.basis[self.curved].curves(*both)
            slopes = [pullback(curve, both, curve.new_ones(())) for curve in curves.unbind(1)]
        by_value, by_change = torch.stack(slopes, 2).to(value.dtype)
        return curves.detach().to(value.dtype), by_value, by_change


@torch.enable_grad()
def _elementwise(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """f(x) and f'(x). Normal scores are kept in float32."""
    given = x.float().detach().requires_grad_()
    mapped = function(given)
    return mapped.detach().to(x.dtype), pullback(mapped, given, mapped.new_ones(())).to(x.dtype)


def _stacked(series: list[Tensor]) -> Tensor:
    return torch.cat([each.flatten(0, -2) for each in series])
