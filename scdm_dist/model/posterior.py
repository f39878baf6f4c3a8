"""What a fit believes about each pair. Arrays have a row per target and a slot per ranked source."""

from dataclasses import dataclass

import numpy as np

from scdm_dist.files import Arrays

KNOWN_DIRECTION = 0.8
"""The probability from which a same-step edge counts as directed."""


@dataclass
class GraphPosterior:
    sources: np.ndarray | None
    """int32 [target, slot], padded with -1. None when slot j is variable j.

    A pair without a slot ranks below every pair that has one.
    """
    scores: Arrays
    """By readout, float32 [target, slot]. Larger is stronger."""
    facts: Arrays
    """[target, slot] each, where the preset has them.

    `probability`; `linked` (that the two are linked either way round); `lag`; `sign` (+1, -1, or 0 for none);
    `effect` (the spread of the source's part, in standard deviations of the target); `stability` (the share
    of folds that support the edge); `directed`; `mirror` (the other way round of a link of unknown
    direction, which is scored but not listed); `selected`.
    """


def by_false_discovery_rate(probabilities: np.ndarray, fdr: float) -> np.ndarray:
    """The positions of the largest set whose expected share of false members is at most `fdr`.

    No member is more likely false than true, or sure edges would buy room for false ones.
    """
    likely = np.flatnonzero(probabilities >= 0.5)
    likely = likely[np.argsort(-probabilities[likely], kind="stable")]
    false = np.cumsum(1 - probabilities[likely].astype(np.float64))
    within = np.flatnonzero(false <= fdr * np.arange(1, len(likely) + 1))
    return likely[: within.max(initial=-1) + 1]
