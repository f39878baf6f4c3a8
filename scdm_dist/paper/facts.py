"""What a run reports of the trained network, besides its scores."""

import numpy as np
import torch

from scdm_dist.data.dataset import Dataset
from scdm_dist.execution.pool import Worker
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.paper import readouts
from scdm_dist.paper.episodes import Episode
from scdm_dist.paper.model import MODEL, Model
from scdm_dist.paper.recipe import INNER_STEPS
from scdm_dist.paper.response import latent_states, own_history_error, respond

MOST_TARGETS_FOR_STATES = 128


def describe(train_rows: np.ndarray, test_rows: np.ndarray, worker: Worker, targets: np.ndarray) -> Arrays:
    """Each edge's lag, sign and effect, and each target's noise and gain."""
    model: Model = worker.built(MODEL)
    network = model.problem.network
    residuals, slopes = respond(model.problem, model.parameters(targets), targets, test_rows)
    slopes = slopes[:, : network.variables]
    strongest = slopes.abs().argmax(2, keepdim=True)
    effect, error = slopes.gather(2, strongest)[:, :, 0], residuals.square().nanmean(1)
    described = {
        "lag": (network.lag - strongest[:, :, 0]).to(torch.int16),
        "sign": effect.sign().to(torch.int8),
        "effect": effect.abs(),
        "noise": error.nan_to_num(1.0).sqrt(),  # a target never seen in the test rows keeps its whole spread
        "gain": (1 - error / own_history_error(model.problem, targets, train_rows, test_rows)).float(),
    }
    return {name: tensor.cpu().numpy() for name, tensor in described.items()}


def adapt_to(episodes: list[Episode], worker: Worker, targets: np.ndarray) -> Arrays:
    """Errors before and after the published adaptation, however the network was trained."""
    model: Model = worker.built(MODEL)
    parameters = model.parameters(targets)
    return {
        name: model.problem.with_inner_steps(steps).query_error(parameters, targets, episodes).cpu().numpy()
        for name, steps in (("unadapted_error", 0), ("adapted_error", INNER_STEPS))
    }


def infer_latents(dataset: Dataset, model: Model, workspace: Workspace) -> Arrays:
    network = model.problem.network
    scores = np.zeros((network.latents, network.variables), np.float32)
    scores[:, model.targets] = readouts.structural(model.gates[:, network.inputs :], network.gates_per_edge).T
    driven = model.targets[np.argsort(-scores[:, model.targets].max(0))[:MOST_TARGETS_FOR_STATES]]
    rows = np.flatnonzero(dataset.position() >= network.lag)
    workspace.pool.share(MODEL, model)
    (inferred,) = workspace.map_blocks("latents", _infer_states, [(driven, rows)])
    workspace.pool.share(MODEL, None)
    states = np.zeros((len(dataset.values), network.latents), np.float32)
    states[rows - 1] = inferred["states"]
    return {"scores": scores, "states": states}


def _infer_states(worker: Worker, block: tuple[np.ndarray, np.ndarray]) -> Arrays:
    model: Model = worker.built(MODEL)
    targets, rows = block
    response = respond(model.problem, model.parameters(targets), targets, rows)
    return {"states": latent_states(response, model.problem.network.latents).cpu().numpy()}
