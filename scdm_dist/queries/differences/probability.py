"""The probability that an edge differs, by empirical Bayes over all the tests.

A test has the textbook Wald statistic W with q degrees of freedom, and `ratio`: how much more its subjects or
stretches scatter than the textbook says, estimated with d degrees of freedom. With rho the true ratio,

    ratio ~ rho * chi²(d) / d,     W ~ rho * chi²(q) if alike,     W ~ rho * (1 + g) * chi²(q) if different.

The distribution of rho and the share of edges that differ are both learned, apart for the graph's edges and
for all other pairs. So a few subjects can borrow their scatter from other edges, as in limma (Smyth 2004).
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, softmax

from scdm_dist.data.dataset import Dataset
from scdm_dist.model.posterior import by_false_discovery_rate

RATIOS = 2 ** np.arange(0, 12.1, 0.5)
SIZES = 10 * 4.0 ** np.arange(5)
"""The values of g, equally likely."""
PSEUDO_TESTS = 2.0
"""The weight of a vague distribution of rho."""
PSEUDO_DIFFERENCES, MOST_SHARE = 0.5, 0.5
ITERATIONS = 25


def probabilities(tests: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    """The strongest of the `tests` for each `claim`, with the claim's `probability`.

    `tests` also has `wald`, `contrasts` (q), `ratio`, `freedom` (d), `edge`, `known`, and `prior`: the test's
    share of its edge's prior. One with no share only tells of rho.
    """
    edges = tests.edge[tests.known].nunique()
    others = max(dataset.pairs * len(dataset.targets) / len(dataset.sources) - edges, 1)
    parts = [tests.head(0).assign(probability=np.empty(0))]
    for known, some in tests.groupby("known"):
        some = some.assign(evidence=_log_bayes_factors(some))[some.prior > 0]
        some = some.assign(evidence=some.evidence + np.log(some.prior)).sort_values(
            "evidence", ascending=False
        )
        best = some.drop_duplicates("claim")
        shares = np.exp(some.evidence - some.groupby("claim").evidence.transform("max"))
        evidence = best.evidence.to_numpy() + np.log(shares.groupby(some.claim).sum()[best.claim].to_numpy())
        probability = np.zeros(len(best))
        for _ in range(ITERATIONS):
            share = min((probability.sum() + PSEUDO_DIFFERENCES) / (edges if known else others), MOST_SHARE)
            probability = expit(evidence + np.log(share / (1 - share)))
        parts.append(best.assign(probability=probability))
    return pd.concat(parts, ignore_index=True)


def selected(claims: pd.DataFrame, fdr: float) -> pd.DataFrame:
    """The likeliest first. A link of unknown direction that was found both ways round is listed once."""
    claims = claims.assign(strength=claims.wald / claims.ratio.clip(lower=1)).sort_values(
        "strength", ascending=False
    )
    pairs = np.sort(claims[["source", "target"]].to_numpy(), 1)
    strongest = claims.groupby([pairs[:, 0], pairs[:, 1]]).source.transform("first")
    # Differences are few, so one doubtful row beside the sure ones would be a large share of the table.
    likely = claims.probability >= 1 - 2 * fdr
    claims = claims[likely & (claims.directed | (claims.source == strongest))]
    return claims.iloc[by_false_discovery_rate(claims.probability.to_numpy(), fdr)]


def _log_bayes_factors(tests: pd.DataFrame) -> np.ndarray:
    wald, contrasts, ratio, freedom = (
        tests[name].to_numpy(float)[:, None] for name in ("wald", "contrasts", "ratio", "freedom")
    )
    scatter = -freedom / 2 * (np.log(RATIOS) + ratio / RATIOS)
    likelihood, vague = softmax(scatter, axis=1), softmax(-np.log(RATIOS) / 2)
    weights = vague
    for _ in range(ITERATIONS):
        counts = weights * (likelihood.T @ (1 / (likelihood @ weights)))
        weights = (counts + PSEUDO_TESTS * vague) / (len(tests) + PSEUDO_TESTS)

    def log_density(size: float) -> np.ndarray:
        variances = RATIOS * (1 + size)
        return logsumexp(
            scatter + np.log(weights) - contrasts / 2 * np.log(variances) - wald / (2 * variances), axis=1
        )

    return logsumexp([log_density(size) for size in SIZES], axis=0) - np.log(len(SIZES)) - log_density(0)
