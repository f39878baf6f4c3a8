"""Batched weighted least squares."""

from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.tensors import cross_products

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


def slopes(gram: Tensor) -> Tensor:
    """[target, column]: of the last column on the others, from the products of all."""
    return torch.linalg.solve(steady(gram[:, :-1, :-1]), gram[:, :-1, -1].double()).to(gram.dtype)


def unexplained(columns: Tensor, coefficients: Tensor) -> Tensor:
    """[target, row]: the last of `columns` less its fit by the others."""
    return (torch.nn.functional.pad(-coefficients, (0, 1), value=1.0)[:, None] @ columns)[:, 0]


def least_squares(columns: Tensor, weights: Tensor) -> Fit:
    """`columns` is [target, column, row], with the response last."""
    coefficients = slopes(cross_products(columns * weights[:, None], columns))
    return Fit(coefficients, unexplained(columns, coefficients), weights)
