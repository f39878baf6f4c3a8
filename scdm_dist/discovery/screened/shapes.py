"""The functions of a source's value that an edge can be made of."""

import torch
from torch import Tensor

SHAPES = 4
"""The value itself, then three bounded curves."""


def raw_shapes(value: Tensor) -> Tensor:
    """[..., time] -> [..., 1 + SHAPES, time]: a constant, the value and the curves."""
    curves = (torch.tanh(value / 1.5).square(), torch.tanh(1.5 * value), torch.exp(-2 * value.square()))
    return torch.stack((torch.ones_like(value), value, *curves), dim=-2)


def fit_shape_mixing(value: Tensor) -> Tensor:
    """[variable, SHAPES, 1 + SHAPES]: turns `raw_shapes` into the value and curves that are orthonormal to it.

    A curve that says nothing new, as for a binary series, shrinks to zero.
    """
    raw = raw_shapes(value).double()
    identity = torch.eye(1 + SHAPES, dtype=raw.dtype, device=raw.device)
    gram = raw @ raw.mT / raw.shape[-1] + 1e-5 * identity
    mixing = torch.linalg.solve_triangular(torch.linalg.cholesky(gram), identity, upper=False)[:, 1:]
    mixing[:, 0] = identity[1]
    return mixing.to(value.dtype)
