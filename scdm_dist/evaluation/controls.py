"""Graphs to compare a discovered one against. Each gives every target as many parents as it has."""

import numpy as np

from scdm_dist.evaluation.locality import Places

Parents = list[np.ndarray]
"""For each variable, its sources."""


def parents_of(edges: np.ndarray, variables: int) -> Parents:
    sources, targets = edges[np.argsort(edges[:, 1], kind="stable")].T
    return np.split(sources, np.searchsorted(targets, np.arange(1, variables)))


def random_graph(parents: Parents, usable: np.ndarray, rng: np.random.Generator) -> Parents:
    """Sources drawn evenly from the `usable` variables."""
    others = (usable[usable != target] for target in range(len(parents)))
    return [
        rng.choice(pool, min(len(found), len(pool)), replace=False)
        for found, pool in zip(parents, others, strict=True)
    ]


def distance_matched_graph(parents: Parents, usable: np.ndarray, places: Places) -> Parents:
    """Each source gives way to the non-parent whose distance from the target is most like its own.

    It stays if there is none left, or if a place is unknown.
    """
    matched = [found.copy() for found in parents]
    for target, sources in enumerate(matched):
        if not len(sources):
            continue
        distance = places.distance(target, np.arange(places.count))
        free = np.full(places.count, np.nan)
        free[usable] = distance[usable]
        free[sources] = free[target] = np.nan
        for slot, source in enumerate(sources):
            mismatch = np.abs(free - distance[source])
            if not np.isnan(mismatch).all():
                sources[slot] = np.nanargmin(mismatch)
                free[sources[slot]] = np.nan
    return matched
