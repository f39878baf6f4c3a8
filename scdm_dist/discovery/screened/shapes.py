"""The functions of a source's value that an edge can be made of."""

import torch
from torch import Tensor

FEWEST_CURVE_ROWS = 10
SHAPES = 4
"""The value itself, then three bounded curves. With a unit root, the last is the latest change instead."""


def raw_shapes(value: Tensor, change: Tensor, unit_root: Tensor) -> Tensor:
    """[variable, time] -> [variable, 1 + SHAPES, time]: a constant, then the shapes."""
    last = change.where(unit_root[:, None], torch.exp(-2 * value.square()))
    curves = (torch.tanh(value / 1.5).square(), torch.tanh(1.5 * value), last)
    return torch.stack((torch.ones_like(value), value, *curves), dim=1)


def fit_shape_mixing(raw: Tensor, unit_root: Tensor) -> Tensor:
    """[variable, SHAPES, 1 + SHAPES]: turns `raw_shapes` into the value and curves orthonormal to it.

    A curve is dropped if it says nothing new, as for a binary series, or does so on only a few rows.
    """
    precise = raw.double()
    identity = torch.eye(1 + SHAPES, dtype=precise.dtype, device=raw.device)
    gram = precise @ precise.mT / raw.shape[-1] + 1e-5 * identity
    mixing = torch.linalg.solve_triangular(torch.linalg.cholesky(gram), identity, upper=False)[:, 1:]
    squares = (mixing @ precise).square()
    idle = (squares.mean(2) < 0.5) | (squares.sum(2).square() < FEWEST_CURVE_ROWS * squares.square().sum(2))
    idle[:, -1] &= ~unit_root
    mixing[idle] = 0
    mixing[:, 0] = identity[1]
    return mixing.to(raw.dtype)
