"""From each slot's Bayes factor to each pair's probability and rank, using what the rest of the graph says."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

STRONG = 15.0
"""Log-odds of an edge that can leak."""
LEAK = 0.4
"""The most that leaks, as a share of the strongest edge's evidence, if that edge explains the whole target."""
FEWEST_LEAKS, LEAKY_SHARE = 3, 0.1


def by_source(sources: Tensor, members: Tensor, log_odds: Tensor) -> Tensor:
    """[target, slot]: log-odds that any of the `members` [target, entry] naming each source is real."""
    named = (sources[..., None] == members[:, None]).to(log_odds.dtype)
    total = (named @ softplus(log_odds)[..., None])[..., 0].clamp_min(1e-30)
    return total + torch.log(-torch.expm1(-total))


def reversed_pairs(sources: Tensor, values: Tensor, absent: float) -> Tensor:
    """[target, slot]: the value that each pair has the other way round. Row i belongs to variable i."""
    targets = torch.arange(len(sources))[:, None]
    keys, order = (targets * len(sources) + sources).where(sources >= 0, -1).flatten().sort()
    wanted = sources * len(sources) + targets
    found = torch.searchsorted(keys, wanted).clamp_max(len(keys) - 1)
    return values.flatten()[order[found]].where((keys[found] == wanted) & (sources >= 0), absent)


def same_step_chi_square(residuals: Tensor, targets: Tensor, sources: Tensor) -> Tensor:
    """[target, slot]: the dependence of target and source within one step, given the other candidates."""
    members = torch.cat((targets[:, None], sources), 1)
    rows = residuals[members.clamp_min(0)] * (members >= 0)[..., None]
    correlation = rows @ rows.mT / rows.shape[2]
    precision = torch.linalg.inv(correlation + 0.02 * torch.eye(members.shape[1], device=rows.device))
    diagonal = precision.diagonal(dim1=1, dim2=2)
    partial = precision[:, 0, 1:].square() / (diagonal[:, :1] * diagonal[:, 1:])
    return partial * ((rows[:, 0] != 0).sum(1, keepdim=True) - sources.shape[1]).clamp_min(1)


class Ranking(NamedTuple):
    log_odds: Tensor
    score: Tensor


def rank(
    sources: Tensor, evidence: Tensor, same_step: Tensor, log_odds: float, pairs: int, rows: float
) -> Ranking:
    """Posterior log-odds of each [target, slot], and a score that also counts dependence within one step."""
    real = sources >= 0
    probability = torch.sigmoid(evidence + log_odds) * real
    children = torch.zeros(len(sources)).index_add_(0, sources[real], probability[real])
    context = torch.stack(
        (
            same_step.log1p(),
            ((children[sources] - probability + 1) / (children.mean() + 1)).log(),
            reversed_pairs(sources, probability, 0.0),
        ),
        2,
    )
    prior = torch.full_like(evidence, log_odds)
    prior[real] = _fit_context(context[real], evidence[real], log_odds, pairs - int(real.sum()))
    posterior = evidence + prior
    lagged = softplus(posterior) * real
    instant = softplus(same_step / 2 - 0.5 * torch.tensor(rows).log() + log_odds) * real
    share = (lagged + 1) / (lagged + reversed_pairs(sources, lagged, 0.0) + 2)
    weight = instant.sum() / (instant.sum() + lagged.sum()).clamp_min(1e-9)
    score = (lagged * ((prior - log_odds) * 0.15).exp()).log1p() + 24.0 * weight**3 * (
        share**2 * instant
    ).log1p()
    return Ranking(posterior - _leak_allowance(sources, posterior.where(real, 0).clamp_min(0), rows), score)


def _leak_allowance(sources: Tensor, evidence: Tensor, rows: float) -> Tensor:
    """[target, 1]: evidence to put down to strong edges leaking into the pairs around them.

    With noisy readings or coarse sampling, a strong edge also lights up its reverse and the shortcuts of paths
    through it. Where many such pairs are lit, an edge must stand out beside its target's strongest.
    """
    strength, slot = evidence.topk(min(4, evidence.shape[1]), dim=1)
    parents = sources.gather(1, slot).where(strength > STRONG, -1)
    grandparents = parents[parents].where(parents[..., None] >= 0, -1).flatten(1)
    shadowed = (sources[..., None] == grandparents[:, None]).any(2) | (
        reversed_pairs(sources, evidence, 0.0) > STRONG
    )
    strongest = strength[:, :1]
    lit = evidence[shadowed & (sources >= 0) & (evidence < LEAK * strongest)] > 1
    if lit.sum() < max(FEWEST_LEAKS, LEAKY_SHARE * len(lit)):
        return torch.zeros_like(strongest)
    return LEAK * strongest * -torch.expm1(-2 * strongest / rows)


def _fit_context(context: Tensor, evidence: Tensor, log_odds: float, unscored: int) -> Tensor:
    """EM for a logistic prior on the edges, given their `context` [pair, feature]."""
    features = torch.nn.functional.pad(context - context.median(0).values, (1, 0), value=1.0).double()
    start = features.new_zeros(features.shape[1])
    start[0] = log_odds
    weights, ridge = start.clone(), 2.0 * torch.eye(len(start), dtype=start.dtype)
    for _ in range(25):
        logit = features @ weights
        prior, plain = torch.sigmoid(logit), torch.sigmoid(weights[0])
        gradient = features.T @ (torch.sigmoid(logit + evidence) - prior) - ridge @ (weights - start)
        curvature = (features.T * (prior * (1 - prior))) @ features + ridge
        # Pairs that no scan nominated count as plain pairs without an edge.
        gradient[0] -= unscored * plain
        curvature[0, 0] += unscored * plain * (1 - plain)
        step = torch.linalg.solve(curvature, gradient)
        weights += step / step.abs().max().clamp_min(1)
    return (features @ weights).float().clamp_max(1.0)
