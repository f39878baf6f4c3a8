"""The prior on edges, learned from all targets by EM, and the Bayes factors that it gives.

A pair is an edge with probability `rate`. An edge has a first term, of a kind drawn from `first`. After each
term comes a further one of each kind with probability `further`. A term's coefficient, in standard deviations
of the noise, is normal with one of the `SCALES` (Zellner's g-prior). With L its log likelihood ratio,

    BF(L) = sum over scales s of weight_s * (1 + g_s)^(-1/2) * exp(L g_s / (1 + g_s)),   g_s = rows * s²
"""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr, softmax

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
_GRID = np.append(0, np.geomspace(0.25, 2e9, 300))
"""Log likelihood ratios, between which Bayes factors are interpolated."""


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
        return _log_sum(self._by_scale(ratio))

    def _by_scale(self, ratio: np.ndarray) -> np.ndarray:
        g = np.maximum(self.rows * SCALES**2, LEAST_SIGNAL)
        return np.log(self.scale_weights) - np.log1p(g) / 2 + ratio[..., None] * (g / (1 + g))

    def weigh(self, evidence: Evidence) -> np.ndarray:
        """[target, slot]: each source's log Bayes factor, and -inf in an empty slot."""
        real, result = evidence.sources >= 0, np.full(evidence.sources.shape, -np.inf)
        for some, terms in _Terms.by_count(evidence, np.flatnonzero(real), self.lag):
            result.flat[some] = sum(map(_log_sum, self._paths(terms)))
        return result

    def _paths(self, terms: "_Terms") -> tuple[np.ndarray, np.ndarray]:
        """[pair, term] twice: log weights of each term being the first, and of the edge ending there."""
        factors = self.log_bayes_factor(_GRID)
        alone, in_turn = factors[terms.below] + terms.beyond * np.diff(factors)[terms.below]
        sign = np.log(2 * (self.positive * terms.rises + (1 - self.positive) * (1 - terms.rises)))
        opening = self.per_term(self.first)[terms.kinds] + alone + sign - terms.handicaps
        # The k further terms could have come in k! orders.
        orders = np.log(np.maximum(np.arange(terms.kinds.shape[1]), 1))
        steps = self.per_term(self.further)[terms.kinds] + in_turn + orders - terms.handicaps
        steps[:, 0] = math.log1p(-self.further.sum())
        return opening, steps.cumsum(1)

    def learned(self, evidence: Evidence, pairs: int, sources: int) -> "EdgePrior":
        """EM from the vague prior. Of all `pairs`, those that are not in `evidence` count as no edge."""
        real = evidence.sources >= 0
        stride = 1 + int(real.sum()) // MOST_FITTED_PAIRS
        pairs = pairs * len(real[::stride]) // len(real)
        fitted = real & (np.arange(len(real)) % stride == 0)[:, None]
        groups = [terms for _, terms in _Terms.by_count(evidence, np.flatnonzero(fitted), self.lag)]
        prior = start = self.vague(self.lag, sources, self.rows)

        def blended(counts: Any, vague: Any, total: float) -> Any:
            return (counts + PSEUDO_EDGES * vague) / (total + PSEUDO_EDGES)

        for _ in range(ITERATIONS if groups else 0):
            first, further, scales, up, straight = map(sum, zip(*map(prior._counts, groups), strict=True))
            edges = np.sum(first)
            prior = prior._replace(
                rate=min(0.5, (edges + 0.5) / (pairs + 1 / start.rate)),
                first=blended(first, start.first, edges),
                further=blended(further, start.further, edges + np.sum(further)),
                scale_weights=blended(scales, start.scale_weights, edges),
                positive=blended(up, 0.5, straight),
            )
        return prior

    def _counts(self, terms: "_Terms") -> tuple[Any, ...]:
        """The E step: first and further terms by kind, edges by scale, and rising and straight edges."""
        opening, sizes = self._paths(terms)
        opened, sized = _log_sum(opening), _log_sum(sizes)
        probability = expit(opened + sized + self.log_odds)
        first = probability[:, None] * np.exp(opening - opened[:, None])
        further = probability[:, None] * np.exp(sizes - sized[:, None])[:, ::-1].cumsum(1)[:, ::-1]
        further[:, 0] = 0
        rises, straight = terms.rises[:, 0], probability * terms.straight
        up = self.positive * rises / (self.positive * rises + (1 - self.positive) * (1 - rises))
        # The posterior of the scale is read at the nearest point of the grid.
        at_grid = np.bincount(terms.below[1, :, 0] + (terms.beyond[1, :, 0] > 0.5), probability, len(_GRID))
        return (
            *(np.bincount(terms.kinds.ravel(), each.ravel(), len(self.first)) for each in (first, further)),
            at_grid @ softmax(self._by_scale(_GRID), 1),
            straight @ up,
            straight.sum(),
        )


class _Terms(NamedTuple):
    """What no prior changes, for [pair, term]."""

    kinds: np.ndarray
    below: np.ndarray
    """[2, pair, term]: the point of `_GRID` below the ratio alone, and the ratio in turn."""
    beyond: np.ndarray
    """How far those lie towards the next point, from 0 to 1."""
    rises: np.ndarray
    """The probability that the slope is positive, were both signs equally likely. One half for a curve."""
    handicaps: np.ndarray
    """Infinite for padding."""
    straight: np.ndarray
    """[pair]: whether its best term is."""

    @classmethod
    def by_count(
        cls, evidence: Evidence, pairs: np.ndarray, lag: int
    ) -> Iterator[tuple[np.ndarray, "_Terms"]]:
        """The flat `pairs` in groups, since most have few terms and padding would be most of the work."""
        parts = [part.reshape(-1, part.shape[2]) for part in evidence[1:]]
        counts = ((parts[0][pairs] != codes.EMPTY) * np.arange(1, parts[0].shape[1] + 1)).max(1, initial=0)
        for fewer, most in pairwise((0, 1, 3, parts[0].shape[1])):
            if not len(some := pairs[(fewer < counts) & (counts <= most)]):
                continue
            terms, alone, in_turn, handicaps = (part[some, :most] for part in parts)
            places = np.interp(np.stack((np.abs(alone), in_turn)), _GRID, np.arange(len(_GRID)))
            below, straight = places.astype(int).clip(0, len(_GRID) - 2), codes.is_straight(terms)
            rises = ndtr(np.sign(alone) * np.sqrt(2 * np.abs(alone)) * straight)
            handicaps = np.where(terms != codes.EMPTY, handicaps, np.inf)
            yield some, cls(kind_of(terms, lag), below, places - below, rises, handicaps, straight[:, 0])


def _log_sum(values: np.ndarray) -> np.ndarray:
    """Over the last axis. Terms are few, so it goes term by term."""
    return reduce(np.logaddexp, np.moveaxis(values, -1, 0))
