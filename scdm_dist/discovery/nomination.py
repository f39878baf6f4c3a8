"""Which terms each target scores in a round: those that a scan of its residual ranks highest."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.discovery.chunk import Chunk
from scdm_dist.discovery.design import Decoys, Design
from scdm_dist.discovery.marginals import SLOW
from scdm_dist.discovery.prior import kind_of
from scdm_dist.discovery.scan import Bank, chance_spread, quantised
from scdm_dist.discovery.search import TERMS_PER_SOURCE
from scdm_dist.model import terms as codes
from scdm_dist.model.basis import lagged
from scdm_dist.tensors import distinct, leading, on_device, tiles

PARENT_BONUS = 4.0
"""A parent's further terms hide behind the chosen ones, so they are nominated on less evidence."""
FIRST_BONUS = 3.0
"""So is each source's best term, since a source without one is not ranked."""
KNOWN_ANCHORS, PAIRS_PER_ANCHOR = 8, 4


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
    permitted = on_device(design.dataset.permitted(targets.cpu().numpy()), device)
    chosen = design.rows_of(state.chosen, targets)
    sums, rows, products = _scan(design, targets, breadth, permitted, chosen, decoys)

    lags = torch.arange(state.lag + 1, device=device)
    slow = design.basis.persistence > SLOW
    functions = [
        codes.VALUE,
        *[codes.CHANGE] * bool(slow.any()),
        *range(codes.CURVE, codes.FUNCTIONS)[: 3 * breadth.curves],
    ]
    forms = codes.factor(-1, lags.new_tensor(functions)[:, None], lags)
    log_prior = on_device(state.prior.per_term(state.prior.first), device).float()[kind_of(forms, state.lag)]
    current = permitted & breadth.any_order
    if state.order is not None and not breadth.any_order:
        order = on_device(state.order, device)
        current = permitted & ((order < order[targets, None]) | (decoys is not None))
    lagged_too = permitted.scatter(1, targets[:, None], decoys is None)
    parents = torch.cat(
        (codes.variable_of(chosen), codes.variable_of(codes.second(chosen)), targets[:, None]), 1
    )
    parents = parents if decoys is None else parents[:, :0]

    parts = []
    for tile in tiles(len(targets), forms.numel() * len(slow), device):
        gains = _gains(design, sums[tile], rows, functions, slow)
        same_step = gains[:, :, 0].amax(1).where(permitted[tile], 0).amax(1)
        gains += log_prior[..., None]
        gains[:, :, 0].masked_fill_(~current[tile, None], -torch.inf)
        known = chosen[tile] if decoys is None else chosen[tile, :0]
        terms = _best_terms(
            gains.flatten(1, 2),
            forms.flatten(),
            lagged_too[tile],
            parents[tile],
            required[tile],
            known,
            breadth.terms,
        )
        parts.append((terms, same_step))
    terms, same_step = map(torch.cat, zip(*parts, strict=True))
    return Nominees(torch.cat((terms, products), 1), same_step)


def _bank(chunk: Chunk, name: str | int, series: Callable[[], Tensor]) -> Bank:
    if name not in chunk.cache:
        chunk.cache[name] = Bank(series())
    return chunk.cache[name]


def _scan(
    design: Design,
    targets: Tensor,
    breadth: Breadth,
    permitted: Tensor,
    chosen: Tensor,
    decoys: Decoys | None,
) -> tuple[Tensor, int, Tensor]:
    """Sums [target, column, variable] over so many rows, and the products to try.

    The columns are each source's innovation at lags 0 to `lag` and its value at `lag`, which span its
    values and are nearly uncorrelated. Each curve at lags 0 to `lag` follows.
    """
    lags, rows = range(design.state.lag + 1), 0
    width = 1 + len(lags) * (1 + codes.CURVES * breadth.curves)
    sums = torch.zeros(len(targets), width, design.dataset.variables, device=design.device)
    products = targets.new_zeros(len(targets), 0)
    for chunk, residuals, roots in design.residuals(targets, decoys):
        values, changes = chunk.bank(0), chunk.bank(1)
        drawn_back = (1 - design.basis.persistence).where(~design.basis.unit_root, 0)[:, None]
        probes = quantised(residuals * roots)
        innovations = _bank(chunk, "innovations", lambda: lagged(values, 1).mul_(drawn_back).add_(changes))  # noqa: B023
        innovations.add_products(probes, lags, sums[:, : len(lags)])
        _bank(chunk, "values", values.detach).add_products(probes, lags[-1:], sums[:, len(lags), None])
        for curve, part in enumerate(sums[:, len(lags) + 1 :].split(len(lags), 1) if breadth.curves else ()):
            _bank(chunk, curve, chunk.curves[curve].detach).add_products(probes, lags, part)
        if breadth.products and not rows:
            products = _products(design, chunk, targets, residuals, roots, breadth, permitted, chosen)
        rows += chunk.length
    return sums, rows, products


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


