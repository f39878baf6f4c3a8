"""The rows that forecasts are trained and scored on. An *origin* is the last row that a forecast sees."""

import numpy as np
import torch
from torch import Tensor

from scdm_dist.data.dataset import Dataset
from scdm_dist.tensors import on_device

PAGE_VALUES = 2**24
STRETCH = 256
HELD_OUT_SHARE, MOST_HELD_OUT_ROWS = 1 / 12, 4096
SHORTEST_HELD_OUT_RUN = 8


class Page:
    """The rows around some `origins`, on a device. What lies outside an origin's sequence is NaN."""

    def __init__(
        self, dataset: Dataset, origins: np.ndarray, window: int, horizon: int, device: torch.device
    ) -> None:
        sequence = np.searchsorted(dataset.bounds, origins, "right") - 1
        apart = (np.diff(sequence) > 0) | (np.diff(origins) > window + horizon)
        firsts = np.append(0, np.flatnonzero(apart) + 1)
        starts, stops = origins[firsts] - window + 1, origins[np.append(firsts[1:], 0) - 1] + horizon + 1
        shifts = np.cumsum(stops - starts) - stops
        values = np.full((dataset.variables, stops[-1] + shifts[-1]), np.nan, np.float32)
        for start, stop, shift, number in zip(starts, stops, shifts, sequence[firsts], strict=True):
            start, stop = max(start, dataset.bounds[number]), min(stop, dataset.bounds[number + 1])
            values[:, start + shift : stop + shift] = dataset.read(slice(start, stop))
        self.values, self.origins = on_device(values, device), on_device(origins, device)
        self.times = on_device(dataset.times(origins), device)
        self._places = on_device(origins + shifts[np.append(0, np.cumsum(apart))], device)
        self._horizon = horizon

    def past(self, variables: Tensor, chosen: Tensor, steps: int) -> Tensor:
        """[..., step], up to the origins at the positions `chosen`, which broadcast with `variables`."""
        return self._stretches(variables, self._places[chosen] - steps + 1, steps)

    def future(self, variables: Tensor, chosen: Tensor) -> Tensor:
        return self._stretches(variables, self._places[chosen] + 1, self._horizon)

    def _stretches(self, variables: Tensor, starts: Tensor, steps: int) -> Tensor:
        """One flat index is several times faster than two."""
        index = variables.clamp_min(0) * self.values.shape[1] + starts
        return (
            self.values.view(-1)
            .unfold(0, steps, 1)
            .index_select(0, index.flatten())
            .view(*index.shape, steps)
        )


def all_origins(dataset: Dataset, history: int = 1) -> np.ndarray:
    """The rows that have a next one, and end at least `history` rows of their sequence."""
    position = dataset.position()
    return np.flatnonzero((position[:-1] >= history - 1) & (position[1:] > 0))


def pages(origins: np.ndarray, variables: int) -> list[np.ndarray]:
    """`origins` in parts of bounded size, each made of stretches from all over the record."""
    stretch = np.arange(len(origins)) // STRETCH
    count = min(-(-len(origins) * variables // PAGE_VALUES), stretch[-1] + 1)
    return [origins[stretch % count == page] for page in range(count)]


def spread_out(rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    """One at random from each of `count` equal parts. An even stride could fall in step with a cycle."""
    if len(rows) <= count:
        return rows
    ends = np.arange(count + 1) * len(rows) // count
    return rows[np.random.default_rng([seed, 4]).integers(ends[:-1], ends[1:])]


def held_out_rows(dataset: Dataset, horizon: int, seed: int) -> np.ndarray:
    """bool [row + horizon]: runs of rows from all over the record, which training never has to predict."""
    rows = min(HELD_OUT_SHARE * dataset.rows, MOST_HELD_OUT_ROWS)
    length = max(1, min(max(2 * horizon, SHORTEST_HELD_OUT_RUN), int(rows / 2)))
    starts = spread_out(np.arange(0, dataset.rows - length + 1, length), max(1, round(rows / length)), seed)
    held = np.zeros(dataset.rows + horizon, bool)
    held[starts[:, None] + np.arange(length)] = True
    return held


def ahead(flags: np.ndarray, horizon: int) -> np.ndarray:
    """[origin, step]: a view of `flags` [row + horizon] at the rows after each origin."""
    return np.lib.stride_tricks.sliding_window_view(flags[1:], horizon)
