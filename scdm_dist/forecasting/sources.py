"""Which series the network may read for each target: its nearest ancestors along the edges of the run."""

import numpy as np

from scdm_dist.model.posterior import GraphPosterior

MOST_SOURCES = 24
MOST_HOPS = 8


def shown_parents(posterior: GraphPosterior) -> tuple[np.ndarray, np.ndarray]:
    """[target, slot]: sources, padded with -1, and strengths in (0.5, 0.7) that grow with the effect.

    A link of unknown direction counts both ways.
    """
    assert posterior.sources is not None
    sources, facts = posterior.sources.astype(np.int64), posterior.facts
    targets = np.arange(len(sources))[:, None]
    turned = (sources * len(sources) + targets)[facts["selected"] & ~facts["directed"]]
    shown = facts["selected"] | ((sources >= 0) & np.isin(targets * len(sources) + sources, turned))
    return _strongest(sources, shown * (0.5 + 0.2 * np.tanh(facts["effect"])))


def nearest_ancestors(parents: np.ndarray, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the form of `shown_parents`. An ancestor's strength is the largest product along a path from it."""
    sources, reach = parents, strengths
    for _ in range(MOST_HOPS - 1):
        further = sources[parents].reshape(len(parents), -1)
        passed = (reach[parents] * strengths[..., None]).reshape(len(parents), -1)
        before = reach
        sources, reach = _strongest(np.hstack((parents, further)), np.hstack((strengths, passed)))
        if np.array_equal(before, reach):
            break
    return sources, reach


def _strongest(sources: np.ndarray, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's strongest distinct sources other than its own target, in at least one slot."""
    sources, strengths = np.pad(sources, ((0, 0), (0, 1))), np.pad(strengths, ((0, 0), (0, 1)))
    order = np.lexsort((-strengths, sources))
    sources, strengths = np.take_along_axis(sources, order, 1), np.take_along_axis(strengths, order, 1)
    strengths = (
        strengths * (np.diff(sources, prepend=-1) != 0) * (sources != np.arange(len(sources))[:, None])
    )
    slots = np.clip(np.count_nonzero(strengths, axis=1).max(), 1, MOST_SOURCES)
    order = np.argsort(-strengths, axis=1, kind="stable")[:, :slots]
    strengths = np.take_along_axis(strengths, order, 1)
    return np.where(strengths > 0, np.take_along_axis(sources, order, 1), -1), strengths
