"""Products with the Jacobian of a run's structural equations, from the slope of each edge at each point.

An *edge* here is a (source, target, lag). Its slope is a sum of *parts*, one for each way in which a factor
of a term reads the source: coefficient * the term's other factor * the derivative of one raw function.
A function of the change x(t) - x(t - 1) makes a part at its own lag, and another at the next.

The noise of a heavy-tailed variable adds to its normal score T(x), so
J[i, j] = (d mean_j / d x_i) / T'(x_j). Were it added to x itself, the end of a spike would count as a huge
innovation, to cancel the spike's own.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from scdm_dist.attribution.integral.path import Paths
from scdm_dist.attribution.integral.term_table import Derivatives, Rows, Values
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
        both = _Terms(
            *map(torch.cat, zip(terms, terms._replace(first=terms.second, second=terms.first), strict=True))
        )
        both = both.where(codes.variable_of(both.first) >= 0)
        self.derivatives = table = Derivatives(model.basis, both.first, steps)
        parts, scale = both.where(table.factor), surrogate.units.scale
        source, lag = codes.variable_of(parts.first), codes.lag_of(parts.first)
        weights = (parts.coefficients * table.weights * scale[parts.targets] / scale[source]).to(dtype)
        rank = torch.where(
            lag + table.later == 0,
            variables - model.depth[parts.targets],
            variables + steps - last[parts.targets],
        )
        edge = (
            ((rank * variables + parts.targets) * variables + source) * (self.window + 2) + lag + table.later
        )

        # Parts that differ only in weight are merged. A *bag* is the parts of an edge with one other factor.
        keys = torch.stack((edge, parts.second, table.series * table.times, lag), 1)
        keys, merged = _distinct_rows(keys)
        self.weights = weights.new_zeros(len(keys)).index_add_(0, merged, weights)
        self.rows = Rows(keys[:, 2], keys[:, 3])
        bags, bag = _distinct_rows(keys[:, :2])
        self.starts = pad(bag.bincount().cumsum(0), (1, 0))
        edges, self.edge = bags[:, 0].unique_consecutive(return_inverse=True)
        products = bool((bags[:, 1] != codes.CONSTANT).any())
        self.partners = Values(model.basis, bags[:, 1], steps) if products else None

        lag, edges = edges % (self.window + 2), edges // (self.window + 2)
        rank, self.targets = edges // variables**2, edges // variables % variables
        self.sources = (self.window + 1 - lag) * variables + edges % variables
        """Rows of the steps from `window + 1` before a step up to it."""
        needed = torch.searchsorted(
            rank, variables + steps - torch.arange(steps, device=read.device), right=True
        )
        in_bags = torch.searchsorted(self.edge, needed)
        self.counts = torch.stack((needed, in_bags, self.starts[in_bags]), 1).tolist()
        """[time]: how many edges, bags and parts are needed."""
        bounds = [0, *rank[lag == 0].unique_consecutive(return_counts=True)[1].cumsum(0).tolist()]
        self.levels, self.lagged = [slice(*ends) for ends in pairwise(bounds)], bounds[-1]

    def slopes(self, z: Tensor) -> list[Tensor]:
        """[time][edge, point], at `z` [variable, time, point]."""
        derivatives, stretch = self.derivatives.at(z)
        values, slopes = None if self.partners is None else self.partners.at(z), []
        for t, (edges, bags, parts) in enumerate(self.counts):
            rows, weights = self.rows.at(t, parts), self.weights[:parts]
            slope = embedding_bag(
                rows, derivatives, self.starts[:bags], mode="sum", per_sample_weights=weights
            )
            if self.partners and values is not None:
                slope *= values.index_select(0, self.partners.rows.at(t, bags))
                slope = slope.new_zeros(edges, slope.shape[1]).index_add_(0, self.edge[:bags], slope)
            if stretch is not None:
                slope /= stretch[self.derivatives.group[self.targets[:edges]], t]
            slopes.append(slope)
        return slopes


def _distinct_rows(keys: Tensor) -> tuple[Tensor, Tensor]:
    """As `unique(dim=0, return_inverse=True)`, which is slow."""
    order = torch.arange(len(keys), device=keys.device)
    for column in reversed(keys.unbind(1)):
        order = order[column[order].argsort(stable=True)]
    new = pad(keys[order].diff(dim=0).any(1), (1, 0), value=True)[: len(keys)]
    return keys[order[new]], (new.cumsum(0) - 1)[order.argsort()]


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
        self.surrogate, self.dtype = surrogate, dtype
        self.order = surrogate.order if (surrogate.order.diff() < 0).any() else None
        self._read: Tensor | None = None
        model = surrogate.model
        edges = 2 * len(model.terms) + surrogate.variables
        cells = (
            edges * (steps + 4)
            + 24 * surrogate.variables * (steps + 1)
            + 4 * surrogate.variables * model.window
        )
        self.point_bytes = cells * dtype.itemsize
        in_cache = max(256, torch.get_num_threads() * CACHE_BYTES // (4 * edges * dtype.itemsize))
        self.best_points = in_cache if surrogate.order.device.type == "cpu" else None

    def along(self, paths: Paths, read: Tensor) -> "_StructuralJacobian":
        """Most chunks are read where the one before was, and share its graph."""
        order = slice(None) if self.order is None else self.order
        needed = read[:, order]
        if self._read is None or (needed & ~self._read).any():
            self._read = needed if self._read is None else needed | self._read
            self._graph = _Graph(self.surrogate, self._read, self.dtype)
        start, end = (self.surrogate.units(x[..., order]) for x in (paths.start, paths.start + paths.change))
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
