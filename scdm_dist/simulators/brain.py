"""Modular neural networks seen through blood flow (fMRI) or as oscillating sources (EEG)."""

import math

import numpy as np

from scdm_dist.simulators.network import Drive, Links, distinct, evolve, signed, unit_shocks
from scdm_dist.simulators.system import System

LAG = 3
NETWORKS = 7
VOXELS_PER_REGION = 50
RESPONSE_SECONDS = 24
EEG_HERTZ = 100
EEG_BANDS = (6, 10, 10, 20)
"""Theta, alpha (twice as common) and beta."""


def fmri(
    rng: np.random.Generator,
    variables: int = 100,
    length: int = 1000,
    sequences: int = 1,
    *,
    hidden: int = 0,
    noise: float = 0.4,
) -> System:
    """Regions in 7 networks. The blood response differs by region, and by subject (one per sequence)."""
    links = _modular_links(rng, variables, hidden, NETWORKS, draws=16, weights=(0.04, 0.2))
    own = rng.uniform(0.2, 0.4, (1, links.nodes))
    peaks = rng.uniform(4.5, 5.5, (links.nodes, 1)) + rng.uniform(-0.5, 0.5, sequences)
    values = _bold(rng, own, _saturating(links), peaks, length, repetition=2.0, noise=noise)
    return System(values, links.sources, links.targets, hidden)


def voxel(
    rng: np.random.Generator,
    variables: int = 1000,
    length: int = 800,
    sequences: int = 1,
    *,
    hidden: int = 4,
    noise: float = 0.2,
) -> System:
    """Voxels in regions of 50. Each slow hidden driver moves its share of the regions."""
    regions = max(1, variables // VOXELS_PER_REGION)
    links = _modular_links(rng, variables, 0, regions, draws=8, weights=(0.1, 0.25))
    driven = np.arange(variables if hidden else 0)
    drivers = variables + driven * hidden // variables
    links += Links(
        variables + hidden, drivers, driven, np.ones_like(driven), rng.uniform(0.2, 0.5, len(driven))
    )
    own = np.r_[rng.uniform(0.1, 0.3, variables), np.full(hidden, 0.8)][None]
    peaks = np.repeat(rng.uniform(3.5, 4.5, (links.nodes, 1)), sequences, axis=1)
    values = _bold(rng, own, _saturating(links), peaks, length, repetition=3.0, noise=noise)
    return System(values, links.sources, links.targets, hidden)


def eeg(
    rng: np.random.Generator,
    variables: int = 100,
    length: int = 2000,
    sequences: int = 1,
    *,
    hidden: int = 0,
    noise: float = 0.6,
) -> System:
    """Damped theta, alpha and beta oscillators in 7 networks, under broadband background activity."""
    links = _modular_links(rng, variables, hidden, NETWORKS, draws=15, weights=(0.04, 0.14))
    angle = (
        2 * math.pi / EEG_HERTZ * rng.choice(EEG_BANDS, links.nodes) * rng.uniform(0.85, 1.15, links.nodes)
    )
    damping = rng.uniform(0.7, 0.85, links.nodes)
    own = np.stack([2 * damping * np.cos(angle), -(damping**2)])
    values = evolve(own, _saturating(links), unit_shocks(rng, length, links.nodes, sequences), LAG)
    background = unit_shocks(rng, length, links.nodes, sequences)
    background = evolve(np.full((1, links.nodes), 0.7), lambda states, t: np.zeros(1), background, 1)
    values += noise * values.std(axis=0) / background.std(axis=0) * background
    return System(values, links.sources, links.targets, hidden)


def _modular_links(
    rng: np.random.Generator,
    variables: int,
    hidden: int,
    modules: int,
    draws: int,
    weights: tuple[float, float],
) -> Links:
    """Mostly excitatory links, two thirds of them within a module. Hidden nodes send but do not receive.

    Each target draws `draws` sources, of which some repeat.
    """
    nodes = variables + hidden
    size = math.ceil(variables / modules)
    targets = np.repeat(np.arange(variables), min(draws, nodes // 2))
    near = (targets // size * size + rng.integers(size, size=len(targets))) % variables
    anywhere = rng.integers(variables, size=len(targets))
    sources = np.where(rng.random(len(targets)) < 2 / 3, near, anywhere)
    reach = min(draws, variables)
    reached = np.argsort(rng.random((hidden, variables)))[:, :reach].ravel()
    sources, targets = distinct(
        np.r_[sources, variables + np.repeat(np.arange(hidden), reach)], np.r_[targets, reached]
    )
    lags = rng.integers(1, LAG + 1, len(sources))
    return Links(nodes, sources, targets, lags, signed(rng, *weights, len(sources), positive=0.6))


def _saturating(links: Links) -> Drive:
    """Firing rates level off, which also keeps the network bounded."""
    return lambda states, t: links.deliver(2 * np.tanh(links.read(states, t) / 2))


def _bold(
    rng: np.random.Generator,
    own: np.ndarray,
    drive: Drive,
    peaks: np.ndarray,
    length: int,
    repetition: float,
    noise: float,
) -> np.ndarray:
    """Neural activity blurred by a double-gamma response. `peaks` [node, sequence] is in seconds."""
    seconds = np.arange(repetition, RESPONSE_SECONDS, repetition)[:, None, None]

    def bump(peak: np.ndarray, sharpness: float) -> np.ndarray:
        return (seconds / peak * np.exp(1 - seconds / peak)) ** sharpness

    response = (bump(peaks, 5) - 0.1 * bump(3 * peaks, 15)).astype(np.float32)
    neural = evolve(own, drive, unit_shocks(rng, length + len(response), *peaks.shape), LAG)
    values = np.zeros_like(neural[:length])
    for start, weights in enumerate(response[::-1]):
        values += weights * neural[start : start + length]
    values += noise * values.std(axis=0) * rng.standard_normal(values.shape, np.float32)
    return values
