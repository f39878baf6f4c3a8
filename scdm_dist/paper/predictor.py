"""The `Predictor` that the outer loop trains."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scdm_dist.paper.episodes import Episode, Split, gather
from scdm_dist.paper.first_layer import Scratch
from scdm_dist.paper.network import Network
from scdm_dist.paper.tasks import Tasks
from scdm_dist.tensors import on_device
from scdm_dist.training.predictor import Parameters


@dataclass(frozen=True)
class Problem:
    """The network's shape, the data and the permitted edges. `build` moves it to a worker's device."""

    network: Network
    values: Any
    """[row, variable]: numpy, or a tensor once built."""
    permitted: np.ndarray
    """`np.packbits` of bool [target variable, source variable]: the gates that may be open."""
    scratch: Scratch = field(default_factory=Scratch)

    def build(self, worker: Any) -> "Problem":
        return replace(self, values=on_device(self.values, worker.device), scratch=Scratch())

    def adapt(
        self, parameters: Parameters, targets: np.ndarray, episode: Episode, training: bool = False
    ) -> Tasks:
        """Take the result's `meta_gradient` before adapting again: all tasks share the scratch memory."""
        network, copies, dtype = self.network, self.network.gates_per_edge, parameters.shared.dtype
        support = query = gather(self.values, episode.query, targets, network.lag, copies, dtype)
        if episode.support is not episode.query:
            support = gather(self.values, episode.support, targets, network.lag, copies, dtype)
        permitted = np.unpackbits(self.permitted[targets], axis=1, count=network.variables)
        mask = on_device(permitted.repeat(copies, axis=1), self.values.device).to(dtype)
        start_row = int(episode.support[0]) if training else None
        return Tasks(network, parameters, mask, support, query, self.scratch, start_row)

    def with_inner_steps(self, steps: int) -> "Problem":
        return replace(self, network=replace(self.network, inner_steps=steps))

    def query_error(self, parameters: Parameters, targets: np.ndarray, episodes: list[Episode]) -> Tensor:
        """[target]: the adapted query MSE, averaged over `episodes`."""
        adapted = (self.adapt(parameters, targets, episode) for episode in episodes)
        return torch.stack([tasks.query.error(tasks.forecast) for tasks in adapted]).mean(0)


@dataclass(frozen=True)
class PaperPredictor:
    problem: Problem
    training: Split
    validation: list[Episode]
    seed: int
    pooled: bool = False

    def build(self, worker: Any) -> "PaperPredictor":
        return replace(self, problem=self.problem.build(worker))

    def episode_gradient(
        self, parameters: Parameters, targets: np.ndarray, step: int
    ) -> tuple[Tensor, Parameters]:
        """The loss that is reported is the query MSE. The gradient is also that of the penalties."""
        episode = self.training.draw(np.random.default_rng([self.seed, 3, step]))
        if self.pooled:
            rows = np.concatenate(episode)
            episode = Episode(rows, rows)
        tasks = self.problem.adapt(parameters, targets, episode, training=True)
        gradient = tasks.meta_gradient()
        if not self.problem.network.gate_rate:
            gradient.gates.zero_()
        return tasks.query.error(tasks.forecast).sum(), gradient

    def validation_loss(self, parameters: Parameters, targets: np.ndarray) -> Tensor:
        return self.problem.query_error(parameters, targets, self.validation)
