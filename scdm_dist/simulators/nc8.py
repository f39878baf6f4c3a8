"""An eight-variable nonlinear system with short and long lags, after the NC8 benchmark."""

import math

import numpy as np

from scdm_dist.errors import InputError
from scdm_dist.simulators.network import BURN_IN, Links, evolve, unit_shocks
from scdm_dist.simulators.system import System

NAMES = "yzwobcax"
"""The roots come last, so that they can be withheld."""
LAG = 16
SHORT, LONG = np.arange(1, 5), np.arange(13, 17)
LINEAR = (("x", "y", SHORT), ("x", "o", LONG), ("a", "o", SHORT), ("a", "b", LONG))
CUBIC = (("x", "z", SHORT), ("z", "w", SHORT))
RECTIFIED = (("a", "c", LONG),)
ROOT_NOISE = 0.15
CHILD_NOISE = 0.1


def nc8(
    rng: np.random.Generator,
    variables: int = 8,
    length: int = 2000,
    sequences: int = 1,
    *,
    collinearity: float = 0.0,
    hidden: int = 0,
) -> System:
    """Two noisy sums of sinusoids drive six variables through linear, cubic and rectified links.

    `collinearity` is the correlation of the roots, so that each child has a non-parent that resembles its
    parent. `hidden` withholds that many roots. More than 8 variables are independent copies of the system.
    """
    copies, spare = divmod(variables, len(NAMES))
    if spare or hidden > 2 * copies or collinearity >= 1:
        raise InputError(
            "nc8 needs a multiple of 8 variables, at most 2 in 8 of them hidden, and collinearity below 1."
        )
    linear, cubic, rectified = (_links(rng, edges, copies) for edges in (LINEAR, CUBIC, RECTIFIED))

    def drive(states: np.ndarray, t: int) -> np.ndarray:
        cubed = cubic.deliver(np.clip(1.2 * cubic.read(states, t), -1.5, 1.5) ** 3)
        return linear.drive(states, t) + cubed + rectified.deliver(np.maximum(rectified.read(states, t), 0))

    shocks = CHILD_NOISE * unit_shocks(rng, length, variables, sequences)
    a, x = (_root(rng, BURN_IN + length, copies, sequences) for _ in range(2))
    a = collinearity * x + math.sqrt(1 - collinearity**2) * a
    shocks[:, -2 * copies :] = np.concatenate([a, x], axis=1)
    own = np.r_[rng.uniform(0.1, 0.4, variables - 2 * copies), np.zeros(2 * copies)][None]
    links = linear + cubic + rectified
    labels = [f"{name}{copy if copies > 1 else ''}" for name in NAMES for copy in range(copies)]
    return System(evolve(own, drive, shocks, LAG), links.sources, links.targets, hidden, labels)


def _root(rng: np.random.Generator, length: int, copies: int, sequences: int) -> np.ndarray:
    periods = rng.uniform(30, 180, (3, 1, copies, 1))
    phases = rng.random((3, 1, copies, sequences))
    waves = np.sin(2 * math.pi * (np.arange(length)[:, None, None] / periods + phases))
    return 0.35 * waves.sum(axis=0) + ROOT_NOISE * rng.standard_normal(waves.shape[1:])


def _links(rng: np.random.Generator, edges: tuple[tuple[str, str, np.ndarray], ...], copies: int) -> Links:
    rows = [
        (NAMES.index(source) * copies + copy, NAMES.index(target) * copies + copy, lag)
        for source, target, lags in edges
        for copy in range(copies)
        for lag in lags
    ]
    sources, targets, lags = np.array(rows).T
    # One of an edge's four lags pulls the other way, so a link is more than a moving average.
    signs = rng.permuted(np.tile([1, 1, 1, -1], (len(rows) // 4, 1)), axis=1).ravel()
    return Links(len(NAMES) * copies, sources, targets, lags, signs * rng.uniform(0.15, 0.3, len(rows)))
