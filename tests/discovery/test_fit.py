import numpy as np
import pandas as pd
import pytest
import torch

import scdm_dist as sd
from scdm_dist.execution.pool import LocalPool
from tests.data.systems import CHAIN_EDGES, autoregressions, chain


def fit(data, lag=3, **settings):
    return sd.fit(data, lag, progress=False, **settings)


def pairs(run):
    return set(zip(run.edges().source, run.edges().target, strict=True))


def described(run):
    return sorted(run.edges()[["source", "target", "lag", "sign"]].itertuples(index=False, name=None))


CHAIN = [("x0", "x1", 1, 1), ("x1", "x2", 2, -1)]


@pytest.mark.parametrize("lag", [None, 2, 3, 12])
@pytest.mark.parametrize("seed", range(3))
def test_a_chain_gives_exactly_its_edges_with_lags_and_signs(seed, lag):
    assert described(fit(chain(seed=seed), lag)) == CHAIN


def test_every_readout_and_fact_points_the_same_way():
    run = fit(chain())
    for readout in ("structural", "source_isolated", "risk_gap"):
        assert set(run.scores(readout).stack().nlargest(2).index) == CHAIN_EDGES
    edges = run.edges().set_index("target")
    assert (edges.probability > 0.99).all() and (edges.stability == 1).all()
    assert edges.effect["x1"] == pytest.approx(0.6 * chain().x0.std() / chain().x1.std(), rel=0.15)
    gain = run.gains().gain
    assert gain[["x1", "x2"]].min() > 0.2 and gain[["x0", "x3", "x4"]].abs().max() < 0.02


def test_repeats_and_column_order_change_nothing():
    first = fit(chain())
    assert first.scores().equals(fit(chain()).scores())
    assert described(fit(chain()[["x3", "x2", "x0", "x4", "x1"]])) == described(first)


def independent(kind, seed):
    random = np.random.default_rng(seed)
    noise = random.standard_t(2.5, (1000, 30)) if "heavy" in kind else random.normal(size=(1000, 30))
    if kind == "volatile":
        noise *= np.exp(1.2 * np.sin(np.arange(1000) / 40))[:, None]
    if kind == "rare counts":
        return random.poisson(0.03, (1000, 30))
    for t in range(1, 1000):
        noise[t] += (1 if "walks" in kind else 0.5) * noise[t - 1]
    return noise


@pytest.mark.parametrize("kind", ["gaussian", "heavy", "volatile", "walks", "heavy walks", "rare counts"])
@pytest.mark.parametrize("seed", range(2))
def test_independent_series_give_almost_no_edges(kind, seed):
    assert len(fit(independent(kind, seed)).edges()) <= 2


def test_memory_longer_than_the_lag_makes_no_edges():
    assert len(fit(autoregressions(1.5, -0.8), lag=1).edges()) <= 2


def test_cumulated_series_keep_their_edges():
    run = fit(chain().cumsum(), lag=2)
    assert described(run) == CHAIN
    assert "unit root" in run.summary


@pytest.mark.parametrize(
    ("system", "options", "least_auprc"),
    [
        ("var", {"variables": 40}, 0.99),
        ("additive", {"variables": 40}, 0.96),
        ("products", {"variables": 40}, 0.95),
        ("lorenz96", {"variables": 40, "forcing": 40, "length": 500}, 0.92),
        ("var", {"variables": 30, "hidden": 3}, 0.95),
    ],
)
def test_simulated_graphs_are_recovered(system, options, least_auprc):
    series, truth = sd.simulate(system, seed=1, **{"length": 1000} | options)
    result = sd.evaluate(fit(series), truth)
    assert result.auprc >= least_auprc and result.precision >= 0.9 and result.recall >= 0.85


def test_an_even_link_and_a_product_have_no_sign():
    x = np.random.default_rng(0).normal(size=(1500, 6))
    x[2:, 1] += np.abs(x[:-2, 0])
    x[3:, 4] += x[2:-1, 2] * x[:-3, 3]
    assert described(fit(x)) == [("x0", "x1", 2, 0), ("x2", "x4", 1, 0), ("x3", "x4", 3, 0)]
    assert pairs(fit(x, interactions=False)) == {("x0", "x1")}


