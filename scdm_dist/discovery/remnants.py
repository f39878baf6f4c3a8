"""The one rule for a model that does not quite hold.

With enough rows any error of the model is significant. Such *remnants* are small beside the real edges at
their ends, and they crowd around those edges, as weak real ones do not. Only where they do, or the model
rests on estimated series, an edge must have `SHARE` of the strength of the strongest edge at its weaker end,
and if straight `REVERSE_SHARE` of that of its own reverse, however many rows there are.
"""

import numpy as np
from scipy import sparse
from scipy.special import bdtrc

from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery.ranking import reversed_pairs
from scdm_dist.discovery.rows import typical_length

SHARE, REVERSE_SHARE, STEEPNESS = 0.13, 0.4, 8.0
CANCELLING = 0.3
"""Marginal evidence counts only below this ratio, since a shortcut has plenty."""
MAJOR_SHARE = 0.25
CROWDING, SIGNIFICANCE = 1.5, 0.01
"""Minor edges must be this much more common within two steps of the major graph than elsewhere."""
CLEAR_LOG_ODDS = 2.0


def strongest_at(sources: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """[variable]: the largest log Bayes factor of an edge into or out of it. Both are [target, slot]."""
    strongest = evidence.max(1).clip(min=0)
    np.maximum.at(strongest, sources[sources >= 0], evidence[sources >= 0])
    return strongest


def weaker_end(sources: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    strongest = strongest_at(sources, evidence)
    return np.minimum(strongest[:, None], strongest[sources])


def is_major(sources: np.ndarray, evidence: np.ndarray, log_odds: float) -> np.ndarray:
    return (evidence + log_odds > CLEAR_LOG_ODDS) & (evidence >= MAJOR_SHARE * weaker_end(sources, evidence))


def needed(sources: np.ndarray, strength: np.ndarray, straight: np.ndarray) -> np.ndarray:
    """An instrument echoes an edge backwards only as a `straight` term."""
    return np.maximum(
        SHARE * weaker_end(sources, strength), REVERSE_SHARE * straight * reversed_pairs(sources, strength)
    )


def tempered(log_odds: np.ndarray, strength: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """At most STEEPNESS * (strength / needed - 1)."""
    return np.minimum(log_odds, STEEPNESS * (strength / np.maximum(needed, 1e-9) - 1))


def short_panel(dataset: Dataset) -> bool:
    """Taking out each sequence's mean biases terms by about 1 / length (Nickell), which many rows see."""
    return len(dataset.demeaned) > 0 and dataset.rows > typical_length(dataset) ** 2


def crowd(dataset: Dataset, sources: np.ndarray, evidence: np.ndarray, log_odds: float) -> bool:
    """Whether the minor edges are the reverses, shortcuts and siblings of the major ones."""
    major = is_major(sources, evidence, log_odds)
    minor = (evidence + log_odds > CLEAR_LOG_ODDS) & ~major
    if not minor.any():
        return False
    shape = (dataset.variables,) * 2
    edges = sparse.csr_array((np.ones(major.sum()), (sources[major], np.nonzero(major)[0])), shape)
    links = edges + edges.T
    near = ((links @ links + links) > 0) > (edges > 0)
    share = dataset.permits(*near.nonzero()).sum() / max(dataset.pairs - major.sum(), 1)
    chance = CROWDING * share / (CROWDING * share + 1 - share)
    crowded = int(near[sources[minor], np.nonzero(minor)[0]].sum())
    return bool(bdtrc(crowded - 1, int(minor.sum()), chance) < SIGNIFICANCE)
