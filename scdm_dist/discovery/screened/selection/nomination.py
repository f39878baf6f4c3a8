"""Which sources and products each target scores in a round, and their prior odds."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.design import Design
from scdm_dist.discovery.screened.selection.model import Model, Slots
from scdm_dist.discovery.screened.selection.patterns import Patterns
from scdm_dist.discovery.screened.selection.scans import Scanner
from scdm_dist.tensors import leading

OWN_LEVEL_LOG_ODDS, LAST_OWN_LEVEL_LOG_ODDS = 10.0, -6.0
"""A series with a unit root keeps its own level while parents are sought, as neither may show alone.

In the end it takes strong evidence, since the level also makes unrelated random walks look related.
"""
MOST_KNOWN_ANCHORS = 8
PRODUCT_LOG_ODDS = -1.5
"""That a target has a product at all. The cost of naming its two factors comes on top."""


class Breadth(NamedTuple):
    """How widely one pass looks."""

    sources: int
    products: int = 0
    anchors: int = 0
    """Without any, the chosen products are scored again and no new ones are sought."""
    only_clear: bool = False
    """Whether a target without products scores only those that the scan shows above chance."""
    last: bool = False


class Nominator:
    def __init__(self, design: Design, patterns: Patterns) -> None:
        self.design, self.taps, self.patterns, self.scanner = design, design.taps, patterns, Scanner(design)

    def nominate(self, model: Model, targets: Tensor, breadth: Breadth) -> tuple[Slots, Tensor]:
        """The slots, and the log-odds of each."""
        held = model.slots_of(targets)
        slots = self._sources(model, targets, held, breadth.sources)
        log_odds = torch.where(slots.sources < 0, -torch.inf, model.prior.log_odds)
        own_level = LAST_OWN_LEVEL_LOG_ODDS if breadth.last else OWN_LEVEL_LOG_ODDS
        log_odds[:, 0] = own_level * self.design.unit_root[targets]
        if not breadth.products:
            return slots, log_odds
        products = self._products(model, targets, held, breadth)
        log_odds = torch.cat((log_odds, self._product_log_odds(targets, slots, products)), 1)
        return Slots(*(torch.cat(pair, 1) for pair in zip(slots, products, strict=True))), log_odds

    def _sources(self, model: Model, targets: Tensor, held: Slots, count: int) -> Slots:
        """Each target itself, its chosen sources and the most promising others."""
        permitted = self.scanner.permitted(targets)
        promise = torch.zeros(permitted.shape, device=targets.device)
        if permitted.sum(1).max() > count:
            assert model.innovations is not None
            everyone = model.innovations
            curved_share = model.prior.pattern_weights[self.patterns.curved.cpu().numpy()].sum()
            promise = self.scanner.additive(self.design.rows_of(everyone, targets), float(curved_share))
            # A source that moves with the target hides behind its own history, but not within one step.
            strength, nearest = self.scanner.same_step(everyone, targets).where(permitted, 0).topk(count // 4)
            promise.scatter_add_(1, nearest, strength * (strength > 2 * math.log(len(everyone)) + 6))
        spare = permitted.shape[1]
        additive = (held.pattern >= 0) & (held.partners == self.taps.one)
        pattern = torch.full((len(targets), spare + 1), -1, device=targets.device)
        pattern = pattern.scatter_(1, held.sources.where(additive, spare), held.pattern)[:, :spare]
        multiplied = (held.pattern >= 0) & ~additive
        for factors in (held.sources, self.taps.variable(held.partners)):
            promise.scatter_(1, factors.where(multiplied, targets[:, None]), 1e20)
        promise = promise.where(pattern < 0, 1e30).where(permitted, -torch.inf)
        strength, sources = promise.scatter_(1, targets[:, None], torch.inf).topk(count + 1)
        pattern = pattern.gather(1, sources)
        return Slots(
            sources.where(strength > -torch.inf, -1), torch.full_like(sources, self.taps.one), pattern
        )

    def _products(self, model: Model, targets: Tensor, held: Slots, breadth: Breadth) -> Slots:
        """The chosen products, then new ones. The target's last value and its parents serve as anchors."""
        taps, unit_root = self.taps, self.design.unit_root
        assert model.innovations is not None
        chosen = held.pattern >= 0
        multiplied = chosen & (held.partners != taps.one)
        first_lag = 1 + self.patterns.first_lag[held.pattern]
        level = taps.plain(held.sources, first_lag, unit_root).where(chosen, taps.zero)
        level[:, 0], chosen[:, 0] = taps.plain(targets, 1, unit_root), True
        index, real = leading(chosen)
        known = level.gather(1, index).where(real, taps.zero)[:, :MOST_KNOWN_ANCHORS]
        residual = self.design.rows_of(model.innovations, targets)
        pairs = torch.full((len(targets), breadth.products, 2), taps.zero, device=targets.device)
        if breadth.anchors:
            # Among other products one can hide from the scan, so a target that has some scores all.
            only_clear = ~multiplied.any(1) & breadth.only_clear
            pairs = self.scanner.products(
                targets, residual, known, breadth.anchors, breadth.products, only_clear
            )
        unordered = pairs.sort(2).values
        repeated = (unordered[:, :, None] == unordered[:, None]).all(3).tril(-1).any(2)
        sources = taps.variable(pairs[..., 0]).where(~repeated & (pairs[..., 0] != taps.zero), -1)
        fresh = Slots(sources, pairs[..., 1], torch.full_like(sources, -1))
        both = Slots(*(torch.cat(pair, 1) for pair in zip(held, fresh, strict=True)))
        keep = torch.cat((multiplied, sources >= 0), 1)
        order = keep.to(torch.uint8).argsort(dim=1, descending=True, stable=True)[:, : breadth.products]
        real = keep.gather(1, order)
        return Slots(
            *(
                part.gather(1, order).where(real, empty)
                for part, empty in zip(both, (-1, taps.zero, -1), strict=True)
            )
        )

    def _product_log_odds(self, targets: Tensor, additive: Slots, products: Slots) -> Tensor:
        """A factor that is the target or a parent is one of few; any other is one of all variables."""
        familiar = additive.sources.where(additive.pattern >= 0, targets[:, None])
        few = (2 + (additive.pattern >= 0).sum(1, keepdim=True)).log()
        log_odds = PRODUCT_LOG_ODDS - math.log(self.taps.lag)
        costs = [
            few.where((factor[..., None] == familiar[:, None]).any(2), math.log(self.taps.variables))
            for factor in (products.sources, self.taps.variable(products.partners))
        ]
        return (log_odds - costs[0] - costs[1]).where(products.sources >= 0, -torch.inf)
