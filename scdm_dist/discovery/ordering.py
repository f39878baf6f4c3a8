"""An order of the variables that same-step edges follow, so that they form no cycle.

Given an order, each variable takes its same-step parents from the neighbours before it, and scores add up.
Annealed Gibbs sampling moves one variable at a time among its neighbours (Friedman and Koller 2003).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

SWEEPS, COLD_SWEEPS = 30, 3
HOTTEST_SHARE = 0.2
"""The first temperature, as a share of the typical gain from a neighbour."""
REVERSIBLE = 2.0
"""An edge whose reversal costs less than this in log likelihood has no known direction."""
EXTRA_HANDICAP = 3.0
"""Neighbours that were scored alone could each be a parent where they cannot all be. Ties go against them."""


class Neighbourhoods(NamedTuple):
    """Symmetric lists, and `Tables`' scores."""

    neighbours: np.ndarray
    """[node, slot], padded with -1."""
    joint: int
    scores: np.ndarray
    """[replicate, node, state]"""

    @property
    def bits(self) -> np.ndarray:
        """[slot]: 0 for a neighbour that was scored alone."""
        slots = np.arange(self.neighbours.shape[1])
        return np.where(slots < self.joint, 1 << slots.clip(max=self.joint), 0)

    def extras(self) -> np.ndarray:
        """[replicate, node, slot]: what such a neighbour adds as a parent."""
        gains = self.scores[..., 2**self.joint :] - self.scores[..., :1]
        gains = np.pad(gains, ((0, 0), (0, 0), (self.joint, 0)))[..., : self.neighbours.shape[1]]
        return gains * (self.neighbours >= 0)

    def back(self) -> np.ndarray:
        """[node, slot]: the node's slot in that neighbour's list."""
        return (self.neighbours[self.neighbours] == np.arange(len(self.neighbours))[:, None, None]).argmax(2)

    def score(self, nodes: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """For `masks` [replicate, ...]."""
        return self.scores[np.arange(len(masks)).reshape(-1, *[1] * (masks.ndim - 1)), nodes, masks]

    def earlier(self, ranks: np.ndarray) -> np.ndarray:
        return (ranks[:, self.neighbours] < ranks[..., None]) & (self.neighbours >= 0)


def anneal(graph: Neighbourhoods, seeds: list[list[int]], hottest: float) -> np.ndarray:
    """[replicate, node]: ranks. Each replicate has its own seed, so they can be run apart."""
    neighbours, bits, back = graph.neighbours, graph.bits, graph.back()
    extras = np.maximum(graph.extras() - EXTRA_HANDICAP, 0)
    randoms = [np.random.default_rng(seed) for seed in seeds]
    ranks = np.stack([random.permutation(len(neighbours)) for random in randoms]).astype(float)
    classes, chains = _far_apart(neighbours), np.arange(len(seeds))[:, None, None]
    for temperature in [*np.geomspace(max(hottest, 1), 1, SWEEPS), *[1e-3] * COLD_SWEEPS]:
        masks = np.pad(graph.earlier(ranks) @ bits, ((0, 0), (0, 1)))
        noise = (
            np.stack([random.gumbel(size=(len(neighbours), len(bits) + 1)) for random in randoms])
            * temperature
        )
        for nodes in classes:
            others = neighbours[nodes, : (neighbours[nodes] >= 0).sum(1).max()]
            real, width = others >= 0, others.shape[1]
            bit = bits[back[nodes, :width]] * real
            without = masks[:, others] & ~bit
            theirs = graph.score(others, without | bit) - graph.score(others, without)
            theirs += (extras[:, others, back[nodes, :width]] - extras[:, nodes, :width]) * real
            # Place p is after the p earliest neighbours.
            places = np.where(real, ranks[:, others], np.inf)
            order = places.argsort(2)
            sorted_at = chains, np.arange(len(nodes))[:, None], order
            own = _running_sum((bits[:width] * real)[sorted_at[1:]])
            total = (
                graph.score(nodes[:, None], own)
                - _running_sum(theirs[sorted_at])
                + noise[:, nodes, : width + 1]
            )
            place = np.where(np.arange(width + 1) <= real.sum(1)[:, None], total, -np.inf).argmax(2)[
                ..., None
            ]
            fences = np.pad(
                places[sorted_at].clip(max=len(neighbours)),
                ((0, 0), (0, 0), (1, 1)),
                constant_values=((0, 0), (0, 0), (-1, len(neighbours))),
            )
            ranks[:, nodes] = (fences[(*sorted_at[:2], place)] + fences[(*sorted_at[:2], place + 1)])[
                ..., 0
            ] / 2
            masks[:, nodes] = own[(*sorted_at[:2], place)][..., 0]
            masks[:, others] = without | bit * (ranks[:, nodes, None] < places)
        ranks = ranks.argsort(1, kind="stable").argsort(1).astype(float)
    return ranks


def totals(graph: Neighbourhoods, ranks: np.ndarray) -> np.ndarray:
    """[replicate]: the score of each order."""
    earlier = graph.earlier(ranks)
    own = graph.score(np.arange(ranks.shape[1]), earlier @ graph.bits)
    return own.sum(1) + (np.maximum(graph.extras() - EXTRA_HANDICAP, 0) * earlier).sum((1, 2))


def directions(graph: Neighbourhoods, ranks: np.ndarray) -> np.ndarray:
    """[node, slot]: the probability that a link runs from the neighbour to the node, if there is one.

    In each replicate it is the logistic of what reversing the edge would cost. The source's own reversible
    edges are turned round first, or every edge of a chain but the first would seem fixed (Chickering 1995).
    """
    neighbours, bits, back, extras = graph.neighbours, graph.bits, graph.back(), graph.extras()
    earlier, nodes = graph.earlier(ranks), np.arange(len(neighbours))[:, None]
    masks = earlier @ bits
    forward = (
        graph.score(nodes, masks[..., None] | bits) - graph.score(nodes, masks[..., None] & ~bits) + extras
    )
    reversible = np.zeros_like(earlier)
    while True:
        options = (each[:, neighbours] & ~bits[back] for each in (masks, masks & ~(reversible @ bits)))
        gains = [
            graph.score(neighbours, each | bits[back]) - graph.score(neighbours, each) for each in options
        ]
        as_it_is, turned = (forward - gain - extras[:, neighbours, back] for gain in gains)
        # A reversal that would gain and was not made would have closed a cycle.
        gap = np.where(as_it_is < -REVERSIBLE, np.inf, np.minimum(as_it_is, turned))
        if not (more := earlier & (gap < REVERSIBLE) & ~reversible).any():
            break
        reversible |= more
    sure = expit(gap.clip(min=0))
    return np.where(earlier, sure, 1 - sure[:, neighbours, back]).mean(0)


def _running_sum(values: np.ndarray) -> np.ndarray:
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1), values.dtype)
    np.cumsum(values, -1, out=sums[..., 1:])
    return sums


def _far_apart(neighbours: np.ndarray) -> list[np.ndarray]:
    """Classes of nodes that share no neighbour, and so can move at once."""
    colours = np.full(len(neighbours) + 1, -1)
    lists = np.pad(neighbours, ((0, 1), (0, 0)), constant_values=-1)
    for node in np.argsort(-(neighbours >= 0).sum(1), kind="stable"):
        taken = {*colours[lists[node]].tolist(), *colours[lists[lists[node]]].ravel().tolist()}
        colours[node] = next(colour for colour in range(len(taken) + 1) if colour not in taken)
    return [np.flatnonzero(colours == colour) for colour in range(colours.max() + 1)]
