"""The prior on edges, learned across all targets, and the Bayes factors that it gives."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.screened.selection.patterns import Patterns

EFFECT_SCALES = (0.05, 0.1, 0.2, 0.5, 1.5)
"""Spread of an edge's effect, in standard deviations of the target's noise."""
LEAST_SIGNAL = 6.0
"""Floor on an edge's expected chi-square. Fainter edges cannot be told from none, nor counted."""
PSEUDO_EDGES = 4.0
MEDIAN_CHI_SQUARE = 0.455
FEWEST_CONTROLS, MOST_INFLATION = 50, 5.0
"""In a small or dense graph the median pair may be a true edge, so the discount it sets is limited."""


class EdgePrior(NamedTuple):
    rate: float
    positive: float
    """Share of edges that rise with their source."""
    pattern_weights: np.ndarray
    scale_weights: np.ndarray
    inflation: float = 1.0
    """How much larger than in theory the evidence of unrelated pairs is. Rows count for that much less."""

    @classmethod
    def vague(cls, patterns: Patterns, sources: int) -> "EdgePrior":
        simplicity = patterns.sizes.cpu().numpy() ** -0.5
        scales = np.full(len(EFFECT_SCALES), 1 / len(EFFECT_SCALES))
        return cls(min(0.2, 2 / max(sources, 1)), 0.5, simplicity / simplicity.sum(), scales)

    @property
    def log_odds(self) -> float:
        return math.log(self.rate / (1 - self.rate))


def scale_evidence(explained: Tensor, rows: Tensor, sizes: Tensor) -> Tensor:
    """log Bayes factor [scale, target, slot, pattern] under Zellner's g-prior:

    -size/2 log(1 + g) - rows/2 log(1 - R^2 g / (1 + g))
    """
    rows = rows[:, None, None]
    scales = explained.new_tensor(EFFECT_SCALES)[:, None, None, None]
    g = torch.maximum(rows * scales.square() / sizes, LEAST_SIGNAL / sizes.sqrt())
    return -0.5 * (sizes * g.log1p() + rows * (explained.abs() * (-g / (1 + g))).log1p())


def rising(explained: Tensor, rows: Tensor, sizes: Tensor) -> Tensor:
    """The probability that each pattern's slope is positive, were both signs equally likely."""
    return torch.special.ndtr(explained.sign() * (explained.abs() * rows[:, None, None] / sizes).sqrt())


def pattern_evidence(explained: Tensor, rows: Tensor, patterns: Patterns, prior: EdgePrior) -> Tensor:
    """[target, slot, pattern]: terms whose log-sum-exp is each slot's log Bayes factor."""
    rows = rows / prior.inflation
    by_scale = scale_evidence(explained, rows, patterns.sizes)
    by_scale += explained.new_tensor(prior.scale_weights).log()[:, None, None, None]
    up = rising(explained, rows, patterns.sizes)
    sign = 2 * (prior.positive * up + (1 - prior.positive) * (1 - up))
    return by_scale.logsumexp(0) + (sign * explained.new_tensor(prior.pattern_weights)).log()


def fit_prior(
    explained: Tensor, rows: Tensor, scored: Tensor, pairs: int, patterns: Patterns, start: EdgePrior
) -> EdgePrior:
    """EM over the `scored` slots of [target, slot]. The rest of the `pairs` count as no edge."""
    rows = rows / start.inflation
    by_scale = scale_evidence(explained, rows, patterns.sizes)[:, scored]
    peak = by_scale.amax((0, 2))
    likelihood = (by_scale - peak[:, None]).clamp_min(-60).exp()
    up = rising(explained, rows, patterns.sizes)[scored]
    prior = start
    for _ in range(30):
        scale_weights, pattern_weights = (
            up.new_tensor(prior.scale_weights),
            up.new_tensor(prior.pattern_weights),
        )
        sign = 2 * (prior.positive * up + (1 - prior.positive) * (1 - up))
        over_scales = torch.tensordot(scale_weights, likelihood, 1) * pattern_weights
        total = (over_scales * sign).sum(1)
        probability = torch.sigmoid(total.log() + peak + prior.log_odds)
        share = probability / total
        by_pattern = share @ (over_scales * sign)
        by_size = scale_weights * (
            likelihood.flatten(1) @ (share[:, None] * sign * pattern_weights).flatten()
        )
        edges = float(probability.sum())
        positive = float((share @ (over_scales * up)).sum()) * 2 * prior.positive
        prior = EdgePrior(
            rate=min(0.5, (edges + 0.5) / (pairs + 1 / start.rate)),
            positive=(positive + PSEUDO_EDGES / 2) / (edges + PSEUDO_EDGES),
            pattern_weights=(by_pattern.numpy() + PSEUDO_EDGES * start.pattern_weights)
            / (edges + PSEUDO_EDGES),
            scale_weights=(by_size.numpy() + PSEUDO_EDGES * start.scale_weights) / (edges + PSEUDO_EDGES),
            inflation=start.inflation,
        )
    return prior


def inflation(explained: Tensor, rows: Tensor, controls: Tensor, patterns: Patterns) -> float:
    """The median chi-square of one lag among the `controls` slots, over what edges and chance allow."""
    chi_squares = (explained.abs() * rows[:, None, None])[controls][
        :, (patterns.sizes == 1) & ~patterns.curved
    ]
    if len(chi_squares) < FEWEST_CONTROLS:
        return 1.0
    allowance = MEDIAN_CHI_SQUARE * (1.2 + 2.5 / chi_squares.numel() ** 0.5)
    return float((chi_squares.median() / allowance).clamp(1, MOST_INFLATION))
