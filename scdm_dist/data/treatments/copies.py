"""Columns that are linear copies of each other, and so cannot be told apart as causes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from scdm_dist.data.disk.lazy import Matrix
from scdm_dist.data.treatments.block import ratio

_ALL_PAIRS_UP_TO = 600
_PROBED_ROWS = 512
_FEWEST_ROWS = 20


def find_copies(
    values: Matrix, live: np.ndarray, preference: Callable[[int], Any]
) -> tuple[np.ndarray, np.ndarray]:
    """For each standardised column: the one that stands for it, often itself, and the slope between them."""
    original, slope = np.arange(values.shape[1]), np.ones(values.shape[1])
    columns = np.array(sorted(np.flatnonzero(live).tolist(), key=preference), int)
    probe = values[:: -(-len(values) // _PROBED_ROWS)][:, columns]
    suspects = _correlated(probe) if len(columns) <= _ALL_PAIRS_UP_TO else _colliding(probe)
    for first, second in suspects:
        kept, copy = columns[first], columns[second]
        if (
            original[kept] == kept
            and original[copy] == copy
            and (factor := _slope(values[:, kept], values[:, copy]))
        ):
            original[copy], slope[copy] = kept, factor
    return original, slope


def _correlated(probe: np.ndarray) -> np.ndarray:
    """Pairs that move together on the rows that both have."""
    known = (~np.isnan(probe)).astype(np.float32)
    filled = np.nan_to_num(probe)
    energy = np.square(filled).T @ known
    return np.argwhere(np.triu((filled.T @ filled) ** 2 > 0.95 * energy * energy.T, 1))


def _colliding(probe: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs whose random projections agree, found by sorting instead of by trying all pairs."""
    directions = np.random.default_rng(0).standard_normal((16, len(probe))).astype(np.float32)
    prints = (directions @ np.nan_to_num(probe)).T
    prints /= np.linalg.norm(prints, axis=1, keepdims=True) + 1e-30
    order = np.argsort(np.abs(prints[:, 0]))
    pairs: list[tuple[int, int]] = []
    for distance in range(1, 65):
        left, right = order[:-distance], order[distance:]
        alike = np.abs(np.einsum("ij,ij->i", prints[left], prints[right])) > 0.999
        pairs += zip(np.minimum(left, right)[alike], np.maximum(left, right)[alike], strict=True)
    yield from sorted(pairs)


def _slope(kept: np.ndarray, copy: np.ndarray) -> float:
    """Zero unless the copy follows every step. Sharing a slow path or one spike is not enough."""
    both = ~(np.isnan(kept) | np.isnan(copy))
    if both.sum() < max(_FEWEST_ROWS, np.count_nonzero(~np.isnan(copy)) / 2):
        return 0.0
    moves, copied = np.diff(kept[both].astype(np.float64)), np.diff(copy[both].astype(np.float64))
    slope = float(ratio(moves @ copied, moves @ moves))
    error = np.abs(copied - slope * moves)
    close = (
        error @ error < 4e-4 * (copied @ copied)
        and np.median(error) <= 0.02 * np.median(np.abs(copied)) + 1e-7
    )
    return slope if close else 0.0
