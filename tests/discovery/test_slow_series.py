"""Series that wander, count up or shift, as prices, counters and gauges do."""

import numpy as np
import pytest

import scdm_dist as sd
from tests.data.systems import chain
from tests.discovery.test_fit import CHAIN, described, fit

TIME = np.arange(1000)[:, None]


@pytest.mark.parametrize("system", ["additive", "products"])
def test_cumulated_series_keep_curved_edges_and_their_forecast_gain(system):
    series, truth = sd.simulate(system, variables=30, length=1000, seed=3)
    run = fit(series.cumsum(), steps=0)
    assert sd.evaluate(run, truth).auprc > 0.97
    assert run.gains().gain.min() > -0.02


def test_counters_that_reset_keep_their_edges():
    counters = (chain() + 6).clip(0).cumsum() % np.array([1700, 2100, 1500, 2500, 1900])
    assert described(fit(counters)) == CHAIN


@pytest.mark.parametrize("restart", [0, 1], ids=["missing", "read"])
@pytest.mark.parametrize("at", [5000, 5001])
def test_one_reset_in_a_long_counter_is_seen_at_any_row(at, restart):
    counters = (chain(9000) + 6).clip(0).cumsum()
    counters.iloc[at:, 1] -= counters.iloc[at, 1] - restart
    assert described(fit(counters, steps=0)) == CHAIN


@pytest.mark.parametrize("steps", [1, 20])
def test_counters_that_catch_up_after_gaps_keep_their_edges(steps):
    gaps = np.random.default_rng(0).random((9000 // steps, 5)) < 0.03
    counters = (chain(9000) + 6).clip(0).cumsum().mask(gaps.repeat(steps, 0))
    assert described(fit(counters, steps=0)) == CHAIN


def test_a_level_that_follows_a_random_walk_has_it_as_its_only_cause():
    x = np.random.default_rng(0).normal(size=(1000, 8))
    for t in range(1, 1000):
        x[t] += x[t - 1]
        x[t, 1:4] += 0.1 * (x[t - 1, :3] - x[t - 1, 1:4])
    assert [edge[:2] for edge in described(fit(x))] == [("x0", "x1"), ("x1", "x2"), ("x2", "x3")]


@pytest.mark.parametrize("size", [1, 3, 10])
@pytest.mark.parametrize("raised", [TIME > 600, (TIME > 300) & (TIME < 500)], ids=["for good", "for a while"])
def test_a_shared_shift_of_level_makes_no_edges(raised, size):
    run = fit(chain() + size * raised)
    assert described(run) == CHAIN
    assert "of level" in run.summary


@pytest.mark.parametrize("rate", [0.004, 0.02])
@pytest.mark.parametrize("late", [False, True], ids=["from zero", "recorded late"])
def test_independent_counters_of_rare_events_give_no_edges(rate, late):
    random = np.random.default_rng(1)
    counters = (random.random((1000, 20)) < rate).cumsum(0).astype(float)
    if late:
        counters[random.integers(0, 300, 20) > TIME] = np.nan
    run = fit(counters, steps=0)
    assert run.edges().empty and "outages" not in run.summary


@pytest.mark.parametrize("noise", [1, 0.01])
@pytest.mark.parametrize("switches", [9, 16])
def test_a_setting_that_is_seldom_switched_is_found_as_a_cause(switches, noise):
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 4))
    x[:, 0] = np.isin(TIME[:, 0], random.choice(1000, switches, replace=False)).cumsum() % 2
    x[2:, 1] = 2 * x[:-2, 0] + noise * x[2:, 1]
    assert [edge[:2] for edge in described(fit(x))] == [("x0", "x1")]
