"""The fitted structural equations, as a differentiable module.

    x_j(t) = x_j(t - 1) + sum over terms c of coefficient[c] * term_c(t) + noise_j(t)

x is the reading in `Dataset` units, or its normal score (`Basis.transform`). A term may read another variable
at lag 0. Those edges form no cycle, so a step is computed one `depth` after another.
"""

from dataclasses import fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from scdm_dist.files import Arrays
from scdm_dist.model import terms as codes
from scdm_dist.model.basis import Basis, fill_missing, lagged
from scdm_dist.model.forecaster import Forecaster, last_steps

BY_TERM = ("targets", "terms", "coefficients")
BY_VARIABLE = ("fitted", "noise", "depth", *(each.name for each in fields(Basis)))


class _Level(NamedTuple):
    """The variables at one depth, and their same-step terms."""

    variables: Tensor
    terms: Tensor
    """Positions in the model's list of terms."""
    slots: Tensor
    """Each term's target, as a position in `variables`."""


class StructuralModel(Forecaster):
    """Series are [batch, time, variable] in `Dataset` units, with NaN where missing."""

    targets: Tensor
    """[term], ascending: whose equation each term is in."""
    terms: Tensor
    """[term]: see `model.terms`."""
    coefficients: Tensor
    fitted: Tensor
    """[variable]: whether it has an equation. The others are taken as given, and forecast 0."""
    noise: Tensor
    """[variable]: the standard deviation of its noise."""
    depth: Tensor
    """[variable]: the length of the longest chain of same-step edges into it."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        self.window = int(arrays["window"])
        for name in (*BY_TERM, *BY_VARIABLE):
            self.register_buffer(name, torch.from_numpy(np.array(arrays[name])))

    @property
    def basis(self) -> Basis:
        return Basis.of(dict(self.named_buffers()), self.terms.device)

    def arrays(self) -> Arrays:
        buffers = {name: tensor.cpu().numpy() for name, tensor in self.named_buffers()}
        return buffers | {"window": np.array(self.window)}

    def forward(self, history: Tensor) -> Tensor:
        return self.step(history)

    def step(self, history: Tensor, noise: Tensor | None = None, do: Tensor | None = None) -> Tensor:
        """The next row [batch, variable], given its `noise`. `do` replaces an equation, unless NaN."""
        basis, kind = self.basis, self.coefficients.dtype
        window = last_steps(history.to(kind), self.window)
        value, change, observed = self._read(window)
        table = self._table(value, change)
        earlier = self.coefficients * ~codes.is_same_step(self.terms)
        mean = value[..., -1] + self._sum(table, self.window, earlier)
        mean = mean if noise is None else mean + noise.T.to(kind)
        held = None if do is None else basis.transform(do.T.to(kind).expand_as(mean))
        row = mean if held is None else mean.where(held.isnan(), held.nan_to_num())
        for level in self._levels:
            level = _Level(*(part.to(row.device) for part in level))
            terms, sources = self.terms[level.terms], codes.variable_of(self.terms[level.terms])
            parents = basis[sources]
            moved = parents.ordinary(row[sources] - value[sources, :, -1], observed[sources, :, -1])
            functions = torch.cat(
                (row[sources, None], moved[:, None], parents.curves(row[sources], moved)), 1
            )
            parts = functions.take_along_dim(codes.function_of(terms)[:, None, None], 1)[:, 0]
            own = mean[level.variables].index_add(
                0, level.slots, parts * self.coefficients[level.terms, None]
            )
            if held is not None:
                own = own.where(held[level.variables].isnan(), held[level.variables].nan_to_num())
            row = row.index_copy(0, level.variables, own)
        row = basis.restore(row).T * self.fitted
        return (row if do is None else row.where(do.isnan(), do.nan_to_num().to(kind))).to(history.dtype)

    def rollout(
        self, history: Tensor, steps: int, noise: Tensor | None = None, do: Tensor | None = None
    ) -> Tensor:
        """The next `steps` rows. `noise` and `do` are [batch, step, variable], as in `step`."""
        window, rows = last_steps(history, self.window), []
        for at in range(steps):
            rows.append(self.step(window, *(None if each is None else each[:, at] for each in (noise, do))))
            window = torch.cat((window[:, 1:], rows[-1][:, None]), 1)
        return torch.stack(rows, 1)

    def expected(self, series: Tensor) -> Tensor:
        """Each value of `series` as predicted from the rows before it and its parents in its own row."""
        return self.basis.restore(self._means(series)).permute(1, 2, 0).to(series.dtype) * self.fitted

    def innovations(self, series: Tensor) -> Tensor:
        """The `noise` that each row had: `rollout` with it gives the rows back. NaN where one is missing."""
        values = self.basis.transform(series.permute(2, 0, 1).to(self.coefficients.dtype))
        return (values - self._means(series)).permute(1, 2, 0)

    def columns(self, series: Tensor) -> Tensor:
        """[term, time, batch]: the value of each term, without its coefficient, in each row of `series`."""
        _, table, times = self._tabulated(series)
        return self._columns(table, self.terms, times)

    def subset(self, targets: Tensor) -> tuple[Self, Tensor]:
        """The equations of `targets` alone, over the variables that they read, and those, ascending.

        The other variables are taken as given. So for `step` and `rollout`, pass `ancestors(targets, ...)`.
        """
        kept_terms = torch.isin(self.targets, targets)
        kept = torch.cat((targets, self._sources(kept_terms))).unique()
        places = torch.full((len(self.fitted) + 1,), -1, device=kept.device)
        places[kept] = torch.arange(len(kept), device=kept.device)
        cut = {name: getattr(self, name)[kept] for name in BY_VARIABLE}
        cut |= {
            "fitted": cut["fitted"] & torch.isin(kept, targets),
            "targets": places[self.targets[kept_terms]],
            "terms": codes.renumbered(self.terms[kept_terms], places),
            "coefficients": self.coefficients[kept_terms],
            **self._cut(kept_terms, places),
        }
        arrays = self.arrays() | {name: tensor.cpu().numpy() for name, tensor in cut.items()}
        return type(self)(arrays).to(kept.device), kept

    def ancestors(self, targets: Tensor, steps: int = 1) -> Tensor:
        """`targets`, and every variable whose equation bears on them within `steps` steps, ascending."""
        reach = torch.full(self.fitted.shape, steps, device=targets.device).index_fill(0, targets, 0)
        factors = torch.cat((self.terms, codes.second(self.terms)))
        real = codes.variable_of(factors) >= 0
        children, factors = self.targets.repeat(2)[real], factors[real]
        while True:
            further = reach[children] + codes.lag_of(factors)
            before, reach = reach, reach.scatter_reduce(0, codes.variable_of(factors), further, "amin")
            if reach.equal(before):
                return (reach < steps).nonzero()[:, 0]

    def _cut(self, kept_terms: Tensor, places: Tensor) -> dict[str, Tensor]:
        """What else a subclass must cut in `subset`."""
        return {}

    def _sources(self, marked: Tensor) -> Tensor:
        sources = codes.variable_of(torch.cat((self.terms[marked], codes.second(self.terms[marked]))))
        return sources[sources >= 0]

    @cached_property
    def _levels(self) -> list[_Level]:
        same_step = codes.is_same_step(self.terms).nonzero()[:, 0]
        depths = self.depth[self.targets[same_step]]
        levels = []
        for depth in depths.unique().tolist():
            terms = same_step[depths == depth]
            variables, slots = self.targets[terms].unique(return_inverse=True)
            levels.append(_Level(variables, terms, slots))
        return levels

    def _read(self, series: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Values with nothing missing, their changes, and what was observed: all [variable, batch, time]."""
        basis = self.basis
        value = basis.transform(series.permute(2, 0, 1))
        observed = ~value.isnan()
        value = fill_missing(value, basis.persistence, torch.arange(value.shape[2], device=value.device) == 0)
        change = value.diff(dim=2, prepend=value[..., :1]) * self._has_begun(observed)
        return value, basis.ordinary(change, observed & observed.roll(1, 2)), observed

    def _has_begun(self, observed: Tensor) -> Tensor:
        """Whether an earlier value was seen. The first one is no change from the zero that stood in."""
        return lagged(observed.cumsum(2), 1) > 0

    def _table(self, value: Tensor, change: Tensor) -> Tensor:
        """[(1 + variable) * function, batch, time]. The first variable holds the constants."""
        functions = torch.cat((value[:, None], change[:, None], self.basis.curves(value, change)), 1)
        constants = torch.zeros_like(functions[:1])
        constants[:, codes.function_of(codes.CONSTANT)] = 1
        return torch.cat((constants, functions)).flatten(0, 1)

    def _columns(self, table: Tensor, terms: Tensor, at: Tensor | int) -> Tensor:
        """[term, batch], or [term, time, batch] for several times `at`."""

        def read(factors: Tensor) -> Tensor:
            rows = (codes.variable_of(factors) + 1) * codes.FUNCTIONS + codes.function_of(factors)
            lags = codes.lag_of(factors)
            if isinstance(at, int):
                return table[rows, :, (at - lags).clamp_max(table.shape[2] - 1)]
            return table[rows[:, None], :, at - lags[:, None]]

        products = (codes.second(terms) != codes.EMPTY).nonzero()[:, 0]
        columns = read(terms)
        if not len(products):
            return columns
        return columns.index_copy(0, products, columns[products] * read(codes.second(terms[products])))

    def _sum(self, table: Tensor, at: Tensor | int, coefficients: Tensor) -> Tensor:
        """[variable, (time,) batch]: the sum of each equation's terms."""
        columns = self._columns(table, self.terms, at)
        parts = columns * coefficients.view(-1, *[1] * (columns.ndim - 1))
        return parts.new_zeros(len(self.fitted), *parts.shape[1:]).index_add(0, self.targets, parts)

    def _means(self, series: Tensor) -> Tensor:
        """[variable, batch, time]"""
        last, table, times = self._tabulated(series)
        return last + self._sum(table, times, self.coefficients).mT

    def _tabulated(self, series: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's last value, the `_table`, and the rows' times in it."""
        padded = last_steps(series.to(self.coefficients.dtype), self.window + series.shape[1])
        value, change, _ = self._read(padded)
        times = torch.arange(self.window, padded.shape[1], device=series.device)
        return value[..., self.window - 1 : -1], self._table(value, change), times
