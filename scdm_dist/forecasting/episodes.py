"""A worker's part in training: many steps of Adam on its own targets, for each exchange with the server.

An episode returns (parameters pulled - parameters reached), the first-order meta-gradient of Reptile
(Nichol et al. 2018). The server averages those of the shared network, and each target keeps its own gates.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scdm_dist.execution.pool import Worker
from scdm_dist.forecasting.network import SOURCE_STEPS, Wiring, pinball_loss, predict
from scdm_dist.forecasting.pages import Page
from scdm_dist.forecasting.seasons import phases_at
from scdm_dist.forecasting.sources import Sources
from scdm_dist.tensors import on_device
from scdm_dist.training.adam import Adam
from scdm_dist.training.predictor import Parameters

DATASET = "dataset"
RATE, GATE_RATE, DECAY = 4e-3, 2.5e-2, 0.3
WARM_UP_STEPS = 4
CASES_AT_ONCE = 2**13
LEVEL_NOISE, ADJACENT_LEVEL_NOISE = 0.85, 0.1
"""The most that is added to a source's level in training: exact levels would identify single rows.

A target tends to close its gap to a parent or a child, so those gaps are left nearly exact.
"""
OTHER_VOLUME = 0.25
"""A source that is no ancestor is scaled by this in training, so it counts only where it clearly helps."""
UNKNOWN_PHASE_SHARE = 0.05
"""Of the training rows, so that the network can also do without."""


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs besides the dataset."""

    wiring: tuple[np.ndarray, ...]
    volumes: np.ndarray
    level_noise: np.ndarray
    """With `volumes`, the `source_priors`."""
    periods: np.ndarray
    pages: list[np.ndarray]
    validation_origins: np.ndarray
    held_out: np.ndarray
    seed: int
    steps: int
    episodes_per_step: int
    inner_steps: int
    rows: int
    """For each target in each inner step."""

    def build(self, worker: Worker) -> "Episodes":
        return Episodes(self, worker)


def source_priors(sources: Sources) -> tuple[np.ndarray, np.ndarray]:
    """[variable, slot]: the factor on each source in training, and the noise on its level."""
    volumes = np.where(sources.strengths > 0, 1, OTHER_VOLUME)
    noise = np.where(sources.adjacent, ADJACENT_LEVEL_NOISE, LEVEL_NOISE) * volumes
    return volumes.astype(np.float32), noise.astype(np.float32)


