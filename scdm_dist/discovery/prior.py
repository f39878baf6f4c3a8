"""The prior on edges, learned from all targets by EM, and the Bayes factors that it gives.

A pair is an edge with probability `rate`. An edge has a first term, of a kind drawn from `first`. After each
term comes a further one of each kind with probability `further`. A term's coefficient, in standard deviations
of the noise, is normal with one of the `SCALES` (Zellner's g-prior). With L its log likelihood ratio,

    BF(L) = sum over scales s of weight_s * (1 + g_s)^(-1/2) * exp(L g_s / (1 + g_s)),   g_s = rows * s²
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, ndtr

from scdm_dist.model import terms as codes

SCALES = np.array([0.03, 0.06, 0.12, 0.25, 0.5, 1.5, 6.0])
LEAST_SIGNAL = 6.0
"""Floor on g, an edge's expected chi-square. Fainter edges cannot be told from none, nor counted."""
PSEUDO_EDGES = 4.0
"""The weight of the vague prior in EM."""
TYPICAL_PARTNERS = 4
"""A product's other factor is the target or one of its parents, or else costs an edge of its own."""
BORDERLINE = 8.0
"""About the log likelihood ratio at which a term starts to pay."""
MOST_FITTED_PAIRS, ITERATIONS = 8000, 12


class Evidence(NamedTuple):
    """What each candidate source adds to the other chosen ones. All but `sources` are [target, slot, term].

    A source's terms are in order of merit, and padded with `EMPTY`.
    """

    sources: np.ndarray
    """[target, slot], padded with -1."""
    terms: np.ndarray
    alone: np.ndarray
    """The log likelihood ratio of each term alone, signed as its slope."""
    in_turn: np.ndarray
    """That of each term after the ones before it."""
    handicaps: np.ndarray
    """Log prior odds against a term beyond those of its kind."""


def kind_of(term: Any, lag: int) -> Any:
    """Values, changes, curves and then products, each by lag from 0. A product goes by its longer lag."""
    function, partner = codes.function_of(term), codes.second(term)
    family = function - (function - codes.CURVE) * (function > codes.CURVE)
    family = family + (3 - family) * (partner != codes.EMPTY)
    longer = codes.lag_of(partner) - codes.lag_of(term)
    return family * (lag + 1) + codes.lag_of(term) + longer * (longer > 0)


