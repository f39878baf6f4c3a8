"""What each candidate would explain of its target, given the chosen ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.shapes import CHANGE, SHAPES
from scdm_dist.discovery.screened.regression import JITTER, steady
from scdm_dist.discovery.screened.selection.sums import Sums
from scdm_dist.tensors import leading

UNEVENNESS_ALLOWED = (1.5, 3.5)
"""What chance and a real edge's effect can reach, in the model's residual and in that without any parent.

The second exposes a chosen column that fits its few wild rows exactly.
"""

GramRows = Callable[[Tensor, Tensor], Tensor]
"""Targets, and a mask [target, slot * column] -> each marked column's products with all of its target's."""


class Candidates:
    """Cross-products of weighted candidate columns, with the fixed columns projected out.

    Only the rows of the Gram matrix that belong to chosen columns are ever formed, each once, so the cost
    grows with the number of candidates and not with its square.
    """

    def __init__(self, sums: Sums, gram_rows: GramRows, unit_root: Tensor, both_jump: Tensor) -> None:
        """Both are [target, slot]: the source has a `unit_root`; it and the target are jumpy."""
        self.slots, self.width = sums.lengths.shape[1:]
        factor = torch.linalg.cholesky(steady(sums.given))
        projected = torch.linalg.solve_triangular(factor, sums.crossed.double(), upper=False)
        self.projected = projected[:, :-1]
        self.with_response = projected[:, -1] * factor[:, -1, -1:]
        self.ridge = sums.lengths.flatten(1).double() * JITTER + 1e-9
        by_slot = self._by_slot(self.projected)
        self.moments = projected.new_empty(len(factor), self.slots, self.width + 1, self.width + 1)
        self.moments[..., :-1, :-1] = sums.within - by_slot.mT @ by_slot
        self.moments[..., :-1, :-1].diagonal(dim1=2, dim2=3).add_(self.ridge.view_as(sums.lengths))
        self.moments[..., -1, :-1] = self.moments[..., :-1, -1] = self.with_response.view_as(sums.lengths)
        self.moments[..., -1, -1] = factor[:, -1, -1:].square()
        self.unevenness = _unevenness(sums, unit_root, both_jump)
        self._gram_rows = gram_rows
        self._formed = sums.crossed.new_zeros(1, self.slots * self.width)
        self._place = torch.zeros_like(self.ridge, dtype=torch.long)
        """[target, slot * column]: the row of `_formed` that belongs to a column, or 0."""

    def _by_slot(self, rows: Tensor) -> Tensor:
        return rows.unflatten(2, (self.slots, -1)).transpose(1, 2)

    def _form(self, targets: Tensor, chosen: Tensor) -> None:
        new = chosen & (self._place[targets] == 0)
        # Targets are padded to the most columns among those worked on together, so like goes with like.
        count, order = new.sum(1).sort(stable=True)
        order = order[count > 0]
        if len(order):
            at, column = new[order].nonzero(as_tuple=True)
            places = len(self._formed) + torch.arange(len(at), device=at.device)
            self._place[targets[order][at], column] = places
            self._formed = torch.cat((self._formed, self._gram_rows(targets[order], new[order])))

    def given_others(self, targets: Tensor, chosen: Tensor) -> Tensor:
        """Each slot's cross-products with the `chosen` [target, slot, column] of others projected out."""
        moments = self.moments[targets]
        if not chosen.any():
            return moments
        self._form(targets, chosen.flatten(1))
        index, real = leading(chosen.flatten(1))
        each, picked = torch.arange(len(targets), device=index.device)[:, None], (targets[:, None], index)
        rows = self._formed[self._place[picked]].double()
        rows.baddbmm_(self.projected.mT[picked], self.projected[targets], alpha=-1)
        rows.scatter_add_(2, index[..., None], self.ridge[picked][..., None])
        rows *= real[..., None]
        gram = rows.mT[each, index] * real[..., None] + torch.diag_embed((~real).double())
        inverse = torch.linalg.inv(gram)
        response = (self.with_response[picked] * real)[:, None, None].expand(-1, self.slots, -1, -1)
        crossed = torch.cat((self._by_slot(rows).mT, response), 2)
        slopes = (crossed.flatten(1, 2) @ inverse).view_as(crossed).mT
        moments.flatten(0, 1).baddbmm_(crossed.flatten(0, 1), slopes.flatten(0, 1), alpha=-1)

        # A chosen slot gets back what its own columns took out.
        owner, slot = chosen.any(2).nonzero(as_tuple=True)
        own_index, own = leading(chosen[owner, slot])
        place = (
            (chosen.flatten(1).cumsum(1) - 1).clamp_min(0).view_as(chosen)[owner, slot].gather(1, own_index)
        )
        own_inverse = inverse[owner[:, None, None], place[:, :, None], place[:, None]]
        own_inverse = own_inverse * (own[:, :, None] & own[:, None]) + torch.diag_embed((~own).double())
        own_slopes = slopes[owner[:, None], slot[:, None], place] * own[..., None]
        moments[owner, slot] += own_slopes.mT @ torch.linalg.solve(own_inverse, own_slopes)
        return moments


def _unevenness(sums: Sums, unit_root: Tensor, both_jump: Tensor) -> Tensor:
    """[target, slot, column]: White's variance over the textbook one, and over what is allowed.

    It is large where the evidence rests on a few wild rows.
    """
    lengths = sums.within.diagonal(dim1=2, dim2=3).maximum(JITTER * sums.lengths).clamp_min(1e-12)
    allowed = lengths.new_tensor(UNEVENNESS_ALLOWED)[:, None]
    unevenness = (sums.spread / allowed).amax(1).view_as(lengths) / lengths
    # Two levels of a source with a unit root can form its change, wild rows and all.
    levels, changes = unevenness[..., ::SHAPES], unevenness[..., CHANGE::SHAPES]
    levels.copy_(levels.maximum(changes * unit_root[..., None] / 2))
    # The difference of two jumpy levels can single out the target's few jumps by chance.
    levels.masked_fill_(both_jump[..., None], torch.inf)
    return unevenness
