"""For each target: the steps in its edges, the evidence for each, and its time to the row."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.design import Design
from scdm_dist.discovery.sharding import Tensors
from scdm_dist.model.moments import Moments
from scdm_dist.queries.differences.earlier import Earlier
from scdm_dist.queries.differences.groups import with_chosen
from scdm_dist.queries.differences.steps import SHORTEST, search
from scdm_dist.tensors import on_device

PSEUDO_ROWS = 20
"""Draws each segment's noise variance towards the whole record's."""
TIME_LEVEL = 0.9


class _Found(NamedTuple):
    """A row for each step."""

    column: Tensor
    start: Tensor
    size: Tensor
    residuals: Tensor
    """[step, segment, column + 1]: the weights that give its target's residual."""
    precision: Tensor
    """[step, segment]: of that residual."""


@dataclass(frozen=True)
class BreakTests:
    segments: np.ndarray
    ticks: np.ndarray
    """[record row] both, from 0 up. Ticks are the finer."""
    unplaced: np.ndarray
    """See `Survey.unplaced`."""
    earlier: Earlier | None

    def __call__(self, design: Design, targets: Tensor) -> Tensors:
        """`ratio` and `freedom` are [target, chosen term], and the rest [target, step]."""
        terms, first = with_chosen(design, targets)
        recorded, weights = _evened(design.moments(targets, terms, labels=self.segments))
        segments, added, size = recorded, 0, terms.shape[1]
        if self.earlier is not None:
            old, added = self.earlier.segment(design, targets, terms, recorded.total()), 1
            gram = torch.cat((old.gram[:, None], recorded.gram), 1)
            segments = Moments(gram, torch.cat((old.rows[:, None], recorded.rows), 1))
        tails = Moments(*(each.flip(1).cumsum(1).flip(1) for each in (segments.gram, segments.rows)))
        present = tails.gram[:, 0].diagonal(dim1=1, dim2=2)[:, :-1] > 0
        steps = search(tails, present, added or SHORTEST)
        columns, starts, used = (each[:, size:] for each in steps)
        found = used & (columns >= first)
        unplaced = torch.nn.functional.pad(design.rows_of(self.unplaced, targets), (first, 0))
        if len(some := (unplaced.any(1) & found.any(1)).nonzero()[:, 0]):
            other = search(tails[some], (present & ~unplaced)[some], added or SHORTEST)
            again = (columns[some, :, None] == other.columns[:, None, size:]) & other.used[:, None, size:]
            found[some] &= again.any(2) | unplaced[some].gather(1, columns[some])

        fit = steps.fit(tails)
        residuals = steps.residuals(fit.coefficients, segments)[:, added:]
        counts = torch.zeros_like(terms).scatter_add_(1, columns, used.long())[:, first:]
        ratio, freedom = _scatter(recorded, residuals, fit.variance, counts)
        sizes, covariance = fit.coefficients[:, size:], fit.inverse * fit.variance[:, None, None]
        result = {
            "found": found,
            "slot": (columns - first).clamp_min(0),
            "wald": sizes.square() / covariance.diagonal(dim1=1, dim2=2)[:, size:].clamp_min(1e-30),
            "times": columns.new_zeros(*columns.shape, 3),
            "ratio": ratio,
            "freedom": freedom,
            "earlier_rows": segments.rows[:, 0] * added,
        }
        # [target, step, regressor]: what adds up to the coefficient before each step, and after it
        same = (steps.columns[:, None] == columns[..., None]) & steps.used[:, None]
        for name, side in (("before", torch.lt), ("after", torch.le)):
            members = (same & side(steps.starts[:, None], starts[..., None])).double()
            result[name] = (members @ fit.coefficients[..., None])[..., 0]
            result[f"{name}_variance"] = ((members @ covariance) * members).sum(2)

        owner, _ = at = found.nonzero(as_tuple=True)
        if len(owner):
            noise = fit.variance[owner] * ratio[owner, result["slot"][at]].clamp_min(1)
            precision = weights[owner] / noise[:, None]
            each = _Found(columns[at], starts[at] - added, sizes[at], residuals[owner], precision)
            result["times"][at] = self._times(design, targets[owner], terms[owner], each)
        return result

    def _times(self, design: Design, targets: Tensor, terms: Tensor, step: _Found) -> Tensor:
        """[step, 3]: the posterior median of the tick where each step begins, and its interval's ends."""
        gains = step.size.new_zeros(len(targets), int(self.ticks.max()) + 1)
        for chunk, tile, columns, _ in design.tiles(targets, terms, extra=3 * terms.shape[1]):
            segment = on_device(self.segments[chunk.rows.place], design.device).long()
            moves = columns.take_along_dim(step.column[tile, None, None], 1)[:, 0] * step.size[tile, None]
            residuals = (step.residuals[tile].float()[:, segment].mT * columns).sum(1)
            without = residuals + moves * (segment >= step.start[tile, None])
            by_row = moves * (without - moves / 2) * step.precision[tile][:, segment]
            gains[tile].index_add_(1, on_device(self.ticks[chunk.rows.place], design.device).long(), by_row)
        odds = gains.flip(1).cumsum(1).flip(1)
        if self.earlier is not None:  # a change is as likely to have come before the new rows as among them
            odds[:, 0] += np.log(odds.shape[1])
        shares = odds.new_tensor([0.5, (1 - TIME_LEVEL) / 2, (1 + TIME_LEVEL) / 2]).repeat(len(targets), 1)
        return torch.searchsorted(odds.softmax(1).cumsum(1), shares).clamp_max(odds.shape[1] - 1)


def _evened(segments: Moments) -> tuple[Moments, Tensor]:
    """Weighted by one over each segment's noise variance, since a change of that is no change of an edge."""
    fit = segments.total().fit()
    residual = fit.residual[:, None, :, None]
    errors = (residual.mT @ segments.gram @ residual)[..., 0, 0].clamp_min(0) / fit.variance[:, None]
    weights = (segments.rows + PSEUDO_ROWS) / (errors + PSEUDO_ROWS)
    return Moments(segments.gram.mul_(weights[..., None, None]), segments.rows), weights


def _scatter(segments: Moments, residuals: Tensor, variance: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """How much more than the textbook says the slopes vary between segments, and with how much freedom.

    Both are for the last columns, which have so many `steps` [target, column].
    """
    signals = torch.nn.functional.pad(segments.total().fit().inverse[:, None, -steps.shape[1] :], (0, 1))
    crossed = signals @ segments.gram
    scores, energies = (crossed @ residuals[..., None])[..., 0], (crossed * signals).sum(3)
    energy = energies.sum(1).clamp_min(1e-30)
    units = energy.square() / energies.square().sum(1).clamp_min(1e-60)
    freedom = (units - 1 - steps).clamp_min(0)
    return scores.square().sum(1) / (energy * variance[:, None]) * units / freedom.clamp_min(1), freedom
