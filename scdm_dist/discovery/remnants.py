"""The one rule for a model that does not quite hold.

With enough rows any error of the model is significant. Such *remnants* are small beside the real edges at
their ends. So where the model is seen not to hold, an edge must have a share of the strength of the
strongest edge at its weaker end, however many rows there are.
"""

import numpy as np
from scipy import sparse
from scipy.special import bdtrc

from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery.prior import EdgePrior
from scdm_dist.discovery.ranking import reversed_pairs, strength
from scdm_dist.discovery.rounds import Round
from scdm_dist.discovery.rows import typical_length
from scdm_dist.model import terms as codes

SHARE, MOST_SHARE, STEEPNESS = 0.18, 0.3, 8.0
MARGINAL_RATIO = 0.5
"""Evidence without the other parents counts only up to this ratio, since a shortcut has plenty."""
REVERSE_SHARE = 0.4
"""Of the strength of its own reverse. Noise and averaging are linear, so their echoes are straight terms."""
UNEVEN = 1.1
"""The median sandwich discount of the major edges from which the noise is not what the model takes it for."""
MAJOR_SHARE = 0.25
CROWDING, SIGNIFICANCE = 1.5, 0.05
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


def tempered(log_odds: np.ndarray, last: Round, evidence: np.ndarray, prior: EdgePrior) -> np.ndarray:
    """[target, slot]: at most STEEPNESS * (strength / needed - 1).

        needed = SHARE * sqrt(r * clear edges / major edges) * the strongest at the weaker end

    r is the partial correlation of that strongest edge, since remnants are of a higher order in the coupling.
    And the more of them there are, the larger is the largest.
    """
    sources, straight = last.evidence.sources, codes.is_straight(last.evidence.terms[..., 0])
    size = strength(log_odds, last, MARGINAL_RATIO) / np.sqrt(MARGINAL_RATIO)
    strongest = weaker_end(sources, size)
    coupling = np.sqrt(-np.expm1(-2 * strongest / prior.rows))
    clear, major = evidence + prior.log_odds > CLEAR_LOG_ODDS, is_major(sources, evidence, prior.log_odds)
    share = np.minimum(MOST_SHARE, SHARE * np.sqrt(coupling * (clear.sum() + 1) / (major.sum() + 1)))
    needed = np.maximum(share * strongest, REVERSE_SHARE * straight * reversed_pairs(sources, size))
    return np.minimum(log_odds, STEEPNESS * (size / np.maximum(needed, 1e-9) - 1))


def likely(dataset: Dataset, last: Round, evidence: np.ndarray, log_odds: float) -> bool:
    """Whether the data show that the model does not hold."""
    sources = last.evidence.sources
    major = is_major(sources, evidence, log_odds)
    minor = (evidence + log_odds > CLEAR_LOG_ODDS) & ~major
    uneven = 2 * (last.facts["discount"][major] > UNEVEN).sum() > major.sum()
    return _short_panel(dataset) or bool(minor.any() and (uneven or _crowd(dataset, sources, major, minor)))


def _short_panel(dataset: Dataset) -> bool:
    """Taking out each sequence's mean biases terms by about 1 / length (Nickell), which many rows see."""
    return len(dataset.demeaned) > 0 and dataset.rows > typical_length(dataset) ** 2


def _crowd(dataset: Dataset, sources: np.ndarray, major: np.ndarray, minor: np.ndarray) -> bool:
    """Whether the minor edges are the reverses, shortcuts and siblings of the major ones."""
    shape = (dataset.variables,) * 2
    edges = sparse.csr_array((np.ones(major.sum()), (sources[major], np.nonzero(major)[0])), shape)
    links = edges + edges.T
    near = ((links @ links + links) > 0) > (edges > 0)
    share = dataset.permits(*near.nonzero()).sum() / max(dataset.pairs - major.sum(), 1)
    chance = CROWDING * share / (CROWDING * share + 1 - share)
    crowded = int(near[sources[minor], np.nonzero(minor)[0]].sum())
    return bool(bdtrc(crowded - 1, int(minor.sum()), chance) < SIGNIFICANCE)
