"""Measures of a ranking of pairs. Pairs that have no score tie for last place, and are only counted."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Ranking:
    scores: np.ndarray
    """[scored pair], each above -inf."""
    is_edge: np.ndarray
    """bool [scored pair]"""
    pairs: int
    """How many pairs there are, scored or not."""
    edges: int
    """How many of those are true edges."""

    @cached_property
    def _at_each_edge(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Per true edge: its score, the edges and the pairs that score at least that, and those above."""
        ordered = np.sort(self.scores)
        found = np.sort(self.scores[self.is_edge])
        unscored = self.edges - len(found)

        def padded(values: np.ndarray, last_place: float) -> np.ndarray:
            return np.concatenate([np.full(unscored, last_place), values])

        return (
            padded(found, -math.inf),
            padded(len(found) - np.searchsorted(found, found), self.edges),
            padded(len(ordered) - np.searchsorted(ordered, found), self.pairs),
            padded(len(ordered) - np.searchsorted(ordered, found, side="right"), len(ordered)),
        )

    def auprc(self) -> float:
        """Average precision: the mean, over true edges, of the precision at that edge's score."""
        _, edges_reached, pairs_reached, _ = self._at_each_edge
        return float(np.mean(edges_reached / pairs_reached)) if self.edges else math.nan

    def auroc(self) -> float:
        """The chance that a true edge outranks a non-edge, with ties counting half."""
        if not 0 < self.edges < self.pairs:
            return math.nan
        _, _, pairs_reached, pairs_above = self._at_each_edge
        mean_rank = np.mean(pairs_reached + pairs_above) / 2
        return float(1 - (mean_rank - self.edges / 2) / (self.pairs - self.edges))

    def best_threshold(self) -> float:
        """The score from which keeping every pair gives the highest F1."""
        scores, edges_reached, pairs_reached, _ = self._at_each_edge
        return float(scores[np.argmax(edges_reached / (pairs_reached + self.edges))])

    def top(self, count: int) -> np.ndarray:
        """`is_edge` of the `count` strongest pairs. Non-edges win ties, so that no order of names helps."""
        if not 0 < count < len(self.scores):
            return self.is_edge[:count]
        reached = np.flatnonzero(self.scores >= np.partition(self.scores, -count)[-count])
        is_edge = self.is_edge[reached]
        return is_edge[np.lexsort((is_edge, -self.scores[reached]))[:count]]
