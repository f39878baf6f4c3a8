"""Choosing each target's terms among its candidates, from their `Moments` alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.discovery.prior import EdgePrior, kind_of
from scdm_dist.model import terms as codes
from scdm_dist.model.moments import RIDGE, Regression, pivot, project_out
from scdm_dist.tensors import distinct, leading, on_device, tiles

TERMS_PER_SOURCE = 8
ROWS_PER_TERM = 3
"""A model stops growing when it has too few rows for each term."""
MOVES_PER_CHECK, MOST_MOVES = 4, 240
SLACK = 1.0
"""A source stays in the model down to these log-odds against it, so that every likely edge is in."""
CERTAIN = 1e4
"""The prior log-odds of a required edge."""
UNIT_ROOT_HANDICAP = 4.0
"""The levels of two unrelated random walks fit each other this much better than theory has it."""
_LEAST_NEW_SHARE = 10 * RIDGE


class Candidates(NamedTuple):
    """Each target's candidate terms, grouped by source. The last slot is the target, or no factor."""

    terms: Tensor
    """[target, term]"""
    sources: Tensor
    """[target, slot], padded with -1."""
    slots: Tensor
    """[target, 2, term]: the slot of each factor."""
    term_costs: Tensor
    source_costs: Tensor
    handicaps: Tensor
    lengths: Tensor
    """[target, term]: sums of squares, to which rounding errors are relative. Infinite for a barred term."""
    discounts: Tensor
    """[target, term]: what its log likelihood ratio is divided by."""

    @classmethod
    def of(
        cls,
        targets: Tensor,
        terms: Tensor,
        lengths: Tensor,
        discounts: Tensor,
        prior: EdgePrior,
        unit_root: Tensor,
        required: Tensor,
    ) -> "Candidates":
        """`required` is [target, source], padded with -1."""
        variables = torch.stack((codes.variable_of(terms), codes.variable_of(codes.second(terms))), 1)
        variables = variables.where(variables != targets[:, None, None], -1)
        variables[:, 1].masked_fill_(variables[:, 1] == variables[:, 0], -1)
        sources = torch.nn.functional.pad(distinct(variables.flatten(1), -1), (0, 1), value=-1)
        keys = sources.where(sources >= 0, len(unit_root))
        slots = (
            torch.searchsorted(keys, variables.flatten(1))
            .view_as(variables)
            .where(variables >= 0, keys.shape[1] - 1)
        )
        level = codes.is_straight(terms) & (codes.function_of(terms) == codes.VALUE)
        handicaps = UNIT_ROOT_HANDICAP * (
            level & unit_root[codes.variable_of(terms)] & unit_root[targets, None]
        )
        costs = on_device(prior.term_costs(), terms.device)[kind_of(terms, prior.lag)] + handicaps
        known = (sources[..., None] == required[:, None]).any(2)
        source_costs = torch.where(known, -CERTAIN, max(0.0, -prior.log_odds - SLACK)).double() * (
            sources >= 0
        )
        return cls(
            terms,
            sources,
            slots,
            costs,
            source_costs,
            handicaps,
            lengths.where(terms != codes.EMPTY, torch.inf),
            discounts,
        )

    def take(self, targets: Tensor | slice) -> "Candidates":
        return Candidates(*(part[targets] for part in self))

    def counts(self, chosen: Tensor) -> Tensor:
        """[target, slot]: how many of each source's terms are chosen."""
        counts = torch.zeros_like(self.sources)
        return counts.scatter_add_(1, self.slots.flatten(1), chosen.long().repeat(1, 2))

    def cost(self, chosen: Tensor) -> Tensor:
        """[target]: minus the log prior of the models."""
        return (self.term_costs * chosen).sum(1) + (self.source_costs * (self.counts(chosen) > 0)).sum(1)


