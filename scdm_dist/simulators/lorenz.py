"""The Lorenz-96 ring, sampled as in the neural Granger literature."""

import math

import numpy as np

from scdm_dist.errors import InputError
from scdm_dist.simulators.network import BURN_IN
from scdm_dist.simulators.system import System

SAMPLE_EVERY = 0.1


def lorenz96(
    rng: np.random.Generator,
    variables: int = 20,
    length: int = 500,
    sequences: int = 1,
    *,
    forcing: float = 10.0,
    noise: float = 0.1,
) -> System:
    """dx_i/dt = (x_{i+1} - x_{i-2}) x_{i-1} - x_i + forcing, seen through noise."""
    if variables < 4:
        raise InputError("Lorenz-96 needs at least 4 variables.")
    substeps = max(10, math.ceil(abs(forcing) / 2))  # stronger forcing makes the flow faster
    state = 0.01 * rng.standard_normal((variables, sequences))
    values = np.empty((BURN_IN + length, variables, sequences), np.float32)
    for t in range(len(values)):
        values[t] = state = advance(state, forcing, substeps)
    values = values[BURN_IN:]
    values += noise * rng.standard_normal(values.shape, np.float32)
    targets = np.repeat(np.arange(variables), 3)
    return System(values, (targets + np.tile([-2, -1, 1], variables)) % variables, targets)


def advance(state: np.ndarray, forcing: float, substeps: int) -> np.ndarray:
    """The state one sample later, by fourth-order Runge-Kutta."""

    def slope(x: np.ndarray) -> np.ndarray:
        ring = np.concatenate([x[-2:], x, x[:1]])
        return (ring[3:] - ring[:-3]) * ring[1:-2] - x + forcing

    step = SAMPLE_EVERY / substeps
    for _ in range(substeps):
        k1 = slope(state)
        k2 = slope(state + step / 2 * k1)
        k3 = slope(state + step / 2 * k2)
        state = state + step / 6 * (k1 + 2 * (k2 + k3) + slope(state + step * k3))
    return state
