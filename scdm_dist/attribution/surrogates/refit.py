"""Fitting a run's equations again on other data."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from scdm_dist.attribution.surrogates.closed_form import split_rows
from scdm_dist.data.disk.lazy import Matrix, crossed
from scdm_dist.execution.pool import Worker
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.model.moments import Moments
from scdm_dist.model.structural import StructuralModel

TARGETS_PER_BLOCK = 64
STRETCH = 256
"""Rows that are read in one piece, after the rows that their equations need."""
CELLS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Problem:
    model: Arrays
    values: Matrix
    """[row, variable], in `Dataset` units."""
    stretches: list[np.ndarray]
    """To fit on and to score on: [stretch, window + row] each, with -1 for no row."""

    def build(self, worker: Worker) -> StructuralModel:
        return StructuralModel(self.model).to(worker.device)


def refit(
    model: StructuralModel, values: Matrix, bounds: np.ndarray, lag: int, workspace: Workspace
) -> tuple[StructuralModel, np.ndarray]:
    """The model with coefficients for `values`, and its R^2 [variable] on the last fifth of the rows.

    An equation keeps the run's coefficients unless least squares beats them by Schwarz's criterion,
    n log(old error / new error) > terms * log n. So little data cannot make it worse than the run.
    """
    arrays, targets = model.arrays(), model.fitted.nonzero()[:, 0].numpy()
    stretches = [_stretches(rows, bounds, model.window) for rows in split_rows(bounds, lag, 0)]
    blocks = (
        np.split(targets, range(TARGETS_PER_BLOCK, len(targets), TARGETS_PER_BLOCK)) if len(targets) else []
    )
    coefficients, r2 = arrays["coefficients"].copy(), np.full(len(model.fitted), np.nan)
    workspace.pool.share("surrogate", Problem(arrays, values, stretches))
    for index, fitted in enumerate(workspace.map_blocks("surrogate", _fit_block, [list(b) for b in blocks])):
        coefficients[np.isin(arrays["targets"], blocks[index])] = fitted["coefficients"]
        r2[blocks[index]] = fitted["r2"]
    workspace.pool.share("surrogate", None)
    return StructuralModel(arrays | {"coefficients": coefficients}), r2


def _stretches(rows: np.ndarray, bounds: np.ndarray, window: int) -> np.ndarray:
    """Ascending `rows`, in runs of neighbours. Each follows the `window` rows before it in its sequence."""
    breaks = [0, *np.flatnonzero(np.diff(rows) > 1) + 1, len(rows)]
    length = min(STRETCH, np.diff(breaks).max())
    first, last = np.array(
        [(row, rows[end - 1]) for start, end in pairwise(breaks) for row in rows[start:end:length]]
    ).T
    index, opening = (
        first[:, None] + np.arange(-window, length),
        bounds[np.searchsorted(bounds, first, "right") - 1],
    )
    return np.where((index >= opening[:, None]) & (index <= last[:, None]), index, -1)


def _fit_block(worker: Worker, block: list[int]) -> Arrays:
    problem: Problem = worker.shared["surrogate"]
    model, kept = worker.built("surrogate").subset(torch.tensor(block, device=worker.device))
    equations = _Equations(model, problem.values, kept.cpu().numpy())
    train, held_out = (equations.moments(stretches) for stretches in problem.stretches)
    original = model.coefficients.clone()
    model.coefficients = original + equations.correction(train)
    r2 = equations.r2(problem.stretches[1])
    return {"coefficients": (original + equations.correction(train + held_out)).cpu().numpy(), "r2": r2}


class _Equations:
    """The regression of each fitted variable's innovation on its own terms, padded to [target, slot]."""

    def __init__(self, model: StructuralModel, values: Matrix, kept: np.ndarray) -> None:
        self.model, self.values, self.kept = model, values, kept
        self.targets = model.fitted.nonzero()[:, 0]
        counts = torch.bincount(model.targets, minlength=len(kept))[self.targets]
        slots = torch.arange(int(counts.max()), device=counts.device)
        self.real = slots < counts[:, None]
        self.terms = ((counts.cumsum(0) - counts)[:, None] + slots) * self.real

    def moments(self, stretches: np.ndarray) -> Moments:
        parts, after = None, self.model.window
        for series in self._series(stretches):
            noise = self.model.innovations(series)[:, after:, self.targets].permute(2, 1, 0).flatten(1)
            columns = self.model.columns(series)[:, after:].flatten(1)[self.terms] * self.real[..., None]
            seen = noise.isfinite()
            design = torch.cat([columns, noise[:, None]], 1).where(seen[:, None], 0).double()
            part = Moments(design @ design.mT, seen.sum(1).double())
            parts = part if parts is None else parts + part
        assert parts is not None
        return parts

    def correction(self, moments: Moments) -> Tensor:
        """[term]: what to add to the coefficients."""
        fit, rows, terms = moments.fit(), moments.rows, self.real.sum(1)
        gain = fit.freedom * (moments.gram[:, -1, -1] / fit.squared_error).log()
        better = (gain > terms * rows.log()) & (fit.freedom > terms)
        return (fit.coefficients * better[:, None])[self.real].to(self.model.coefficients.dtype)

    def r2(self, stretches: np.ndarray) -> np.ndarray:
        sums = torch.zeros(4, len(self.targets), dtype=torch.float64, device=self.targets.device)
        for series in self._series(stretches):
            actual, expected = (
                each[:, self.model.window :, self.targets].double()
                for each in (series, self.model.expected(series))
            )
            powers = [actual.isfinite().double(), actual, actual.square(), (actual - expected).square()]
            sums += torch.stack(powers).nansum((1, 2))
        rows, total, squares, error = sums
        spread = squares - total.square() / rows
        return torch.where(spread > 1e-9, 1 - error / spread, torch.nan).cpu().numpy()

    def _series(self, stretches: np.ndarray) -> Iterator[Tensor]:
        """[stretch, time, variable], a bounded number of cells at a time."""
        size = max(1, CELLS_AT_ONCE // (stretches.shape[1] * (self.real.numel() + 8 * len(self.kept))))
        for rows in np.split(stretches, range(size, len(stretches), size)):
            series = np.full((*rows.shape, len(self.kept)), np.nan, np.float32)
            series[rows >= 0] = crossed(self.values, rows[rows >= 0], self.kept)
            yield torch.from_numpy(series).to(self.targets.device)
