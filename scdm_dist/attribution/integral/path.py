"""The path integral behind CIG and CEG.

With g the model's gradient, v = x - b, J[i, j] = d s_j / d x_i and u = v - J^T v:

    direct           = integral of g * u
    indirect, m hops = integral of [sum_{h=1..m-1} (J^h g) * u + (J^m g) * v]
    total, all hops  = integral of ((I - J)^-1 g) * u

At every point the terms sum to g . v, whatever the surrogate. Near a window's start, u holds a part e that
was inherited from before the window. The same integrals with e in place of u give its credit.
"""

from functools import cache
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from scipy.special import roots_legendre
from torch import Tensor
from torch.nn.functional import one_hot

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
    owners: Tensor
    """[path], ascending: the input that it leads to."""

    def among(self, some: slice) -> "Paths":
        return Paths(
            self.start[some], self.change[some], self.positions[some], self.weights, self.owners[some]
        )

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

    def along(self, paths: Paths, read: Tensor) -> Jacobian:
        """`read` is bool, shaped like one input: what the model depends on along these paths.

        `push` need only be right where credit can get to from there.
        """


@cache
def quadrature(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre positions and weights on [0, 1]."""
    positions, weights = roots_legendre(steps)
    return (positions + 1) / 2, weights / 2


def integrate(
    slopes: Tensor,
    mechanisms: Mechanisms | None,
    paths: Paths,
    hops: Hops,
    dtype: torch.dtype,
    inherited: Tensor | None = None,
) -> Tensor:
    """[kind, owner, output, ...]: the weighted sum over the points of each owner's paths, in float64.

    `slopes` [output, path * point, ...] are g times the points' weights. The kinds are the direct and
    indirect effects, and plain integrated gradients. With `inherited`, e shaped like `paths.change`,
    its parts of the direct and indirect effects follow.
    """
    count, variables = len(paths.start), paths.start.shape[-1]
    order = None if mechanisms is None else mechanisms.order

    def by_variable(by_point: Tensor) -> Tensor:
        moved = (
            by_point.to(dtype).reshape(len(by_point), -1).T.contiguous().view(-1, variables, len(by_point))
        )
        return (moved if order is None else moved.index_select(1, order)).unflatten(2, (count, -1))

    change = by_variable(paths.change)
    earlier = None if inherited is None else by_variable(inherited)[..., 0]
    jacobian = (
        None if mechanisms is None else mechanisms.along(paths, slopes.flatten(0, 1).abs().amax(0) != 0)
    )
    own = change if jacobian is None else change - jacobian.push(change)

    owners = paths.owners - paths.owners[0]
    shared = one_hot(owners).to(dtype) if int(owners[-1]) + 1 < count else None
    effects = []
    for gradient in slopes:
        credit = by_variable(gradient)
        settled, onward = _passed_back(jacobian, credit, hops)
        direct, summed = _summed(credit * own), _summed(credit)
        indirect = torch.zeros_like(direct) if onward is None else _summed(onward) * change[..., 0]
        parts = [summed * change[..., 0]]
        if earlier is not None:
            parts += [
                summed * earlier,
                torch.zeros_like(direct) if settled is None else _summed(settled) * earlier,
            ]
        if settled is not None:
            indirect += _summed(settled.mul_(own))
        effects.append(
            torch.stack([each if shared is None else each @ shared for each in (direct, indirect, *parts)])
        )
    stacked = torch.stack(effects).permute(1, 4, 0, 2, 3).double()
    if order is not None:
        stacked = torch.empty_like(stacked).index_copy_(-1, order, stacked)
    return stacked.reshape(*stacked.shape[:3], *paths.start.shape[1:])


def _summed(by_point: Tensor) -> Tensor:
    return by_point.sum(-1) if by_point.shape[-1] > 1 else by_point[..., 0]


def _passed_back(
    jacobian: Jacobian | None, credit: Tensor, hops: Hops
) -> tuple[Tensor | None, Tensor | None]:
    """J g + ... + J^(m-1) g, which multiplies u, and J^m g, which multiplies v. None stands for 0."""
    if jacobian is None:
        return None, None
    if hops == "all":
        return jacobian.pull_all(credit) - credit, None
    settled, credit = None, jacobian.pull(credit)
    for _ in range(hops - 1):
        if not credit.any():
            break
        settled, credit = credit if settled is None else settled + credit, jacobian.pull(credit)
    return settled, credit
