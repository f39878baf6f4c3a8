"""Before any edge: each series' basis, its own history, and what all series share."""

from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from scdm_dist.discovery import rows as cuts
from scdm_dist.discovery.components.shifts import fit_shifts
from scdm_dist.discovery.components.volatility import fit_volatility
from scdm_dist.discovery.design import Design
from scdm_dist.discovery.marginals import autoregressive_order, fit_basis
from scdm_dist.discovery.prior import EdgePrior
from scdm_dist.discovery.rounds import refitted, regress
from scdm_dist.discovery.scales import fit_scales
from scdm_dist.discovery.sharding import DATASET, Sharding, Tensors
from scdm_dist.discovery.state import State
from scdm_dist.execution.memory import joined
from scdm_dist.execution.pool import Worker
from scdm_dist.files import Arrays
from scdm_dist.tensors import on_device, tiles

FEWEST_OWN_LAGS, MOST_OWN_LAGS = 3, 24
HEAVY_KURTOSIS = 4.0
ORDER_VARIABLES = 128
"""The length of the own history is judged from about this many series."""


def first_state(sharding: Sharding, lag: int, robust: bool) -> State:
    dataset = sharding.dataset
    typical = cuts.typical_length(dataset)
    longest = int(np.clip(min(typical // 8, dataset.rows // 40), 1, MOST_OWN_LAGS))
    work = partial(_marginals, robust, longest, 1 + dataset.variables // ORDER_VARIABLES)
    blocks = sharding.blocks(np.arange(dataset.variables), 8 * sharding.sample_rows)
    basis = sharding.workspace.gather("condition", work, blocks)
    orders, unread = basis.pop("order")[dataset.sources], basis.pop("unread")
    sharding.use(basis)
    needed = int(np.quantile(orders[orders > 0], 0.9, method="higher")) if orders.any() else 1
    own_lags = max(needed, min(FEWEST_OWN_LAGS, max(1, typical // 10)))

    state = own_history_only(
        sharding, State(lag, own_lags, EdgePrior.vague(lag, 1, 1), np.zeros(0), unread), lag
    )
    if robust and (shifts := fit_shifts(sharding, state.history)):
        state = own_history_only(sharding, state.having(shifts), lag)
    if robust and (volatility := fit_volatility(sharding, state)):
        state = own_history_only(sharding, state.having(volatility), lag)
    kurtosis = sharding.map("condition", _kurtosis, state, dataset.sources)["kurtosis"]
    return replace(
        state, heavy_tails=robust and bool((kurtosis > HEAVY_KURTOSIS + 20 / np.sqrt(state.prior.rows)).any())
    )


def _kurtosis(design: Design, targets: Tensor) -> Tensors:
    _, residuals, roots = next(design.residuals(targets))
    squares = residuals.square()
    return {
        "kurtosis": (roots > 0).sum(1) * squares.square().sum(1) / squares.sum(1).square().clamp_min(1e-30)
    }


def own_history_only(sharding: Sharding, state: State, lag: int) -> State:
    """`state` at `lag`, with no edge and a vague prior."""
    dataset = sharding.dataset
    state = replace(state, lag=lag, chosen=np.zeros((dataset.variables, 1), np.int64), order=None)
    fitted = sharding.map("condition", regress, state, save=False)
    rows = max(2.0, float(np.median(fitted["rows"][dataset.sources])))
    return replace(
        refitted(state, fitted), prior=EdgePrior.vague(lag, dataset.pairs // len(dataset.sources), rows)
    )


def _marginals(robust: bool, longest: int, every: int, worker: Worker, variables: np.ndarray) -> Arrays:
    dataset, parts = worker.shared[DATASET], []
    rows = cuts.Rows.of(dataset, cuts.sample(dataset, longest))
    position = on_device(rows.position, worker.device)
    readings = on_device(dataset.read(rows.source, slice(variables[0], variables[-1] + 1)), worker.device)
    for tile in tiles(len(variables), 4 * len(rows.place), worker.device):
        scales = fit_scales(reading := readings[tile].contiguous(), position, robust)
        basis = fit_basis(reading, position, scales, robust)
        tensors = basis.tensors() | {"logged": scales.logged}
        parts.append({name: tensor.cpu().numpy() for name, tensor in tensors.items()})
    result, order = joined(parts), np.zeros(len(variables), np.int64)
    judged = np.flatnonzero(variables % every == 0)
    for tile in tiles(len(judged), longest * len(rows.place), worker.device):
        some = on_device(judged[tile], worker.device)
        basis = type(basis).of(result, worker.device)[some]
        order[judged[tile]] = autoregressive_order(readings[some], position, basis, longest).cpu().numpy()
    seen = ~readings.isnan()
    unread = 2 * (seen[:, 1:] & seen[:, :-1]).sum(1) < seen.sum(1)
    return result | {"order": order, "unread": unread.cpu().numpy()}
