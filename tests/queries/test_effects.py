"""Coefficients, responses and interventions, against statsmodels and against real interventions."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.tsa.vector_ar.var_model import ma_rep

import scdm_dist as sd
from benchmarks.query_cases import Network, coverage
from scdm_dist.model import terms as codes
from scdm_dist.queries.interventions.ensemble import Ensemble, Equations
from scdm_dist.queries.interventions.uncertainty import BIAS_LEFT

RELEASED = Path(__file__).parents[1] / "released" / "format_2"


def fit(data, lag=3, **options):
    return sd.fit(data, lag=lag, progress=False, workers=0, **options)


def wide(table, column="effect"):
    return table.pivot(index="step", columns="target", values=column)


@cache
def linear():
    """In units that differ by orders of magnitude."""
    random = np.random.default_rng(0)
    network = Network.random(random, 5)
    data = network.table(network.record(random, 1500)) * [1, 1e3, 1e-3, 20, 5e6] + [0, 5e4, 1, -70, 1e9]
    return data, fit(data)


@cache
def mixed():
    """a -> b within the step, a curve, a product, a random walk and a heavy-tailed reading."""
    a, b, c, d, e, f = x = np.random.default_rng(1).standard_normal((6, 2000))
    for t in range(2, x.shape[1]):
        a[t] += 0.6 * a[t - 1]
        b[t] += 0.8 * a[t]
        c[t] += 2 * np.tanh(b[t - 2])
        d[t] += 0.6 * a[t - 1] * c[t - 1]
        e[t] += e[t - 1] + 0.5 * c[t - 1] + 0.1
        f[t] = 0.4 * f[t] + 0.7 * f[t - 1] + 0.3 * a[t - 1]
    data = pd.DataFrame({"a": a, "b": b, "c": c, "d": d, "e": e, "f": np.exp(f)})
    return data, fit(data, 2, required=[("a", "b")], trends=False)


def test_coefficients_and_responses_agree_with_statsmodels_given_the_graph():
    data, run = linear()
    table = run.coefficients(own=True)
    order = table.lag.max()
    matrices = np.zeros((order, 5, 5))
    assert set(table["shape"]) == {"straight"}
    scaled, spread = (data - data.mean()) / data.std(), data.std()
    for target, rows in table.groupby("target"):
        columns = np.column_stack([scaled[row.source].shift(row.lag) for row in rows.itertuples()])
        ols = sm.OLS(scaled[target][order:].to_numpy(), sm.add_constant(columns[order:])).fit()
        units = spread[target] / spread[rows.source].to_numpy()
        np.testing.assert_allclose(rows.coefficient / units, ols.params[1:], atol=1e-4)
        np.testing.assert_allclose(rows[["low", "high"]] / units[:, None], ols.conf_int(0.1)[1:], atol=2e-4)
        matrices[rows.lag - 1, data.columns.get_loc(target), data.columns.get_indexer(rows.source)] = (
            ols.params[1:]
        )
    for position, source in enumerate(data):
        ours = wide(run.effects(source, horizon=8))[data.columns] / spread * spread[source]
        np.testing.assert_allclose(ours, ma_rep(matrices, 8)[..., position], atol=2e-4)


def test_a_full_graph_gives_the_responses_and_errors_of_statsmodels_var():
    noise = np.random.default_rng(0).standard_normal((1000, 2))
    for t in range(1, len(noise)):
        noise[t] += np.array([[0.5, 0.3], [-0.4, 0.4]]) @ noise[t - 1]
    table = fit(noise, 1).effects("x0", horizon=1)
    theirs = sm.tsa.VAR(noise).fit(3).irf(1)  # every series keeps three lags of its own past
    np.testing.assert_allclose(wide(table), theirs.irfs[..., 0], atol=0.03)
    widths = (wide(table, "high") - wide(table, "low")).to_numpy() / (2 * 1.645)
    np.testing.assert_allclose(widths, theirs.stderr()[..., 0], rtol=0.3)


@pytest.mark.parametrize("curved", [False, True], ids=["linear", "curved"])
def test_intervals_cover_what_real_interventions_do(curved):
    systems = [
        coverage(np.random.default_rng(seed), fit, curved=curved, variables=8, rows=1500)
        for seed in range(10)
    ]
    for question in systems[0]:
        assert 0.85 <= np.concatenate([system[question] for system in systems]).mean() <= 0.95, question


@settings(max_examples=8)
@given(seed=st.integers(0, 99), held=st.integers(0, 5))
def test_an_ensemble_gives_the_rollout_of_the_model(seed, held):
    data, run = mixed()
    model, generator = run.model(), torch.Generator().manual_seed(seed)
    assert codes.is_same_step(model.terms).any() and codes.second(model.terms).any()
    assert model.ranked.any() and model.unit_root.any()
    history = torch.tensor(run.preparation.apply(data).values[None, seed : seed + model.window])
    noise = torch.randn(3, 4, 6, generator=generator) * model.noise
    do = torch.full_like(noise, torch.nan)
    do[:, 1:3, held] = 0.5
    equations = Equations(model, torch.ones_like(model.terms, dtype=torch.bool), model.coefficients[:, None])
    known = model.basis.transform(history[0].T)
    paths = Ensemble(model, known[:, :1].expand(-1, 3))
    for row in known.T[1:]:
        paths.advance().solve(equations, hold=row[:, None])
    expected = model.rollout(history.expand(3, -1, -1), 4, noise, do)
    for step in range(4):
        row = paths.advance().solve(equations, noise[:, step].T, model.basis.transform(do[:, step].T))
        torch.testing.assert_close(model.basis.restore(row).T, expected[:, step], atol=1e-3, rtol=1e-3)


def test_a_curve_follows_the_true_one_and_a_product_has_none():
    _, run = mixed()
    shapes = run.coefficients().groupby(["source", "target"])["shape"].agg(set)
    assert (shapes["a", "b"], shapes["b", "c"], shapes["a", "d"]) == ({"straight"}, {"curved"}, {"product"})
    curve = run.curve("b", "c").query("lag == 2")
    truth = 2 * np.tanh(curve.value) - 2 * np.tanh(curve.value.median())
    assert np.abs(curve.effect - truth).max() < 0.35
    assert ((curve.low <= truth + 1e-6) & (truth <= curve.high + 1e-6)).mean() > 0.8
    with pytest.raises(sd.InputError, match="only in a product"):
        run.curve("a", "d")
    with pytest.raises(sd.InputError, match="no edge f -> a"):
        run.curve("f", "a")


def test_effects_last_in_a_random_walk_and_are_in_the_units_of_a_heavy_tailed_reading():
    data, run = mixed()
    lasting = wide(run.effects("c", horizon=10)).e
    assert lasting[1] == pytest.approx(0.5, abs=0.05) and lasting[10] == pytest.approx(0.5, abs=0.1)
    assert wide(run.effects("a", horizon=1, size=0.5)).f[1] == pytest.approx(
        data.f.mean() * np.expm1(0.15), rel=0.15
    )


def test_paths_split_the_response_and_name_its_way():
    a, b, c = x = np.random.default_rng(0).standard_normal((3, 3000))
    for t in range(3, x.shape[1]):
        b[t] += 0.8 * a[t - 1]
        c[t] += 0.5 * b[t - 2] - 0.25 * a[t - 1]
    run = fit(pd.DataFrame({"a": a, "b": b, "c": 10 * c}))
    effects, paths = run.effects("a", horizon=5).query("target == 'c'"), run.paths("a", "c", horizon=5)
    assert effects.path.iloc[[0, 1, 3]].tolist() == ["", "a -> c", "a -> b -> c"]
    assert paths[["path", "delay"]].to_numpy().tolist() == [["a -> b -> c", 3], ["a -> c", 1]]
    assert (paths.low < [4, -2.5]).all() and (paths.high > [4, -2.5]).all()
    assert paths.effect.sum() == pytest.approx(effects.effect.sum(), rel=1e-4)
    assert run.paths("a", "c", horizon=2).path.tolist() == ["a -> c"] and run.paths("c", "a").empty


def test_a_link_of_unknown_direction_spans_both_ways():
    first, second = np.random.default_rng(0).standard_normal((2, 2000))
    data = pd.DataFrame({"a": first, "b": 0.75 * first + second})
    run = fit(data, 1)
    assert run.edges().directed.tolist() == [False] and run.coefficients().directed.tolist() == [False]
    for source, target in ("ab", "ba"):
        slope = np.polyfit(data[source], data[target], 1)[0]
        counterfactual = run.what_if(data, add={source: 1}, horizon=1, at=100)
        for table in (run.effects(source, horizon=0), counterfactual):
            row = table.set_index("target").loc[target]
            assert row.low == pytest.approx(0, abs=1e-6) and slope + 0.01 < row.high < slope + 0.05
            assert "unknown" in table.attrs["notes"][0]


def test_a_hidden_driver_does_not_enter_an_effect():
    data, _ = sd.simulate("var", variables=16, length=1500, seed=0, hidden=1, lag=1)
    run = fit(data, 1)
    model = run.result.model
    assert (
        "hidden drivers" in run.treatments() and np.abs(model["adjusted"] - model["coefficients"]).max() > 0.2
    )
    own = [wide(run.effects(name, horizon=1))[name][1] for name in data]
    assert min(own) > 0.1 and max(own) < 0.6  # simulated from 0.2 to 0.5, where the driver's memory is 0.9


@settings(max_examples=6)
@given(source=st.sampled_from(["x0", "x1", "x2", "x4"]), size=st.floats(0.5, 3), at=st.integers(5, 1499))
def test_in_a_linear_system_a_counterfactual_is_the_record_plus_the_response(source, size, at):
    data, run = linear()
    size *= data[source].std()
    table, spread = run.what_if(data, add={source: [size]}, horizon=4, at=at), data.std()
    response = wide(run.effects(source, horizon=3, size=size))
    np.testing.assert_allclose(wide(table) / spread, response / spread, atol=0.01)
    recorded = data.iloc[at : at + 4].reset_index(drop=True)
    assert ((wide(table, "without") - recorded) / spread).abs().max().max() < 1e-5
    np.testing.assert_allclose(table["with"] - table.without, table.effect, atol=1e-4 * spread.max())


def test_the_future_keeps_its_dates_and_cycles_and_copies_follow():
    hours = pd.date_range("2024-03-01", periods=24 * 30, freq="h", tz="Europe/Berlin")
    pump, level = x = np.random.default_rng(0).standard_normal((2, len(hours)))
    for t in range(1, x.shape[1]):
        level[t] += 0.5 * level[t - 1] - 0.7 * pump[t - 1]
    daily = 10 * np.sin(2 * np.pi * hours.hour.to_numpy() / 24)
    data = pd.DataFrame({"pump": 3 + pump, "level": 50 + daily + level, "still": 1.0}, hours)
    data["gap to rim"] = 100 - 2 * data.level
    data.iloc[-1, 0] = np.nan
    run = fit(data[:-24], 2)
    table = run.what_if(data[:-24], do={"pump": 0}, horizon=24)
    rows = table.query("target == 'level'")
    assert rows.time.tolist() == hours[-24:].tolist() and set(table.target) == {"pump", "level", "gap to rim"}
    assert np.abs(rows.without.to_numpy() - 50 - daily[-24:])[4:].max() < 1
    assert rows.effect.iloc[-1] == pytest.approx(3 * 0.7 / 0.5, rel=0.2)
    assert (table.query("target == 'pump'")["with"] == 0).all() and (table.low <= table.high).all()
    np.testing.assert_allclose(wide(table)["gap to rim"], -2 * wide(table).level, atol=1e-3)
    past = run.what_if(data, do={"pump": [0, np.nan, 0]}, horizon=5, at="2024-03-30 20:00")
    assert past.time.min() == hours[-4] and past[["with", "low"]].notna().all().all()
    for name, message in (("still", "no movement"), ("gap to rim", "copy of level")):
        with pytest.raises(sd.InputError, match=message):
            run.effects(name)


def test_averaged_rows_have_a_future_and_a_total_is_no_source():
    data = linear()[0][["x0", "x3"]].eval("total = x0 + x3 / 20")
    run = fit(data, 1, resample=2)
    assert run.what_if(data, add={"x0": 1}, horizon=2).time.unique().tolist() == [1500, 1502]
    with pytest.raises(sd.InputError, match="computed from x0, x3"):
        run.effects("total")


def test_a_counterfactual_picks_its_sequence():
    data, run = linear()
    parts = [data[:100].assign(time=range(100)), data[100:200].assign(time=range(100))]
    table = run.what_if(parts, add={"x0": 1}, horizon=2, at=(1, 50))
    assert wide(table, "without").x3[0] == pytest.approx(data.x3[150], rel=1e-5)
    for at, message in (
        (50, "Several sequences"),
        ((0, 99), "ends 1 steps"),
        ((1, 0), "no rows just before"),
    ):
        with pytest.raises(sd.InputError, match=message):
            run.what_if(parts, add={"x0": 1}, horizon=2, at=at)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda run, data: run.effects("rain"), "no source 'rain'"),
        (lambda run, data: run.effects("x0", level=90), "between 0 and 1"),
        (lambda run, data: run.effects("x0", horizon=-1), "horizon"),
        (lambda run, data: run.effects("x0", size=0), "size"),
        (lambda run, data: run.paths("x0", "x0"), "other than its source"),
        (lambda run, data: run.what_if(data), "Say what to hold"),
        (lambda run, data: run.what_if(data, "x0"), "variables and numbers"),
        (lambda run, data: run.what_if(data, {"x0": "off"}), "needs a number"),
        (lambda run, data: run.what_if(data, {"x0": [1, 2, 3]}, 2), "horizon is 2"),
        (lambda run, data: run.what_if(data, {"x0": 1}, add={"x0": 1}), "Both do and add"),
        (lambda run, data: run.what_if(data, {"x0": 1}, at="noon"), "no row at noon"),
    ],
)
def test_a_bad_question_is_refused(ask, message):
    data, run = linear()
    with pytest.raises(sd.InputError, match=message):
        ask(run, data)


def test_answers_repeat_and_survive_saving(tmp_path):
    _, run = mixed()
    again = sd.load(replace(run).save(tmp_path / "run"))
    pd.testing.assert_frame_equal(run.effects("a", 3), again.effects("a", 3))


def test_earlier_runs_answer_without_intervals_and_preset_paper_is_refused():
    run = sd.load(RELEASED / "messy")
    source = run.edges().source[0]
    future = run.what_if(RELEASED / "messy.csv.gz", add={source: 1}, horizon=run.lag + 1)
    for table in (run.effects(source), future, run.coefficients().rename(columns={"coefficient": "effect"})):
        assert (
            table.effect.abs().max() > 0 and table.low.isna().all() and "Fit again" in table.attrs["notes"][0]
        )
    with pytest.raises(sd.InputError, match="default preset"):
        sd.load(RELEASED / "paper").effects(0)


def test_intervals_widen_for_a_doubtful_edge_and_for_what_estimated_drivers_leave():
    network = Network.random(random := np.random.default_rng(0), 4)
    run = fit(network.table(network.record(random, 1000)))
    sure, result = run.coefficients(), run.result
    result.posterior.facts["linked"][:] = 0.6
    doubtful = replace(run, result=result).coefficients()
    assert (sure.low * sure.high > 0).all() and (doubtful.low * doubtful.high < 0).all()

    result.posterior.facts["linked"][:] = 1
    result.treatments["hidden drivers"] = np.ones(4)
    result.model["coefficients"] = 11 * result.model["adjusted"]
    driven = replace(run, result=result).coefficients()
    left = 1.645 * BIAS_LEFT * 10 * sure.coefficient
    np.testing.assert_allclose(
        driven.high - driven.coefficient, np.hypot(sure.high - sure.coefficient, left), rtol=0.01
    )


def test_intervals_widen_as_white_s_do_where_the_noise_grows_with_the_cause():
    random = np.random.default_rng(0)
    cause, noise = random.normal(size=(2, 4000))
    before = np.roll(cause, 1)
    effect = 0.5 * before + before * noise
    (row,) = fit(pd.DataFrame({"cause": cause, "effect": effect}), lag=1).coefficients().itertuples()
    white = sm.OLS(effect, sm.add_constant(before)).fit(cov_type="HC3").conf_int(0.1)[1]
    assert row.high - row.low == pytest.approx(white[1] - white[0], rel=0.15)
