"""Which series the network may read for each target: the nearest along the edges of the run.

Ancestors come first. Other linked series follow, because they show the drivers that no series records.
"""

from typing import NamedTuple

import numpy as np

from scdm_dist.model.posterior import GraphPosterior

MOST_SOURCES = 32
MOST_HOPS = 12


class Sources(NamedTuple):
    """[target, slot] each."""

    variables: np.ndarray
    """Padded with -1."""
    strengths: np.ndarray
    """The largest product of the edges' strengths along a directed path from each, or 0."""
    adjacent: np.ndarray
    """Whether it is a parent or a child."""


def choose_sources(posterior: GraphPosterior) -> Sources:
    """An edge's strength is in (0.5, 0.7), and grows with its effect. An undirected one counts both ways."""
    assert posterior.sources is not None
    facts, variables = posterior.facts, len(posterior.sources)
    selected = facts["selected"]
    targets, sources = selected.nonzero()[0], posterior.sources[selected].astype(np.int64)
    ends, starts = np.append(targets, sources), np.append(sources, targets)
    strengths = np.tile(0.5 + 0.2 * np.tanh(facts["effect"][selected]), 2)
    forward = np.append(np.ones(len(targets)), ~facts["directed"][selected])
    neighbours = _by_target(variables, ends, starts, strengths)
    ancestors, reach = nearest_ancestors(*_by_target(variables, ends, starts, strengths * forward))
    linked, nearness = nearest_ancestors(*neighbours)
    both, ranks = np.hstack((ancestors, linked)), np.hstack((reach + (reach > 0), nearness))
    chosen, rank = _by_target(variables, np.indices(both.shape)[0].ravel(), both.ravel(), ranks.ravel())
    adjacent = (chosen[..., None] == neighbours[0][:, None]).any(2) & (chosen >= 0)
    return Sources(chosen, (rank - 1).clip(0), adjacent)


def nearest_ancestors(parents: np.ndarray, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[target, slot] sources and their strengths, from the same for the parents alone."""
    sources, reach = parents, strengths
    children, slots = np.nonzero(strengths)
    via, first = parents[children, slots], strengths[children, slots, None]
    for _ in range(MOST_HOPS - 1):
        further = np.column_stack((via, sources[via]))
        passed = np.column_stack((first, first * reach[via]))
        before = reach
        sources, reach = _by_target(
            len(parents), children.repeat(further.shape[1]), further.ravel(), passed.ravel()
        )
        if np.array_equal(before, reach):
            break
    return sources, reach


def _by_target(
    variables: int, targets: np.ndarray, sources: np.ndarray, strengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From a list of pairs to [target, slot]: each target's strongest other sources, in at least one slot."""
    order = np.argsort(-strengths, kind="stable")
    order = order[((strengths > 0) & (sources != targets))[order]]
    order = order[np.sort(np.unique((targets * variables + sources)[order], return_index=True)[1])]
    order = order[np.argsort(targets[order], kind="stable")]
    slots = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    order, slots = order[slots < MOST_SOURCES], slots[slots < MOST_SOURCES]
    shape = variables, slots.max(initial=0) + 1
    chosen, sizes = np.full(shape, -1), np.zeros(shape)
    chosen[targets[order], slots], sizes[targets[order], slots] = sources[order], strengths[order]
    return chosen, sizes
