"""Edges as arrays, and the order in which credit can flow back along them."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from scdm_dist.attribution.arrays import as_array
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
    sorter = TopologicalSorter[int](dict.fromkeys(range(variables), ()))
    for source, target in zip(edges.source[instant].tolist(), edges.target[instant].tolist(), strict=True):
        sorter.add(source, target)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = (names[i] if names else f"x{i}" for i in reversed(error.args[1]))
        raise InputError(
            f"The static graph has a cycle: {' -> '.join(cycle)}. "
            "Remove one of its edges or, for time series, give an edge table with lags."
        ) from None
    found = []
    while level := sorter.get_ready():
        found.append(np.sort(level))
        sorter.done(*level)
    return found
