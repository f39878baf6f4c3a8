from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from scdm_dist.paper import first_layer, readouts, response
from scdm_dist.paper.episodes import Episode
from scdm_dist.paper.forecaster import PaperForecaster
from scdm_dist.paper.network import Network
from scdm_dist.paper.predictor import Problem
from scdm_dist.training.predictor import Parameters
from tests.paper import reference

TARGETS = np.array([0, 2, 5])
EPISODES = [Episode(np.arange(4, 13), np.arange(13, 20)), Episode(np.arange(20, 29), np.arange(29, 36))]


def make(variables=7, lag=3, seed=0, dtype=torch.float64, device="cpu", **options):
    random = np.random.default_rng(seed)
    network = Network(variables, lag, rows=40, **options)
    values = np.where(random.random((40, variables)) < 0.15, np.nan, random.normal(size=(40, variables)))
    values[13:20, 5] = np.nan
    permitted = (random.random((variables, variables)) < 0.8) & ~np.eye(variables, dtype=bool)
    arrays = 2 * network.initial_shared(random), 3 * network.initial_gates(permitted[TARGETS], random)
    parameters = Parameters(*(torch.tensor(array, dtype=dtype, device=device) for array in arrays))
    network.split(parameters.shared).transition.mul_(0.45).add_(0.02)
    problem = Problem(network, torch.tensor(values, dtype=dtype), np.packbits(permitted, axis=1))
    return problem.build(SimpleNamespace(device=torch.device(device))), parameters


def step(problem, parameters):
    tasks = problem.adapt(parameters, TARGETS, EPISODES[0], training=True)
    return tasks.query.error(tasks.forecast).sum(), *tasks.meta_gradient()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.integers(1, 4), st.integers(1, 3), st.integers(0, 3), st.integers(0, 2), st.sampled_from([3000, 2**20])
)
def test_the_factorised_step_equals_per_task_autograd(lag, copies, inner_steps, latents, tile):
    problem, parameters = make(lag=lag, gates_per_edge=copies, inner_steps=inner_steps, latents=latents)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(first_layer, "CPU_TILE", tile)
        found = step(problem, parameters)
    expected = reference.episode_gradient(problem, parameters, TARGETS, EPISODES[0])
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("tile", [1000, 4000, 2**18])
@pytest.mark.parametrize(("copies", "inner_steps"), [(1, 3), (2, 2), (1, 0)])
def test_readouts_equal_the_pair_by_pair_loop(monkeypatch, tile, copies, inner_steps):
    monkeypatch.setattr(readouts, "CPU_TILE", tile)
    problem, parameters = make(gates_per_edge=copies, inner_steps=inner_steps)
    isolated, (without, with_all, count) = torch.zeros(3, 7).double(), torch.zeros(3, 3, 7).double()
    for episode in EPISODES:
        for slot, (task, query) in enumerate(reference.adapted_tasks(problem, parameters, TARGETS, episode)):
            nothing, alone = reference.errors_by_pair(task, query, alone=True)
            isolated[slot] += (nothing - alone) / (nothing + 1e-8) / len(EPISODES)
            everything, others = reference.errors_by_pair(task, query, alone=False)
            seen = (~query[1].isnan()).sum()
            without[slot] += seen * others
            with_all[slot] += seen * everything
            count[slot] += seen
    found = readouts.source_isolated(problem, parameters, TARGETS, EPISODES)
    torch.testing.assert_close(found, isolated, rtol=0, atol=1e-10)
    found = readouts.risk_gap(problem, parameters, TARGETS, EPISODES)
    torch.testing.assert_close(found, count / 2 * (without / with_all).log(), rtol=0, atol=1e-8)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_float32_products_agree_with_float64(device):
    def everything(problem, parameters):
        scores = [
            read(problem, parameters, TARGETS, EPISODES)
            for read in (readouts.source_isolated, readouts.risk_gap)
        ]
        return [tensor.cpu().double() for tensor in (*step(problem, parameters), *scores)]

    found = everything(*make(900, dtype=torch.float32, device=device))
    torch.testing.assert_close(found, everything(*make(900)), rtol=1e-3, atol=1e-3)


def test_a_step_and_the_readouts_stay_on_the_device_and_never_read_from_it():
    """Meta tensors hold no values, and refuse to mix with tensors of another device."""
    problem, parameters = make(device="meta", latents=2, gates_per_edge=2)
    results = [
        *step(problem, parameters),
        problem.query_error(parameters, TARGETS, EPISODES),
        readouts.source_isolated(problem, parameters, TARGETS, EPISODES),
        readouts.risk_gap(problem, parameters, TARGETS, EPISODES),
        response.latent_states(response.respond(problem, parameters, TARGETS, EPISODES[0].query), 2),
        response.own_history_error(problem, TARGETS, *EPISODES[0]),
    ]
    assert all(result.is_meta for result in results)


def test_residuals_and_slopes_are_those_of_the_forecaster():
    problem, parameters = make(gates_per_edge=2, latents=1)
    rows = EPISODES[1].query
    forecaster = PaperForecaster(problem.network, *(part.numpy() for part in parameters), TARGETS)
    windows = torch.stack([problem.values[row - 3 : row] for row in rows]).nan_to_num().requires_grad_()
    forecast = forecaster(windows)
    residuals, slopes = response.respond(problem, parameters, TARGETS, rows)
    torch.testing.assert_close(residuals, (problem.values[rows] - forecast)[:, TARGETS].T, equal_nan=True)
    (expected,) = torch.autograd.grad(forecast[:, TARGETS[1]].mean(), windows)
    torch.testing.assert_close(slopes[1, :7], expected.sum(0).T)


def test_inferring_the_start_state_lowers_the_support_error():
    problem, parameters = make(latents=2, inner_steps=0)
    rows = EPISODES[0].support
    at_zero = problem.query_error(parameters, TARGETS, [Episode(rows, rows)])
    inferred = problem.adapt(parameters, TARGETS, Episode(rows, rows.copy()))
    inferred._forward(inferred.first.forward(inferred.first.support), 0)
    assert (inferred.query.error(inferred.active.forecast) < at_zero).all()
