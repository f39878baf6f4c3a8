"""From each pair's Bayes factor to its posterior odds, in the light of the whole graph."""

import numpy as np
from scipy.special import expit

from scdm_dist.discovery.rounds import Round

CONTEXT_RIDGE, MOST_PRIOR_LOG_ODDS = 2.0, 1.0
MOST_MARGINAL_RATIO = 3.0


def strength(log_odds: np.ndarray, last: Round, most_ratio: float = MOST_MARGINAL_RATIO) -> np.ndarray:
    """[target, slot]: the geometric mean of a pair's evidence given the other parents, and without them.

    A cause shows both ways (faithfulness). A term that only cancels part of another parent shows in the first
    alone. The second counts up to `most_ratio` times the first.
    As far as an edge is likely, the sandwich is undone, since it says how sure it is and not how strong.
    """
    discount = last.facts["discount"].clip(min=1)
    ratio = (last.facts["marginal"] / discount + 1) / (last.evidence.in_turn[..., 0] + 1)
    return np.logaddexp(0, log_odds) * discount ** expit(log_odds) * np.sqrt(ratio.clip(max=most_ratio))


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position of each of `wanted` in `keys`, or -1."""
    if not len(keys):
        return np.full(wanted.shape, -1)
    order = keys.argsort()
    found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)


def reversed_pairs(sources: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[target, slot]: the value that each pair has the other way round, or 0."""
    targets = np.arange(len(sources))[:, None]
    keys = np.where(sources >= 0, targets * len(sources) + sources, -1).ravel()
    found = find(keys, sources * len(sources) + targets)
    return np.where((found >= 0) & (sources >= 0), values.ravel()[found], 0)


def prior_log_odds(sources: np.ndarray, evidence: np.ndarray, log_odds: float, pairs: int) -> np.ndarray:
    """[target, slot]: a logistic prior, learned by EM, on how many other children the source has and on
    whether the reverse edge exists.

    The scored pairs hold nearly all edges but only a share of the rest, which shifts only the intercept.
    """
    real, prior = sources >= 0, np.full(sources.shape, log_odds)
    if not real.any():
        return prior
    probability = expit(evidence + log_odds)
    children = np.bincount(sources[real], probability[real], len(sources))
    hub = np.log((children[sources] - probability + 1).clip(min=1) / (children.mean() + 1))
    context = np.stack((hub[real], reversed_pairs(sources, probability)[real]), 1)
    features = np.pad(context - np.median(context, 0), ((0, 0), (1, 0)), constant_values=1)
    enrichment = -np.log(min(1, real.sum() / pairs))
    start = np.array([log_odds + enrichment, 0, 0])
    weights, ridge = start.copy(), CONTEXT_RIDGE * np.eye(len(start))
    for _ in range(20):
        logit = features @ weights
        expected, posterior = expit(logit), expit(logit - enrichment + evidence[real])
        weights += logistic_step(features, posterior, expected, ridge, weights - start)
    prior[real] = np.minimum(features @ weights - enrichment, MOST_PRIOR_LOG_ODDS)
    return prior


def logistic_step(
    features: np.ndarray, observed: np.ndarray, expected: np.ndarray, ridge: np.ndarray, penalised: np.ndarray
) -> np.ndarray:
    """A Newton step of a logistic regression whose `ridge` acts on `penalised`. No weight moves by over 1."""
    curvature = (features.T * (expected * (1 - expected))) @ features + ridge
    step = np.linalg.solve(curvature, features.T @ (observed - expected) - ridge @ penalised)
    return step / max(1, np.abs(step).max())
