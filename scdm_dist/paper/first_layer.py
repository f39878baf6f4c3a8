"""The first layer of every task's copy of the MLP, adapted without being copied.

For input j let A_j be its slice of the weights, X_j its history, S_j its history on the support,
E_j = X_j A_j and G_j = X_j S_j^T. After k steps of rate a, with gates w^m and pre-activation gradients D^m,

    pre-activation  = sum_j w^k_j E_j - a sum_{m<k} (sum_j w^k_j w^m_j G_j) D^m
    gate gradient   = <D, E_j> - a sum_{m<k} w^m_j <D (D^m)^T, G_j>
    weight gradient = X_j^T (sum over tasks of w^k_j D)

E and G are common to all tasks, so each sum over j is one matrix product for all of them.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.paper.network import HIDDEN, INNER_RATE, Network
from scdm_dist.tensors import product

# Values of E per tile. A CPU does all it can with a tile while that is in its cache.
CPU_TILE, GPU_TILE = 2**20, 2**26


class Scratch:
    """Memory for E and G that outlives a step, because allocating it again costs as much as filling it."""

    def __init__(self) -> None:
        self._held: dict[str, Tensor] = {}

    def take(self, name: str, like: Tensor, *shape: int) -> Tensor:
        """Valid until `name` is taken again."""
        size = math.prod(shape)
        if name not in self._held or len(self._held[name]) < size:
            self._held[name] = like.new_empty(size)
        return self._held[name][:size].view(shape)


class Products:
    """`left[j] @ right[j]` for each input j, flattened. The first sweep over the tiles computes them."""

    def __init__(self, left: Tensor, right: Tensor, scratch: Scratch, name: str) -> None:
        self._left, self._right, self._ready = left, right, 0
        self._values = scratch.take(name, left, *left.shape[:2], right.shape[2])

    def __getitem__(self, tile: slice) -> Tensor:
        if tile.stop > self._ready and self._ready < len(self._values):
            torch.bmm(self._left[tile], self._right[tile], out=self._values[tile])
            self._ready = tile.stop
        return self._values[tile].flatten(1)


class Factors(NamedTuple):
    """X, E and G of some rows."""

    history: Tensor
    encoded: Products
    gram: Products


class FirstLayer:
    def __init__(
        self,
        network: Network,
        weights: Tensor,
        gates: Tensor,
        permitted: Tensor,
        support: Tensor,
        scratch: Scratch,
    ) -> None:
        self.network, self.weights, self.permitted, self._scratch = network, weights, permitted, scratch
        self._support_by_lag = support.mT.contiguous() if network.inner_steps else support.mT[:, :, :0]
        self.support = self._factors(support, "support")
        self.steps = 0
        self.gates = gates.new_empty(network.inner_steps + 1, *gates.shape)
        """[step, task, input]."""
        self.gates[0] = gates
        self.deltas = gates.new_empty(len(gates), network.inner_steps, support.shape[1], HIDDEN)
        """[task, step, support row, hidden]."""
        self._pending: tuple[Tensor, Tensor | None] | None = None

    def factors(self, history: Tensor) -> Factors:
        return self.support if history is self.support.history else self._factors(history, "query")

    def descend(self, delta: Tensor) -> None:
        """One inner step. The gates follow in the next `forward`, which visits every tile anyway."""
        self._pending = self._upstream(delta)
        self.deltas[:, self.steps] = delta
        before = self.gates[self.steps]
        self.steps += 1
        shrinkage = self.network.penalty_gradient(before)
        torch.add(before, shrinkage, alpha=-self.network.gate_rate, out=self.gates[self.steps])

    def forward(self, factors: Factors) -> Tensor:
        """[task, row, hidden], without the bias."""
        steps, (_, tasks, _), rows = self.steps, self.gates.shape, factors.history.shape[1]
        direct = kernels = None
        for tile in self._tiles(rows):
            gates = self.gates[steps, :, tile]
            if self._pending:
                gradient = self._gate_gradient(self.support, tile, steps - 1, *self._pending)
                gates.addcmul_(gradient, self.permitted[:, tile], value=-self.network.gate_rate)
            direct = _add(direct, product(gates, factors.encoded[tile]))
            if steps:
                pairs = (self.gates[:steps, :, tile] * gates).flatten(0, 1)
                kernels = _add(kernels, product(pairs, factors.gram[tile]))
        self._pending = None
        assert direct is not None
        direct = direct.view(tasks, rows, HIDDEN)
        if kernels is None:
            return direct
        kernels = kernels.view(steps, tasks, rows, -1).permute(1, 2, 0, 3).flatten(2)
        return direct.baddbmm_(kernels, self.deltas[:, :steps].flatten(1, 2), alpha=-INNER_RATE)

    def backward(self, factors: Factors, delta: Tensor, weight_gradient: Tensor) -> Tensor:
        """Each task's gate gradient, penalty included. `weight_gradient` receives the sum over tasks."""
        gates, rows = self.gates[self.steps], delta.shape[1]
        flat, overlaps = self._upstream(delta)
        gradient = self.network.penalty_gradient(gates)
        for tile in self._tiles(rows):
            gradient[:, tile] += self._gate_gradient(factors, tile, self.steps, flat, overlaps)
            gated = product(gates[:, tile].T, flat).view(-1, rows, HIDDEN)
            torch.bmm(factors.history[tile].mT, gated, out=weight_gradient[tile])
        return gradient.mul_(self.permitted)

    def source_weights(self, tasks: slice, sources: slice) -> Tensor:
        """[task, source, lag, hidden]: a source adds its history times this to the pre-activation."""
        copies = self.network.gates_per_edge
        inputs = slice(sources.start * copies, sources.stop * copies)
        gates = self.gates[: self.steps + 1, tasks, inputs].unflatten(2, (-1, copies))
        first = self.weights[inputs].unflatten(0, (-1, copies))
        weights = gates[-1, :, :, 0, None, None] * first[:, 0]
        for copy in range(1, copies):
            weights.addcmul_(gates[-1, :, :, copy, None, None], first[:, copy])
        if self.steps:
            pairs = (gates[:-1] * gates[-1]).sum(3).permute(1, 2, 0).contiguous()
            weighted = pairs[:, :, None, :, None] * self._support_by_lag[inputs][::copies, :, None, :]
            weighted = weighted.flatten(3).flatten(1, 2)
            deltas = self.deltas[tasks, : self.steps].flatten(1, 2)
            moved = product(weighted[0], deltas[0]) if len(deltas) == 1 else torch.bmm(weighted, deltas)
            weights.sub_(moved.view(weights.shape), alpha=INNER_RATE)
        return weights

    def _factors(self, history: Tensor, side: str) -> Factors:
        encoded = Products(history, self.weights, self._scratch, f"{side} E")
        return Factors(history, encoded, Products(history, self._support_by_lag, self._scratch, f"{side} G"))

    def _upstream(self, delta: Tensor) -> tuple[Tensor, Tensor | None]:
        """D as [task, -1], and its products with the earlier steps' as [step * task, -1]."""
        if not self.steps:
            return delta.flatten(1), None
        overlaps = torch.bmm(delta, self.deltas[:, : self.steps].flatten(1, 2).mT)
        by_step = overlaps.unflatten(2, (self.steps, -1)).permute(2, 0, 1, 3)
        return delta.flatten(1), by_step.flatten(2).flatten(0, 1)

    def _gate_gradient(
        self, factors: Factors, tile: slice, steps: int, delta: Tensor, overlaps: Tensor | None
    ) -> Tensor:
        gradient = product(delta, factors.encoded[tile].T)
        if overlaps is not None:
            moved = product(overlaps, factors.gram[tile].T).view(steps, *gradient.shape)
            gradient.sub_(moved.mul_(self.gates[:steps, :, tile]).sum(0), alpha=INNER_RATE)
        return gradient

    def _tiles(self, rows: int) -> list[slice]:
        rows = max(rows, self.support.history.shape[1])
        size = max(1, (CPU_TILE if self.gates.is_cpu else GPU_TILE) // (rows * max(HIDDEN, rows)))
        return [slice(start, start + size) for start in range(0, len(self.weights), size)]


def _add(total: Tensor | None, term: Tensor) -> Tensor:
    return term if total is None else total.add_(term)