def _products(
    design: Design,
    chunk: Chunk,
    targets: Tensor,
    residuals: Tensor,
    roots: Tensor,
    breadth: Breadth,
    permitted: Tensor,
    chosen: Tensor,
) -> Tensor:
    """[target, product]: the residual times an *anchor*, one factor, is scanned for the other.

    Anchors are the target's last value, its parents, and sources whose square follows the residual's square:
    the trace that either factor of a product leaves.
    """
    unit_root, lags, variables = design.basis.unit_root, range(1, design.state.lag + 1), chunk.variables
    barred = ~permitted.scatter(1, targets[:, None], True)
    chance = chance_spread(chunk.length) * math.sqrt(2 * math.log(variables * len(lags)) + 4)

    def plain(variable: Tensor, lag: Tensor | int) -> Tensor:
        return codes.factor(variable, codes.CHANGE * unit_root[variable], lag) * (variable >= 0)

    def best(bank: Bank, probes: Tensor, owners: Tensor, count: int, signed: bool) -> tuple[Tensor, Tensor]:
        sums = residuals.new_zeros(len(probes), len(lags), variables)
        bank.add_products(quantised(probes, centre=True), lags, sums)
        sums = (sums if signed else sums.abs_()).masked_fill_(barred[owners, None], 0).flatten(1)
        size, index = sums.topk(min(count, sums.shape[1]), dim=1)
        return size, plain(index % variables, 1 + index // variables) * (size > 0)

    everyone = torch.arange(len(targets), device=targets.device)
    squares = _bank(chunk, 0, chunk.curves[0].detach)
    trace, traced = best(squares, residuals.square(), everyone, breadth.anchors, signed=True)
    factors = torch.cat((chosen, codes.second(chosen)), 1)
    known = torch.cat(
        (plain(targets, 1)[:, None], plain(codes.variable_of(factors), codes.lag_of(factors).clamp_min(1))), 1
    )
    index, real = leading(known != codes.EMPTY)
    known = (known.gather(1, index) * real)[:, : 2 * KNOWN_ANCHORS]
    hopeful = (trace[:, 0] > chance) | (codes.second(chosen) != codes.EMPTY).any(1) | breadth.thorough
    anchors = distinct(torch.cat((known, traced), 1) * hopeful[:, None], codes.EMPTY)

    bank = _bank(chunk, "plain", lambda: chunk.bank(1).where(unit_root[:, None], chunk.bank(0)))
    owner, place = (anchors != codes.EMPTY).nonzero(as_tuple=True)
    sizes = residuals.new_zeros(*anchors.shape, min(PAIRS_PER_ANCHOR, variables * len(lags)))
    terms, weighted = torch.zeros_like(sizes, dtype=torch.long), residuals * roots
    for tile in tiles(len(owner), max(chunk.length, variables * len(lags)), targets.device, 128):
        at = owner[tile], place[tile]
        probes = chunk.read(chunk.places(anchors[at])).mul_(weighted[at[0]])
        sizes[at], partners = best(bank, probes, at[0], PAIRS_PER_ANCHOR, signed=False)
        terms[at] = codes.product(anchors[at][:, None], partners) * (partners != codes.EMPTY)
    pick = sizes.flatten(1).topk(min(breadth.products, sizes[0].numel()), dim=1).indices
    terms = terms.flatten(1).gather(1, pick)
    return torch.nn.functional.pad(terms, (0, breadth.products - terms.shape[1]))
