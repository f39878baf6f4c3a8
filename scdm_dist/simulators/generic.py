"""Random sparse systems: linear, additive nonlinear, and with parents that act only in products."""

from dataclasses import replace

import numpy as np

from scdm_dist.errors import InputError
from scdm_dist.simulators.network import Links, evolve, random_pairs, signed, stabilise, unit_shocks
from scdm_dist.simulators.system import System

DRIVER_MEMORY = 0.9
DRIVER_REACH = 0.5

# Each has about zero mean and unit variance at the spread that these systems settle to.
CURVES = (
    lambda x: 1.45 * np.tanh(x),
    lambda x: 1.75 - 2.9 * np.exp(-0.5 * x**2),
    lambda x: 1.4 * np.sin(2 * x),
)


def var(
    rng: np.random.Generator,
    variables: int = 20,
    length: int = 1000,
    sequences: int = 1,
    *,
    parents: int = 3,
    lag: int = 3,
    hidden: int = 0,
) -> System:
    """A stable sparse vector autoregression."""
    sources, targets = random_pairs(rng, variables, parents)
    lags, weights = rng.integers(1, lag + 1, len(sources)), signed(rng, 0.2, 0.4, len(sources))
    own, drivers = _memory_and_drivers(rng, variables, hidden, lag)
    own, links = stabilise(own, Links(variables, sources, targets, lags, weights) + drivers)
    values = evolve(own, links.drive, unit_shocks(rng, length, links.nodes, sequences), lag)
    return System(values, links.sources, links.targets, hidden)


def additive(
    rng: np.random.Generator,
    variables: int = 100,
    length: int = 1000,
    sequences: int = 1,
    *,
    parents: int = 3,
    lag: int = 3,
    hidden: int = 0,
) -> System:
    """A sum of linear, saturating, even and oscillating links, in equal shares."""
    sources, targets = random_pairs(rng, variables, parents)
    lags, weights = rng.integers(1, lag + 1, len(sources)), signed(rng, 0.25, 0.5, len(sources))
    kinds = rng.integers(len(CURVES) + 1, size=len(sources))
    own, drivers = _memory_and_drivers(rng, variables, hidden, lag)
    *curved, straight = (
        Links(drivers.nodes, sources[chosen], targets[chosen], lags[chosen], weights[chosen])
        for chosen in kinds == np.arange(len(CURVES) + 1)[:, None]
    )
    # The curves are bounded, so only the linear links can make the system diverge.
    own, linear = stabilise(own, replace(straight, weights=0.8 * straight.weights) + drivers)

    def drive(states: np.ndarray, t: int) -> np.ndarray:
        bent = (
            links.deliver(curve(links.read(states, t))) for links, curve in zip(curved, CURVES, strict=True)
        )
        return sum(bent, linear.drive(states, t))

    values = evolve(own, drive, unit_shocks(rng, length, linear.nodes, sequences), lag)
    return System(values, np.r_[sources, drivers.sources], np.r_[targets, drivers.targets], hidden)


def products(
    rng: np.random.Generator, variables: int = 100, length: int = 1000, sequences: int = 1, *, lag: int = 3
) -> System:
    """Each target follows the product of two parents, so that neither moves its mean alone."""
    if variables < 3:
        raise InputError("A product of two parents needs at least 3 variables.")
    targets = np.arange(variables)
    first = rng.integers(variables - 1, size=variables)
    second = (first + rng.integers(1, variables - 1, variables)) % (variables - 1)
    weights = signed(rng, 0.6, 1.0, variables)
    left, right = (
        Links(
            variables,
            (targets + 1 + ahead) % variables,
            targets,
            rng.integers(1, lag + 1, variables),
            weights,
        )
        for ahead in (first, second)
    )

    def drive(states: np.ndarray, t: int) -> np.ndarray:
        # Softly clipped: a loop of plain products diverges.
        return left.deliver(4 * np.tanh(left.read(states, t) / 2) * np.tanh(right.read(states, t) / 2))

    own, _ = _memory_and_drivers(rng, variables, 0, lag)
    values = evolve(own, drive, unit_shocks(rng, length, variables, sequences), lag)
    both = left + right
    return System(values, both.sources, both.targets)


def _memory_and_drivers(
    rng: np.random.Generator, variables: int, hidden: int, lag: int
) -> tuple[np.ndarray, Links]:
    """Each node's weight on its own last value, and links from slow hidden drivers that have no parents."""
    own = np.r_[rng.uniform(0.2, 0.5, variables), np.full(hidden, DRIVER_MEMORY)]
    reach = max(2, round(DRIVER_REACH * variables))
    targets = np.argsort(rng.random((hidden, variables)))[:, :reach].ravel()
    sources = variables + np.repeat(np.arange(hidden), reach)
    lags, weights = rng.integers(1, lag + 1, len(targets)), signed(rng, 0.8, 1.5, len(targets))
    return own[None], Links(variables + hidden, sources, targets, lags, weights)
