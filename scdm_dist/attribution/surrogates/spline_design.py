"""The regression columns of an additive surrogate, summed a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.attribution.surrogates.basis import bends
from scdm_dist.attribution.surrogates.terms import Terms
from scdm_dist.data.disk.lazy import Matrix, crossed, pieces
from scdm_dist.model.moments import Moments

KNOT_QUANTILES = (0.0, 0.07, 0.27, 0.5, 0.73, 0.93, 1.0)
BENDS = len(KNOT_QUANTILES) - 1
ROWS_PER_LINE = 10
TILE = 1 << 18
"""Cells of the design matrices built at once: small enough to stay in the cache."""


class Block(NamedTuple):
    """Targets and their edges as [target, slot], padded with -1."""

    targets: np.ndarray
    lines: np.ndarray
    curves: np.ndarray


@dataclass(frozen=True)
class Problem:
    values: Matrix
    mean: np.ndarray
    scale: np.ndarray
    knots: np.ndarray
    terms: Terms
    train: np.ndarray
    held_out: np.ndarray


class SplineDesign:
    """Columns of each target's regression: 1, the lines, the bends of each curve, and last the target."""

    def __init__(self, problem: Problem, block: Block, device: torch.device) -> None:
        self.problem, self.device = problem, device
        edges, (targets, lines, curves) = problem.terms.edges, block
        # Padding reads the target itself, so that it adds no missing value; `used` blanks it afterwards.
        slots = np.hstack([lines, curves, np.full((len(targets), 1), -1)])
        variable = np.where(slots >= 0, edges.source[slots], targets[:, None])
        self.kept, self.lags = np.unique(variable), np.where(slots >= 0, edges.lag[slots], 0)
        self.places = np.searchsorted(self.kept, variable)
        self.lines, self.curves = lines.shape[1], curves.shape[1]
        knots = self._tensor(problem.knots.T[edges.source[curves]])[..., None]
        self.low, self.high = knots[:, :, :-1], knots[:, :, 1:]
        width = (self.high - self.low).flatten(1)

        always = np.ones((len(targets), 1), bool)
        bent = np.repeat(curves >= 0, BENDS, 1) & (width > 1e-6).cpu().numpy()
        self.used = self._tensor(np.hstack([always, lines >= 0, bent, always]))

        # With few rows per parent, every line has to earn its place.
        crowded = ROWS_PER_LINE * (lines >= 0).sum(1, keepdims=True) > len(problem.train)
        optional = self._tensor(np.hstack([~always, problem.terms.optional[lines] | crowded]))
        # A bend's weight times its width is the change of slope, which is what the prior is about.
        self.shape_penalty = torch.cat([optional.double(), width.square()], 1) * self.used[:, :-1]
        curve_groups = 1 + self.lines + np.repeat(np.arange(self.curves), BENDS)
        self.groups = self._tensor(np.concatenate([np.arange(1 + self.lines), curve_groups]))

    def moments(self) -> tuple[Moments, Moments]:
        """Of the rows to fit on, and of those held out."""
        targets, columns = self.used.shape
        grams = torch.zeros(2, targets, columns, columns, dtype=torch.float64, device=self.device)
        for part, read in self._tiles(self.problem.train, self.problem.held_out):
            usable = None
            if not read.sum().isfinite():
                seen = read.isfinite()
                usable = torch.where(self._complete_only[:, None], seen.all(1), seen[:, -1])
                read = read.where(seen, 0)
            design, first = read.new_empty(targets, columns, read.shape[2]), 1 + self.lines
            design[:, 0], design[:, 1:first], design[:, -1] = 1, read[:, : self.lines], read[:, -1]
            bent = design[:, first:-1].unflatten(1, (self.curves, BENDS))
            bends(read[:, self.lines : -1, None], self.low, self.high, bent)
            if usable is not None:
                design *= usable[:, None]
            grams[part].baddbmm_(design, design.mT)
        train, held_out = grams * (self.used[:, :, None] & self.used[:, None])
        return Moments(train, train[:, 0, 0]), Moments(held_out, held_out[:, 0, 0])

    @cached_property
    def _complete_only(self) -> Tensor:
        """Filling a missing parent with its mean weakens slopes, so do it only where rows would run out."""
        rows = self.problem.train
        sample = self._tiles(rows[:: max(1, len(rows) // 256)])
        complete = torch.cat([read.isfinite().all(1) for _, read in sample], 1).double().mean(1)
        return (complete > 0.5) | (complete * len(rows) > 5 * self.used.sum(1))

    def _tiles(self, *parts: np.ndarray) -> Iterator[tuple[int, Tensor]]:
        """Which part of the rows each tile is of, and its standardised values [target, slot, row]."""
        problem, kept, most = self.problem, self.kept, max(128, TILE // self.used.numel())
        for piece in pieces(len(problem.values), 4 * len(kept)):
            first = max(0, piece.start - self.lags.max())
            z = np.array(crossed(problem.values, slice(first, piece.stop), kept).T, np.float64, order="C")
            z -= problem.mean[kept, None]
            z /= problem.scale[kept, None]
            origin = self.places * z.shape[1] - self.lags - first
            for part, rows in enumerate(parts):
                own = rows[slice(*np.searchsorted(rows, (piece.start, piece.stop)))]
                for start in range(0, len(own), most):
                    yield part, self._tensor(z.take(origin[..., None] + own[start : start + most]))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
