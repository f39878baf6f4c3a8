"""The factors of a run's equations along paths, and their derivatives.

Tables are [series * time, point], and time 0 stands for every missing step before the window.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from scdm_dist.attribution.integral.gradients import pullback
from scdm_dist.model import terms as codes
from scdm_dist.model.basis import Basis


class Rows(NamedTuple):
    """Where some series stand in a table, and the lags at which they are read."""

    first: Tensor
    lag: Tensor

    def at(self, step: int, count: int) -> Tensor:
        """For the equations of this step of the window, and the first `count` series."""
        return self.first[:count] + (step + 1 - self.lag[:count]).clamp_min_(0)


class Derivatives:
    """A factor's derivative is a weighted sum of those of its source's `Basis.raw_functions`.

    The series are the derivatives of the value, of the change by x(t) and by x(t - 1), of the raw curves by
    x(t), and by x(t - 1) of those that read the change. All variables without normal scores or resets share
    one of each of the first three.
    """

    def __init__(self, basis: Basis, factors: Tensor, steps: int) -> None:
        self.basis, self.times = basis, 1 + steps
        variable, function = codes.variable_of(factors), codes.function_of(factors)
        special = basis.ranked | basis.change_floor.isfinite()
        self.special, self.group = special.nonzero()[:, 0], special.cumsum(0) * special
        self.curved = variable[function >= codes.CURVE].unique()
        self.of_change = (basis.change_scale[self.curved] > 0).nonzero()[:, 0]

        curves = basis.mixing[variable, (function - codes.CURVE).clamp_min(0), 1:]
        weights = curves.where((function >= codes.CURVE)[:, None], one_hot(function, codes.FUNCTIONS))
        reads_earlier = one_hot(torch.full_like(function, codes.CHANGE), codes.FUNCTIONS).bool()
        reads_earlier[:, codes.CURVE :] = (basis.change_scale[variable] > 0)[:, None]
        weights = torch.stack((weights, weights * reads_earlier), 1)
        self.factor, self.later, raw = at = weights.nonzero(as_tuple=True)
        """[part] each: the factor that it is of, and 1 if it is by x(t - 1)."""
        self.weights = weights[at]

        groups, variable = 1 + len(self.special), variable[self.factor]
        curve = torch.searchsorted(self.curved, variable)
        curve = curve.where(self.later == 0, len(self.curved) + torch.searchsorted(self.of_change, curve))
        self.series = torch.where(
            raw < codes.CURVE,
            (raw + self.later) * groups + self.group[variable],
            3 * groups + curve * codes.CURVES + raw - codes.CURVE,
        )

    def at(self, z: Tensor) -> tuple[Tensor, Tensor | None]:
        """The table at `z` [variable, step, point]. With normal scores, also their slopes [group, ...]."""
        basis, groups, curved = self.basis, 1 + len(self.special), self.curved
        count = 3 * groups + codes.CURVES * (len(curved) + len(self.of_change))
        table = z.new_empty(count, self.times, z.shape[2])
        table[:, 0] = 0
        slope, now, before = table[: 3 * groups, 1:].unflatten(0, (3, groups))
        slope.fill_(1)
        value, ranked = z, bool(basis.ranked.any())
        if ranked:
            scores, slope[1:] = _elementwise(basis[self.special].transform, z[self.special])
            value = z.index_copy(0, self.special, scores)
        follows = pad(
            value[self.special].diff(dim=1) >= basis.change_floor[self.special, None, None], (0, 0, 1, 0)
        )
        now.copy_(slope)[:, 0] = 0
        before.copy_(-slope.roll(1, 1))[:, 0] = 0
        now[1:] *= follows  # not at a counter's reset
        before[1:] *= follows

        bends = table[3 * groups :, 1:].unflatten(0, (-1, codes.CURVES))
        by_now, by_before, read = bends[: len(curved)], bends[len(curved) :], value[curved]
        walks = basis[curved[self.of_change]]
        scale, group = walks.change_scale[:, None, None], self.group[curved]
        if len(self.of_change):
            read[self.of_change] = (
                _changes(walks, read[self.of_change]) - walks.change_centre[:, None, None]
            ) * scale
        _raw_curve_slopes(read, by_now)
        if len(self.of_change):
            unscaled = by_now[self.of_change] * scale[..., None]
            by_before.copy_(unscaled * before[group[self.of_change], None])
        if ranked:
            by_now *= slope[group, None]
        if len(self.of_change):
            by_now[self.of_change] = unscaled * now[group[self.of_change], None]
        return table.flatten(0, 1), slope if ranked else None


class Values:
    """The series are the constant, and then every function of each variable that `factors` read."""

    def __init__(self, basis: Basis, factors: Tensor, steps: int) -> None:
        variable = codes.variable_of(factors)
        self.variables = variable[variable >= 0].unique()
        self.basis = basis[self.variables]
        series = (
            1 + torch.searchsorted(self.variables, variable) * codes.FUNCTIONS + codes.function_of(factors)
        )
        self.rows = Rows(series * (variable >= 0) * (1 + steps), codes.lag_of(factors))

    def at(self, z: Tensor) -> Tensor:
        value = pad(self.basis.transform(z[self.variables].float()), (0, 0, 1, 0))
        change = _changes(self.basis, value, unknown=2)
        functions = torch.cat((value[:, None], change[:, None], self.basis.curves(value, change)), 1)
        return torch.cat((torch.ones_like(value[0]), functions.flatten(0, 2))).to(z.dtype)


def _changes(basis: Basis, value: Tensor, unknown: int = 1) -> Tensor:
    """Of [variable, time, point], where the changes of the first `unknown` times were not measured."""
    measured = (torch.arange(value.shape[1], device=value.device) >= unknown)[:, None]
    return basis.ordinary(pad(value[:, unknown - 1 :].diff(dim=1), (0, 0, unknown, 0)), measured)


def _raw_curve_slopes(z: Tensor, out: Tensor) -> None:
    """Of tanh²(z / 1.5), tanh(1.5 z) and exp(-2 z²), as [variable, curve, ...]. Autograd is far slower."""
    tanh = torch.tanh_(z / 1.5)
    torch.mul(torch.addcmul(tanh, tanh.square(), tanh, value=-1), 2 / 1.5, out=out[:, 0])
    tanh = torch.tanh_(z * 1.5)
    torch.addcmul(z.new_tensor(1.5), tanh, tanh, value=-1.5, out=out[:, 1])
    bell = z.square().clamp_max_(20).mul_(-2).exp_()
    torch.addcmul(z.new_zeros(()), bell, z, value=-4, out=out[:, 2])


@torch.enable_grad()
def _elementwise(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """f(x) and f'(x), in the model's float32."""
    given = x.float().detach().requires_grad_()
    mapped = function(given)
    return mapped.detach().to(x.dtype), pullback(mapped, given, mapped.new_ones(())).to(x.dtype)
