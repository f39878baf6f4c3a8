"""Which pairs become edges. Pairs are positions in a flattened [target, slot] array."""

import numpy as np

SPREADS_ABOVE_MEDIAN = 5
MAD_TO_DEVIATION = 1.4826


def outlier_threshold(scores: np.ndarray) -> float:
    """For scores without probabilities. An edge is far above the bulk, and in the upper of two classes.

    The first test gives an empty graph when nothing stands out. The second matters once a penalty has
    pressed the bulk to zero, so that any weak score is far above it.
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
