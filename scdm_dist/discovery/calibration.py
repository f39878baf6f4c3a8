"""The error rate, measured on the data itself.

Copies of the sources that are moved in time keep their cycles, memory and tails, and cannot be causes. They
compete for each target's model as the real sources did. Where they win as often as real sources, at some
level of evidence, those edges are false.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from torch import Tensor

from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery.design import Decoys, Design
from scdm_dist.discovery.nomination import Breadth
from scdm_dist.discovery.prior import Evidence
from scdm_dist.discovery.ranking import logistic_step
from scdm_dist.discovery.rounds import choose, discounted, refitted, regress, round_bytes
from scdm_dist.discovery.sharding import Sharding, Tensors
from scdm_dist.discovery.state import State
from scdm_dist.model import terms as codes

MOST_SHIFTS = 40
TRIAL_ROWS, FEWEST_TRIALS, MOST_TRIALS, SHARE_OF_TARGETS = 1e6, 128, 512, 1 / 6
RESOLUTION = 0.003
"""The most that one winning decoy adds to the measured false-discovery rate, where trials are spared."""
DECOY_TERMS = 12
RIDGES = (0.1, 2.0, 2.0)
"""On the slope of each trait. A few decoys say little about any but the evidence."""


@dataclass(frozen=True)
class Trials:
    """Work in which each item is one target under one shift."""

    targets: np.ndarray
    shares: np.ndarray
    breadth: Breadth

    def __call__(self, design: Design, items: Tensor) -> Tensors:
        targets, shares = (design.rows_of(array, items) for array in (self.targets, self.shares))
        result = choose(design, targets, self.breadth, True, Decoys(shares))
        return {name: result[name] for name in (*Evidence._fields, "discount")}


class DecoyEvidence(NamedTuple):
    """A row per trial."""

    evidence: Evidence
    discount: np.ndarray


def trial_count(dataset: Dataset, wins: int, misfit: bool) -> int:
    """Small systems afford many shifts of every target. Large ones move a share of their targets once.

    Where the model holds, decoys only confirm it, and it is enough that each counts little beside the `wins`.
    """
    targets = len(dataset.sources)
    count = max(SHARE_OF_TARGETS * targets, np.clip(TRIAL_ROWS / dataset.rows, FEWEST_TRIALS, MOST_TRIALS))
    if not misfit:
        count = min(count, max(FEWEST_TRIALS, targets / (RESOLUTION * max(wins, 1))))
    return int(min(count, MOST_SHIFTS * targets))


def decoy_evidence(
    sharding: Sharding, state: State, breadth: Breadth, count: int, seed: int
) -> DecoyEvidence:
    sources, random = sharding.dataset.sources, np.random.default_rng([seed, 10])
    shifts = count // len(sources)
    targets = np.repeat(sources, shifts) if shifts else np.sort(random.choice(sources, count, replace=False))
    shares = np.tile((np.arange(shifts) + 0.5) / shifts, len(sources)) if shifts else random.random(count)
    breadth = breadth._replace(terms=min(breadth.terms, DECOY_TERMS))
    state = replace(state, chosen=_strongest_only(state.chosen))
    state = refitted(state, sharding.map("decoys", regress, state))
    result = sharding.map(
        "decoys",
        Trials(targets, shares, breadth),
        state,
        np.arange(len(targets)),
        item_bytes=round_bytes(sharding, state, breadth),
        all_rows=True,
        all_curves=breadth.curves or breadth.products > 0,
    )
    return DecoyEvidence(discounted(result), result["discount"])


def _strongest_only(chosen: np.ndarray) -> np.ndarray:
    """Own terms and the strongest parent's. A false parent would leave a decoy nothing to win."""
    own, first, second = (
        np.arange(len(chosen))[:, None],
        *map(codes.variable_of, (chosen, codes.second(chosen))),
    )
    parent = np.take_along_axis(first, (first != own).argmax(1)[:, None], 1)
    return (
        chosen * ((first == own) | (first == parent)) * ((second < 0) | (second == own) | (second == parent))
    )


def traits(evidence: Evidence, discount: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """[target, slot, trait]: what may tell a cause from chance. The first is 0 unless the pair wins."""
    rises = (evidence.alone[..., 0] > 0) & codes.is_straight(evidence.terms[..., 0])
    return np.stack((np.log1p(log_odds.clip(min=0)), rises, np.log(discount.clip(min=1))), -1)


def false_share(real: np.ndarray, decoys: np.ndarray, weight: float) -> np.ndarray:
    """The local false-discovery rate of pairs with the `traits` `real`, where each decoy counts `weight`.

    It is the density of winning decoys over that of winning real pairs, which a logistic regression of being
    a decoy estimates. Being smooth, it carries on beyond the strongest decoy.
    """
    wins, decoys = (each[each[..., 0] > 0] for each in (real, decoys))
    if not len(wins) or not len(decoys):
        return np.zeros(real.shape[:-1])
    features = np.pad(np.vstack((wins, decoys)), ((0, 0), (1, 0)), constant_values=1)
    is_decoy = np.arange(len(features)) >= len(wins)
    weights, ridge = np.zeros(features.shape[1]), np.diag([1e-6, *RIDGES])
    for _ in range(40):
        weights += logistic_step(features, is_decoy, expit(features @ weights), ridge, weights)
    if weights[1] > 0:  # stronger evidence is never less sure
        return np.full(real.shape[:-1], min(1, weight * len(decoys) / len(wins)))
    return np.exp(np.minimum(weights[0] + np.log(weight) + real @ weights[1:], 0))
