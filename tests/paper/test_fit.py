import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import scdm_dist as sd
from scdm_dist.data.dataset import Dataset
from scdm_dist.execution.pool import LocalPool
from scdm_dist.paper.episodes import Split
from tests.api.systems import chain, quick_fit

READOUTS = ("structural", "source_isolated", "risk_gap")


@pytest.fixture(scope="module")
def trained():
    return quick_fit(chain(2000), steps=800, support=32, query=32, inner_steps=1)


@pytest.mark.parametrize("readout", READOUTS)
def test_every_readout_ranks_the_true_edges_first(trained, readout):
    edges = trained.edges(top_k=2, readout=readout)
    assert set(zip(edges.source, edges.target, edges.lag, edges.sign, strict=True)) == {
        ("a", "b", 1, 1),
        ("b", "c", 2, -1),
    }


def test_the_default_graph_is_right_once_trained_and_empty_before(trained):
    edges = trained.edges()
    assert set(zip(edges.source, edges.target, strict=True)) == {("a", "b"), ("b", "c")}
    assert quick_fit(steps=0).edges().empty


def test_forecasts_and_gains_show_what_was_learned(trained):
    fresh = chain(seed=1)
    error = (trained.forecast(fresh) - fresh).pow(2).mean() / fresh.var()
    assert error["b"] < 0.4 and error["c"] < 0.4 and error["d"] > 0.8
    assert trained.gains().gain["b"] > 0.6 > 0.1 > trained.gains().gain["d"]


def test_prior_knowledge_is_honoured():
    run = quick_fit(targets=["b", "c"], covariates=["e"], forbidden=[("a", "b")])
    for readout in READOUTS:
        ranked = run.ranked(readout)
        assert set(ranked.source + ranked.target) == {"cb", "db", "ac", "bc", "dc"}
    assert list(run.forecast(chain())) == ["b", "c"]
    reach = torch.autograd.functional.jacobian(run.forecaster(), torch.ones(1, 2, 5)).abs().sum((0, 2, 3))
    assert (reach[1] > 0).tolist() == [False, False, True, True, True]


def test_short_sequences_with_missing_values_fit():
    values = np.stack([chain(12, seed).to_numpy() for seed in range(20)])
    values[np.random.default_rng(0).random(values.shape) < 0.2] = np.nan
    run = quick_fit(values, support=64, query=64, gates_per_edge=2, sampler="least_visited", tasks_per_step=2)
    assert np.isfinite(run.history.train_loss[1:]).all()
    assert all(len(run.ranked(readout)) == 20 for readout in READOUTS)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.integers(1, 4), st.integers(1, 12))
def test_episodes_keep_to_their_part_and_to_one_sequence_where_it_is_long_enough(lengths, lag, size):
    bounds = np.cumsum([0, 30, *lengths])
    dataset = Dataset(np.zeros((bounds[-1], 2), np.float32), bounds, np.arange(2), np.arange(2))
    parts = [Split(dataset, lag, part, size, size) for part in ((0, 0.7), (0.7, 0.85), (0.85, 1))]
    assert sorted(np.concatenate([part.rows for part in parts])) == list(
        np.flatnonzero(dataset.position() >= lag)
    )
    for part in parts:
        sequence_of = np.searchsorted(bounds, np.arange(bounds[-1]), "right")
        for support, query in [*part.spread(100), part.draw(np.random.default_rng(0))]:
            rows = np.concatenate([support, query])
            assert len(support) and len(query) and len(set(rows)) == part.length
            if (sequence_of[part.rows] == sequence_of[rows[0]]).sum() >= part.length:
                assert (np.diff(rows) == 1).all()


@pytest.mark.parametrize(
    "ablation",
    [
        {"tasks_per_step": 2},
        {"inner_steps": 0},
        {"objective": "pooled"},
        {"episodes_per_step": 2},
        {"seed": 1},
    ],
)
def test_each_ablation_changes_training(ablation):
    assert quick_fit().history.equals(quick_fit(tasks_per_step="all").history)
    assert not np.allclose(quick_fit(**ablation).history.train_loss[1:], quick_fit().history.train_loss[1:])


def test_without_learned_gates_they_stay_at_one():
    run = quick_fit(learn_gates=False)
    assert (run.ranked("structural").score == 1).all()
    assert run.scores().equals(run.scores("source_isolated"))


def test_held_out_targets_are_adapted_to_and_not_trained():
    run = quick_fit(held_out_targets=2)
    errors = run.gains()[["unadapted_error", "adapted_error"]].dropna()
    assert len(errors) == 2 and (errors.adapted_error != errors.unadapted_error).all()
    assert set(run.ranked().target) == set("abcde") - set(errors.index)


def test_latents_are_named_and_saved(tmp_path):
    run = quick_fit(latents=2, out=tmp_path / "run")
    assert run.latent_scores().shape == (2, 5) and (run.latent_scores() > 0.25).all(axis=None)
    assert run.latent_states().shape == (400, 2) and (run.latent_states().std() > 0).all()
    pd.testing.assert_frame_equal(sd.load(run.path).scores("risk_gap"), run.scores("risk_gap"))


def test_the_split_into_shares_does_not_show_after_many_steps(monkeypatch):
    whole = quick_fit(steps=150).scores()
    monkeypatch.setattr(LocalPool, "size", 2)
    np.testing.assert_allclose(quick_fit(steps=150).scores(), whole, rtol=0, atol=1e-7)


def test_large_systems_train_to_the_same_bits_on_any_number_of_workers(monkeypatch):
    values = np.random.default_rng(0).standard_normal((300, 130))
    alone = quick_fit(values, tasks_per_step="all", steps=10).history.train_loss
    monkeypatch.setattr(LocalPool, "size", 3)
    np.testing.assert_array_equal(quick_fit(values, tasks_per_step="all", steps=10).history.train_loss, alone)


def test_no_tensor_is_made_on_the_default_device():
    expected = quick_fit(latents=1, held_out_targets=1, readout="risk_gap", device="cpu")
    with torch.device("meta"):
        found = quick_fit(latents=1, held_out_targets=1, readout="risk_gap", device="cpu")
    pd.testing.assert_frame_equal(found.scores(), expected.scores())


@pytest.mark.gpu
def test_cuda_gives_the_scores_of_the_cpu():
    runs = [quick_fit(latents=1, readout="source_isolated", device=device) for device in ("cpu", "cuda")]
    for readout in READOUTS[:2]:
        np.testing.assert_allclose(*(run.scores(readout) for run in runs), atol=1e-3)
    np.testing.assert_allclose(*(runs[0].forecast(chain(), device) for device in ("cpu", "cuda")), atol=1e-4)
