"""Edges as arrays, and the order in which credit can flow back along them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from scdm_dist.attribution.names import as_array
from scdm_dist.errors import InputError


class Edges(NamedTuple):
    """int64 [edge] each. Lag 0 is an edge within one row, as in a static graph."""

    source: np.ndarray
    target: np.ndarray
    lag: np.ndarray


def static_edges(adjacency: Any) -> tuple[Edges, int]:
    """The edges of a [source, target] matrix, and its number of variables."""
    matrix = as_array(adjacency, "The adjacency matrix")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"The adjacency matrix must be square, [source, target]; got {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise InputError("The adjacency matrix has missing values. Use 0 where there is no edge.")
    source, target = np.nonzero(matrix)
    return Edges(source, target, np.zeros_like(source)), len(matrix)


def levels(edges: Edges, variables: int, names: Sequence[str] | None = None) -> list[np.ndarray]:
    """Variables in groups, each after all its lag-0 children. Refuses a cycle, naming it."""
    instant = edges.lag == 0
    by_target = np.argsort(edges.target[instant], kind="stable")
    source, target = edges.source[instant][by_target], edges.target[instant][by_target]
    parents = np.split(source, np.searchsorted(target, np.arange(1, variables)))
    waiting = np.bincount(source, minlength=variables)
    found = []
    level = np.flatnonzero(waiting == 0)
    while len(level):
        found.append(level)
        released, counts = np.unique(np.concatenate([parents[child] for child in level]), return_counts=True)
        waiting[released] -= counts
        level = released[waiting[released] == 0]
    if waiting.any():
        cycle = _cycle(source, target, waiting > 0)
        raise InputError(
            f"The static graph has a cycle: {' -> '.join(names[i] if names else f'x{i}' for i in cycle)}. "
            "Remove one of its edges or, for time series, give an edge table with lags."
        )
    return found


def _cycle(source: np.ndarray, target: np.ndarray, stuck: np.ndarray) -> list[int]:
    """Every stuck variable has a stuck child, so following them must come round."""
    child = dict(zip(source[stuck[target]].tolist(), target[stuck[target]].tolist(), strict=True))
    visited: dict[int, int] = {}
    node = int(stuck.argmax())
    while node not in visited:
        visited[node] = len(visited)
        node = child[node]
    return [*list(visited)[visited[node] :], node]
