"""The error rate, measured on the data itself.

Copies of the sources that are moved in time keep their cycles, memory and tails, and cannot be causes. They
compete for each target's model as the real sources did. Where they win as often as real sources, at some
level of evidence, those edges are false.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit
from torch import Tensor

from scdm_dist.discovery.design import Decoys, Design
from scdm_dist.discovery.nomination import Breadth
from scdm_dist.discovery.prior import Evidence
from scdm_dist.discovery.rounds import choose, discounted, refitted, regress, round_bytes
from scdm_dist.discovery.sharding import Sharding, Tensors
from scdm_dist.discovery.state import State
from scdm_dist.model import terms as codes

MOST_SHIFTS = 40
TRIAL_ROWS, FEWEST_TRIALS, SHARE_OF_TARGETS = 1e6, 128, 1 / 6
"""Small systems afford many shifts of every target. Large ones move a share of their targets once."""
DECOY_TERMS = 12
SLOPE_RIDGE = 0.1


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


def decoy_evidence(
    sharding: Sharding, state: State, breadth: Breadth, seed: int
) -> tuple[np.ndarray, Evidence]:
    """The target of each trial, and the evidence of its decoys."""
    sources, random = sharding.dataset.sources, np.random.default_rng([seed, 10])
    wanted = max(FEWEST_TRIALS, TRIAL_ROWS / sharding.dataset.rows, SHARE_OF_TARGETS * len(sources))
    count = int(
        min(wanted, MOST_SHIFTS * len(sources), max(4 * FEWEST_TRIALS, SHARE_OF_TARGETS * len(sources)))
    )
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
    return targets, discounted(result)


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


def false_share(real: np.ndarray, decoys: np.ndarray, weight: float) -> np.ndarray:
    """The local false-discovery rate of pairs with log-odds `real`, where each decoy counts `weight`.

    It is the density of decoys over that of real pairs, which a logistic regression of being a decoy on
    log(1 + log-odds) estimates. Being smooth, it carries on beyond the strongest decoy.
    """
    wins, decoys = real[real > 0], decoys[decoys > 0]
    if not len(wins) or not len(decoys):
        return np.zeros(real.shape)
    sizes = np.log1p(np.concatenate((wins, decoys)))
    features, is_decoy = np.stack((np.ones_like(sizes), sizes), 1), np.arange(len(sizes)) >= len(wins)
    weights, ridge = np.zeros(2), np.diag([1e-6, SLOPE_RIDGE])
    for _ in range(40):
        expected = expit(features @ weights)
        curvature = (features.T * (expected * (1 - expected))) @ features + ridge
        step = np.linalg.solve(curvature, features.T @ (is_decoy - expected) - ridge @ weights)
        weights += step / max(1, np.abs(step).max())
    if weights[1] > 0:  # stronger evidence is never less sure
        weights = np.array([np.log(len(decoys) / len(wins)), 0])
    return np.minimum(1, weight * np.exp(weights[0] + weights[1] * np.log1p(real.clip(min=0))))