def test_a_long_delay_sets_the_lag():
    x = np.random.default_rng(0).normal(size=(1000, 6))
    x[9:, 1] += 0.5 * x[:-9, 0]
    run = fit(x, None)
    assert run.lag == 9 and described(run) == [("x0", "x1", 9, 1)]


def test_an_observed_hub_is_not_taken_for_a_hidden_driver():
    x = autoregressions(0.8, variables=20)
    x[1:, 1:] += 0.6 * x[:-1, :1]
    found = pairs(fit(x))
    children = {("x0", f"x{child}") for child in range(1, 20)}
    assert children <= found and len(found - children) <= 2


def test_latents_name_what_the_hidden_drivers_move():
    series, truth = sd.simulate("var", variables=30, length=1000, hidden=3, seed=1)
    run = fit(series, latents=3)
    assert sd.evaluate(run, truth).latent_auroc >= 0.9
    assert run.latent_states().shape == (1000, 3)


def test_asking_for_latents_where_there_are_none_keeps_the_graph():
    assert described(fit(chain(), latents=2)) == CHAIN


@pytest.mark.parametrize("change", [lambda x: x, lambda x: x.cumsum(), lambda x: np.exp(x)])
def test_the_forecaster_is_as_good_as_the_readout_says(change):
    series = change(chain(2000))
    run = fit(series)
    errors = (run.forecast(series) - series) / run.preparation.scale
    np.testing.assert_allclose(np.sqrt((errors**2).mean()), run.gains().noise, rtol=0.1)


def test_the_forecaster_has_finite_gradients_with_missing_values():
    forecaster = fit(np.exp(chain())).forecaster()
    window = torch.zeros(2, forecaster.window, 5)
    window[0, -1, 0] = torch.nan
    (gradient,) = torch.autograd.grad(forecaster(window.requires_grad_())[:, 1].sum(), window)
    assert gradient.isfinite().all() and gradient[1, -1, 0] > 0


def test_a_lag_past_the_limit_is_refused():
    with pytest.raises(sd.InputError, match="at most 200"):
        fit(chain(), lag=201)


def test_correlated_noise_does_not_outrank_edges():
    series, truth = sd.simulate("var", variables=20, length=1000, seed=0)
    series += 0.5 * np.random.default_rng(0).normal(size=(1000, 10)).repeat(2, axis=1)
    assert sd.evaluate(fit(series), truth).auprc > 0.9


def test_allowing_only_a_false_pair_gives_no_edge():
    assert fit(chain(), allowed=pd.DataFrame({"source": ["x3"], "target": ["x4"]})).edges().empty


def test_workers_make_every_tensor_on_their_own_device(monkeypatch):
    def map_under_another_default(self, work, blocks):
        for block in blocks:
            with torch.device("meta"):
                result = work(self._worker, block)
            yield result

    series = sd.simulate("var", variables=30, length=1000, hidden=3, seed=1)[0]
    series["x0"] = np.exp(series["x0"] / 2)
    series.iloc[50:60, 2] = np.nan
    series["x3"] = series["x3"].cumsum()
    series.iloc[700:, 4:12] += 12
    expected = fit(series)
    monkeypatch.setattr(LocalPool, "map", map_under_another_default)
    assert fit(series).scores().equals(expected.scores())
    assert all(words in expected.summary for words in ("hidden common driver", "unit root", "of level"))


@pytest.mark.gpu
def test_cuda_finds_the_graph_that_the_cpu_does():
    series, _ = sd.simulate("additive", variables=300, length=1000, seed=0)
    on_cpu, on_cuda = (pairs(fit(series, device=device)) for device in ("cpu", "cuda"))
    assert len(on_cpu ^ on_cuda) <= 0.02 * len(on_cpu)
