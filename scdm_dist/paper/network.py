"""The network's sizes and constants, and where its weights lie in the flat vector of shared parameters."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

HIDDEN, SECOND_HIDDEN = 128, 64
INNER_RATE, INNER_GATE_RATE = 0.01, 0.001


class Head(NamedTuple):
    """All of the MLP but the first layer's weights. A task's own copy has a leading task axis."""

    first_bias: Tensor
    second: Tensor
    second_bias: Tensor
    last: Tensor
    last_bias: Tensor


class Weights(NamedTuple):
    first: Tensor
    """[input, lag, hidden], oldest step first."""
    head: Head
    latent_first: Tensor
    """[latent input * lag, hidden]."""
    transition: Tensor
    """[latent, latent]: z(t) = z(t - 1) @ transition."""
    trajectory: Tensor
    """[row, latent]: the state that an episode starting at that row starts from."""


@dataclass(frozen=True)
class Network:
    variables: int
    lag: int
    gates_per_edge: int = 1
    latents: int = 0
    rows: int = 0
    inner_steps: int = 3
    penalty: float = 0.05
    gate_rate: float = INNER_GATE_RATE

    @property
    def inputs(self) -> int:
        """A target's gates are this many for the variables, then those of the latents."""
        return self.variables * self.gates_per_edge

    def split(self, shared: Tensor) -> Weights:
        """Views of `shared`."""
        shapes = self._shapes()
        pieces = shared.split([math.prod(shape) for shape in shapes])
        views = [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        return Weights(views[0], Head(*views[1:6]), *views[6:])

    def initial_shared(self, random: np.random.Generator) -> np.ndarray:
        """Layers start as `torch.nn.Linear` does."""
        first = (self.variables + self.latents) * self.gates_per_edge * self.lag
        fans_in = [first, first, HIDDEN, HIDDEN, SECOND_HIDDEN, SECOND_HIDDEN, first]
        layers = [
            (2 * random.random(math.prod(shape), np.float32) - 1) / math.sqrt(fan_in)
            for shape, fan_in in zip(self._shapes(), fans_in, strict=False)
        ]
        states = random.normal(0, 0.1, self.rows * self.latents)
        return np.concatenate([*layers, 0.9 * np.eye(self.latents).ravel(), states], dtype=np.float32)

    def initial_gates(self, permitted: np.ndarray, random: np.random.Generator) -> np.ndarray:
        gates = random.random(
            (len(permitted), self.variables + self.latents, self.gates_per_edge), np.float32
        )
        gates[:, : self.variables] *= np.float32(0.3) * permitted[:, :, None]
        gates[:, self.variables :] = 0.3 + 0.5 * gates[:, self.variables :]
        return gates.reshape(len(permitted), -1)

    def penalty_gradient(self, gates: Tensor) -> Tensor:
        """Of L1, or of the group lasso with several gates per edge. Zero at zero."""
        if self.gates_per_edge == 1:
            return gates.sign().mul_(self.penalty)
        groups = gates.unflatten(1, (-1, self.gates_per_edge))
        norms = groups.norm(dim=2, keepdim=True).clamp_(min=torch.finfo(gates.dtype).tiny)
        return (groups / norms).flatten(1).mul_(self.penalty)

    def _shapes(self) -> list[tuple[int, ...]]:
        head = [(1, HIDDEN), (HIDDEN, SECOND_HIDDEN), (1, SECOND_HIDDEN), (1, SECOND_HIDDEN), (1, 1)]
        latent_inputs = self.latents * self.gates_per_edge * self.lag
        latent = [(latent_inputs, HIDDEN), (self.latents, self.latents), (self.rows, self.latents)]
        return [(self.inputs, self.lag, HIDDEN), *head, *latent]
