"""The factors of a run's equations along paths, and their derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from scdm_dist.attribution.integral.gradients import pullback
from scdm_dist.model import terms as codes
from scdm_dist.model.structural import StructuralModel


class Rows(NamedTuple):
    """Where some factors stand in a table."""

    first: Tensor
    lag: Tensor

    def at(self, step: int, count: int | None = None) -> Tensor:
        """For the equations of this step of the window, and the first `count` factors."""
        return self.first[:count] + (step + 1 - self.lag[:count]).clamp_min_(0)


class TermTable:
    """Values and derivatives, [series * time, point]. Time 0 stands for every missing step before the window.

    The series are the constant, every value, every change, and the curves of the variables that have some.
    The derivatives are by x(t) for each of these, and then by x(t - 1) for the changes and curves.
    """

    def __init__(self, model: StructuralModel, factors: Tensor, steps: int) -> None:
        self.basis, self.times, self.variables = model.basis, 1 + steps, len(model.fitted)
        self.curved = codes.variable_of(factors[codes.function_of(factors) >= codes.CURVE]).unique()
        self.any_ranked = bool(self.basis.ranked.any())

    def rows(self, factors: Tensor, earlier: Tensor | bool = False) -> Rows:
        """`earlier` marks the derivatives by x(t - 1)."""
        variable, function = codes.variable_of(factors), codes.function_of(factors)
        curve = torch.searchsorted(self.curved, variable) * codes.CURVES + function - codes.CURVE
        straight = function * self.variables + variable
        series = 1 + straight.where(function < codes.CURVE, 2 * self.variables + curve)
        series = series * (variable >= 0) + earlier * (self.variables + codes.CURVES * len(self.curved))
        return Rows(series * self.times, codes.lag_of(factors))

    def at(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Both tables and the slope of `Basis.transform`, at `z` [variable, step, point]."""
        pair = _elementwise(self.basis.transform, z) if self.any_ranked else (z, torch.ones_like(z[..., :1]))
        value, slope = (pad(each, (0, 0, 1, 0)) for each in pair)
        measured = (torch.arange(self.times, device=z.device) > 1)[:, None]
        moved = pad(value[:, 1:].diff(dim=1), (0, 0, 2, 0))
        change = self.basis.ordinary(moved, measured)
        follows = measured & (change == moved)  # not at a counter's reset
        now, before = slope * follows, -slope.roll(1, 1) * follows

        curves, by_value, by_change = self._curves(value[self.curved], change[self.curved])
        slopes, nows, befores = (each[self.curved, None] for each in (slope, now, before))
        one, bent = torch.ones_like(value[:1]), (by_value * slopes).addcmul_(by_change, nows)
        derivatives = [one, slope.expand_as(now), now, bent, before, by_change * befores]
        return _stacked([one, value, change, curves]), _stacked(derivatives), pair[1]

    def _curves(self, value: Tensor, change: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[variable, curve, time, point] each: the curves, and their derivatives by value and by change."""
        if not len(value):
            none = value.new_zeros(0, codes.CURVES, *value.shape[1:])
            return none, none, none
        with torch.enable_grad():
            both = [each.float().requires_grad_() for each in (value, change)]
            curves = self.basis[self.curved].curves(*both)
            slopes = [torch.autograd.grad(curve.sum(), both, retain_graph=True) for curve in curves.unbind(1)]
        by_value, by_change = (torch.stack(each, 1).to(value.dtype) for each in zip(*slopes, strict=True))
        return curves.detach().to(value.dtype), by_value, by_change


def _stacked(pieces: list[Tensor]) -> Tensor:
    return torch.cat([piece.flatten(0, -2) for piece in pieces])


@torch.enable_grad()
def _elementwise(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """f(x) and f'(x), in the model's float32."""
    given = x.float().detach().requires_grad_()
    mapped = function(given)
    return mapped.detach().to(x.dtype), pullback(mapped, given, mapped.new_ones(())).to(x.dtype)
