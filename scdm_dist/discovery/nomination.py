"""Which terms each target scores in a round: those that a scan of its residual ranks highest."""

from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.discovery.design import Decoys, Design
from scdm_dist.discovery.interactions import likely_products
from scdm_dist.discovery.lagged_sums import lagged_sums
from scdm_dist.discovery.marginals import SLOW
from scdm_dist.discovery.prior import kind_of
from scdm_dist.discovery.scan import chance_spread
from scdm_dist.discovery.search import TERMS_PER_SOURCE
from scdm_dist.model import terms as codes
from scdm_dist.tensors import on_device, tiles

PARENT_BONUS = 4.0
"""A parent's further terms hide behind the chosen ones, so they are nominated on less evidence."""
FIRST_BONUS = 3.0
"""So is each source's best term, since a source without one is not ranked."""


class Breadth(NamedTuple):
    """How widely one round looks."""

    terms: int
    """New additive terms for each target."""
    curves: bool = False
    products: int = 0
    """New products for each target."""
    anchors: int = 0
    """Factors that are tried because their square follows the residual's square."""
    thorough: bool = False
    """Whether products are sought for targets that show no trace of one."""
    any_order: bool = False
    """Whether every source may act within the step, as if there could be cycles."""


class Nominees(NamedTuple):
    terms: Tensor
    """[target, term], without the chosen ones."""
    same_step: Tensor
    """[target]: the largest log likelihood ratio that the scan shows at lag 0."""


def nominate(
    design: Design, targets: Tensor, breadth: Breadth, required: Tensor, decoys: Decoys | None
) -> Nominees:
    state, device = design.state, design.device
    chosen = design.rows_of(state.chosen, targets)
    products = chosen[:, :0]
    if breadth.products:
        products = likely_products(
            design, targets, breadth.products, breadth.anchors, breadth.thorough, decoys
        )

    lags = torch.arange(state.lag + 1, device=device)
    slow = design.basis.persistence > SLOW
    functions = [
        codes.VALUE,
        *[codes.CHANGE] * bool(slow.any()),
        *range(codes.CURVE, codes.FUNCTIONS)[: 3 * breadth.curves],
    ]
    forms = codes.factor(-1, lags.new_tensor(functions)[:, None], lags)
    log_prior = on_device(state.prior.per_term(state.prior.first), device).float()[kind_of(forms, state.lag)]
    parents = torch.cat(
        (codes.variable_of(chosen), codes.variable_of(codes.second(chosen)), targets[:, None]), 1
    )
    if decoys is not None:
        parents = chosen = chosen[:, :0]
    order = None if state.order is None or decoys is not None else on_device(state.order, device)
    all_current = breadth.any_order or (state.order is not None and decoys is not None)

    found = []
    for part, sums, rows in lagged_sums(design, targets, breadth.curves, decoys):
        permitted = design.permitted(targets[part])
        current = permitted & (all_current or (order is not None and order < order[targets[part], None]))
        lagged_too = permitted.scatter(1, targets[part, None], decoys is None)
        for tile in tiles(len(sums), forms.numel() * len(slow), device):
            gains = _gains(design, sums[tile], rows, functions, slow)
            same_step = gains[:, :, 0].amax(1).where(permitted[tile], 0).amax(1)
            gains += log_prior[..., None]
            gains[:, :, 0] += torch.where(current[tile, None], 0, -torch.inf)
            known = parents[part][tile], required[part][tile], chosen[part][tile]
            terms = _best_terms(gains.flatten(1, 2), forms.flatten(), lagged_too[tile], *known, breadth.terms)
            found.append((terms, same_step))
    terms, same_step = map(torch.cat, zip(*found, strict=True))
    return Nominees(torch.cat((terms, products), 1), same_step)


def _gains(design: Design, sums: Tensor, rows: int, functions: list[int], slow: Tensor) -> Tensor:
    """[target, function, lag, variable]: about the log likelihood ratio of each term, z² / 2."""
    basis, count = design.basis, design.state.lag + 1
    gains = sums.new_empty(len(sums), len(functions), count, sums.shape[2])
    memory = basis.persistence.where(~basis.unit_root, 1)
    spread = (1 - memory.square()).sqrt().where(~basis.unit_root, 1 / basis.change_scale)
    gains[:, 0, -1] = sums[:, count]
    for lag in range(count - 2, -1, -1):  # x(t) = memory * x(t - 1) + spread * innovation(t)
        torch.addcmul(sums[:, lag] * spread, gains[:, 0, lag + 1], memory, out=gains[:, 0, lag])
    if codes.CHANGE in functions:
        torch.mul(sums[:, :count], slow, out=gains[:, 1])
    if codes.CURVE in functions:
        gains[:, -codes.CURVES :] = sums[:, count + 1 :].unflatten(1, (codes.CURVES, count))
    return gains.square_().mul_(0.5 / chance_spread(rows) ** 2)


def _best_terms(
    gains: Tensor,
    forms: Tensor,
    permitted: Tensor,
    parents: Tensor,
    required: Tensor,
    chosen: Tensor,
    count: int,
) -> Tensor:
    """[target, count]: from `gains` [target, form, variable], a few terms of each of the best sources."""
    best = torch.nn.functional.pad(gains.amax(1), (0, 1))
    bonus = torch.zeros_like(best).scatter_(1, parents % best.shape[1], PARENT_BONUS)
    bonus.scatter_(1, required % best.shape[1], 1e3)
    promise = (best + 1e3 * bonus)[:, :-1].where(permitted, -torch.inf)
    strength, sources = promise.topk(min(count + parents.shape[1], promise.shape[1]), dim=1)
    gains = (
        gains.gather(2, sources[:, None].expand(-1, len(forms), -1)).mT + bonus.gather(1, sources)[..., None]
    )
    terms = codes.factor(sources, 0, 0)[..., None] + forms
    held = codes.involves(chosen[:, None], sources[..., None])
    taken = (terms[..., None] == chosen[:, None, None]).any(3)
    gains, index = gains.masked_fill_(taken, -torch.inf).topk(min(TERMS_PER_SOURCE, len(forms)), dim=2)
    rank = held.sum(2, keepdim=True) + torch.arange(gains.shape[2], device=gains.device)
    gains = (gains + (1e3 if 4 * count >= 5 * len(permitted.T) else FIRST_BONUS) * (rank == 0)).where(
        (rank < TERMS_PER_SOURCE) & strength.isfinite()[..., None], -torch.inf
    )
    gains, pick = gains.flatten(1).topk(min(count, gains[0].numel()), dim=1)
    terms = terms.gather(2, index).flatten(1).gather(1, pick) * gains.isfinite()
    return torch.nn.functional.pad(terms, (0, count - terms.shape[1]))
