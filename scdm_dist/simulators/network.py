"""Sparse lagged links, and the recursion that every networked simulator runs on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

BURN_IN = 200

Drive = Callable[[np.ndarray, int], np.ndarray]
"""(states [time, node, sequence], t) -> what the parents add to each node at t, [node, sequence]."""


@dataclass(frozen=True)
class Links:
    """One entry per edge: `weights * f(source at t - lag)` is added to the target at t."""

    nodes: int
    sources: np.ndarray
    targets: np.ndarray
    lags: np.ndarray
    weights: np.ndarray

    def __add__(self, other: "Links") -> "Links":
        fields = ("sources", "targets", "lags", "weights")
        joined = (np.concatenate([getattr(self, name), getattr(other, name)]) for name in fields)
        return Links(max(self.nodes, other.nodes), *joined)

    @cached_property
    def _incidence(self) -> sparse.csr_array:
        edges = len(self.targets)
        return sparse.csr_array((self.weights, (self.targets, np.arange(edges))), shape=(self.nodes, edges))

    def read(self, states: np.ndarray, t: int) -> np.ndarray:
        """[edge, sequence]: each edge's source, at that edge's lag."""
        return states[t - self.lags, self.sources]

    def deliver(self, messages: np.ndarray) -> np.ndarray:
        """[node, sequence]: the weighted sum of the messages into each node."""
        return self._incidence @ messages

    def drive(self, states: np.ndarray, t: int) -> np.ndarray:
        return self.deliver(self.read(states, t))


def signed(rng: np.random.Generator, low: float, high: float, size: int, positive: float = 0.5) -> np.ndarray:
    """Weights that stay clear of zero, so that every edge can be found."""
    return rng.uniform(low, high, size) * np.where(rng.random(size) < positive, 1, -1)


def distinct(sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs without repeats and self-edges."""
    pairs = np.unique(np.column_stack([sources, targets])[sources != targets], axis=0)
    return pairs[:, 0], pairs[:, 1]


def random_pairs(rng: np.random.Generator, variables: int, parents: int) -> tuple[np.ndarray, np.ndarray]:
    """About `parents` sources for each target, drawn evenly from the other variables."""
    targets = np.repeat(np.arange(variables), parents)
    return distinct((targets + rng.integers(1, variables, len(targets))) % variables, targets)


def evolve(own: np.ndarray, drive: Drive, shocks: np.ndarray, lag: int) -> np.ndarray:
    """Run x(t) = sum_l own[l] x(t - 1 - l) + drive(x, t) + shocks(t) in place, and drop the burn-in.

    `own` is [order, node], `shocks` is [time, node, sequence], and `drive` looks back at most `lag` steps.
    """
    for t in range(max(lag, len(own)), len(shocks)):
        shocks[t] += drive(shocks, t)
        for back, weights in enumerate(own, start=1):
            shocks[t] += weights[:, None] * shocks[t - back]
    return shocks[BURN_IN:]


def unit_shocks(rng: np.random.Generator, length: int, nodes: int, sequences: int) -> np.ndarray:
    return rng.standard_normal((BURN_IN + length, nodes, sequences), np.float32)


def stabilise(own: np.ndarray, links: Links, radius: float = 0.95) -> tuple[np.ndarray, Links]:
    """Shrink a linear system until its spectral radius is at most about `radius`.

    The radius is the growth rate of the free response, which needs no d x d matrix. Multiplying each
    weight at lag l by c^l multiplies it by c.
    """
    lag, span = int(links.lags.max(initial=len(own))), BURN_IN // 2
    impulse = np.zeros((BURN_IN + span + lag, links.nodes, 1))
    impulse[:lag] = np.random.default_rng(0).standard_normal((lag, links.nodes, 1))
    response = evolve(own, links.drive, impulse, lag)
    growth = (np.abs(response[span:]).max() / np.abs(response[:lag]).max()) ** (1 / span)
    shrink = min(1.0, radius / growth)
    own = own * shrink ** np.arange(1, len(own) + 1)[:, None]
    return own, replace(links, weights=links.weights * shrink**links.lags)
