"""The ways from each variable to the target, and how much doubt each adds. Doubt is in units of log size."""

from dataclasses import dataclass
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import breadth_first_order, dijkstra

REVERSED = 0.5
"""The doubt of following a same-step edge against its fitted direction."""
UNLISTED, UNLISTED_ALIKE = 1.0, 0.25
"""That of a link which the graph lacks, and of one from a variable that measures what the target does."""
CONTRARY = 2.0
"""What is added where the user's graph, or the direction of the edges, speaks against a link."""
FAR_OUT = 15.0
"""The disturbance from which normal data says little about a variable's effects."""
DISTURBED = 2.0
"""The log size below which a variable is too calm to have passed an effect on without doubt."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Edges are [edge, 2], as the positions of source and target."""

    known: np.ndarray
    fitted: np.ndarray
    same_step: np.ndarray
    """bool for each fitted edge, like those below."""
    directed: np.ndarray
    measured: np.ndarray
    """It is lagged, and strong enough for normal data to have shown its strength."""
    capped: np.ndarray
    """Its source is read as normal scores, which flatten a spike."""

    def contradicted(self, variables: int) -> np.ndarray:
        """The variables whose equations read, within the step, what is known to be their effect."""
        known = _matrix(self.known, np.ones(len(self.known)), variables)
        effects = known + known @ known + known @ known @ known
        within = self.fitted[self.same_step]
        fitted = _matrix(within, np.ones(len(within)), variables)
        return np.unique(((fitted > known).multiply(effects.T)).nonzero()[1])


class Routes:
    """Arrays are [variable]."""

    def __init__(self, target: int, graph: Graph, moved: np.ndarray, alike: np.ndarray) -> None:
        """`moved` is each variable's disturbance, and `alike` whether it measures what the target does."""
        self._target, variables = target, len(moved)
        told = np.isin(np.arange(variables), graph.known[:, 1])
        found = np.vstack([graph.fitted, graph.fitted[graph.same_step, ::-1]])
        doubts = np.append(np.zeros(len(graph.fitted)), REVERSED * graph.directed[graph.same_step])
        doubts = np.append(np.zeros(len(graph.known)), doubts + CONTRARY * told[found[:, 1]])
        sources, targets = np.vstack([graph.known, found]).T
        calm = np.maximum(DISTURBED - np.log1p(moved), 0) * (np.arange(variables) != target)
        # The last term is slight. Of two sound paths, it picks the shorter or more disturbed.
        doubts += calm[targets] + 0.01 / (1 + moved[targets])
        least = pd.Series(doubts).groupby([targets, sources]).min()
        backwards = _matrix(least.index.to_frame().to_numpy(int), least.to_numpy(), variables)
        self.doubt, self._following = dijkstra(backwards, indices=target, return_predecessors=True)
        """Of its least doubtful path along edges. Infinite if it has none."""

        directed = np.vstack([graph.known, graph.fitted[graph.directed]])
        effects = breadth_first_order(_matrix(directed, np.ones(len(directed)), variables), target)[0]
        contrary = told[target] | np.isin(np.arange(variables), effects)
        self.unlisted = np.where(alike, UNLISTED_ALIKE, UNLISTED) + CONTRARY * contrary
        """The doubt of its acting on the target by a link that the graph lacks."""
        self._known = _pairs(graph.known)
        links = np.vstack([graph.fitted[graph.same_step], graph.fitted[graph.same_step, ::-1]])
        downhill = _pairs(links[(moved[links[:, 0]] > moved[links[:, 1]]) & ~told[links[:, 1]]])
        self._found = set() if told[target] else _pairs(directed) | downhill
        stretched = graph.capped | (moved[graph.fitted[:, 0]] > FAR_OUT)
        unmeasured = self._known - _pairs(graph.fitted[graph.measured])
        self._doubtful = unmeasured | downhill | _pairs(graph.fitted[stretched])

    def path(self, cause: int) -> list[int]:
        """From `cause` to the target, or empty."""
        path = [cause]
        while self._following[path[-1]] >= 0:
            path.append(int(self._following[path[-1]]))
        return path if path[-1] == self._target else []

    def is_sure(self, path: list[int], surprising: bool) -> bool:
        """Whether its first variable may be credited with the others.

        Fitted edges count only if that variable is `surprising`, and the user gave no edge into the target.
        """
        return all(link in self._known or (surprising and link in self._found) for link in pairwise(path))

    def overruled(self, path: list[int]) -> list[int]:
        """Its first variable, and those next whose surprises may only be the model's error about a link.

        A known edge may have had no strength in normal data, and a fitted one may not hold far outside it.
        A same-step edge may be the wrong way round if its effect moved more: a disturbance fades downstream,
        as each variable adds noise of its own.
        """
        doubted = takewhile(self._doubtful.__contains__, pairwise(path[:-1]))
        return [path[0], *(following for _, following in doubted)]


def _pairs(ends: np.ndarray) -> set[tuple[int, int]]:
    return set(zip(*ends.T.tolist(), strict=True))


def _matrix(ends: np.ndarray, weights: np.ndarray, variables: int) -> csr_matrix:
    return csr_matrix((weights, (ends[:, 0], ends[:, 1])), (variables, variables))
