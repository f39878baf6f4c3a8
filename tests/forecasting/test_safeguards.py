"""Forecasts of series that the fitted equations suit badly, and of data that the fit cannot place."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import scdm_dist as sd
from scdm_dist.data.disk import lazy


def noise(rows, variables, seed=0):
    values = lfilter([1], [1, -0.6], np.random.default_rng(seed).standard_normal((rows, variables)), axis=0)
    return pd.DataFrame(values).add_prefix("x")


def relative_error(run, data, horizon):
    return (run.forecast(data, horizon=horizon) - data).abs().mean() / data.diff(horizon).abs().mean()


def test_a_series_with_few_readings_gets_no_explosive_equation():
    data, random = noise(400, 16), np.random.default_rng(1)
    sparse = data.copy()
    for column in range(4, 16):
        kept = random.choice(400, 20) if column % 2 else 20 * column + np.arange(5)
        sparse.iloc[np.setdiff1d(np.arange(400), kept), column] = np.nan
    run = sd.fit(sparse, lag=3, progress=False)
    assert run.forecast(data, horizon=6).abs().max().max() < 2 * data.abs().max().max()


def test_a_series_that_mostly_stands_still_is_forecast_by_its_last_value():
    data, random = noise(1200, 3), np.random.default_rng(1)
    data["state"] = np.cumsum(random.random(1200) < 0.05) % 3
    run = sd.fit(data[:900], lag=2, progress=False)
    for horizon in (1, 4):
        errors = relative_error(run, data[900:], horizon)
        assert errors["state"] < 1.02 and errors["x0"] < 0.95
    np.testing.assert_allclose(run.forecast(data[900:905], future=3)["state"], data["state"][904], atol=1e-5)


def test_a_cycle_that_has_stopped_is_given_up_in_backtests_and_in_the_future():
    wave = np.sin(np.arange(1500) * np.pi / 12) * (np.arange(1500) < 700)
    data = (noise(1500, 3) / 20).add(wave, axis=0).set_axis(pd.date_range("2024", periods=1500, freq="h"))
    run = sd.fit(data[:700], lag=2, progress=False)
    errors = (run.forecast(data, horizon=3) - data)[900:].abs().mean()
    assert (errors < 1.02 * data.diff(3)[900:].abs().mean()).all()
    for end in (715, 1400):
        future = run.forecast(data[:end], future=14, quantile=0.9)
        for step in (1, 3, 14):
            backtest = run.forecast(data[: end + step], horizon=step, quantile=0.9)
            np.testing.assert_allclose(future.iloc[step - 1], backtest.iloc[-1], atol=1e-5)


def test_a_series_with_heavy_tails_is_not_forecast_far_beyond_its_record():
    data = noise(600, 3)
    data["x1"] = np.exp(1.5 * data["x0"].shift(1, fill_value=0) + data["x1"] / 4)
    run = sd.fit(data, lag=1, progress=False)
    assert run.treatments()["normal scores"]["x1"]
    assert run.forecast(data.assign(x0=4 * data["x0"]))["x1"].max() < 1.01 * data["x1"].max()


@pytest.mark.parametrize("kind", ["trend", "subject"])
def test_later_rows_never_change_an_earlier_forecast(kind, monkeypatch):
    new = noise(200, 4, seed=9) * 2 + 30
    if kind == "trend":
        fitted = noise(500, 4) + np.outer(np.arange(500) / 20, [0, 0, 1, 1])
    else:
        fitted = [noise(150, 4, seed) * (1 + seed) + 10 * seed for seed in range(4)]
    run = sd.fit(fitted, lag=2, progress=False)
    assert run.treatments()[["trend"] if kind == "trend" else ["offset", "scale"]].any().all()
    changed = new.add(50 * (new.index >= 100), axis=0)
    for options in ({"horizon": 1}, {"horizon": 5}, {"horizon": 5, "quantile": 0.9}):
        before, after = (run.forecast(each, **options) for each in (new, changed))
        assert ((after - before).abs().max(axis=1) > 1e-9).idxmax() == 100 + options["horizon"]
    monkeypatch.setattr(lazy, "PIECE_VALUES", 200)  # columns with and without a trend are then prepared apart
    pd.testing.assert_frame_equal(run.forecast(new, **options, memory="1MiB"), before, atol=1e-4)


def test_intervals_widen_in_a_rougher_period():
    run, rough = sd.fit(noise(500, 3), lag=1, progress=False), 1.5 * noise(400, 3, seed=1)
    width = (run.forecast(rough, quantile=0.95) - run.forecast(rough, quantile=0.05)).mean(axis=1)
    assert 1.15 < width[200:].mean() / width.iloc[0] < 1.5