class EdgePrior(NamedTuple):
    rate: float
    first: np.ndarray
    """[kind], summing to 1."""
    further: np.ndarray
    """[kind], summing to less."""
    scale_weights: np.ndarray
    positive: float
    """The share of edges that rise with their source."""
    rows: float

    @classmethod
    def vague(cls, lag: int, sources: int, rows: float) -> "EdgePrior":
        by_lag = 1 / np.sqrt(np.maximum(np.arange(lag + 1), 1))
        kinds = np.outer([0.55, 0.15, 0.2, 0.1], by_lag / by_lag.sum()).ravel()
        scales = np.full(len(SCALES), 1 / len(SCALES))
        return cls(min(0.2, 2 / max(sources, 1)), kinds, 0.3 * kinds, scales, 0.5, rows)

    @property
    def lag(self) -> int:
        return len(self.first) // 4 - 1

    @property
    def log_odds(self) -> float:
        return math.log(self.rate / (1 - self.rate))

    def per_term(self, kinds: np.ndarray) -> np.ndarray:
        """Log probabilities of one term of each kind, from those of the kinds."""
        lag_pairs = (2 * np.arange(self.lag + 1) - 1).clip(min=1)
        terms = np.append(np.repeat([1, 1, codes.CURVES], self.lag + 1), TYPICAL_PARTNERS * lag_pairs)
        return np.log(kinds / terms)

    def term_costs(self) -> np.ndarray:
        """[kind]: the log likelihood ratio that a term must reach, once its source is a parent."""
        occam = BORDERLINE - float(self.log_bayes_factor(np.array(BORDERLINE)))
        return occam - self.per_term((self.first + self.further) / 2)

    def log_bayes_factor(self, ratio: np.ndarray) -> np.ndarray:
        grid = np.append(0, np.geomspace(0.25, 2e9, 300))
        return np.interp(ratio, grid, logsumexp(self._by_scale(grid), axis=-1))

    def _by_scale(self, ratio: np.ndarray) -> np.ndarray:
        g = np.maximum(self.rows * SCALES**2, LEAST_SIGNAL)
        return np.log(self.scale_weights) - np.log1p(g) / 2 + ratio[..., None] * (g / (1 + g))

    def weigh(self, evidence: Evidence) -> np.ndarray:
        """[target, slot]: each source's log Bayes factor, and -inf in an empty slot."""
        real, result = evidence.sources >= 0, np.full(evidence.sources.shape, -np.inf)
        opening, sizes = self._paths(*(part[real] for part in evidence[1:]))
        result[real] = _log_sum(opening) + _log_sum(sizes)
        return result

    def _paths(
        self, terms: np.ndarray, alone: np.ndarray, in_turn: np.ndarray, handicaps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """[pair, term] twice: log weights of each term being the first, and of the edge ending there."""
        kinds, real = kind_of(terms, self.lag), terms != codes.EMPTY
        opening, steps = np.full((2, *terms.shape), -np.inf)
        up = _rising(alone[real])
        sign = np.log(2 * (self.positive * up + (1 - self.positive) * (1 - up)))
        sign *= codes.is_straight(terms[real])
        opening[real] = (
            self.per_term(self.first)[kinds[real]] + self.log_bayes_factor(np.abs(alone[real])) + sign
        )
        steps[real] = self.per_term(self.further)[kinds[real]] + self.log_bayes_factor(in_turn[real])
        # The k further terms could have come in k! orders.
        steps += np.log(np.maximum(np.arange(terms.shape[1]), 1)) - handicaps
        steps[:, 0] = math.log1p(-self.further.sum())
        return opening - handicaps, steps.cumsum(1)

    def learned(self, evidence: Evidence, pairs: int, sources: int) -> "EdgePrior":
        """EM from the vague prior. Of all `pairs`, those that are not in `evidence` count as no edge."""
        real = evidence.sources >= 0
        stride = 1 + int(real.sum()) // MOST_FITTED_PAIRS
        pairs = pairs * len(real[::stride]) // len(real)
        terms, alone, in_turn, handicaps = (part[::stride][real[::stride]] for part in evidence[1:])
        prior = start = self.vague(self.lag, sources, self.rows)
        kinds, rises, straight = (
            kind_of(terms, self.lag).ravel(),
            _rising(alone[:, 0]),
            codes.is_straight(terms[:, 0]),
        )

        def blended(counts: Any, vague: Any, total: float) -> Any:
            return (counts + PSEUDO_EDGES * vague) / (total + PSEUDO_EDGES)

        for _ in range(ITERATIONS if len(terms) else 0):
            opening, sizes = prior._paths(terms, alone, in_turn, handicaps)
            opened, sized = _log_sum(opening), _log_sum(sizes)
            probability = expit(opened + sized + prior.log_odds)
            first = probability[:, None] * np.exp(opening - opened[:, None])
            present = probability[:, None] * np.exp(sizes - sized[:, None])[:, ::-1].cumsum(1)[:, ::-1]
            by_scale = prior._by_scale(in_turn[:, 0])
            scales = probability @ np.exp(by_scale - _log_sum(by_scale)[:, None])
            edges, count = probability.sum(), present.sum()
            present[:, 0] = 0
            up = prior.positive * rises / (prior.positive * rises + (1 - prior.positive) * (1 - rises))
            prior = prior._replace(
                rate=min(0.5, (edges + 0.5) / (pairs + 1 / start.rate)),
                first=blended(np.bincount(kinds, first.ravel(), len(start.first)), start.first, edges),
                further=blended(np.bincount(kinds, present.ravel(), len(start.first)), start.further, count),
                scale_weights=blended(scales, start.scale_weights, edges),
                positive=blended(probability @ (up * straight), 0.5, probability @ straight),
            )
        return prior


def _rising(ratio: np.ndarray) -> np.ndarray:
    """The probability that a slope is positive, were both signs equally likely."""
    return ndtr(np.sign(ratio) * np.sqrt(2 * np.abs(ratio)))


def _log_sum(values: np.ndarray) -> np.ndarray:
    peak = values.max(1)
    return peak + np.log(np.exp(values - peak[:, None]).sum(1))
