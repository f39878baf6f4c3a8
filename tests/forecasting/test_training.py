import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse.csgraph import shortest_path
from scipy.special import ndtr

import scdm_dist as sd
from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.data.preparation.fit import prepare
from scdm_dist.data.read import read
from scdm_dist.execution.events import StageAdvanced
from scdm_dist.execution.pool import LocalPool, ServerLostError
from scdm_dist.execution.workspace import Workspace
from scdm_dist.forecasting import calibration, pages, plan
from scdm_dist.forecasting.forecaster import NORMAL_SCORES, own_arrays
from scdm_dist.forecasting.seasons import find_seasons, phases_of
from scdm_dist.forecasting.sources import choose_sources
from scdm_dist.forecasting.stage import add_forecasts
from scdm_dist.model.posterior import GraphPosterior
from scdm_dist.queries.forecast_rows import request_for

CPU = torch.device("cpu")


class UnrulyPool(LocalPool):
    """Three workers, whose blocks run backwards, twice each, and under another default device."""

    size = 3

    def map(self, work, blocks):
        with torch.device("meta"):
            return iter([[work(self._worker, block) for _ in range(2)][1] for block in blocks[::-1]][::-1])


def test_workers_threads_losses_and_resumes_do_not_change_the_answer(river, trained, monkeypatch, tmp_path):
    monkeypatch.setattr(plan, "TASKS_PER_SHARE", 2)
    monkeypatch.setattr(pages, "PAGE_VALUES", 3000)
    config = Config(lag=2, horizon=3, steps=5, inner_steps=4)
    dataset = prepare(read(river[:2000]), config)[0]

    def fit(pool, *failures, checkpoints=None):
        pending = list(failures)

        def listener(event):
            if event == StageAdvanced("train", 3) and pending:
                raise pending.pop()

        workspace = Workspace(pool, [listener], checkpoints, checkpoint_seconds=0)
        return own_arrays(add_forecasts(dataset, config, workspace, trained.result).model)

    expected, threads = fit(LocalPool(CPU)), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        np.testing.assert_equal(fit(UnrulyPool(CPU), ServerLostError()), expected)
    finally:
        torch.set_num_threads(threads)
    with pytest.raises(KeyboardInterrupt):
        fit(LocalPool(CPU), KeyboardInterrupt(), checkpoints=tmp_path)
    np.testing.assert_equal(fit(LocalPool(CPU), checkpoints=tmp_path), expected)


def test_short_broken_sequences_train_and_too_few_rows_are_reported(river):
    values = river[:1200].to_numpy().reshape(60, 20, 4).copy()
    values[np.random.default_rng(0).random(values.shape) < 0.15] = np.nan
    run = sd.fit(values, lag=2, horizon=5, steps=2, progress=False)
    assert run.forecast(values[:3], horizon=5, quantile=0.9).notna().all().all()
    assert "Too few rows" in sd.fit(river[:100], lag=2, horizon=90, progress=False).summary


@settings(max_examples=40)
@given(st.lists(st.integers(2, 12), min_size=1, max_size=4), st.integers(1, 5), st.integers(1, 4), st.data())
def test_a_page_holds_each_origin_s_own_sequence_and_nothing_else(lengths, window, horizon, data):
    bounds, only = np.cumsum([0, *lengths]), np.zeros(1, int)
    dataset = Dataset(np.arange(bounds[-1], dtype=np.float32)[:, None], bounds, only, only)
    origins = np.array(
        sorted(data.draw(st.sets(st.sampled_from(list(pages.all_origins(dataset))), min_size=1)))
    )
    page, chosen = pages.Page(dataset, origins, window, horizon, CPU), torch.arange(len(origins))
    found = torch.cat((page.past(0 * chosen, chosen, window), page.future(0 * chosen, chosen)), 1)
    rows = origins[:, None] + np.arange(1 - window, horizon + 1)
    inside = np.searchsorted(bounds, rows, "right") == np.searchsorted(bounds, origins, "right")[:, None]
    np.testing.assert_array_equal(found, np.where(inside, rows, np.nan))


