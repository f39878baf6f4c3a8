"""Dependence between levels, which ranks the pairs where lagged evidence does not carry over.

Series that move far more slowly than they are sampled show little of a link from one step to the next.
"""

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.design import Design
from scdm_dist.discovery.screened.ranking import partial_correlations, reversed_pairs
from scdm_dist.discovery.screened.regression import steady

FAILING_SHARES = (0.25, 0.5)
"""Of the targets with parents. Chance fails up to the first, and at the second the parents are no better."""
MOST_WEIGHT = 1.5
"""The size of the links beside that of the scores."""


def level_weight(gains: Tensor, unit_root: Tensor) -> float:
    """From 0 to 1, by how many targets lose by their parents when held out. 0 unless most series wander."""
    low, high = FAILING_SHARES
    failing = (gains <= 0).sum() / (len(gains) + 2)
    return float(((failing - low) / (high - low)).clamp(0, 1)) if unit_root.float().mean() > 0.5 else 0.0


def level_relations(design: Design, targets: Tensor, sources: Tensor, weights: Tensor) -> dict[str, Tensor]:
    """Both [target, slot]. `linked` is the partial correlation of the two levels given the other candidates'.

    `pull` is the chi-square of the source's last value drawing the target after it, given own history alone.
    """
    taps, real = design.taps, sources >= 0
    members = torch.cat((targets[:, None], sources), 1)
    levels = design.columns(taps.code(members, 0, 0).where(members >= 0, taps.zero))
    levels = torch.nn.functional.normalize(levels - levels.mean(2, keepdim=True), dim=2, eps=1e-6)
    correlation = levels @ levels.mT
    # A partial correlation against the sign of the plain one comes from a common child.
    sign = correlation[:, 0, 1:].sign()
    linked = (sign * partial_correlations(correlation)).clamp_min(0)

    response, fixed = design.own_history(targets)
    fixed = torch.cat((fixed, design.columns(taps.code(targets[:, None], 0, 1))), 1)
    weights = weights * design.usable(targets)
    last = design.columns(taps.code(sources, 0, 1).where(real, taps.zero))
    rows = torch.cat((fixed, response[:, None], last), 1)
    gram, count = steady((rows * weights[:, None]) @ rows.mT), fixed.shape[1]
    left = gram[:, count:, count:] - gram[:, count:, :count] @ torch.linalg.solve(
        gram[:, :count, :count], gram[:, :count, count:]
    )
    diagonal = left.diagonal(dim1=1, dim2=2)
    share = (sign * left[:, 0, 1:]).clamp_min(0).square() / (diagonal[:, :1] * diagonal[:, 1:])
    return {"linked": linked, "pull": (share * (weights > 0).sum(1, keepdim=True)).float()}


def with_levels(score: Tensor, sources: Tensor, linked: Tensor, pull: Tensor, weight: float) -> Tensor:
    """`score` plus each pair's link, which goes mostly to the direction with the stronger pull."""
    directed = linked * (pull + 1) / (pull + reversed_pairs(sources, pull, 0.0) + 2)
    return score + MOST_WEIGHT * weight * score.norm() / directed.norm().clamp_min(1e-9) * directed
