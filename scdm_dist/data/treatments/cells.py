"""What the tests on recorded values share: runs, changes, rounding, and a choice of columns."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from scdm_dist.data.disk.lazy import pieces

PROBED_COLUMNS = 64
"""Enough to tell what happens to a whole row."""
_MOST_DECIMALS = 7


Probe = Callable[[], Iterator[np.ndarray]]
"""Gives the probed columns [row, column], a few at a time."""


def probe_of(names: Sequence[str], rows: int, read: Callable[[np.ndarray], np.ndarray]) -> Probe:
    """`read` gives these columns."""
    columns = sample_columns(names, PROBED_COLUMNS)
    return lambda: (read(columns[piece]) for piece in pieces(len(columns), 2 * rows))


def runs(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first index and the end of each run of True."""
    padded = np.concatenate([[False], chosen, [False]])
    edges = np.flatnonzero(padded[1:] != padded[:-1])
    return edges[::2], edges[1::2]


def inside(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Every index within the runs."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)


def moves_of(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """x[t] - x[t - 1], and NaN where a sequence starts."""
    moves = np.empty_like(values)
    np.subtract(values[1:], values[:-1], out=moves[1:])
    moves[bounds[:-1]] = np.nan
    return moves


def rounding_unit(values: np.ndarray) -> np.ndarray:
    """[column]: the last decimal place that was written, such as 0.01, or 0 if values are not rounded."""
    probe = values[:: max(1, len(values) // 128) | 1]
    unit = np.zeros(values.shape[1])
    for decimals in range(_MOST_DECIMALS, -1, -1):
        scaled = probe * 10.0**decimals
        slack = np.minimum(1e-7 * np.abs(scaled), 0.01)  # they may have been float32
        unit[~(np.abs(scaled - np.round(scaled)) > slack).any(axis=0)] = 10.0**-decimals
    return unit


def sample_columns(names: Sequence[str], wanted: int) -> np.ndarray:
    """Columns that stand for the system, chosen by name so that their order does not matter."""
    return np.random.default_rng(0).permutation(np.argsort(names))[:wanted]
