"""Which products of two factors each target scores: the residual times an *anchor* is scanned for the other.

Anchors are the target's last value, its parents, and sources whose square follows the residual's square:
the trace that either factor of a product leaves.
"""

import math

import torch
from torch import Tensor

from scdm_dist.discovery.design import Decoys, Design
from scdm_dist.discovery.scan import Bank, chance_spread, quantised
from scdm_dist.model import terms as codes
from scdm_dist.tensors import distinct, leading, tiles

KNOWN_ANCHORS, PAIRS_PER_ANCHOR = 8, 4
FEWEST_PROBES = 128


def likely_products(
    design: Design, targets: Tensor, count: int, traced: int, thorough: bool, decoys: Decoys | None
) -> Tensor:
    """[target, count], from the first chunk. Each target gets `traced` anchors by their trace.

    Unless the search is `thorough`, a target that has no product and shows no trace of one is passed over.
    """
    chunk, residuals, roots = next(design.residuals(targets, decoys))
    unit_root, lags, variables = design.basis.unit_root, range(1, design.state.lag + 1), chunk.variables
    barred = ~design.permitted(targets).scatter(1, targets[:, None], True)
    chance = chance_spread(chunk.length) * math.sqrt(2 * math.log(variables * len(lags)) + 4)

    def plain(variable: Tensor, lag: Tensor | int) -> Tensor:
        return codes.factor(variable, codes.CHANGE * unit_root[variable], lag) * (variable >= 0)

    def best(bank: Bank, probes: Tensor, barred: Tensor, count: int, signed: bool) -> tuple[Tensor, Tensor]:
        sums = residuals.new_zeros(len(probes), len(lags), variables)
        bank.add_products(quantised(probes, centre=True), lags, sums)
        sums = (sums if signed else sums.abs_()).mul_((~barred).float()[:, None]).flatten(1)
        size, index = sums.topk(min(count, sums.shape[1]), dim=1)
        return size, plain(index % variables, 1 + index // variables) * (size > 0)

    def cut(probes: int) -> list[slice]:
        values = max(chunk.length, variables * len(lags))
        most = design.record.memory // (16 * values)
        return tiles(probes, values, targets.device, min(FEWEST_PROBES, most), most)

    squares = chunk.scanned(0, chunk.curves[0].__getitem__)
    found = [
        best(squares, residuals[tile].square(), barred[tile], traced, True) for tile in cut(len(targets))
    ]
    trace, suspects = map(torch.cat, zip(*found, strict=True))
    chosen = design.rows_of(design.state.chosen, targets)
    factors = torch.cat((chosen, codes.second(chosen)), 1)
    known = torch.cat(
        (plain(targets, 1)[:, None], plain(codes.variable_of(factors), codes.lag_of(factors).clamp_min(1))), 1
    )
    index, real = leading(known != codes.EMPTY)
    known = (known.gather(1, index) * real)[:, : 2 * KNOWN_ANCHORS]
    hopeful = (trace[:, 0] > chance) | (codes.second(chosen) != codes.EMPTY).any(1) | thorough
    anchors = distinct(torch.cat((known, suspects), 1) * hopeful[:, None], codes.EMPTY)

    bank = chunk.scanned(
        "plain", lambda some: chunk.bank(1)[some].where(unit_root[some, None], chunk.bank(0)[some])
    )
    owner, place = (anchors != codes.EMPTY).nonzero(as_tuple=True)
    sizes = residuals.new_zeros(*anchors.shape, min(PAIRS_PER_ANCHOR, variables * len(lags)))
    terms, weighted = torch.zeros_like(sizes, dtype=torch.long), residuals.mul_(roots)
    for tile in cut(len(owner)):
        at = owner[tile], place[tile]
        probes = chunk.read(chunk.places(anchors[at])).mul_(weighted[at[0]])
        sizes[at], partners = best(bank, probes, barred[at[0]], PAIRS_PER_ANCHOR, signed=False)
        terms[at] = codes.product(anchors[at][:, None], partners) * (partners != codes.EMPTY)
    pick = sizes.flatten(1).topk(min(count, sizes[0].numel()), dim=1).indices
    terms = terms.flatten(1).gather(1, pick)
    return torch.nn.functional.pad(terms, (0, count - terms.shape[1]))
