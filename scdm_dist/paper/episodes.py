"""The split in time, and the runs of consecutive rows that episodes are made of."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.data.dataset import Dataset
from scdm_dist.errors import InputError
from scdm_dist.tensors import on_device


class Episode(NamedTuple):
    """Rows of the data to predict."""

    support: np.ndarray
    query: np.ndarray


class Batch(NamedTuple):
    history: Tensor
    """[input, row, lag], oldest step first, zero where missing."""
    wanted: Tensor
    """[task, row], zero where missing."""
    weight: Tensor
    """[task, row]: zero where `wanted` is missing, and otherwise summing to one."""

    def error(self, forecast: Tensor) -> Tensor:
        """The mean squared error of [task, ..., row] forecasts, as [task, ...]."""
        shape = (len(forecast), *[1] * (forecast.ndim - 2), -1)
        return (forecast - self.wanted.view(shape)).square_().mul_(self.weight.view(shape)).sum(-1)


def gather(
    values: Tensor, rows: np.ndarray, targets: np.ndarray, lag: int, copies: int, dtype: torch.dtype
) -> Batch:
    """Predict `rows` of `targets` from `copies` of each variable's history."""
    windows = values[on_device(rows[:, None] + np.arange(-lag, 1), values.device)].to(dtype)
    wanted = windows[:, -1].T[on_device(targets, values.device)]
    seen = (~wanted.isnan()).to(dtype)
    history = windows.nan_to_num_()[:, :-1].permute(2, 0, 1)
    history = history.contiguous() if copies == 1 else torch.repeat_interleave(history, copies, dim=0)
    return Batch(history, wanted.nan_to_num_(), seen / seen.sum(1, keepdim=True).clamp_(min=1))


class Split:
    """The rows with a full history in one part of every sequence.

    An episode stays in one sequence. Sequences too short to hold one are strung together, and if even
    all rows are too few, support and query shrink in proportion.
    """

    def __init__(
        self, dataset: Dataset, lag: int, part: tuple[float, float], support: int, query: int
    ) -> None:
        lengths = np.diff(dataset.bounds)
        first, last = (np.maximum(lag, (share * lengths).astype(np.int64)) for share in part)
        counts = last - first
        if counts.sum() < 2:
            raise InputError(
                f"Preset paper splits each sequence 70/15/15 in time, which at lag {lag} leaves a part with "
                "fewer than 2 rows. Give longer sequences or a smaller lag, or use the default preset."
            )
        self.length = min(support + query, int(counts.sum()))
        self.support = max(1, self.length * support // (support + query))
        short = counts < self.length
        order = np.argsort(~short, kind="stable")
        self.rows = _ranges((dataset.bounds[:-1] + first)[order], counts[order])
        stretches = np.concatenate([[counts[short].sum()], counts[~short]])
        room = np.where(stretches > 0, np.maximum(stretches - self.length + 1, 1), 0)
        self.starts = _ranges(np.cumsum(stretches) - stretches, room)

    def draw(self, random: np.random.Generator) -> Episode:
        return self._episode(random.choice(self.starts))

    def spread(self, most: int) -> list[Episode]:
        """Evenly spaced episodes: enough for their queries to cover the rows, up to `most`."""
        needed = 1 + math.ceil((len(self.rows) - self.length) / (self.length - self.support))
        return [self._episode(start) for start in evenly(self.starts, min(most, needed))]

    def _episode(self, start: int) -> Episode:
        rows = self.rows[start : start + self.length]
        return Episode(rows[: self.support], rows[self.support :])


def evenly(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).astype(np.int64)]


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges `start:start + count`, end to end."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
