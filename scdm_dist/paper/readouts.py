"""Scores of every source for a block of targets, as [target, source]."""

import numpy as np
import torch
from torch import Tensor

from scdm_dist.paper import head
from scdm_dist.paper.episodes import Episode
from scdm_dist.paper.network import HIDDEN
from scdm_dist.paper.predictor import Problem
from scdm_dist.paper.tasks import Tasks
from scdm_dist.tensors import product
from scdm_dist.training.predictor import Parameters

# Pre-activations held at once, and first-layer weights prepared at once.
CPU_TILE, GPU_TILE = 2**18, 2**25
TINY = 1e-8


def structural(gates: np.ndarray, gates_per_edge: int) -> np.ndarray:
    """|W|, or the norm of an edge's gates."""
    if gates_per_edge == 1:
        return np.abs(gates)
    return np.linalg.norm(gates.reshape(len(gates), -1, gates_per_edge), axis=2)


def source_isolated(
    problem: Problem, parameters: Parameters, targets: np.ndarray, episodes: list[Episode]
) -> Tensor:
    """(L0 - Lj) / L0, averaged over episodes: L0 has every gate off, and Lj only those of source j on."""
    total = parameters.gates.new_zeros(len(targets), problem.network.variables)
    for episode in episodes:
        tasks = problem.adapt(parameters, targets, episode)
        blind = head.forward(tasks.head, torch.zeros_like(tasks.incoming))
        nothing = tasks.query.error(blind.forecast)[:, None]
        total += (nothing - _errors_by_source(tasks, alone=True)) / (nothing + TINY)
    return total / len(episodes)


def risk_gap(
    problem: Problem, parameters: Parameters, targets: np.ndarray, episodes: list[Episode]
) -> Tensor:
    """n/2 log(error without source j / error with it), over the n distinct query rows that are observed."""
    without = parameters.gates.new_zeros(len(targets), problem.network.variables)
    with_all = parameters.gates.new_zeros(len(targets), 1)
    for episode in episodes:
        tasks = problem.adapt(parameters, targets, episode)
        seen = tasks.query.weight.count_nonzero(1)[:, None]
        without += seen * _errors_by_source(tasks, alone=False)
        with_all += seen * tasks.query.error(tasks.forecast)[:, None]
    rows = np.unique(np.concatenate([episode.query for episode in episodes]))
    count = (~problem.values[rows][:, targets].isnan()).sum(0)[:, None]
    return count / 2 * ((without + TINY) / (with_all + TINY)).log()


def _errors_by_source(tasks: Tasks, alone: bool) -> Tensor:
    """[task, source]: the adapted query error with that source `alone`, or else with all but it."""
    history = tasks.query.history[:: tasks.network.gates_per_edge]
    (sources, rows, lag), count = history.shape, len(tasks.forecast)
    budget = CPU_TILE if history.is_cpu else GPU_TILE
    span = min(sources, max(1, budget // (max(lag, rows // 8) * HIDDEN)))
    together = max(1, budget // (sources * max(lag, rows) * HIDDEN))
    # The bias is appended as one more lag with input 1, which saves a pass over the pre-activations.
    history = torch.nn.functional.pad(history, (0, 1), value=1.0) if alone else -history
    errors = history.new_empty(count, sources)
    for start in range(0, sources, span):
        some = slice(start, start + span)
        forecasts = []
        for first in range(0, count, together):
            group = slice(first, first + together)
            weights, bias = tasks.first.source_weights(group, some), tasks.head.first_bias[group, None]
            if alone:
                weights = torch.cat([weights, bias.expand(-1, weights.shape[1], -1, -1)], dim=2)
            base = None if alone else tasks.incoming[group, None] + bias
            forecasts.append(_forecasts(tasks, group, history[some], weights, base, budget))
        errors[:, some] = tasks.query.error(torch.cat(forecasts).add_(tasks.head.last_bias))
    return errors


def _forecasts(
    tasks: Tasks, group: slice, history: Tensor, weights: Tensor, base: Tensor | None, budget: int
) -> Tensor:
    """[task, source, row] from the pre-activations `base + history @ weights`, without the last bias."""
    _, second, second_bias, last, _ = (part[group] for part in tasks.head)
    (count, sources, _, _), rows = weights.shape, history.shape[1]
    size = max(1, budget // (count * rows * HIDDEN))
    pieces = []
    for some_history, some_weights in zip(history.split(size), weights.split(size, dim=1), strict=True):
        first = some_history @ some_weights
        first = (first if base is None else first.add_(base)).relu_().flatten(1, 2)
        if count == 1:
            pieces.append(product(first[0], second[0], second_bias[0, 0], relu=True).mv(last[0, 0])[None])
        else:
            pieces.append(torch.bmm(torch.baddbmm(second_bias, first, second).relu_(), last.mT)[:, :, 0])
    return torch.cat(pieces, dim=1).view(count, sources, rows)
