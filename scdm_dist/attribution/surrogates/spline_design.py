"""The regression columns of an additive surrogate, summed a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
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
TILE = 1 << 19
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
        self.complete_only = self._has_enough_complete_rows(problem.train)

        # With few rows per parent, every line has to earn its place.
        crowded = ROWS_PER_LINE * (lines >= 0).sum(1, keepdims=True) > len(problem.train)
        optional = self._tensor(np.hstack([~always, problem.terms.optional[lines] | crowded]))
        # A bend's weight times its width is the change of slope, which is what the prior is about.
        self.shape_penalty = torch.cat([optional.double(), width.square()], 1) * self.used[:, :-1]
        curve_groups = 1 + self.lines + np.repeat(np.arange(self.curves), BENDS)
        self.groups = self._tensor(np.concatenate([np.arange(1 + self.lines), curve_groups]))

    def moments(self, rows: np.ndarray) -> Moments:
        targets, columns = self.used.shape
        gram = torch.zeros(targets, columns, columns, dtype=torch.float64, device=self.device)
        for read in self._tiles(rows):
            usable = None
            if not read.sum().isfinite():
                seen = read.isfinite()
                usable = torch.where(self.complete_only[:, None], seen.all(1), seen[:, -1])
                read = read.where(seen, 0)
            lines, curves, target = read.split([self.lines, self.curves, 1], 1)
            bent = bends(curves[:, :, None], self.low, self.high).flatten(1, 2)
            design = torch.cat([torch.ones_like(target), lines, bent, target], 1)
            if usable is not None:
                design *= usable[:, None]
            gram.baddbmm_(design, design.mT)
        return Moments(gram * (self.used[:, :, None] & self.used[:, None]), gram[:, 0, 0])

    def _has_enough_complete_rows(self, rows: np.ndarray) -> Tensor:
        """Filling a missing parent with its mean weakens slopes, so do it only where rows would run out."""
        sample = rows[:: max(1, len(rows) // 256)]
        complete = torch.cat([read.isfinite().all(1) for read in self._tiles(sample)], 1).double().mean(1)
        return (complete > 0.5) | (complete * len(rows) > 5 * self.used.sum(1))

    def _tiles(self, rows: np.ndarray) -> Iterator[Tensor]:
        """[target, slot, row]: the standardised values that the columns are made of."""
        problem, kept, back = self.problem, self.kept, np.arange(self.lags.max() + 1)
        for piece in pieces(len(rows), 4 * (len(kept) + len(back))):
            needed = np.unique(rows[piece, None] - back)
            z = crossed(problem.values, needed, kept).T - problem.mean[kept, None]
            z = np.ascontiguousarray(z / problem.scale[kept, None])
            origin, own = self.places * len(needed) - self.lags, np.searchsorted(needed, rows[piece])
            for tile in np.array_split(own, -(-len(own) // max(128, TILE // self.used.numel()))):
                yield self._tensor(z.take(origin[..., None] + tile))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
