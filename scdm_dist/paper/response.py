"""What the unadapted network does on given rows: its error, and its slopes by source and lag."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.paper import head
from scdm_dist.paper.episodes import Episode
from scdm_dist.paper.network import HIDDEN
from scdm_dist.paper.predictor import Problem
from scdm_dist.tensors import on_device, product
from scdm_dist.training.predictor import Parameters

ROWS_AT_ONCE = 64


class Response(NamedTuple):
    residuals: Tensor
    """[target, row], NaN where the target is missing."""
    slopes: Tensor
    """[target, variable or latent, lag]: the forecast's mean derivative, oldest step first."""


def respond(problem: Problem, parameters: Parameters, targets: np.ndarray, rows: np.ndarray) -> Response:
    network, unadapted = problem.network, problem.with_inner_steps(0)
    residuals, upstream = [], parameters.gates.new_zeros(len(targets), HIDDEN)
    for some in np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE)):
        tasks = unadapted.adapt(parameters, targets, Episode(some, some))
        residuals.append(
            (tasks.query.wanted - tasks.forecast).masked_fill_(tasks.query.weight == 0, torch.nan)
        )
        upstream += head.backward(tasks.head, tasks.active, torch.ones_like(tasks.forecast)).first.sum(1)
    weights = network.split(parameters.shared)
    layers = weights.first.flatten(0, 1), weights.latent_first
    slopes = torch.cat([product(upstream / len(rows), layer.T) for layer in layers], dim=1)
    slopes = slopes.view(len(targets), -1, network.lag).mul_(parameters.gates[:, :, None])
    return Response(torch.cat(residuals, dim=1), slopes.unflatten(1, (-1, network.gates_per_edge)).sum(2))


def own_history_error(
    problem: Problem, targets: np.ndarray, fit_rows: np.ndarray, rows: np.ndarray
) -> Tensor:
    """[target]: the MSE on `rows` of a linear autoregression fitted on `fit_rows`."""
    lag, device = problem.network.lag, problem.values.device

    def regression(some: np.ndarray) -> tuple[Tensor, Tensor]:
        index = on_device(some[None, :, None] + np.arange(-lag, 1), device)
        windows = problem.values[index, on_device(targets, device)[:, None, None]].double()
        wanted = windows[:, :, -1:]
        design = torch.cat([windows[:, :, :-1].nan_to_num(), torch.ones_like(wanted)], dim=2)
        return design * ~wanted.isnan(), wanted

    design, wanted = regression(fit_rows)
    ridge = 1e-3 * torch.eye(lag + 1, dtype=design.dtype, device=device)
    coefficients = torch.linalg.solve(design.mT @ design + ridge, design.mT @ wanted.nan_to_num())
    design, wanted = regression(rows)
    return (wanted - design @ coefficients).square().nanmean((1, 2))


def latent_states(response: Response, latents: int) -> Tensor:
    """[row, latent]: the states just before each row that best explain its residuals, to first order."""
    loadings = response.slopes[:, -latents:].sum(2)
    gram = loadings.T @ loadings
    ridge = (1e-3 * gram.trace() + 1e-30) * torch.eye(latents, dtype=gram.dtype, device=gram.device)
    return torch.linalg.solve(gram + ridge, loadings.T @ response.residuals.nan_to_num()).T
