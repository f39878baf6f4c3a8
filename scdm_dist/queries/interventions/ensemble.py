"""Many paths of a `StructuralModel` at once, each with its own coefficients.

`StructuralModel.rollout` is differentiable and reads its whole window again at each step. This keeps the
window's functions in place, which is what makes hundreds of paths of thousands of series affordable.
"""

from copy import copy
from typing import NamedTuple, Self

import torch
from torch import Tensor

from scdm_dist.model import terms as codes
from scdm_dist.model.basis import Basis
from scdm_dist.model.structural import StructuralModel

FARTHEST_FACTOR = 10.0
"""A product's factors are cut off at this many standard deviations. A loop of products would overflow."""
_ZERO, _ONE, _FIRST_VALUE = 0, 1, 2


class _Stage(NamedTuple):
    """Variables that are solved together, and the terms that they still lack."""

    variables: Tensor
    basis: Basis
    slots: Tensor
    """[term]: its target, as a position in `variables`."""
    places: Tensor
    """[term]: its position among the equations' terms."""
    terms: Tensor
    coefficients: Tensor


class Equations:
    """Some terms of a model, with `coefficients` [term, 1 or path]: the lagged ones, then each depth."""

    def __init__(self, model: StructuralModel, kept: Tensor, coefficients: Tensor) -> None:
        terms, targets, basis = model.terms[kept], model.targets[kept], model.basis
        depths = model.depth[targets] * codes.is_same_step(terms)
        self.size, self.stages = len(terms), []
        for depth in sorted({0, *depths.tolist()}):
            places = (depths == depth).nonzero()[:, 0]
            variables = targets[places].unique() if depth else torch.arange(len(model.depth))
            slots = torch.searchsorted(variables, targets[places])
            self.stages.append(
                _Stage(variables, basis[variables], slots, places, terms[places], coefficients[places])
            )


class Ensemble:
    """Values are [variable, path], as mechanisms read them (`Basis.transform`)."""

    def __init__(self, model: StructuralModel, start: Tensor, straight: bool = False) -> None:
        """Every earlier row is `start`. `straight` leaves out curves and resets, as suits differences."""
        count, self.straight, self.time = len(start), straight, 0
        factors = torch.cat((model.terms, codes.second(model.terms)))
        curved = codes.variable_of(
            factors[(codes.function_of(factors) >= codes.CURVE) & (not straight)]
        ).unique()
        own = _FIRST_VALUE + torch.arange(2 * count + codes.CURVES * len(curved))
        self._rows = torch.full((1 + count, codes.SERIES_PER_VARIABLE), _ZERO)
        self._rows[0, codes.function_of(codes.CONSTANT)] = _ONE
        self._rows[1:, : codes.CURVE] = own[: 2 * count].view(2, count).T
        self._rows[1 + curved, codes.CURVE : codes.FUNCTIONS] = own[2 * count :].view(-1, codes.CURVES)
        self._table = start.new_zeros(model.window + 1, _FIRST_VALUE + len(own), start.shape[1])
        """[time modulo its length, function of a variable, path]"""
        self._values = slice(_FIRST_VALUE, _FIRST_VALUE + count)
        self._table[:, _ONE], self._table[:, self._values] = 1, start
        self._write(torch.arange(count), model.basis, start)
        self._table[1:] = self._table[0]
        self.fitted = model.fitted[:, None]
        self.moves = torch.empty(0)
        """[term]: after `solve` beside other paths, the mean of how far each term is from theirs."""

    def copy(self) -> Self:
        twin = copy(self)
        twin._table = self._table.clone()
        return twin

    def values(self, lag: int = 0) -> Tensor:
        """A view, which later steps overwrite."""
        return self._table[(self.time - lag) % len(self._table), self._values]

    def advance(self) -> Self:
        self.time += 1
        return self

    def solve(
        self,
        equations: Equations,
        noise: Tensor | None = None,
        hold: Tensor | None = None,
        beside: "Ensemble | None" = None,
    ) -> Tensor:
        """The present row, which may be solved again. Where `hold` is not NaN, it replaces the equation.

        `beside` other paths, whose present row is known, the noise is whatever it was in those:

            x(t) - x'(t) = x(t - 1) - x'(t - 1) + sum over terms c of coefficient[c] * (term_c - term'_c)
        """
        row = (
            self.values(1) * self.fitted
            if beside is None
            else self.values(1) - beside.values(1) + beside.values()
        )
        if noise is not None:
            row += noise
        self.moves = torch.empty(equations.size)
        for depth, stage in enumerate(equations.stages):
            columns = self._columns(stage.terms)
            if beside is not None:
                self.moves[stage.places] = columns.sub_(beside._columns(stage.terms)).mean(1)
            row = self.values()[stage.variables] if depth else row
            row.index_add_(0, stage.slots, columns.mul_(stage.coefficients))
            if hold is not None:
                row = row.where((held := hold[stage.variables]).isnan(), held)
            self._write(stage.variables, stage.basis, row)
        return self.values()

    def _write(self, variables: Tensor, basis: Basis, row: Tensor) -> None:
        now, rows = self._table[self.time % len(self._table)], self._rows[1 + variables]
        change = row - self.values(1).index_select(0, variables)
        if not self.straight:
            change = basis.ordinary(change, None)
        now.index_copy_(0, rows[:, codes.VALUE], row).index_copy_(0, rows[:, codes.CHANGE], change)
        if len(curved := (rows[:, codes.CURVE] != _ZERO).nonzero()[:, 0]):
            now[rows[curved, codes.CURVE : codes.FUNCTIONS]] = basis[curved].curves(
                row[curved], change[curved]
            )

    def _columns(self, terms: Tensor) -> Tensor:
        """[term, path]"""

        def read(factors: Tensor) -> Tensor:
            times = (self.time - codes.lag_of(factors)) % len(self._table)
            rows = times * self._table.shape[1] + self._rows.flatten()[codes.series_of(factors)]
            return self._table.flatten(0, 1).index_select(0, rows)

        columns = read(terms)
        if len(products := (codes.second(terms) != codes.EMPTY).nonzero()[:, 0]):
            both = torch.stack((columns[products], read(codes.second(terms[products]))))
            columns[products] = both.clamp_(-FARTHEST_FACTOR, FARTHEST_FACTOR).prod(0)
        return columns


def paired_noise(spread: Tensor, count: int, random: torch.Generator) -> Tensor:
    """[variable, path], normal. The second half mirrors the first, so that straight parts average exactly."""
    half = torch.randn(len(spread), count // 2, generator=random).mul_(spread[:, None])
    return torch.cat((half, -half), 1)


def holding(like: Tensor, variables: Tensor, values: Tensor) -> Tensor:
    """A `hold` for `variables` alone."""
    return torch.full_like(like, torch.nan).index_copy_(
        0, variables, values.expand(len(variables), like.shape[1])
    )
