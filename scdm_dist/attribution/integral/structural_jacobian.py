"""Products with the Jacobian of a run's structural equations, from the slope of each edge at each point.

An *edge* here is a (source, target, lag). Its slope is a sum of *parts*, one for each way in which a factor
of a term reads the source: coefficient * the term's other factor * the derivative of the factor's function.
A function of the change x(t) - x(t - 1) makes a part at its own lag, and another at the next.

The noise of a heavy-tailed variable adds to its normal score T(x), so
J[i, j] = (d mean_j / d x_i) / T'(x_j). Were it added to x itself, the end of a spike would count as a huge
innovation, to cancel the spike's own.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from scdm_dist.attribution.integral.path import Paths
from scdm_dist.attribution.integral.term_table import TermTable
from scdm_dist.attribution.surrogates.structural import StructuralSurrogate
from scdm_dist.model import terms as codes
from scdm_dist.model.structural import StructuralModel

CACHE_BYTES = 8 << 20


class _Terms(NamedTuple):
    targets: Tensor
    first: Tensor
    second: Tensor
    """`CONSTANT` unless the term is a product."""
    coefficients: Tensor

    @classmethod
    def of(cls, model: StructuralModel) -> "_Terms":
        """With x_j(t - 1), which every equation starts from, as one more term."""
        own = model.fitted.nonzero()[:, 0]
        terms = torch.cat([model.terms, codes.factor(own, codes.VALUE, 1)])
        second = codes.second(terms).where(codes.second(terms) != codes.EMPTY, codes.CONSTANT)
        coefficients = pad(model.coefficients, (0, len(own)), value=1.0)
        return cls(torch.cat([model.targets, own]), codes.first(terms), second, coefficients)

    def where(self, kept: Tensor) -> "_Terms":
        return _Terms(*(column[kept] for column in self))


class _Graph:
    """The edges that credit can pass along, if a model reads `read` [time, variable].

    Same-step edges come first, deepest target first. Lagged ones follow, by the last step at which their
    target has credit. So each step needs only the first few edges, and the first few parts.
    """

    def __init__(self, surrogate: StructuralSurrogate, read: Tensor, dtype: torch.dtype) -> None:
        model, (steps, variables) = surrogate.model, read.shape
        terms, self.window = _Terms.of(model), model.window
        last = _last_needed(terms, read)
        terms = terms.where(last[terms.targets] >= 0)
        self.table = TermTable(model, torch.cat([terms.first, terms.second]), steps)

        both = _Terms(
            *map(torch.cat, zip(terms, terms._replace(first=terms.second, second=terms.first), strict=True))
        )
        both = both.where(codes.variable_of(both.first) >= 0)
        changes = both.where(codes.function_of(both.first) != codes.VALUE)
        parts = _Terms(*map(torch.cat, zip(both, changes, strict=True)))
        later = torch.arange(len(parts.first), device=read.device) >= len(both.first)
        source, lag = codes.variable_of(parts.first), codes.lag_of(parts.first) + later

        rank = torch.where(
            lag == 0, variables - model.depth[parts.targets], variables + steps - last[parts.targets]
        )
        key = ((rank * variables + parts.targets) * variables + source) * (self.window + 2) + lag
        key, order = key.sort()
        self.edge, counts = key.unique_consecutive(return_inverse=True, return_counts=True)[1:]
        firsts = counts.cumsum(0) - counts
        rank, self.targets, source, lag = (each[order[firsts]] for each in (rank, parts.targets, source, lag))
        self.sources = (self.window + 1 - lag) * variables + source
        """Rows of the steps from `window + 1` before a step up to it."""
        scale = surrogate.units.scale
        gain = scale[parts.targets] / scale[codes.variable_of(parts.first)]
        self.coefficients = (parts.coefficients * gain).to(dtype)[order, None]
        self.derivatives = self.table.rows(parts.first[order], later[order])
        self.partners = self.table.rows(parts.second[order])
        self.any_products = bool((parts.second != codes.CONSTANT).any())

        edges = torch.searchsorted(
            rank, variables + steps - torch.arange(steps, device=read.device), right=True
        )
        self.counts = list(zip(edges.tolist(), torch.searchsorted(self.edge, edges).tolist(), strict=True))
        """[time]: how many edges and parts are needed."""
        bounds = [0, *rank[lag == 0].unique_consecutive(return_counts=True)[1].cumsum(0).tolist()]
        self.levels, self.lagged = [slice(*ends) for ends in pairwise(bounds)], bounds[-1]

    def slopes(self, z: Tensor) -> list[Tensor]:
        """[time][edge, point], at `z` [variable, time, point]."""
        values, derivatives, stretch = self.table.at(z)
        slopes = []
        for t, (edges, parts) in enumerate(self.counts):
            part = derivatives.index_select(0, self.derivatives.at(t, parts)).mul_(self.coefficients[:parts])
            if self.any_products:
                part *= values.index_select(0, self.partners.at(t, parts))
            slope = part.new_zeros(edges, part.shape[1]).index_add_(0, self.edge[:parts], part)
            slopes.append(slope.div_(stretch[self.targets[:edges], t]) if self.table.any_ranked else slope)
        return slopes


def _last_needed(terms: _Terms, read: Tensor) -> Tensor:
    """[variable]: the last step at which it is read, or is an ancestor of what is. Negative if never."""
    last = (read * torch.arange(1, len(read) + 1, device=read.device)[:, None]).amax(0) - 1
    factors, children = torch.cat([terms.first, terms.second]), terms.targets.repeat(2)
    factors, children = (each[codes.variable_of(factors) >= 0] for each in (factors, children))
    while True:
        reached = last[children] - codes.lag_of(factors)
        before, last = last, last.scatter_reduce(0, codes.variable_of(factors), reached, "amax")
        if last.equal(before):
            return last


class StructuralMechanisms:
    def __init__(self, surrogate: StructuralSurrogate, steps: int, dtype: torch.dtype) -> None:
        self.surrogate, self.dtype, self.order = surrogate, dtype, surrogate.order
        self._read: Tensor | None = None
        model = surrogate.model
        edges = 2 * len(model.terms) + surrogate.variables
        cells = (
            edges * (steps + 4)
            + 40 * surrogate.variables * (steps + 1)
            + 4 * surrogate.variables * model.window
        )
        self.point_bytes = cells * dtype.itemsize
        in_cache = max(256, torch.get_num_threads() * CACHE_BYTES // (4 * edges * dtype.itemsize))
        self.best_points = in_cache if self.order.device.type == "cpu" else None

    def along(self, paths: Paths, read: Callable[[], Tensor]) -> "_StructuralJacobian":
        """Most chunks are read where the one before was, and share its graph."""
        needed = read()[:, self.order]
        if self._read is None or (needed & ~self._read).any():
            self._read = needed if self._read is None else needed | self._read
            self._graph = _Graph(self.surrogate, self._read, self.dtype)
        start, end = (
            self.surrogate.units(x[..., self.order]) for x in (paths.start, paths.start + paths.change)
        )
        start, change = (ends.permute(2, 1, 0).to(self.dtype)[..., None] for ends in (start, end - start))
        z = torch.addcmul(start, change, paths.positions.to(self.dtype)).flatten(2)
        return _StructuralJacobian(self._graph, self._graph.slopes(z.contiguous()))


class _StructuralJacobian:
    def __init__(self, graph: _Graph, slopes: list[Tensor]) -> None:
        self.graph, self.slopes, self.margin = graph, slopes, graph.window + 1

    def push(self, change: Tensor) -> Tensor:
        graph, padded = self.graph, self._padded(change)
        inherited = change.new_zeros(*change.shape[:2], self.slopes[0].shape[1])
        for t, slopes in enumerate(self.slopes):
            moved = padded[t:].flatten(0, 1).index_select(0, graph.sources[: len(slopes)])
            parts = slopes.view(*moved.shape, inherited.shape[2] // moved.shape[1]) * moved[..., None]
            inherited[t].index_add_(0, graph.targets[: len(slopes)], parts.flatten(1))
        return inherited.unflatten(2, (change.shape[2], -1))

    def pull(self, credit: Tensor) -> Tensor:
        padded = self._padded(credit)
        return self._sweep(padded, torch.zeros_like(padded)).view(credit.shape)

    def pull_all(self, credit: Tensor) -> Tensor:
        padded = self._padded(credit)
        return self._sweep(padded, padded).view(credit.shape)

    def _sweep(self, credit: Tensor, into: Tensor) -> Tensor:
        """Latest step first, and within a step children before their parents."""
        graph = self.graph
        for t, slopes in reversed(list(enumerate(self.slopes))):
            own, reach = credit[t + self.margin], into[t:].flatten(0, 1)
            for edges in (*graph.levels, slice(graph.lagged, len(slopes))):
                passed = own.index_select(0, graph.targets[edges]).mul_(slopes[edges])
                reach.index_add_(0, graph.sources[edges], passed)
        return into[self.margin :]

    def _padded(self, steps: Tensor) -> Tensor:
        """A copy, [time, variable, point], with zeros for the steps before the window."""
        return pad(steps.flatten(2), (0, 0, 0, 0, self.margin, 0)).contiguous()
