"""Learned states that join the observed sources. They are few, so tasks copy them and use autograd."""

import torch
from torch import Tensor

from scdm_dist.paper.network import INNER_RATE, Network, Weights

STATE_PENALTY = 0.01


class LatentCopies:
    """Each task's first-layer slice, gates, transition and start state."""

    def __init__(self, network: Network, weights: Weights, gates: Tensor, start: Tensor) -> None:
        self.network = network
        self.first, self.transition, self.start = (
            tensor.expand(len(gates), *tensor.shape)
            for tensor in (weights.latent_first, weights.transition, start)
        )
        self.gates = gates

    def forward(self, skipped: int, rows: int) -> Tensor:
        """[task, row, hidden]: the addition to the pre-activation of `rows` rows that follow `skipped`."""
        self._leaves = [
            part.detach().requires_grad_() for part in (self.first, self.gates, self.transition, self.start)
        ]
        first, gates, transition, start = self._leaves
        with torch.enable_grad():
            states = roll(start, transition, skipped + rows + self.network.lag - 1)[:, skipped:]
            windows = states.unfold(1, self.network.lag, 1).unsqueeze(3)
            gated = windows * gates.view(len(gates), 1, self.network.latents, -1, 1)
            added = torch.bmm(gated.flatten(2), first)
            size = states.norm(dim=2).mean(1)
            penalty = STATE_PENALTY * size + self.network.penalty * transition.abs().sum((1, 2))
        self._outputs = added, penalty
        return added.detach()

    def backward(self, delta: Tensor) -> tuple[Tensor, ...]:
        """Per-task gradients of the last `forward`: first layer, gates, transition and start."""
        upstream = delta, delta.new_ones(len(delta))
        first, gates, transition, start = torch.autograd.grad(self._outputs, self._leaves, upstream)
        return first, gates + self.network.penalty_gradient(self.gates), transition, start

    def descend(self, delta: Tensor) -> None:
        first, gates, transition, start = self.backward(delta)
        self.first = self.first - INNER_RATE * first
        self.gates = self.gates - self.network.gate_rate * gates
        self.transition = self.transition - self.network.gate_rate * transition
        self.start = self.start - INNER_RATE * start


def roll(start: Tensor, transition: Tensor, steps: int) -> Tensor:
    """[task, step, latent] from [task, latent], doubling the length with each product."""
    states, power = start.unsqueeze(1), transition
    while states.shape[1] < steps:
        states, power = torch.cat([states, states @ power], dim=1), power @ power
    return states[:, :steps]
