"""Which series the network may read for each target: the nearest along the edges of the run.

Ancestors come first. Other linked series follow, because they show the drivers that no series records,
and last those that are hit by the same shocks. A series without edges reads none.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.discovery.rounds import by_target
from scdm_dist.model.posterior import GraphPosterior

MOST_SOURCES = 32
MOST_HOPS = 12
SHARED_SHOCKS = 3
"""The standard errors by which the signs of two series' errors must agree."""
TARGETS_AT_ONCE = 1024


class Sources(NamedTuple):
    """[target, slot] each."""

    variables: np.ndarray
    """Padded with -1."""
    strengths: np.ndarray
    """The largest product of the edges' strengths along a directed path from each, or 0."""
    adjacent: np.ndarray
    """Whether it is a parent or a child."""


def choose_sources(posterior: GraphPosterior, errors: np.ndarray) -> Sources:
    """`errors` [origin, variable] are the model's, one step ahead, and NaN where unknown.

    An edge's strength is in (0.5, 0.7), and grows with its effect. An undirected one counts both ways.
    """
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
    peers, agreement = _peers(errors)
    agreement = agreement * (neighbours[0][:, :1] >= 0)
    tiers = [np.where(each > 0, tier + each, 0) for tier, each in ((2, reach), (1, nearness), (0, agreement))]
    offered, ranks = np.hstack((ancestors, linked, peers)), np.hstack(tiers)
    chosen, rank = _by_target(variables, np.indices(ranks.shape)[0].ravel(), offered.ravel(), ranks.ravel())
    adjacent = (chosen[..., None] == neighbours[0][:, None]).any(2) & (chosen >= 0)
    return Sources(chosen, (rank - 2).clip(0), adjacent)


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


def _peers(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[target, slot]: the series whose errors most often share its sign, and any clear correlation."""
    signs = np.sign(pd.DataFrame(errors).pipe(lambda table: table - table.median()).fillna(0).to_numpy())
    signs -= signs.mean(0)
    signs /= np.maximum(np.linalg.norm(signs, axis=0), 1)
    peers, sizes = [], []
    for start in range(0, signs.shape[1], TARGETS_AT_ONCE):
        # Rounded, so that the order of a sum cannot break a tie.
        correlation = (signs[:, start : start + TARGETS_AT_ONCE].T @ signs).round(4)
        peers.append(np.argsort(-correlation, axis=1, kind="stable")[:, : MOST_SOURCES + 1].copy())
        sizes.append(np.take_along_axis(correlation, peers[-1], 1))
    agreement = np.vstack(sizes)
    return np.vstack(peers), agreement * (agreement * np.sqrt(len(signs)) > SHARED_SHOCKS)


def _by_target(
    variables: int, targets: np.ndarray, sources: np.ndarray, strengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From a list of pairs to [target, slot]: each target's strongest other sources, in at least one slot."""
    order = np.argsort(-strengths, kind="stable")
    order = order[((strengths > 0) & (sources != targets))[order]]
    order = order[np.sort(np.unique((targets * variables + sources)[order], return_index=True)[1])]
    chosen, sizes = (
        by_target(each[order], targets[order], variables, padding)[:, :MOST_SOURCES]
        for each, padding in ((sources.astype(np.int64), -1), (strengths.astype(float), 0))
    )
    return np.ascontiguousarray(chosen), np.ascontiguousarray(sizes)