class _Ratios:
    """The change in log likelihood if a term were added, or dropped if it is chosen.

    -freedom / 2 * log(1 - r²), with r its partial correlation. -inf where it has nothing new to add.
    Freedom is counted without the term either way, or one on the border would go in and out for ever.
    """

    def __init__(self, swept: Tensor, lengths: Tensor) -> None:
        """The terms are the last columns before the response. It follows later changes to `swept`."""
        diagonal, terms = swept.diagonal(dim1=1, dim2=2), slice(-1 - lengths.shape[1], -1)
        self.left, self.error, self.crossed = diagonal[:, terms], diagonal[:, -1:], swept[:, -1, terms]
        self.least = _LEAST_NEW_SHARE * lengths

    def __call__(self, freedom: Tensor, chosen: Tensor | None = None) -> Tensor:
        """[target, term], for `freedom` [target, 1]."""
        usable = self.left > self.least
        if chosen is not None:
            freedom, usable = freedom + chosen, torch.where(chosen, self.left < 0, usable)
        explained = self.crossed.square().div_(self.left * self.error.clamp_min(1e-9)).clamp_max_(1 - RIDGE)
        return explained.neg_().log1p_().mul_(freedom.clamp_min(1).mul_(-0.5)).where(usable, -torch.inf)


def stepwise(fit: Regression, candidates: Candidates) -> Regression:
    """Add or drop the term that most raises likelihood times prior, until none does. `fit` is used up.

    The candidates are the last columns before the response, and any others stay in.
    """
    swept, chosen, freedom = fit.swept, fit.chosen.clone(), fit.freedom.clone()
    fixed = chosen.shape[1] - candidates.terms.shape[1]
    for tile in tiles(len(swept), swept[0].numel(), swept.device):
        moving = torch.arange(tile.start, tile.stop, device=swept.device)
        some, theirs = swept[tile], candidates.take(tile)
        held, free = chosen[moving, fixed:], freedom[moving]
        for turn in range(MOST_MOVES // MOVES_PER_CHECK):
            going = _moves(some, held, free[:, None], theirs).nonzero()[:, 0]
            chosen[moving, fixed:], freedom[moving] = held, free
            if turn:  # until then it is a view
                swept[moving] = some
            if not len(going):
                break
            moving, some, held, free = moving[going], some[going], held[going], free[going]
            theirs = theirs.take(going)
    return Regression(swept, chosen, freedom)


def _moves(swept: Tensor, chosen: Tensor, freedom: Tensor, candidates: Candidates) -> Tensor:
    """A few moves of each target, in place. Returns which had one to make the last time."""
    fixed, ratios = swept.shape[1] - 1 - chosen.shape[1], _Ratios(swept, candidates.lengths)
    slots = candidates.slots.flatten(1)
    source_costs = candidates.source_costs.gather(1, slots).view_as(candidates.slots)
    for _ in range(MOVES_PER_CHECK):
        # A source costs for a term that would be its first, or is its last.
        only = candidates.counts(chosen).gather(1, slots).view_as(source_costs) == chosen[:, None]
        costs = (source_costs * only).sum(1).add_(candidates.term_costs)
        gains = ratios(freedom, chosen).div_(candidates.discounts).add_(costs.where(chosen, -costs))
        room = freedom > (ROWS_PER_TERM - 1) * (chosen.sum(1, keepdim=True) + 1)
        gain, column = gains.where(chosen | room, 0).max(1, keepdim=True)
        moves, held = gain > 1e-3, chosen.gather(1, column)
        pivot(swept, column + fixed, moves)
        now = held ^ moves
        chosen.scatter_(1, column, now)
        freedom.add_(held).add_(now, alpha=-1)
    return moves


def source_evidence(fit: Regression, candidates: Candidates) -> dict[str, Tensor]:
    """The fields of `Evidence`: each source's terms are taken out, and put back one by one, best first."""
    count, device = candidates.terms.shape[1], fit.swept.device
    fixed, sources = fit.chosen.shape[1] - count, candidates.sources[:, :-1]
    chosen, (first, second) = fit.chosen[:, fixed:], candidates.slots.unbind(1)
    counts, sizes = candidates.counts(chosen), candidates.counts(torch.ones_like(chosen))[:, :-1]
    shape = *sources.shape, TERMS_PER_SOURCE
    result = {name: torch.zeros(shape, device=device) for name in ("alone", "in_turn", "handicaps")}
    result["discount"] = torch.ones(sources.shape, device=device)
    result["terms"] = torch.zeros(shape, dtype=torch.long, device=device)
    # Each source's terms side by side, the chosen ones first.
    ranks = torch.arange(count, device=device) + count * ~chosen
    grouped = (2 * count * candidates.slots + ranks[:, None]).flatten(1).sort(dim=1).values % count
    starts = sizes.cumsum(1) - sizes
    # Most sources have a term or two, and padding them all to the largest would be most of the work.
    for least, most in ((1, 2), (3, count * 2)):
        target, slot = ((least <= sizes) & (sizes <= most)).nonzero(as_tuple=True)
        if not len(target):
            continue
        width = min(most, TERMS_PER_SOURCE, count)
        places = torch.arange(width, device=device)
        real = places < sizes[target, slot, None]
        index = grouped[target[:, None], starts[target, slot, None] + places * real]
        held = places < counts[target, slot, None]
        at = target[:, None], index
        # A product also brings in its other factor, unless that is a parent anyway.
        other = first[at] + second[at] - slot[:, None]
        other = other.where(real, sources.shape[1])
        new = counts[target[:, None], other] <= held.long()
        handicaps = candidates.handicaps[at] + (
            candidates.source_costs[target[:, None], other].clamp_min(0) * new
        )
        cells = torch.nn.functional.pad(index + fixed, (0, 1), value=fixed + count)
        block = fit.swept[target[:, None, None], cells[:, :, None], cells[:, None]]
        lengths = candidates.lengths[at].where(real, torch.inf)
        costs, discounts = candidates.term_costs[at], candidates.discounts[at]
        order, alone, in_turn = _one_by_one(block, held, fit.freedom[target], lengths, costs, discounts)
        # The best term's discount is kept apart, so that a sandwich of the whole source can take its place.
        result["discount"][target, slot] = lead = discounts.gather(1, order[:, :1])[:, 0].float()
        alone, in_turn = alone * lead[:, None], in_turn * lead[:, None]
        usable = alone.isfinite()
        parts = {"terms": candidates.terms[at].gather(1, order), "handicaps": handicaps.gather(1, order)}
        for name, part in (parts | {"alone": alone, "in_turn": in_turn}).items():
            result[name][target, slot, :width] = part.where(usable, 0).to(result[name].dtype)
    return result | {"sources": sources.where(result["terms"][..., 0] != codes.EMPTY, -1)}


def marginal_ratios(own: Regression, candidates: Candidates) -> Tensor:
    """[target, slot]: the log likelihood ratio of each source's best term, beside own history alone."""
    ratios = _Ratios(own.swept, candidates.lengths)(
        own.freedom[:, None], own.chosen[:, -candidates.terms.shape[1] :]
    )
    best = torch.zeros_like(candidates.source_costs)
    return best.scatter_reduce_(1, candidates.slots.flatten(1), ratios.repeat(1, 2), "amax")[:, :-1].float()


def _one_by_one(
    block: Tensor, held: Tensor, freedom: Tensor, lengths: Tensor, costs: Tensor, discounts: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The order of the terms, and so ordered their ratios alone and in turn. Used-up terms get -inf alone."""
    for term in range(int(held.any(0).sum())):  # they come first
        pivot(block, torch.full_like(freedom, term, dtype=torch.long), held[:, term])
    freedom, ratios = freedom[:, None] + held.sum(1, keepdim=True) - 1, _Ratios(block, lengths)
    alone, signs = ratios(freedom) / discounts, ratios.crossed.sign()
    # A term that others have made redundant could still have been the first.
    last_resort = -1e9 * (2 - alone.isfinite().double())
    steps, now = [], alone
    for step in range(1, held.shape[1] + 1):
        column = (now - costs).maximum(last_resort).argmax(1, keepdim=True)
        steps.append((column, now.gather(1, column)))
        if step < held.shape[1]:
            project_out(block, column, steps[-1][1] > -torch.inf)
            ratios.least.scatter_(1, column, torch.inf)
            last_resort.scatter_(1, column, -torch.inf)
            now = ratios(freedom - step).div_(discounts)
    order, in_turn = (torch.cat(each, 1) for each in zip(*steps, strict=True))
    return order, alone.where(~alone.isfinite(), alone * signs).gather(1, order), in_turn.clamp_min(0)


def strongest_first(fit: Regression, terms: Tensor) -> Tensor:
    """[target, term]: where the chosen ones are among the last columns of `fit`, `terms`. -1 pads it."""
    fixed = fit.chosen.shape[1] - terms.shape[1]
    index, real = leading(fit.chosen[:, fixed:])
    size = (fit.swept[:, -1, fixed:-1].square() / -fit.swept.diagonal(dim1=1, dim2=2)[:, fixed:-1]).gather(
        1, index
    )
    order = size.where(real, -1).argsort(dim=1, descending=True, stable=True)
    return index.where(real, -1).gather(1, order)
