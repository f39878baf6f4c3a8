"""A batch of tasks in one episode: adapt on the support, then forecast the query."""

import torch
from torch import Tensor

from scdm_dist.paper import head
from scdm_dist.paper.episodes import Batch
from scdm_dist.paper.first_layer import FirstLayer, Scratch
from scdm_dist.paper.latents import LatentCopies
from scdm_dist.paper.network import Head, Network
from scdm_dist.training.predictor import Parameters

STATE_SEARCH_STEPS = [4.0 * 0.6**step for step in range(10)]


class Tasks:
    """After construction, `forecast` holds the adapted copies' [task, row] forecasts of `query`."""

    def __init__(
        self,
        network: Network,
        parameters: Parameters,
        permitted: Tensor,
        support: Batch,
        query: Batch,
        scratch: Scratch,
        start_row: int | None = None,
    ) -> None:
        """`start_row` is where a training episode starts. Elsewhere latent states are inferred."""
        self.network, self.parameters, self.query, self.start_row = network, parameters, query, start_row
        weights = network.split(parameters.shared)
        gates, latent_gates = parameters.gates.tensor_split([network.inputs], dim=1)
        self.first = FirstLayer(network, weights.first, gates, permitted, support.history, scratch)
        self.head = Head(*(part.expand(len(gates), *part.shape) for part in weights.head))
        self.latents = None
        if network.latents:
            start = gates.new_zeros(network.latents) if start_row is None else weights.trajectory[start_row]
            self.latents = LatentCopies(network, weights, latent_gates, start)
            if start_row is None and support is not query:
                self._infer_start(self.latents, support)

        for _ in range(network.inner_steps):
            self._forward(self.first.forward(self.first.support), 0)
            deltas = self._backward(support)
            self.first.descend(deltas.first)
            self.head = head.descend(self.head, self.active, deltas)
            if self.latents:
                self.latents.descend(deltas.first)

        self._factors = self.first.factors(query.history)
        self._forward(self.first.forward(self._factors), 0 if support is query else support.wanted.shape[1])
        self.forecast = self.active.forecast

    def meta_gradient(self) -> Parameters:
        """Of the query loss at the adapted copies; the shared part is summed over tasks."""
        deltas = self._backward(self.query)
        shared, gates = (tensor.new_empty(tensor.shape) for tensor in self.parameters)
        out, inputs = self.network.split(shared), self.network.inputs
        head.write_gradient(out.head, self.active, deltas)
        gates[:, :inputs] = self.first.backward(self._factors, deltas.first, out.first)
        if self.latents:
            first, gates[:, inputs:], transition, start = self.latents.backward(deltas.first)
            out.latent_first.copy_(first.sum(0))
            out.transition.copy_(transition.sum(0))
            out.trajectory.zero_()[self.start_row] = start.sum(0)
        return Parameters(shared, gates)

    def _forward(self, observed: Tensor, skipped: int) -> None:
        self.incoming = (
            observed + self.latents.forward(skipped, observed.shape[1]) if self.latents else observed
        )
        self.active = head.forward(self.head, self.incoming)

    def _backward(self, batch: Batch) -> head.Deltas:
        return head.backward(
            self.head, self.active, (self.active.forecast - batch.wanted).mul_(batch.weight).mul_(2)
        )

    def _infer_start(self, latents: LatentCopies, support: Batch) -> None:
        """Fit the start state alone, by ever shorter steps downhill, keeping those that help."""
        observed = self.first.forward(self.first.support)
        best, direction = latents.start, torch.zeros_like(latents.start)
        lowest = observed.new_full((len(observed), 1), torch.inf)
        for length in STATE_SEARCH_STEPS:
            latents.start = best - length * direction
            self._forward(observed, 0)
            error = support.error(self.active.forecast)[:, None]
            gradient = latents.backward(self._backward(support).first)[-1]
            best = latents.start.where(error < lowest, best)
            direction = torch.nn.functional.normalize(gradient).where(error < lowest, direction)
            lowest = lowest.minimum(error)
        latents.start = best
