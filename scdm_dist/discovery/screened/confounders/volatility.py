"""Volatility that all series share, which would make every pair look related."""

import torch
from torch import Tensor

HALF_WIDTHS = (2, 5, 12, 30, 80)
VOLATILITY_EVIDENCE = 0.01
"""Log-likelihood per value that a local scale must gain over a constant one."""


def volatility_weights(residuals: Tensor) -> Tensor | None:
    """[row]: one over the local variance of the standardised `residuals`, or None if it is constant.

    A row is left out of its own window, so the width can be chosen by likelihood.
    """
    parts = residuals.split(256)
    energy = torch.stack([part.square().clamp_max(16).sum(0) for part in parts]).sum(0).double()
    count = torch.stack([(part != 0).sum(0) for part in parts]).sum(0).double()
    overall = energy.sum() / count.sum().clamp_min(1)
    best, best_cost = None, float((overall.log() + 1 - 2 * VOLATILITY_EVIDENCE) * count.sum()) - 20
    for half in HALF_WIDTHS:
        kernel = 1 - torch.arange(-half, half + 1).abs().double() / (half + 1)
        kernel[half] = 0
        near_energy, near_count = torch.conv1d(
            torch.stack((energy, count))[:, None], kernel[None, None], padding=half
        )[:, 0]
        variance = (near_energy + 0.5 * overall) / (near_count + 0.5)
        cost = float((count * variance.log() + energy / variance).sum())
        if cost < best_cost:
            best, best_cost = (overall / variance).clamp_max(100.0).float(), cost
    return best