@settings(max_examples=40)
@given(arrays(bool, (6, 6)))
def test_the_sources_are_the_ancestors_by_distance_and_then_all_linked_series(edges):
    np.fill_diagonal(edges, False)
    facts = {"selected": edges, "directed": edges, "effect": np.zeros((6, 6))}
    sources = choose_sources(GraphPosterior(np.tile(np.arange(6), (6, 1)), {}, facts), np.zeros((9, 6)))

    def matrix(values, diagonal):
        found = np.eye(6, 7) * diagonal
        np.put_along_axis(found, sources.variables, values, 1)
        return found[:, :6]

    np.testing.assert_allclose(matrix(sources.strengths, 1), 0.5 ** shortest_path(edges, unweighted=True))
    np.testing.assert_array_equal(matrix(1, 1), np.isfinite(shortest_path(edges, directed=False)))
    np.testing.assert_array_equal(matrix(sources.adjacent, 0), edges | edges.T)
    assert (np.diff(sources.strengths) <= 0).all()


def test_spare_slots_go_to_unlinked_series_with_the_same_shocks():
    edges, errors = np.zeros((5, 5), bool), np.random.default_rng(0).standard_normal((500, 5))
    edges[1, 0] = True
    errors[:, [2, 3]] += errors[:, [1]]
    facts = {"selected": edges, "directed": edges, "effect": np.zeros((5, 5))}
    sources = choose_sources(GraphPosterior(np.tile(np.arange(5), (5, 1)), {}, facts), errors)
    assert [sorted(row[row >= 0]) for row in sources.variables] == [[1], [0, 2, 3], [], [], []]
    assert np.count_nonzero(sources.strengths) == 1


def test_error_quantiles_are_each_target_s_own_where_it_has_rows_and_else_those_of_all():
    random = np.random.default_rng(0)
    errors = np.stack(
        [random.normal(0, 3, 20_000), random.exponential(1, 20_000), np.full(20_000, np.nan)], 1
    )
    table = calibration.error_quantiles(errors[:, None], np.ones((1, 3)))[0, 5:16]
    np.testing.assert_allclose(table[:, 0], 3 * NORMAL_SCORES[5:16], atol=0.1)
    np.testing.assert_allclose(table[:, 1], -np.log1p(-ndtr(NORMAL_SCORES[5:16])), atol=0.1)
    np.testing.assert_allclose(table[:, 2], np.nanquantile(errors, ndtr(NORMAL_SCORES[5:16])), atol=0.01)


def test_each_target_takes_the_forecaster_that_is_better_for_it():
    noise, flaw = np.random.default_rng(0).standard_normal((2, 500, 1, 6))
    first_half = np.arange(6) < 3
    weights = calibration.best_weights(noise + 3 * flaw * first_half, noise + 3 * flaw * ~first_half)
    assert (weights[0, :3] >= 0.85).all() and (weights[0, 3:] <= 0.25).all()


@pytest.mark.parametrize("cycles", [True, False])
@pytest.mark.parametrize("dated", [True, False])
def test_a_broken_record_and_new_data_are_placed_in_one_season(dated, cycles):
    time = np.arange(2600)[:, None]
    data = pd.DataFrame(
        2 * np.sin(2 * np.pi * time / 24 + np.arange(5)) + np.random.default_rng(0).normal(0, 0.5, (2600, 5))
    )
    data = (
        data.set_axis(pd.date_range("2024-01-01 05:00", periods=2600, freq="h")) if dated else data.to_numpy()
    )
    fitted = pd.DataFrame(data[:2500]).copy()
    fitted.iloc[200:2307] = np.nan
    dataset, preparation = prepare(read(fitted if dated else fitted.to_numpy()), Config(lag=1, cycles=cycles))
    assert dataset.times(dataset.bounds[:-1]).tolist() == [0, 2307]
    request = request_for(preparation, data[2507:], 1, 1, 0)
    phases = phases_of(request.index, request.bounds, request.readings, preparation, find_seasons(dataset))
    np.testing.assert_allclose(phases[:, 0], time[2507:, 0] / 24 % 1, atol=1e-5)


@pytest.mark.ray
def test_two_ray_workers_train_the_same_predictor_as_this_process(river, trained, monkeypatch):
    from scdm_dist.api.session import workspace

    monkeypatch.setattr(plan, "TASKS_PER_SHARE", 2)
    config = Config(lag=2, horizon=3, steps=3, inner_steps=4)
    dataset, found = prepare(read(river[:2000]), config)[0], []
    for workers in (0, 2):
        with workspace(workers, device="cpu", trains=True) as space:
            found.append(own_arrays(add_forecasts(dataset, config, space, trained.result).model))
    np.testing.assert_equal(*found)
