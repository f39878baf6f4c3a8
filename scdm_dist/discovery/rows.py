"""Which rows are read together. The cuts depend on the data's shape alone, so memory never changes a sum."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scdm_dist.data.dataset import Dataset, row_positions

CHUNK_VALUES = 2**22
FEWEST_ROWS, MOST_ROWS = 4096, 2**16
MOST_VALUES = 10**7
"""A chunk that would be larger has down to half of `FEWEST_ROWS`."""
SAMPLE_STRETCHES = 8


class Rows(NamedTuple):
    """Stretches of the record, one after another. The *record* is all sequences in `Dataset.record` order."""

    place: np.ndarray
    """Where each row is in the record."""
    source: np.ndarray
    """Where it is in the `Dataset`."""
    position: np.ndarray
    """How many consecutive rows of its sequence are here before it."""

    @classmethod
    def of(cls, dataset: Dataset, stretches: list[tuple[int, int]]) -> "Rows":
        place = np.concatenate([np.arange(*stretch) for stretch in stretches])
        within = row_positions(np.cumsum([0, *(stop - start for start, stop in stretches)]))
        source = dataset.record[place]
        return cls(place, source, np.minimum(within, dataset.position()[source]))


def chunk_length(dataset: Dataset) -> int:
    fewest = np.clip(MOST_VALUES // dataset.variables, FEWEST_ROWS // 2, FEWEST_ROWS)
    return int(np.clip(CHUNK_VALUES // dataset.variables, fewest, MOST_ROWS))


def chunks(dataset: Dataset, history: int) -> list[list[tuple[int, int]]]:
    """All rows in even parts. Each starts `history` rows early, for the lags of its first row."""
    count = max(1, round(dataset.rows / chunk_length(dataset)))
    cuts = np.linspace(0, dataset.rows, count + 1).astype(int).tolist()
    return [[(max(0, start - history), stop)] for start, stop in pairwise(cuts)]


def sample(dataset: Dataset, history: int) -> list[tuple[int, int]]:
    """One chunk's worth of rows, spread over the whole record: all of them if there are no more."""
    parts = chunks(dataset, history)
    if len(parts) == 1:
        return parts[0]
    count = int(np.clip(chunk_length(dataset) // (8 * history), 1, SAMPLE_STRETCHES))
    length = chunk_length(dataset) // count
    return [
        (start, start + length) for start in np.linspace(0, dataset.rows - length, count).astype(int).tolist()
    ]


def typical_length(dataset: Dataset) -> int:
    """The length of the sequence that the median row is in."""
    lengths = np.sort(np.diff(dataset.bounds))
    return int(lengths[np.searchsorted(lengths.cumsum(), dataset.rows / 2)])
