"""Which pairs become edges. Pairs are positions in a flattened [target, slot] array."""

import math
from numbers import Integral

import numpy as np

from scdm_dist.errors import InputError

SPREADS_ABOVE_MEDIAN = 5
MAD_TO_DEVIATION = 1.4826


def check_rule(top_k: int | None, threshold: float | None = None, fdr: float | None = None) -> None:
    if top_k is not None and not (isinstance(top_k, Integral) and top_k >= 0):
        raise InputError(f"top_k is a number of edges, not {top_k!r}.")
    if threshold is not None and math.isnan(threshold):
        raise InputError("threshold must be a number, not NaN.")
    if fdr is not None and not 0 < fdr < 1:
        raise InputError(f"fdr is a share between 0 and 1, not {fdr}.")


def outlier_threshold(scores: np.ndarray) -> float:
    """For scores without probabilities: the larger of median + 5 robust deviations and Otsu's threshold.

    The first gives an empty graph when nothing stands out. The second is needed once a penalty has
    shrunk most scores to zero, as the robust deviation is then near zero too.
    """
    scores = scores[np.isfinite(scores)]
    if not len(scores) or scores.min() == scores.max():
        return np.inf
    median = np.median(scores)
    fence = median + SPREADS_ABOVE_MEDIAN * MAD_TO_DEVIATION * np.median(np.abs(scores - median))
    return max(float(fence), _otsu_threshold(scores.clip(min=0)))


def _otsu_threshold(values: np.ndarray) -> float:
    """The cut that leaves the most variance between the two sides."""
    counts, cuts = np.histogram(values, 256, (0.0, float(values.max()) or 1.0))
    below, mass = np.cumsum(counts, dtype=float), np.cumsum(counts * cuts[:-1].astype(float))
    between = (mass[-1] * below - mass * below[-1]) ** 2 / np.maximum(below * (below[-1] - below), 1)
    return float(cuts[1:][between.argmax()])


def strongest_first(scores: np.ndarray, chosen: np.ndarray, top_k: int | None) -> np.ndarray:
    """The positions where the mask `chosen` holds, by falling score. Ties keep their order."""
    if top_k is not None and 0 < top_k < np.count_nonzero(chosen):
        chosen = chosen & (scores >= np.partition(scores[chosen], -top_k)[-top_k])
    pairs = np.flatnonzero(chosen)
    return pairs[np.argsort(-scores[pairs], kind="stable")][:top_k]
