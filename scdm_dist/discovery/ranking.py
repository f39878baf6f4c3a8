"""From each pair's Bayes factor to its posterior odds, in the light of the whole graph."""

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from scdm_dist.discovery.rounds import Round

CONTEXT_RIDGE, MOST_PRIOR_LOG_ODDS = 2.0, 1.0
MOST_MARGINAL_RATIO = 3.0
RATES = 14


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


def source_rates(sources: np.ndarray, evidence: np.ndarray, variables: int, targets: float) -> np.ndarray:
    """[pair]: the log of the rate at which its source has children, judged from that source's other pairs.

    Each source has one of a few rates, whose shares are learned by EM. With BF a pair's Bayes factor,
    the likelihood of a rate is the product over the source's `targets` of 1 - rate + rate * BF.
    """
    rates = np.geomspace(min(0.1 / targets, 0.01), 0.5, RATES)

    def likelihood(log_factors: np.ndarray) -> np.ndarray:
        return np.log1p(rates * np.expm1(log_factors.clip(max=40))[..., None])

    each, members = likelihood(evidence), sparse.eye_array(variables, format="csc")[:, sources]
    # A pair that was not scored had less evidence than most that were.
    unscored = (targets - members.sum(1)).clip(min=0)[:, None] * likelihood(
        np.quantile(evidence, [0.1]).clip(max=0)
    )
    totals, shares = members @ each + unscored, np.full(RATES, 1 / RATES)
    for _ in range(30):
        shares = softmax(totals + np.log(shares), 1).sum(0) + 0.2
    return np.log(softmax((totals + np.log(shares))[sources] - each, 1) @ rates)


def prior_log_odds(sources: np.ndarray, evidence: np.ndarray, log_odds: float, pairs: int) -> np.ndarray:
    """[target, slot]: a logistic prior, learned by EM, on the source's rate of children and on
    whether the reverse edge exists.

    The scored pairs hold nearly all edges but only a share of the rest, which shifts only the intercept.
    """
    real, prior = sources >= 0, np.full(sources.shape, log_odds)
    if not real.any():
        return prior
    probability = expit(evidence + log_odds)
    rates = source_rates(sources[real], evidence[real], len(sources), pairs / len(sources))
    context = np.stack((rates, reversed_pairs(sources, probability)[real]), 1)
    features = np.pad(context - np.median(context, 0), ((0, 0), (1, 0)), constant_values=1)
    enrichment = -np.log(min(1, real.sum() / pairs))
    start = np.array([log_odds + enrichment, 0, 0])
    weights, ridge = start.copy(), CONTEXT_RIDGE * np.eye(len(start))
    for _ in range(20):
        logit = features @ weights
        expected, posterior = expit(logit), expit(logit - enrichment + evidence[real])
        slope = features.T @ (posterior - expected) - ridge @ (weights - start)
        step = np.linalg.solve((features.T * (expected * (1 - expected))) @ features + ridge, slope)
        weights += step / max(1, np.abs(step).max())
    prior[real] = np.minimum(features @ weights - enrichment, MOST_PRIOR_LOG_ODDS)
    return prior
