"""What workers do with a block of targets, and how the driver hands blocks out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery.predictor import Parameters
from scdm_dist.discovery.screened import levels, ranking, readout, tasks
from scdm_dist.discovery.screened.columns.conditioning import fit_conditioning
from scdm_dist.discovery.screened.columns.design import Design
from scdm_dist.discovery.screened.network import SharedPredictor, by_fold
from scdm_dist.discovery.screened.selection.nomination import Breadth
from scdm_dist.discovery.screened.selection.screen import Screen
from scdm_dist.execution.pool import Worker
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.tensors import on_device

DATASET, SCREEN, MODEL, TASKS, FITTED = "dataset", "screen", "model", "tasks", "fitted"
Tensors = dict[str, Tensor]
Work = Callable[[Worker, Tensor], Tensors]


@dataclass(frozen=True)
class ScreenRecipe:
    conditioning: Arrays
    lag: int

    def build(self, worker: Worker) -> Screen:
        return Screen(Design(worker.shared[DATASET], self.conditioning, self.lag, worker.device))


@dataclass(frozen=True)
class PredictorRecipe:
    arguments: dict[str, Any]

    def build(self, worker: Worker) -> SharedPredictor:
        return SharedPredictor(worker.built(SCREEN).design, **self.arguments)


def over_targets(
    workspace: Workspace, stage: str, work: Work, targets: np.ndarray, variables: int, part: str | None = ""
) -> Arrays:
    """`work` on all `targets`, with a row for every variable in each result. No `part`, no saving."""
    size = int(np.clip(len(targets) // 16, 32, 256))
    blocks = np.array_split(targets, 2 * -(-len(targets) // (2 * size)) if len(targets) > size else 1)
    if part is None:
        workspace = replace(workspace, checkpoints=None)
    return workspace.map_targets(stage, partial(_as_arrays, work), blocks, variables, part or "")


@torch.no_grad()
def _as_arrays(work: Work, worker: Worker, targets: np.ndarray) -> Arrays:
    results = work(worker, on_device(targets, worker.device))
    return {name: tensor.cpu().numpy() for name, tensor in results.items()}


def _joined(parts: Iterable[Tensors]) -> Tensors:
    results = list(parts)
    return {name: torch.cat([result[name] for result in results]) for name in results[0]}


def condition(robust: bool, worker: Worker, variables: Tensor) -> Tensors:
    dataset: Dataset = worker.shared[DATASET]
    position = on_device(dataset.position(), worker.device)
    groups = variables.cpu().split(max(1, 2**20 // len(position)))
    values = (on_device(dataset.values[:, group.numpy()], worker.device).T.contiguous() for group in groups)
    return _joined(fit_conditioning(value, position, robust) for value in values)


def residuals(kind: str, worker: Worker, targets: Tensor) -> Tensors:
    return {"residuals": worker.built(SCREEN).residuals(worker.shared[MODEL], targets, kind)}


def choose(breadth: Breadth, worker: Worker, targets: Tensor) -> Tensors:
    screen: Screen = worker.built(SCREEN)
    return screen.choose(worker.shared[MODEL], targets, breadth)


def same_step(count: int, worker: Worker, targets: Tensor) -> Tensors:
    screen, model = worker.built(SCREEN), worker.shared[MODEL]
    innovations = on_device(model.innovations, worker.device)
    sources = model.slots_of(targets).sources[:, 1 : count + 1]
    return _joined(
        {"chi_square": ranking.same_step_chi_square(innovations, targets[tile], sources[tile])}
        for tile in screen.design.tiles(len(targets), count + 1)
    )


def level_relations(worker: Worker, targets: Tensor) -> Tensors:
    screen: Screen = worker.built(SCREEN)
    sources = screen.design.rows_of(worker.shared[FITTED]["sources"], targets)
    weights = screen.common_weights(worker.shared[MODEL])
    return _joined(
        levels.level_relations(screen.design, targets[tile], sources[tile], weights)
        for tile in screen.design.tiles(len(targets), 4 * sources.shape[1] + screen.taps.window)
    )


def prepare_tasks(worker: Worker, targets: Tensor) -> Tensors:
    screen: Screen = worker.built(SCREEN)
    terms = screen.design.rows_of(worker.shared[FITTED]["terms"], targets)
    return tasks.prepare_tasks(screen, worker.shared[MODEL], targets, terms)


def read_out(worker: Worker, targets: Tensor) -> Tensors:
    """Targets with about as many terms go together, since the work grows with the cube of the most."""
    screen, fitted = worker.built(SCREEN), worker.shared[FITTED]
    design, most = screen.design, fitted["terms"].shape[1]

    def read(some: Tensor, count: int) -> Tensors:
        terms = design.rows_of(fitted["terms"], some)[:, :count]
        regression, network = screen.regress(worker.shared[MODEL], some, terms), None
        if "heads" in fitted:
            heads, gates = by_fold(
                Parameters(on_device(fitted["heads"], worker.device), design.rows_of(fitted["gates"], some))
            )
            network = heads, gates[:, :, :count]
        result = readout.read_out(screen, some, design.rows_of(fitted["sources"], some), regression, network)
        result["term_coefficients"] = torch.nn.functional.pad(result["term_coefficients"], (0, most - count))
        return result

    counts = (design.rows_of(fitted["terms"], targets)[..., 0] != screen.taps.zero).sum(1)
    counts, order = counts.sort(descending=True, stable=True)
    parts, done = [], 0
    while done < len(targets):
        count = int(counts[done])
        width = count + screen.taps.window
        size = design.tile_size(max(width * (12 if "heads" in fitted else 2), width**3 // (8 * design.rows)))
        parts.append(read(targets[order[done : done + size]], count))
        done += size
    return {name: rows[order.argsort()] for name, rows in _joined(parts).items()}
