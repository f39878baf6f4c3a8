"""Products with an additive surrogate's Jacobian, at a cost that follows its non-zero weights.

J = slopes of the basis (dense, per variable) times weights (sparse, the same at every step and point).
"""

import math
import weakref
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from scdm_dist.attribution.integral.path import Paths
from scdm_dist.attribution.surrogates.additive import AdditiveSurrogate

CACHE_BYTES = 6 << 20
"""The slopes of a chunk are read several times, so they should stay in cache. This much for each thread."""


@dataclass(frozen=True)
class _Rows:
    """A sparse matrix by rows. `embedding_bag` is torch's quickest sparse-by-dense product."""

    starts: Tensor
    columns: Tensor
    values: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, values: Tensor, count: int) -> "_Rows":
        rows, order = rows.sort(stable=True)
        starts = torch.searchsorted(rows, torch.arange(count + 1, device=rows.device))
        return cls(starts, columns[order], values[order])

    def between(self, first: int, last: int) -> "_Rows":
        entries = slice(int(self.starts[first]), int(self.starts[last]))
        return _Rows(
            self.starts[first : last + 1] - entries.start, self.columns[entries], self.values[entries]
        )

    def __matmul__(self, dense: Tensor) -> Tensor:
        return embedding_bag(
            self.columns,
            dense.flatten(0, -2),
            self.starts,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )


class _Graph:
    """Variables are renumbered children first, so that each level of the graph is one slice."""

    def __init__(self, surrogate: AdditiveSurrogate, steps: int, dtype: torch.dtype) -> None:
        self.basis, self.steps, self.dtype = surrogate.basis, steps, dtype
        self.lag = min(surrogate.lag, steps - 1)
        self.weight = surrogate.weight.detach().clone()
        variables, size, device = surrogate.variables, self.basis.size, self.weight.device
        self.order = torch.tensor(np.concatenate(surrogate.levels), device=device)
        place = self.order.argsort()

        edge, function = (self.weight * (surrogate.delay <= self.lag)[:, None]).nonzero().unbind(1)
        values = (self.weight[edge, function] / self.basis.scale[surrogate.source[edge]]).to(dtype)
        source, target, lag = (
            place[surrogate.source[edge]],
            place[surrogate.target[edge]],
            surrogate.delay[edge],
        )
        past = ((self.lag - lag) * size + function) * variables + source
        self.to_children = _Rows.of(target, past, values, variables)
        future = lag * variables + target
        to_parents = _Rows.of(function * variables + source, future, values, size * variables)
        self.to_parents = [to_parents.between(k * variables, (k + 1) * variables) for k in range(size)]
        """One matrix per function of the basis, so that each product is used while still in the cache."""

        # For the sweep, rows go by level, then function, then variable.
        counts = torch.tensor([len(level) for level in surrogate.levels], device=device)
        firsts = counts.cumsum(0) - counts
        first, count = (column.repeat_interleave(counts)[source] for column in (firsts, counts))
        by_level = _Rows.of(
            first * size + function * count + source - first, future, values, size * variables
        )
        spans = zip(firsts.tolist(), (firsts + counts).tolist(), strict=True)
        self.levels = [(slice(a, b), by_level.between(a * size, b * size)) for a, b in spans]


_BUILT: weakref.WeakKeyDictionary[AdditiveSurrogate, _Graph] = weakref.WeakKeyDictionary()


def _graph_of(surrogate: AdditiveSurrogate, steps: int, dtype: torch.dtype) -> _Graph:
    """Built once for as long as the weights stay the same: it costs more than explaining one input."""
    known, weight = _BUILT.get(surrogate), surrogate.weight
    alike = known and (known.steps, known.dtype, known.weight.device) == (steps, dtype, weight.device)
    if not (known and alike and known.weight.equal(weight)):
        known = _BUILT[surrogate] = _Graph(surrogate, steps, dtype)
    return known