class Episodes:
    """A `Predictor`."""

    def __init__(self, recipe: Recipe, worker: Worker) -> None:
        self.recipe, self.device, self.dataset = recipe, worker.device, worker.shared[DATASET]
        self.wiring = Wiring(*(on_device(part, self.device) for part in recipe.wiring))
        self.volumes, self.level_noise = (
            on_device(each, self.device) for each in (recipe.volumes, recipe.level_noise)
        )
        self.held_out = on_device(recipe.held_out[1:], self.device).unfold(0, self.wiring.horizon, 1)
        # Far steps have large errors that nothing removes, and would drown the near ones.
        weights = 1 / torch.arange(1, self.wiring.horizon + 1, device=self.device)
        self.step_weights = weights / weights.sum()
        self.validation = self._read(recipe.validation_origins)
        self._page: tuple[int, Page] | None = None

    def episode_gradient(
        self, parameters: Parameters, targets: np.ndarray, step: int
    ) -> tuple[Tensor, Parameters]:
        moved = Parameters(*(each.clone().requires_grad_() for each in parameters))
        optimisers = [Adam(each.detach(), 0) for each in moved]
        total = parameters.shared.new_zeros(())
        with one_thread(), torch.enable_grad():
            for inner, batch in enumerate(self._batches(targets, step)):
                loss = self._loss(moved, *batch).sum()
                gradients = torch.autograd.grad(loss, moved)
                for adam, gradient, rate in zip(optimisers, gradients, (RATE, GATE_RATE), strict=True):
                    rate *= self._schedule(step, inner)
                    adam.values.mul_(1 - rate * DECAY)
                    adam.step(gradient, rate)
                total += loss.detach()
        shared, gates = (start - end.detach() for start, end in zip(parameters, moved, strict=True))
        return total / self.recipe.inner_steps, Parameters(shared * len(targets), gates)

    @torch.no_grad()
    def validation_loss(self, parameters: Parameters, targets: np.ndarray) -> Tensor:
        chosen = torch.arange(len(self.validation.origins), device=self.device)[None]
        with one_thread():
            return self._loss(
                parameters, *self._cases(self.validation, on_device(targets, self.device), chosen, True)
            )

    def _batches(self, targets: np.ndarray, episode: int) -> Iterator[tuple[Tensor, ...]]:
        """The `_cases` of each inner step. Many are gathered at once, which takes far fewer operations."""
        recipe, page = self.recipe, self._page_for(episode)
        random = np.random.default_rng([recipe.seed, 5, episode, targets[0]])
        most = max(1, CASES_AT_ONCE // (len(targets) * recipe.rows))
        for start in range(0, recipe.inner_steps, most):
            steps = min(most, recipe.inner_steps - start)
            shape = steps * len(targets), recipe.rows
            chosen = on_device(random.integers(len(page.origins), size=shape), self.device)
            phased = on_device(random.random(shape) > UNKNOWN_PHASE_SHARE, self.device)
            tiled = on_device(np.tile(targets, steps), self.device)
            cases = self._cases(page, tiled, chosen, False, phased)
            levels = cases[1][:, :, -1]
            noise = on_device(random.random(levels.shape, np.float32), self.device)
            levels.addcmul_(2 * noise - 1, (levels != 0) * self.level_noise[tiled, None])
            yield from zip(*(each.chunk(steps) for each in cases), strict=True)

    def _schedule(self, episode: int, inner: int) -> float:
        """Falls to zero over the whole training. Each episode warms up, as its Adam starts from nothing."""
        recipe = self.recipe
        done = episode // recipe.episodes_per_step + inner / recipe.inner_steps
        return (1 - done / recipe.steps) * min(1, (inner + 1) / WARM_UP_STEPS)

    def _cases(
        self, page: Page, targets: Tensor, chosen: Tensor, held_out: bool, phased: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """The inputs, changes and weights of `targets` at the `chosen` origins [target, time]."""
        wiring, origins = self.wiring, page.origins[chosen]
        phases = phases_at(page.times[chosen], on_device(self.recipe.periods, self.device))
        inputs = wiring.inputs(
            targets,
            page.past(targets[:, None], chosen, wiring.window),
            page.past(wiring.sources[targets, None], chosen[..., None], SOURCE_STEPS).mT.contiguous(),
            phases if phased is None else phases.where(phased[..., None], torch.nan),
        )
        change = (page.future(targets[:, None], chosen) - inputs.last) / wiring.scale[targets, None]
        scored = (self.held_out[origins] == held_out) & ~change.isnan()
        weights = (
            scored
            * self.step_weights
            / (scored.sum(1, keepdim=True).clamp_min(1) if held_out else chosen.shape[1])
        )
        return (
            inputs.own,
            inputs.sources.mul_(self.volumes[targets, None, None]),
            change.nan_to_num(),
            weights,
        )

    def _loss(
        self, parameters: Parameters, own: Tensor, sources: Tensor, change: Tensor, weights: Tensor
    ) -> Tensor:
        return pinball_loss(predict(*parameters, own, sources, self.wiring.horizon), change, weights).sum(
            (1, 2)
        )

    def _page_for(self, episode: int) -> Page:
        number = episode % len(self.recipe.pages)
        if self._page is None or self._page[0] != number:
            self._page = number, self._read(self.recipe.pages[number])
        return self._page[1]

    def _read(self, origins: np.ndarray) -> Page:
        return Page(self.dataset, origins, self.wiring.window, self.wiring.horizon, self.device)


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums round differently on more threads, and training would amplify that into another answer."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
