"""Forecasts from chosen origins of the fitted record, made by the workers, and their errors."""

from dataclasses import dataclass

import numpy as np
import torch

from scdm_dist.data.dataset import Dataset
from scdm_dist.execution.pool import Worker
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.forecasting.episodes import DATASET, one_thread
from scdm_dist.forecasting.forecaster import PathForecaster, last_values
from scdm_dist.forecasting.pages import PAGE_VALUES, Page
from scdm_dist.forecasting.seasons import phases_at
from scdm_dist.model.structural import StructuralModel
from scdm_dist.tensors import on_device

STAGE, SCORER = "calibrate", "scorer"
FORECASTS_PER_BLOCK = 2**14


@dataclass(frozen=True)
class Scorer:
    model: Arrays
    arrays: Arrays
    """Those of a `PathForecaster`, as far as they are known."""
    steps: int

    def build(self, worker: Worker) -> PathForecaster:
        return PathForecaster(StructuralModel(self.model), self.arrays).to(worker.device)


def score(dataset: Dataset, workspace: Workspace, scorer: Scorer, origins: np.ndarray) -> Arrays:
    """[origin, step, target]: the errors of the `model` and of the `last value`.

    `level` and `last change` [origin, target] are those at the origin.
    With a network, also its errors and the widths `below` and `above` its median.
    """
    workspace.pool.share(SCORER, scorer)
    size = max(1, FORECASTS_PER_BLOCK // dataset.variables)
    scores = workspace.gather(STAGE, _score, np.split(origins, range(size, len(origins), size)), part=None)
    workspace.pool.share(SCORER, None)
    return scores


@torch.no_grad()
def _score(worker: Worker, origins: np.ndarray) -> Arrays:
    dataset, scorer, paths = worker.shared[DATASET], worker.shared[SCORER], worker.built(SCORER)
    page = Page(dataset, origins, paths.window, scorer.steps, worker.device)
    variables, chosen = (
        torch.arange(size, device=worker.device) for size in (dataset.variables, len(origins))
    )
    targets = on_device(dataset.targets, worker.device)
    history = page.past(variables, chosen[:, None], paths.window).mT
    actual = page.future(targets, chosen[:, None]).mT
    with one_thread():
        scores = {
            "model": actual - paths.structural(history, scorer.steps)[..., targets],
            "last value": actual - last_values(history)[..., targets],
            "level": history[:, -1, targets],
            "last change": history[:, -2:, targets].diff(dim=1)[:, 0],
        }
        if paths.network:
            phases = phases_at(page.times, on_device(scorer.arrays["periods"], worker.device))
            median, below, above = paths.network(history, phases)
            scores |= {"network": actual - median, "below": below, "above": above}
    return {name: each.cpu().numpy() for name, each in scores.items()}


def lowest_values(dataset: Dataset, workspace: Workspace) -> np.ndarray:
    """[variable]: the least value of the record."""
    size = max(1, PAGE_VALUES // dataset.variables)
    blocks = [slice(start, min(start + size, dataset.rows)) for start in range(0, dataset.rows, size)]
    return np.fmin.reduce(list(workspace.pool.map(_lowest, blocks)))


def _lowest(worker: Worker, rows: slice) -> np.ndarray:
    return np.fmin.reduce(worker.shared[DATASET].read(rows), axis=1)
