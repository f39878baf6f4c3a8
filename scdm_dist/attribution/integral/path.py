"""The path integral behind CIG and CEG.

With g the model's gradient, v = x - b, J[i, j] = d s_j / d x_i and u = v - J^T v:

    direct           = integral of g * u
    indirect, m hops = integral of [sum_{h=1..m-1} (J^h g) * u + (J^m g) * v]
    total, all hops  = integral of ((I - J)^-1 g) * u

At every point the terms sum to g . v, whatever the surrogate.
"""

from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from scipy.special import roots_legendre
from torch import Tensor

from scdm_dist.attribution.integral.gradients import depends_on, pullback

Hops = int | Literal["all"]


class Paths(NamedTuple):
    """Straight paths and the points taken on them, all in float64."""

    start: Tensor
    """[path, variable] or [path, time, variable]."""
    change: Tensor
    positions: Tensor
    """[path, point], from 0 to 1."""
    weights: Tensor
    """[point]."""

    def points(self, dtype: torch.dtype) -> Tensor:
        """[path * point, ...]."""
        start, change = (ends.flatten(1).to(dtype)[:, None] for ends in (self.start, self.change))
        points = (self.positions.to(dtype)[..., None] * change).add_(start)
        return points.view(-1, *self.start.shape[1:])


class Jacobian(Protocol):
    """J at the points of some paths. Tensors are [time, variable, path, point]."""

    def push(self, change: Tensor) -> Tensor:
        """J^T change, where `change` has a point axis of length 1."""

    def pull(self, credit: Tensor) -> Tensor:
        """J credit."""

    def pull_all(self, credit: Tensor) -> Tensor:
        """(I - J)^-1 credit."""


class Mechanisms(Protocol):
    """A surrogate made ready for inputs of one shape."""

    @property
    def order(self) -> Tensor | None:
        """The order of variables in its Jacobian's tensors, if not that of the inputs."""

    @property
    def point_bytes(self) -> int: ...

    @property
    def best_points(self) -> int | None:
        """The chunk beyond which it gets slower, if there is one."""

    def along(self, paths: Paths, read: Callable[[], Tensor]) -> Jacobian:
        """`read()` is bool, shaped like one input: what the model depends on along these paths.

        `push` need only be right where credit can get to from there.
        """


@cache
def quadrature(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre positions and weights on [0, 1]."""
    positions, weights = roots_legendre(steps)
    return (positions + 1) / 2, weights / 2


def integrate(
    outputs: Callable[[Tensor], Tensor],
    mechanisms: Mechanisms | None,
    paths: Paths,
    hops: Hops,
    dtype: torch.dtype,
) -> Tensor:
    """[direct or indirect, path, output, ...]: the weighted sum over the given points, in float64.

    `outputs` maps points to [point, output]. Without mechanisms this is plain integrated gradients.
    """
    count, variables = len(paths.start), paths.start.shape[-1]
    order = None if mechanisms is None else mechanisms.order

    def by_variable(by_point: Tensor) -> Tensor:
        moved = by_point.reshape(len(by_point), -1).T.contiguous().view(-1, variables, len(by_point))
        return (moved if order is None else moved.index_select(1, order)).unflatten(2, (count, -1))

    with torch.enable_grad():
        points = paths.points(dtype).requires_grad_()
        values = outputs(points)
        columns = values.unbind(1)
    weights = paths.weights.repeat(count)
    change = by_variable(paths.change.to(dtype))
    jacobian = None if mechanisms is None else mechanisms.along(paths, lambda: depends_on(values, points))
    own = change if jacobian is None else change - jacobian.push(change)

    effects = []
    for column in columns:
        credit = by_variable(pullback(column, points, weights, keep=column is not columns[-1]))
        direct = (credit * own).sum(-1)
        if jacobian is None:
            indirect = torch.zeros_like(direct)
        elif hops == "all":
            indirect = ((jacobian.pull_all(credit) - credit).mul_(own)).sum(-1)
        else:
            indirect = _indirect(jacobian, credit, own, change, hops)
        effects.append(torch.stack([direct, indirect]))
    stacked = torch.stack(effects).permute(1, 4, 0, 2, 3).double()
    if order is not None:
        stacked = torch.empty_like(stacked).index_copy_(-1, order, stacked)
    return stacked.reshape(2, count, len(columns), *paths.start.shape[1:])


def _indirect(jacobian: Jacobian, credit: Tensor, own: Tensor, change: Tensor, hops: int) -> Tensor:
    credit = jacobian.pull(credit)
    settled = torch.zeros_like(credit[..., 0])
    for _ in range(hops - 1):
        if not credit.any():
            break
        settled += (credit * own).sum(-1)
        credit = jacobian.pull(credit)
    return settled + credit.sum(-1) * change[..., 0]
