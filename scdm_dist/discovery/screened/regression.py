"""Batched weighted least squares."""

from typing import NamedTuple

import torch
from torch import Tensor

JITTER = 1e-5
"""Relative ridge. Products are taken in float32, which cannot resolve finer directions."""


class Fit(NamedTuple):
    coefficients: Tensor
    """[target, column]"""
    residual: Tensor
    """[target, row]"""
    weights: Tensor
    """[target, row], zero at rows that are left out."""


def steady(gram: Tensor) -> Tensor:
    """A float64 copy of `gram`, with a ridge that makes it positive definite even with empty columns."""
    gram = gram.to(torch.float64, copy=True)
    gram.diagonal(dim1=-2, dim2=-1).mul_(1 + JITTER).add_(1e-9)
    return gram


def least_squares(columns: Tensor, response: Tensor, weights: Tensor) -> Fit:
    weighted = columns * weights[:, None]
    moments = (response[:, None] @ weighted.mT).double()
    coefficients = torch.linalg.solve(steady(weighted @ columns.mT), moments.mT).to(columns.dtype)
    return Fit(coefficients[..., 0], response - (coefficients.mT @ columns)[:, 0], weights)
