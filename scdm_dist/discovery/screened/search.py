"""Choose each target's parents among its candidates, by the Bayes factor of each given the others."""

from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.discovery.screened.patterns import Patterns
from scdm_dist.discovery.screened.prior import EdgePrior, pattern_evidence
from scdm_dist.discovery.screened.regression import JITTER, steady
from scdm_dist.discovery.screened.shapes import SHAPES

ROWS_PER_COLUMN, MOST_COLUMNS = 3, 96
"""A model stops growing when it has too few rows for each column, or too many columns."""


UNEVENNESS_ALLOWED = (1.5, 3.5)
"""What chance and a real edge's effect can reach, in the model's residual and in that without any parent.

The second exposes a chosen column that fits its few wild rows exactly.
"""
CACHE_VALUES = 2**18


class Choice(NamedTuple):
    pattern: Tensor
    """[target, slot], -1 where the slot is out of the model."""
    explained: Tensor
    """[target, slot, pattern]: see `Patterns.explained`. Each slot is scored given all other chosen ones."""
    rows: Tensor
    """[target]: residual degrees of freedom."""


def leading(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Positions of the true entries of each row, padded to the longest row, and which of them are real."""
    order = mask.to(torch.uint8).argsort(dim=1, descending=True, stable=True)[
        :, : max(1, int(mask.sum(1).max()))
    ]
    return order, mask.gather(1, order)


class Candidates:
    """Cross-products of weighted candidate columns, with the fixed columns projected out.

    Only the rows of the Gram matrix that belong to chosen columns are ever formed, so the cost grows
    with the number of candidates and not with its square.
    """

    def __init__(self, columns: Tensor, fixed: Tensor, response: Tensor, residual: Tensor) -> None:
        """`columns` is [target, slot, column, row], `fixed` [target, column, row], others 2-D."""
        self.targets, self.slots, self.width, _ = columns.shape
        self.flat = columns.flatten(1, 2)
        given = torch.cat((fixed, response[:, None]), 1)
        given_gram, crossed = given @ given.mT, (given @ self.flat.mT).double()
        factor = torch.linalg.cholesky(steady(given_gram))
        projected = torch.linalg.solve_triangular(factor, crossed, upper=False)
        self.projected = projected[:, :-1]
        self.with_response = projected[:, -1] * factor[:, -1, -1:]
        within = columns @ columns.mT
        self.ridge = within.diagonal(dim1=2, dim2=3).flatten(1).double() * JITTER + 1e-9
        by_slot = self._by_slot(self.projected)
        self.moments = crossed.new_empty(self.targets, self.slots, self.width + 1, self.width + 1)
        self.moments[..., :-1, :-1] = steady(within) - by_slot.mT @ by_slot
        self.moments[..., -1, :-1] = self.moments[..., :-1, -1] = self.with_response.view(within.shape[:3])
        self.moments[..., -1, -1] = factor[:, -1, -1:].square()
        slopes = torch.linalg.solve_triangular(
            factor[:, :-1, :-1], factor[:, -1:, :-1], upper=False, left=False
        )
        without_parents = response - (slopes.float() @ fixed)[:, 0]
        spread = self._weighted_squares(torch.stack((residual, without_parents), 1))
        allowed = spread.new_tensor(UNEVENNESS_ALLOWED)[:, None]
        lengths = within.diagonal(dim1=2, dim2=3).clamp_min(1e-12)
        self.unevenness = (spread / allowed).amax(1).view_as(lengths) / lengths
        """White's variance over the textbook one, and over what is allowed: large for a few wild rows."""

    def share_unevenness(self, unit_root: Tensor) -> None:
        """Two levels of a `unit_root` [target, slot] source can form its change, wild rows and all."""
        levels, changes = self.unevenness[..., ::SHAPES], self.unevenness[..., SHAPES - 1 :: SHAPES]
        levels.copy_(levels.maximum(changes * unit_root[..., None] / 2))

    def _weighted_squares(self, residuals: Tensor) -> Tensor:
        """[target, kind, column]: sums of squares, weighted by the squared `residuals` scaled to mean 1."""
        noise = residuals.square()
        noise *= (noise > 0).sum(2, keepdim=True) / noise.sum(2, keepdim=True).clamp_min(1e-30)
        few = max(1, CACHE_VALUES // self.flat[0].numel()) if noise.is_cpu else self.targets
        parts = zip(self.flat.split(few), noise.split(few), strict=True)
        return torch.cat([weights @ part.square().mT for part, weights in parts])

    def _by_slot(self, rows: Tensor) -> Tensor:
        return rows.unflatten(2, (self.slots, -1)).transpose(1, 2)

    def given_others(self, chosen: Tensor) -> Tensor:
        """Each slot's cross-products with the `chosen` [target, slot, column] of others projected out."""
        if not chosen.any():
            return self.moments
        index, real = leading(chosen.flatten(1))
        target = torch.arange(self.targets, device=index.device)[:, None]
        picked = self.flat.flatten(0, 1).index_select(0, (target * self.flat.shape[1] + index).flatten())
        rows = (picked.unflatten(0, index.shape) @ self.flat.mT).double()
        rows.baddbmm_(self.projected.mT[target, index], self.projected, alpha=-1)
        rows.scatter_add_(2, index[..., None], self.ridge.gather(1, index)[..., None])
        rows *= real[..., None]
        gram = rows.mT[target, index] * real[..., None] + torch.diag_embed((~real).double())
        inverse = torch.linalg.inv(gram)
        response = (self.with_response.gather(1, index) * real)[:, None, :, None]
        crossed = torch.cat((self._by_slot(rows), response.expand(-1, self.slots, -1, -1)), 3)
        slopes = inverse[:, None] @ crossed
        moments = self.moments - crossed.mT @ slopes

        # A chosen slot gets back what its own columns took out.
        owner, slot = chosen.any(2).nonzero(as_tuple=True)
        own = chosen[owner, slot]
        place = (chosen.flatten(1).cumsum(1) - 1).clamp_min(0).view_as(chosen)[owner, slot]
        own_inverse = inverse[owner[:, None, None], place[:, :, None], place[:, None]]
        own_inverse = own_inverse * (own[:, :, None] & own[:, None]) + torch.diag_embed((~own).double())
        own_slopes = slopes[owner[:, None], slot[:, None], place] * own[..., None]
        moments[owner, slot] += own_slopes.mT @ torch.linalg.solve(own_inverse, own_slopes)
        return moments


def best_few(gain: Tensor, count: Tensor) -> Tensor:
    """Marks the `count` [target] largest gains of each target, where they are worth a move."""
    rank = gain.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return (gain > 0.1) & (rank < count[:, None])


def search(
    candidates: Candidates,
    pattern: Tensor,
    log_odds: Tensor,
    rows: Tensor,
    patterns: Patterns,
    prior: EdgePrior,
    moves: int,
) -> Choice:
    """Add, drop and reshape slots from `pattern` on, for at most `moves` passes.

    A pass makes more moves the larger the model is, so that many parents take few passes.
    """
    discount = patterns.largest(candidates.unevenness).clamp_min(1)
    for remaining in range(moves, -1, -1):
        chosen = patterns.masks[pattern]
        explained = patterns.explained(candidates.given_others(chosen)) / discount
        size = chosen.sum((1, 2))
        free = (rows - size).clamp_min(1)
        if not remaining:
            break
        evidence = pattern_evidence(explained, free, patterns, prior)
        odds = evidence.logsumexp(2) + log_odds
        best_evidence, best = evidence.max(2)
        held = pattern >= 0
        better = best_evidence - evidence.gather(2, pattern.clamp_min(0)[..., None])[..., 0]
        room = (size < (rows / ROWS_PER_COLUMN).clamp_max(MOST_COLUMNS))[:, None]
        count = held.sum(1)
        add = best_few(odds.where(~held & room, 0), 1 + count // 2 + (moves - remaining > 0))
        drop = best_few(-odds.where(held, 0), ((held & (odds < 0)).sum(1) // 2).clamp_min(1))
        reshape = best_few(better.where(held & (odds > 0), 0) - 1, 1 + count // 2)
        if not (add | drop | reshape).any():
            break
        pattern = torch.where(drop, -1, torch.where(add | reshape, best, pattern))
    return Choice(pattern, explained, free)
