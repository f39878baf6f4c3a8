"""Probabilities, the verdict, and ordinary inputs that invite false edges or hide true ones."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import scdm_dist as sd
from scdm_dist.discovery import rows
from tests.data.systems import chain
from tests.discovery.test_fit import CHAIN, described, fit, pairs


def test_edges_are_true_about_as_often_as_their_probability_says():
    tables = []
    for seed in range(4):
        series, truth = sd.simulate("var", variables=100, length=120, seed=seed)
        table = fit(series).ranked()
        tables.append(
            table.assign(true=truth.stack().loc[list(zip(table.source, table.target, strict=True))].values)
        )
    table = pd.concat(tables)
    bins = table.groupby(pd.cut(table.probability, [0.05, 0.3, 0.7, 0.95, 1]), observed=True)
    assert bins.size().min() > 50
    np.testing.assert_allclose(bins.true.mean(), bins.probability.mean(), atol=0.12)


def test_the_order_of_sequences_changes_nothing():
    series, _ = sd.simulate("sensors", variables=10, length=200, sequences=6)
    pd.testing.assert_frame_equal(fit(series).edges(), fit(series[::-1]).edges(), atol=1e-3)


def test_targets_give_the_whole_fits_edges_into_them():
    series, _ = sd.simulate("driven", length=1000)
    chosen = list(series.columns[::5])
    assert pairs(fit(series, targets=chosen)) == {pair for pair in pairs(fit(series)) if pair[1] in chosen}


def test_memory_does_not_change_the_answer_and_chunks_do_not_change_the_graph(monkeypatch):
    series = sd.simulate("sensors", variables=10, length=2000)[0]
    series.iloc[1000:1030, 3] = np.nan
    lagged = sd.simulate("var", variables=10, length=2000)[0].mask(series.isna())
    whole = described(fit(lagged, fdr=0.001))
    monkeypatch.setattr(rows, "FEWEST_ROWS", 1000)
    monkeypatch.setattr(rows, "CHUNK_VALUES", 1)
    ample, tight = (fit(series, memory=memory) for memory in ("1GiB", "2MiB"))
    pd.testing.assert_frame_equal(ample.edges(), tight.edges(), atol=1e-3)
    assert described(fit(lagged, fdr=0.001)) == whole
    with pytest.raises(sd.InputError, match="2GiB"):
        fit(series, memory="a lot")


def test_weak_edges_beside_strong_ones_stay_in_a_clean_system():
    random, x = np.random.default_rng(0), np.random.default_rng(1).normal(size=(40000, 40))
    sources = (np.arange(40)[:, None] + [random.permutation(39)[:3] + 1 for _ in range(40)]) % 40
    weights = [0.3, 0.1, 0.05] * random.choice([-1, 1], (40, 3))
    for t in range(1, len(x)):
        x[t] += 0.4 * x[t - 1] + (weights * x[t - 1, sources]).sum(1)
    run, true = fit(x), {(f"x{source}", f"x{target}") for target in range(40) for source in sources[target]}
    assert len(pairs(run) & true) >= 0.95 * len(true) and len(pairs(run) - true) <= 0.05 * len(true)
    assert run.verdict.startswith("Strong") and run.summary.startswith(run.verdict)


@pytest.mark.parametrize("seed", range(2))
def test_independent_filtered_or_oscillating_series_give_almost_no_edges(seed):
    noise = np.random.default_rng(seed).normal(size=(1200, 10))
    filtered = signal.filtfilt(*signal.butter(2, [0.02, 0.2], "bandpass"), noise, axis=0)
    drifting = np.sin(0.5 * np.arange(1200)[:, None] + 0.1 * noise.cumsum(0)) + 0.2 * noise[::-1]
    assert len(fit(filtered, None).edges()) <= 1 and len(fit(drifting, None).edges()) <= 1


def test_a_delay_of_thirty_steps_is_found():
    x = np.random.default_rng(0).normal(size=(2000, 6))
    x[30:, 1] += 0.4 * x[:-30, 0]
    assert described(fit(x, None)) == [("x0", "x1", 30, 1)]


def test_a_few_alarms_and_a_few_years_are_enough_for_a_clear_edge():
    random = np.random.default_rng(0)
    alarms, years = random.normal(size=(300, 4)), random.normal(size=(21, 3))
    alarms[:, 0] = np.isin(np.arange(300), random.choice(290, 8, replace=False))
    alarms[:, 1] = np.roll(alarms[:, 0], 1)
    years[1:, 1] = 0.9 * years[:-1, 0] + 0.3 * years[1:, 1]
    assert pairs(fit(alarms, None)) == pairs(fit(years, None)) == {("x0", "x1")}


def test_the_sign_is_that_of_the_summed_effect_at_any_lag():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    x[3:, 1] += 0.5 * x[2:-1, 0] - 0.4 * x[1:-2, 0] - 0.4 * x[:-3, 0]
    assert fit(x, 4).edges().sign.tolist() == fit(x, 8).edges().sign.tolist() == [-1]


def test_an_empty_graph_says_what_it_could_miss_and_its_forecasts_ignore_other_series():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4))).add_prefix("x")
    run = fit(x)
    assert run.edges().empty and "could miss" in run.verdict
    np.testing.assert_allclose(run.forecast(x.assign(x3=x.x3 + 50)).x0, run.forecast(x).x0, atol=1e-6)


def test_a_graph_whose_parents_fail_on_held_out_rows_is_weak():
    x = np.random.default_rng(0).normal(size=(3000, 16))
    x[1:, 8:] += np.repeat([1.0, -0.5, 0.2], 1000)[1:, None] * x[:-1, :8]
    assert fit(x).verdict.startswith("Weak")


def test_treatments_name_what_the_fit_did():
    run = fit(chain().assign(x4=lambda table: table.x4.cumsum()))
    assert described(run) == CHAIN
    assert run.treatments()["unit root"].tolist() == [False] * 4 + [True]


DEGENERATE = {
    "ties": lambda x, _: x.round(),
    "step": lambda x, _: np.arange(len(x)) > len(x) / 2,
    "collinear": lambda x, other: other + 1e-6 * x,
    "delayed": lambda _, other: np.roll(other, 1),
    "nearly constant": lambda x, _: np.arange(len(x)) == x.argmax(),
    "smooth": lambda x, _: x.cumsum().cumsum(),
    "gaps": lambda x, other: np.where(other > 0.5, np.nan, x),
}


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    st.lists(st.sampled_from(sorted(DEGENERATE)), min_size=1, max_size=6),
    st.sampled_from([60, 300]),
    st.sampled_from([None, 1, 2, 9]),
)
def test_degenerate_tables_fit_with_finite_scores(kinds, length, lag):
    noise = np.random.default_rng(len(kinds)).normal(size=(len(kinds) + 2, length))
    columns = [*noise[:2], *(DEGENERATE[kind](x, noise[0]) for kind, x in zip(kinds, noise[2:], strict=True))]
    run = fit(np.stack(columns, 1).astype(float), lag)
    assert np.isfinite(run.scores().values).all() and run.ranked().probability.between(0, 1).all()


def test_short_sequences_at_their_own_levels_give_no_reversed_edges():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 27, 6))
    for t in range(1, 27):
        x[:, t] += 0.5 * x[:, t - 1]
        x[:, t, 3:] += 0.4 * x[:, t - 1, :3]
    assert pairs(fit(x[:, 20:] + 3 * random.normal(size=(200, 1, 6)), None)) == {
        (f"x{i}", f"x{i + 3}") for i in range(3)
    }


def test_only_a_curved_reading_is_read_as_normal_scores():
    random = np.random.default_rng(0)
    noise = np.hstack((random.standard_t(3, (3000, 10)), random.normal(size=(3000, 2))))
    x = signal.lfilter([1], [1, -0.5], noise, axis=0)
    x[:, 10:] = np.exp(x[:, 10:])
    assert fit(x).treatments()["normal scores"].tolist() == [False] * 10 + [True] * 2


def test_the_children_of_a_column_that_is_seldom_read_are_not_its_parents():
    x = np.random.default_rng(0).normal(size=(6000, 4))
    for t in range(1, len(x)):
        x[t] += 0.6 * x[t - 1] + 0.5 * np.r_[0, x[t - 1, :2], 0]
    x[np.arange(len(x)) % 5 > 0, 1] = np.nan
    assert ("x2", "x1") not in pairs(run := fit(x)) and {("x0", "x1"), ("x1", "x2")} <= pairs(run)


def test_a_sum_of_columns_makes_no_edges_and_is_still_forecast():
    table = chain().assign(total=lambda x: x.x0 + x.x1 + x.x3)
    run = fit(table)
    assert described(run) == CHAIN
    assert (run.forecast(table) - table).total.std() < 0.8 * table.total.std()


def test_series_whose_steps_grow_with_their_level_are_read_as_logarithms():
    x = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).standard_t(4, (3000, 4)), axis=0)
    x[1:, 1] += 0.5 * x[:-1, 0]
    x[:, :2], x[:, 2] = np.exp(0.15 * x[:, :2]), 70 - np.exp(0.15 * x[:, 2])
    run = fit(x)
    assert run.treatments()["logarithm"].tolist() == [True, True, True, False]
    assert "logarithm of 3 series" in run.summary and pairs(run) == {("x0", "x1")}


def test_storms_over_many_tributaries_do_not_link_them_all():
    random, rain = np.random.default_rng(0), np.zeros((3000, 12))
    for stormy in np.flatnonzero(random.random(len(rain)) < 0.1):
        rain[stormy] = random.exponential() * random.exponential(size=12) ** 0.3
    flow = signal.lfilter([1], [1, -0.7], rain + 0.02 * random.normal(size=rain.shape), axis=0)
    flow[:, 6:] = 0.2 * flow[:, 6:] + flow[:, :6]
    run = fit(flow, hidden_drivers=False, instruments=False)
    links = {frozenset(pair) for pair in pairs(run)}
    assert links >= {frozenset((f"x{i}", f"x{i + 6}")) for i in range(6)} and len(links) <= 12
    assert not run.verdict.startswith("Strong")
