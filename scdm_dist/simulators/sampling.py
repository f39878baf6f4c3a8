"""Linear systems as instruments see them: through noise, too slowly, as interval means, or only in part."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from scdm_dist.errors import InputError
from scdm_dist.simulators.network import BURN_IN, Links, distinct, evolve, signed, stabilise, unit_shocks
from scdm_dist.simulators.system import System

SUBSTEPS = 10
MOST_CONTINUOUS_VARIABLES = 2000


def sensors(
    rng: np.random.Generator,
    variables: int = 30,
    length: int = 2000,
    sequences: int = 1,
    *,
    parents: float = 1.5,
    within: float = 0.5,
    noise: float = 0.5,
) -> System:
    """A share `within` of the edges act within the step. Noise is up to `noise` of the variance."""
    sources, targets = _acyclic_pairs(rng, variables, parents)
    weights, current = signed(rng, 0.25, 0.5, len(sources)), rng.random(len(sources)) < within
    lags, own = rng.integers(1, 3, len(sources)), rng.uniform(0.3, 0.8, variables)
    later = Links(variables, *(each[~current] for each in (sources, targets, lags, weights)))
    at_once = sparse.csc_array((weights[current], (targets[current], sources[current])), (variables,) * 2)
    solve = splu(sparse.eye_array(variables, format="csc") - at_once).solve
    values = unit_shocks(rng, length, variables, sequences).astype(float)
    for t in range(2, len(values)):
        values[t] = solve(values[t] + own[:, None] * values[t - 1] + later.drive(values, t))
    values = values[BURN_IN:]
    spread = values.std((0, 2)) * np.sqrt(rng.uniform(0, noise, variables))
    return System(values + spread[:, None] * rng.standard_normal(values.shape), sources, targets)


def continuous(
    rng: np.random.Generator,
    variables: int = 30,
    length: int = 2000,
    sequences: int = 1,
    *,
    parents: float = 1.5,
    averaged: int = 0,
) -> System:
    """dx = (A - I) x dt + dW, read once per time constant: as snapshots, or `averaged` interval means."""
    if variables > MOST_CONTINUOUS_VARIABLES:
        raise InputError(f"This simulator takes at most {MOST_CONTINUOUS_VARIABLES:,} variables.")
    sources, targets = _acyclic_pairs(rng, variables, parents)
    drift = -np.eye(variables)
    drift[targets, sources] = signed(rng, 0.5, 1.0, len(sources))
    transition, state = linalg.expm(drift / SUBSTEPS), np.zeros((variables, sequences))
    values = np.empty((BURN_IN + length, variables, sequences))
    for row in values:
        path = rng.standard_normal((SUBSTEPS, variables, sequences)) / np.sqrt(SUBSTEPS)
        for substep in path:
            substep += transition @ state
            state = substep
        row[:] = path.mean(0) if averaged else state
    return System(values[BURN_IN:], sources, targets)


def driven(
    rng: np.random.Generator, variables: int = 30, length: int = 2000, sequences: int = 1, *, hidden: int = 3
) -> System:
    """Weak edges, under persistent hidden drivers that each move a third of the series one step later."""
    sources, targets = _acyclic_pairs(rng, variables, 1.5)
    weak = Links(variables, sources, targets, np.ones_like(sources), signed(rng, 0.2, 0.2, len(sources)))
    moved = np.argsort(rng.random((hidden, variables)))[:, : max(2, variables // 3)]
    origins = variables + np.repeat(np.arange(hidden), moved.shape[1])
    drivers = Links(
        variables + hidden, origins, moved.ravel(), np.ones_like(origins), signed(rng, 0.5, 1.0, moved.size)
    )
    own, links = stabilise(np.r_[np.full(variables, 0.4), np.full(hidden, 0.9)][None], weak + drivers)
    values = evolve(own, links.drive, unit_shocks(rng, length, links.nodes, sequences), 1)
    return System(values, links.sources, links.targets, hidden)


def _acyclic_pairs(rng: np.random.Generator, variables: int, parents: float) -> tuple[np.ndarray, np.ndarray]:
    ends = np.sort(rng.integers(variables, size=(2, round(parents * variables))), 0)
    return distinct(*rng.permutation(variables)[ends])
