"""From each slot's Bayes factor to each pair's probability and rank, in the light of the whole graph."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

CONTEXT_POWER, SAME_STEP_WEIGHT = 0.15, 24.0
CONTEXT_RIDGE, MOST_PRIOR_LOG_ODDS = 2.0, 1.0
FULL_AGREEMENT = 0.4
CORRELATION_RIDGE = 0.02
STRONG = 15.0
"""Log-odds of an edge that can leak."""
LEAK = 0.4
"""The most that leaks, as a share of the strongest edge's evidence, when it explains the whole target."""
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


def partial_correlations(correlation: Tensor) -> Tensor:
    """[target, member, member] -> [target, member - 1]: of the first with each other one, given the rest."""
    ridge = CORRELATION_RIDGE * torch.eye(correlation.shape[1], device=correlation.device)
    precision = torch.linalg.inv(correlation + ridge)
    diagonal = precision.diagonal(dim1=1, dim2=2)
    return -precision[:, 0, 1:] / (diagonal[:, :1] * diagonal[:, 1:]).sqrt()


def same_step_chi_square(residuals: Tensor, targets: Tensor, sources: Tensor) -> Tensor:
    """[target, slot]: the dependence of target and source within one step, given the other candidates."""
    members = torch.cat((targets[:, None], sources), 1)
    rows = residuals[members.clamp_min(0)] * (members >= 0)[..., None]
    partial = partial_correlations(rows @ rows.mT / rows.shape[2]).square()
    return partial * ((rows[:, 0] != 0).sum(1, keepdim=True) - sources.shape[1]).clamp_min(1)


class Ranking(NamedTuple):
    log_odds: Tensor
    score: Tensor


def rank(
    sources: Tensor, evidence: Tensor, same_step: Tensor, log_odds: float, pairs: int, rows: float
) -> Ranking:
    """Posterior log-odds of each [target, slot], and a score that also counts dependence within one step.

    That dependence has no direction, so each pair's goes mostly to the way with more lagged evidence.
    It weighs little unless it is a large share of all evidence, as when coupling is faster than sampling.
    """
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
    if real.any():
        prior[real] = _fit_context(context[real], evidence[real], log_odds, int(real.sum()) / pairs)
    posterior = evidence + prior
    lagged = softplus(posterior) * real
    instant = softplus(same_step / 2 - 0.5 * torch.tensor(rows).log() + log_odds) * real
    backward = reversed_pairs(sources, lagged, 0.0)
    share = (lagged + 1) / (lagged + backward + 2)
    weight = instant.sum() / (instant.sum() + lagged.sum()).clamp_min(1e-9)
    weight *= _agreement(instant, (lagged + backward > 1) & real, pairs)
    # Evidence outgrows any prior, so for the rank the context scales it instead of adding to it.
    score = (lagged * (CONTEXT_POWER * (prior - log_odds)).exp()).log1p()
    score += SAME_STEP_WEIGHT * weight**3 * (share**2 * instant).log1p()
    return Ranking(posterior - _leak_allowance(sources, posterior.where(real, 0).clamp_min(0), rows), score)


def _agreement(instant: Tensor, linked: Tensor, pairs: int) -> float:
    """From 0 to 1: how far the `instant` evidence falls on `linked` pairs more than chance would have it.

    Fast coupling shows both within a step and across steps. Noise that is merely correlated does not.
    """
    chance = float(linked.sum()) / max(pairs, 1)
    capped = instant.log1p() * (instant > 1)
    found = float((capped * linked).sum() / capped.sum().clamp_min(1e-9))
    doubt = math.sqrt(
        2 * chance * (1 - chance) * capped.square().sum() / capped.sum().square().clamp_min(1e-9)
    )
    return min(1.0, max(0.0, (found - chance - doubt) / (1.001 - chance) / FULL_AGREEMENT))


def _leak_allowance(sources: Tensor, evidence: Tensor, rows: float) -> Tensor:
    """[target, 1]: evidence to put down to strong edges leaking into the pairs around them.

    With noisy readings or coarse sampling, a strong edge also lights up its reverse and the shortcuts of
    paths through it. Where many such pairs are lit, an edge must stand out beside its target's strongest.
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
    return LEAK * strongest * (-torch.expm1(-2 * strongest / rows)).sqrt()


def _fit_context(context: Tensor, evidence: Tensor, log_odds: float, scored_share: float) -> Tensor:
    """EM for a logistic prior on the edges, given their `context` [pair, feature].

    The scored pairs hold nearly all edges but only a share of the rest, which shifts only the intercept.
    """
    enrichment = -math.log(scored_share)
    features = torch.nn.functional.pad(context - context.median(0).values, (1, 0), value=1.0).double()
    start = features.new_zeros(features.shape[1])
    start[0] = log_odds + enrichment
    weights, ridge = start.clone(), CONTEXT_RIDGE * torch.eye(len(start), dtype=start.dtype)
    for _ in range(25):
        logit = features @ weights
        prior, posterior = torch.sigmoid(logit), torch.sigmoid(logit - enrichment + evidence)
        gradient = features.T @ (posterior - prior) - ridge @ (weights - start)
        step = torch.linalg.solve((features.T * (prior * (1 - prior))) @ features + ridge, gradient)
        weights += step / step.abs().max().clamp_min(1)
    return (features @ weights - enrichment).float().clamp_max(MOST_PRIOR_LOG_ODDS)
