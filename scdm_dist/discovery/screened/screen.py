"""One pass of the screen over a block of targets."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.screened.design import Design, Taps
from scdm_dist.discovery.screened.drivers import Drivers
from scdm_dist.discovery.screened.patterns import Patterns
from scdm_dist.discovery.screened.prior import EdgePrior
from scdm_dist.discovery.screened.proposals import Scanner, unit_rows
from scdm_dist.discovery.screened.regression import Fit, least_squares
from scdm_dist.discovery.screened.search import Candidates, leading, search
from scdm_dist.tensors import on_device

MOVES = 8
OWN_LEVEL_LOG_ODDS = -6.0
"""A series with a unit root gets its own level back only on strong evidence, as under cointegration."""
MOST_KNOWN_ANCHORS = 8
PRODUCT_LOG_ODDS = -1.5
"""That a target has a product at all. The cost of naming its two factors comes on top."""


class Slots(NamedTuple):
    """Each target's candidates, all [target, slot]. Slot 0 is the target, for its curved own history."""

    sources: Tensor
    """-1 in an empty slot."""
    partners: Tensor
    """The tap that multiplies the source: `Taps.one` unless the slot is a product."""
    pattern: Tensor
    """-1 where the slot is only a candidate."""

    def terms(self, taps: Taps, patterns: Patterns) -> Tensor:
        """[target, term, 2]: the columns in each model, padded with zero terms."""
        index, real = leading(patterns.masks[self.pattern].flatten(1))
        first = taps.of_sources(self.sources.gather(1, index // patterns.width))
        first = first.gather(2, (index % patterns.width)[..., None])[..., 0]
        second = self.partners.gather(1, index // patterns.width)
        return torch.stack((first.where(real, taps.zero), second.where(real, taps.one)), 2)


class Breadth(NamedTuple):
    """How widely one pass looks."""

    sources: int
    products: int = 0
    anchors: int = 0
    """Without any, the chosen products are scored again and no new ones are sought."""


@dataclass(frozen=True)
class Model:
    """What is known so far, with one row per variable."""

    prior: EdgePrior
    slots: tuple[np.ndarray, ...]
    """`Slots`, as arrays."""
    row_weights: np.ndarray | None = None
    drivers: Drivers | None = None
    innovations: np.ndarray | None = None
    """[variable, row]: weighted, standardised residuals."""


class Regression(NamedTuple):
    response: Tensor
    fixed: Tensor
    """[target, column, row]: the columns that are always in, drivers first."""
    terms: Tensor
    columns: Tensor
    """`fixed`, then the terms."""
    fit: Fit


class Screen:
    def __init__(self, design: Design) -> None:
        self.design, self.taps = design, design.taps
        self.scanner = Scanner(design)
        self.patterns = Patterns(design.taps.lag, design.device)

    def slots_of(self, model: Model, targets: Tensor) -> Slots:
        return Slots(*(self.design.rows_of(array, targets) for array in model.slots))

    def regress(self, model: Model, targets: Tensor, terms: Tensor | None = None) -> Regression:
        """Fit the chosen terms, or the given ones."""
        design = self.design
        response, fixed = design.own_history(targets)
        if model.drivers is not None:
            fixed = torch.cat((model.drivers.seen_by_others(targets), fixed), 1)
        terms = self.slots_of(model, targets).terms(self.taps, self.patterns) if terms is None else terms
        usable = design.usable(targets)
        if not design.complete:
            # Where a parent is missing, its other children stand in for it and look like causes.
            whole = usable & design.seen(terms.flatten(1))
            usable = torch.where((2 * whole.sum(1) > usable.sum(1))[:, None], whole, usable)
        weights = usable.float()
        if model.row_weights is not None:
            weights *= on_device(model.row_weights, design.device)
        columns = torch.cat((fixed, design.term_columns(terms)), 1)
        fit = least_squares(columns, response, weights)
        return Regression(response, fixed, terms, columns, fit)

    def residuals(self, model: Model, targets: Tensor, kind: str) -> Tensor:
        """[target, row] at unit variance.

        `kind` is `weighted`; `unexplained` (unweighted, with the drivers' part left in); or `levels`
        (the series itself, unless it has a unit root).
        """
        parts = []
        for tile in self.design.tiles(len(targets), 48):
            regression = self.regress(model, targets[tile])
            residual, weights = regression.fit.residual, regression.fit.weights
            if kind == "weighted":
                parts.append(residual * weights.sqrt())
                continue
            if kind == "levels":
                level = self.design.columns(self.taps.code(targets[tile], 0, 0))
                parts.append(
                    residual.where(self.design.conditioning["unit_root"][targets[tile], None], level)
                    * (weights > 0)
                )
                continue
            count = model.drivers.loadings[0].size if model.drivers else 0
            driven = regression.fit.coefficients[:, None, :count] @ regression.fixed[:, :count]
            parts.append((residual + driven[:, 0]) * (weights > 0))
        return unit_rows(torch.cat(parts)) * math.sqrt(self.design.rows)

    def choose(self, model: Model, targets: Tensor, breadth: Breadth) -> dict[str, Tensor]:
        """Nominate candidates for each target and search among them."""
        held = self.slots_of(model, targets)
        slots = self._nominate_sources(model, targets, held, breadth.sources)
        log_odds = torch.where(slots.sources < 0, -torch.inf, model.prior.log_odds)
        log_odds[:, 0] = OWN_LEVEL_LOG_ODDS * self.design.conditioning["unit_root"][targets]
        if breadth.products:
            products = self._nominate_products(model, targets, held, breadth)
            log_odds = torch.cat((log_odds, self._product_log_odds(targets, slots, products)), 1)
            slots = Slots(*(torch.cat(pair, 1) for pair in zip(slots, products, strict=True)))
        choices = []
        for tile in self.design.tiles(len(targets), slots.sources.shape[1] * self.patterns.width):
            response, fixed, _, _, fit = self.regress(model, targets[tile])
            root = fit.weights.sqrt()
            columns = self.design.columns(self.taps.of_sources(slots.sources[tile])).mul_(root[:, None, None])
            first_product = breadth.sources + 1
            columns[:, first_product:] *= self.design.columns(slots.partners[tile, first_product:])[
                :, :, None
            ]
            candidates = Candidates(columns, fixed * root[:, None], response * root, fit.residual * root)
            candidates.share_unevenness(self.design.conditioning["unit_root"][slots.sources[tile]])
            rows = ((root > 0).sum(1) - fixed.shape[1]).float()
            choices.append(
                search(
                    candidates, slots.pattern[tile], log_odds[tile], rows, self.patterns, model.prior, MOVES
                )
            )
        pattern, explained, rows = map(torch.cat, zip(*choices, strict=True))
        return slots._replace(pattern=pattern)._asdict() | {
            "explained": explained,
            "rows": rows,
            "log_odds": log_odds,
        }

    def _nominate_sources(self, model: Model, targets: Tensor, held: Slots, count: int) -> Slots:
        """Each target itself, its chosen sources and the most promising others."""
        permitted = self.scanner.permitted(targets)
        promise = torch.zeros(permitted.shape, device=targets.device)
        if permitted.sum(1).max() > count:
            assert model.innovations is not None
            everyone = on_device(model.innovations, targets.device)
            curved_share = model.prior.pattern_weights[self.patterns.curved.cpu().numpy()].sum()
            promise = self.scanner.additive(everyone[targets], float(curved_share))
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

    def _nominate_products(self, model: Model, targets: Tensor, held: Slots, breadth: Breadth) -> Slots:
        """The chosen products, then new ones. The target's last value and its parents serve as anchors."""
        taps = self.taps
        assert model.innovations is not None
        chosen = held.pattern >= 0
        first_lag = 1 + self.patterns.first_lag[held.pattern]
        level = taps.code(held.sources, 0, first_lag).where(chosen, taps.zero)
        level[:, 0], chosen[:, 0] = taps.code(targets, 0, 1), True
        index, real = leading(chosen)
        known = level.gather(1, index).where(real, taps.zero)[:, :MOST_KNOWN_ANCHORS]
        residual = self.design.rows_of(model.innovations, targets)
        pairs = torch.full((len(targets), breadth.products, 2), taps.zero, device=targets.device)
        if breadth.anchors:
            pairs = self.scanner.products(targets, residual, known, breadth.anchors, breadth.products)
        unordered = pairs.sort(2).values
        repeated = (unordered[:, :, None] == unordered[:, None]).all(3).tril(-1).any(2)
        sources = taps.variable(pairs[..., 0]).where(~repeated & (pairs[..., 0] != taps.zero), -1)
        fresh = Slots(sources, pairs[..., 1], torch.full_like(sources, -1))
        both = Slots(*(torch.cat(pair, 1) for pair in zip(held, fresh, strict=True)))
        keep = torch.cat(((held.pattern >= 0) & (held.partners != taps.one), sources >= 0), 1)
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
