"""One pass of the screen over a block of targets."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.design import Design
from scdm_dist.discovery.screened.columns.shapes import SHAPES
from scdm_dist.discovery.screened.confounders.shifts import shift_columns
from scdm_dist.discovery.screened.regression import Fit, least_squares
from scdm_dist.discovery.screened.selection.candidates import Candidates
from scdm_dist.discovery.screened.selection.model import Model, Slots
from scdm_dist.discovery.screened.selection.nomination import Breadth, Nominator
from scdm_dist.discovery.screened.selection.patterns import Patterns
from scdm_dist.discovery.screened.selection.search import search
from scdm_dist.discovery.screened.selection.sums import SlotColumns, Sums, source_grams
from scdm_dist.tensors import leading, on_device

MOVES = 8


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
        self.patterns = Patterns(design.taps.lag, design.device, bool(design.unit_root.any()))
        self.nominator = Nominator(design, self.patterns)
        self._common: tuple[Tensor, Tensor] | None = None

    def common_weights(self, model: Model) -> Tensor:
        """[row]: the weights of a target that lacks no value."""
        inside = (self.design.position >= self.taps.lag).float()
        return inside if model.row_weights is None else inside * on_device(model.row_weights, inside.device)

    def _given(self, model: Model, targets: Tensor, terms: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
        """The response, groups of fixed columns, and the weights of the rows under the `terms`."""
        design = self.design
        response, own = design.own_history(targets)
        fixed = [] if model.drivers is None else [model.drivers.seen_by_others(targets)]
        if model.shifts is not None:
            shifts = shift_columns(on_device(model.shifts, design.device), design.rows)
            fixed.append(shifts.expand(len(targets), -1, -1))
        weights = self.common_weights(model).expand(len(targets), -1)
        if not design.complete:
            # Where a parent is missing, its other children stand in for it and look like causes.
            usable = design.usable(targets)
            whole = usable & design.seen(terms.flatten(1))
            weights = weights * torch.where((2 * whole.sum(1) > usable.sum(1))[:, None], whole, usable)
        return response, [*fixed, own], weights

    def regress(self, model: Model, targets: Tensor, terms: Tensor | None = None) -> Regression:
        """Fit the chosen terms, or the given ones."""
        terms = model.slots_of(targets).terms(self.taps, self.patterns) if terms is None else terms
        response, fixed, weights = self._given(model, targets, terms)
        rows = torch.cat((*fixed, self.design.term_columns(terms), response[:, None]), 1)
        columns = rows[:, :-1]
        return Regression(
            response, columns[:, : -terms.shape[1]], terms, columns, least_squares(rows, weights)
        )

    def candidates(
        self, model: Model, targets: Tensor, slots: Slots, additive: int
    ) -> tuple[Candidates, Tensor]:
        """For `slots`, of which the first are `additive`. Also the rows that the fixed columns leave."""
        design, common_weights = self.design, self.common_weights(model)
        if self._common is None or not torch.equal(self._common[0], common_weights):
            self._common = common_weights, source_grams(design, common_weights)
        assert model.innovations is not None
        terms = model.slots_of(targets).terms(self.taps, self.patterns)
        size = SHAPES * additive + self.taps.width * (slots.filled(additive) - additive + 3)
        parts = []
        for tile in design.tiles(len(targets), size):
            response, fixed, weights = self._given(model, targets[tile], terms[tile])
            given = torch.cat((*fixed, response[:, None]), 1)
            innovations = design.rows_of(model.innovations, targets[tile])
            columns = SlotColumns(design, slots.take(tile), additive)
            parts.append(columns.sums(given, weights, innovations, *self._common))
        sums = Sums(*map(torch.cat, zip(*parts, strict=True)))

        def gram_rows(some: Tensor, marked: Tensor) -> Tensor:
            rows = []
            for tile in design.tiles(len(some), size):
                at = some[tile]
                index, real = leading(marked[tile])
                theirs = slots.take(at)
                probes = design.term_columns(theirs.terms_at(self.taps, index)).mul_(sums.weights[at, None])
                rows.append(SlotColumns(design, theirs, additive).crossed(probes)[real])
            return torch.cat(rows)

        rows = (sums.weights > 0).sum(1) + 1 - sums.given.shape[1]
        jumps = (design.jumpy & design.unit_root)[targets, None] & (slots.sources != targets[:, None])
        both_jump = jumps & design.jumpy[slots.sources]
        return Candidates(sums, gram_rows, design.unit_root[slots.sources], both_jump), rows.float()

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
                    residual.where(self.design.unit_root[targets[tile], None], level) * (weights > 0)
                )
                continue
            count = model.drivers.loadings[0].size if model.drivers else 0
            driven = regression.fit.coefficients[:, None, :count] @ regression.fixed[:, :count]
            parts.append((residual + driven[:, 0]) * (weights > 0))
        return torch.nn.functional.normalize(torch.cat(parts), eps=1e-6) * math.sqrt(self.design.rows)

    def choose(self, model: Model, targets: Tensor, breadth: Breadth) -> dict[str, Tensor]:
        """Nominate candidates for each target and search among them."""
        slots, log_odds = self.nominator.nominate(model, targets, breadth)
        additive, width = breadth.sources + 1, slots.sources.shape[1]
        filled = slots.filled(additive)
        explained = log_odds.new_zeros(len(targets), width, self.patterns.count)
        rows = log_odds.new_empty(len(targets))
        for tile in self.design.tiles(len(targets), 4 + 6 * filled * self.taps.width**2 // self.design.rows):
            some = Slots(*(part[tile, :filled] for part in slots))
            candidates, free = self.candidates(model, targets[tile], some, additive)
            odds = log_odds[tile, :filled]
            choice = search(candidates, some.pattern, odds, free, self.patterns, model.prior, MOVES)
            slots.pattern[tile, :filled], explained[tile, :filled], rows[tile] = choice
        return slots._asdict() | {"explained": explained, "rows": rows, "log_odds": log_odds}