class EdgeMechanisms:
    """Each Jacobian takes over the memory of the one before: fresh pages cost more than the arithmetic."""

    def __init__(self, surrogate: AdditiveSurrogate, steps: int, dtype: torch.dtype) -> None:
        self.graph = graph = _graph_of(surrogate, steps, dtype)
        self.order = graph.order
        self._memory = graph.weight.new_empty(0, dtype=dtype)
        self._shape = (2 * steps + graph.lag, graph.basis.size, surrogate.variables)
        step_bytes = graph.basis.size * surrogate.variables * dtype.itemsize
        self.point_bytes = step_bytes * (self._shape[0] + 1)
        # A sweep pays a fixed price per level, which a deep graph must spread over more points.
        in_cache = max(
            64, torch.get_num_threads() * CACHE_BYTES // (steps * step_bytes), len(graph.levels) // 2
        )
        self.best_points = in_cache if self._memory.device.type == "cpu" else None

    def along(self, paths: Paths, read: Tensor) -> "_EdgeJacobian":
        shape = (*self._shape, paths.positions.numel())
        if len(self._memory) < math.prod(shape):
            self._memory = self._memory.new_empty(math.prod(shape))
        return _EdgeJacobian(self.graph, paths, self._memory[: math.prod(shape)].view(shape))


class _EdgeJacobian:
    def __init__(self, graph: _Graph, paths: Paths, memory: Tensor) -> None:
        self.graph = graph
        self.slopes, self.spare = memory[: graph.steps], memory[graph.steps :]
        basis, order = graph.basis, graph.order

        def arranged(ends: Tensor) -> Tensor:
            by_variable = (ends.view(len(ends), graph.steps, -1) / basis.scale).permute(1, 2, 0)
            return by_variable.index_select(1, order).to(graph.dtype)[..., None]

        z = arranged(paths.change) * paths.positions.to(graph.dtype)
        z = z.add_(arranged(paths.start - basis.mean)).flatten(2)
        for step in range(graph.steps):
            basis.slopes(z[step], order, self.slopes[step])

    def push(self, change: Tensor) -> Tensor:
        graph, (steps, size, variables, _) = self.graph, self.slopes.shape
        slopes = self.slopes.view(steps, size, variables, change.shape[2], -1)
        moved = self.spare.view(-1, *slopes.shape[1:])
        moved[: graph.lag] = 0
        torch.mul(slopes, change[:, None], out=moved[graph.lag :])
        inherited = [graph.to_children @ moved[t : t + graph.lag + 1].flatten(3) for t in range(steps)]
        return torch.stack(inherited).view(steps, *slopes.shape[2:])

    def pull(self, credit: Tensor) -> Tensor:
        graph, pulled = self.graph, torch.zeros_like(credit, memory_format=torch.contiguous_format)
        padded = self._padded(credit) if graph.lag else credit.flatten(2)
        for t, into in enumerate(pulled.flatten(2)):
            for rows, slopes in zip(graph.to_parents, self.slopes[t], strict=True):
                into.addcmul_(rows @ padded[t : t + graph.lag + 1], slopes)
        return pulled

    def pull_all(self, credit: Tensor) -> Tensor:
        total = self._padded(credit)
        for t in reversed(range(len(credit))):
            reach, own, slopes = total[t : t + self.graph.lag + 1].flatten(0, 1), total[t], self.slopes[t]
            for level, rows in self.graph.levels:
                weighed = (rows @ reach).view(len(slopes), -1, reach.shape[1])
                own[level].add_(weighed.mul_(slopes[:, level]).sum(0))
        return total[: len(credit)].view(credit.shape)

    def _padded(self, credit: Tensor) -> Tensor:
        """A copy, with zeros for the steps after the window."""
        flat = credit.flatten(2)
        return torch.cat([flat, flat.new_zeros(self.graph.lag, *flat.shape[1:])])
