"""Batched weighted least squares that holds up under heavy-tailed noise."""

from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.discovery.screened.conditioning import X

JITTER = X("JIT", 1e-5)
"""Relative ridge. Products are taken in float32, which cannot resolve finer directions."""
FEWEST_DEGREES = X("NU", 3.0)


class Fit(NamedTuple):
    coefficients: Tensor
    """[target, column]"""
    residual: Tensor
    """[target, row]"""
    weights: Tensor
    """[target, row], zero at rows that are left out."""


def steady(gram: Tensor) -> Tensor:
    """`gram` in float64, with a ridge that makes it positive definite even with empty columns."""
    gram = gram.double()
    return gram + torch.diag_embed(gram.diagonal(dim1=-2, dim2=-1) * JITTER + 1e-9)


def solve(columns: Tensor, response: Tensor, weights: Tensor) -> Fit:
    weighted = columns * weights[:, None]
    moments = (weighted @ response[..., None]).double()
    coefficients = torch.linalg.solve(steady(weighted @ columns.mT), moments).to(columns.dtype)
    return Fit(coefficients[..., 0], response - (coefficients.mT @ columns)[:, 0], weights)


def student_weights(residual: Tensor, weights: Tensor) -> Tensor:
    """`weights` times those of a Student-t fit, whose degrees of freedom follow each target's kurtosis."""
    count = (weights > 0).sum(1, keepdim=True).clamp_min(1)
    squares = residual.square() * weights
    squares = squares / (squares.sum(1, keepdim=True) / count).clamp_min(1e-20)
    excess = (squares.square().sum(1, keepdim=True) / count - 3).clamp_min(1e-3)
    degrees = FEWEST_DEGREES + 6 / excess
    variance = torch.ones_like(degrees)
    for _ in range(4):
        share = (degrees + 1) / (degrees + squares / variance)
        variance = ((share * squares).sum(1, keepdim=True) / count).clamp_min(X("VFLOOR", 0.05))
    return weights * share


def robust_fit(columns: Tensor, response: Tensor, weights: Tensor, passes: int) -> Fit:
    fit = solve(columns, response, weights)
    for _ in range(passes):
        fit = solve(columns, response, student_weights(fit.residual, weights))
    return fit
