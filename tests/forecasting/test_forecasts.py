import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import scdm_dist as sd
from scdm_dist.cli import forecast as forecast_command
from scdm_dist.data.disk import lazy
from scdm_dist.errors import InputError
from scdm_dist.queries import forecast_rows


def coverage(run, data, horizon):
    low, high = (run.forecast(data, horizon=horizon, quantile=level) for level in (0.05, 0.95))
    return ((low <= data.loc[low.index]) & (data.loc[low.index] <= high)).to_numpy().mean()


def error(run, data, horizon):
    return (run.forecast(data, horizon=horizon) - data).abs().mean().mean()


@pytest.mark.parametrize("horizon", [None, 4])
def test_a_linear_system_is_forecast_as_well_as_by_its_true_model(linear, horizon):
    data, matrix, run = linear
    run = sd.fit(data[:2500], lag=1, horizon=horizon, progress=False) if horizon else run
    for step in (1, 4):
        true = data[2500:].shift(step) @ np.linalg.matrix_power(matrix, step) - data[2500:].to_numpy()
        assert error(run, data[2500:], step) < 1.01 * true.abs().mean().mean()


def test_a_fit_without_horizon_trains_nothing_for_a_linear_system_and_still_has_intervals(linear):
    data, _, run = linear
    assert run.history.empty
    for horizon in (1, 5, 16):
        assert 0.87 < coverage(run, data[2500:], horizon) < 0.93


def test_the_shared_predictor_beats_the_structural_model_where_errors_are_skewed(river, trained):
    structural = sd.fit(river[:2000], lag=2, horizon=4, steps=0, progress=False)
    for horizon in (1, 4):
        assert error(trained, river[2000:], horizon) < 0.9 * error(structural, river[2000:], horizon)
        assert 0.86 < coverage(trained, river[2000:], horizon) < 0.94
    assert trained.result.measures["relative_forecast_error/step_4"] < 0.8


@pytest.mark.parametrize("horizon", [1, 3, 6])
def test_a_forecast_reads_only_earlier_rows_of_linked_series(river, trained, horizon):
    data, changed = river[-200:], river[-200:].copy()
    changed.iloc[100:] += 1
    changed["other"] *= 2
    before, after = (trained.forecast(each, horizon=horizon, quantile=0.8) for each in (data, changed))
    moved = (after - before).abs()[["basin", "upper", "lower"]].max(axis=1) > 1e-5
    assert moved.idxmax() == data.index[100 + horizon]
    assert before.index[0] == data.index[1 + horizon]


def test_future_rows_and_empty_rows_are_true_multi_step_forecasts(river, trained):
    data = river[2000:2100]
    future = trained.forecast(data, future=6)
    assert future.index.equals(river.index[2100:2106])
    for step in range(1, 7):
        known = trained.forecast(river[2000:2106], horizon=step)
        np.testing.assert_allclose(future.iloc[step - 1], known.loc[future.index[step - 1]], atol=1e-5)
    np.testing.assert_allclose(
        trained.forecast(data.reindex(river.index[2000:2106])).tail(6), future, atol=1e-5
    )


def test_each_sequence_gets_its_own_future(linear):
    data, matrix, run = linear
    future = run.forecast([data[:30].to_numpy(), data[30:50].to_numpy()], future=2)
    true = [
        data.iloc[row].to_numpy() @ np.linalg.matrix_power(matrix, step)
        for row in (29, 49)
        for step in (1, 2)
    ]
    np.testing.assert_allclose(future, true, atol=0.35)


def test_quantiles_rise_and_only_series_that_were_never_negative_have_a_floor(river, trained, linear):
    levels = [1e-5, 0.05, 0.4, 0.5, 0.9, 0.9999]
    quantiles = np.stack([trained.forecast(river[-100:], horizon=2, quantile=level) for level in levels])
    assert (np.diff(quantiles, axis=0) >= 0).all() and quantiles.min() == 0
    data, _, run = linear
    assert (run.forecast(data[:20].abs() / 10, quantile=0.05) < 0).all().all()


def test_a_falling_copy_takes_the_opposite_quantile(linear):
    data = linear[0][:300].assign(minus=lambda table: -2 * table["a"])
    run = sd.fit(data, lag=1, progress=False)
    low, high = (run.forecast(data, quantile=level) for level in (0.1, 0.9))
    np.testing.assert_allclose(high["minus"], -2 * low["a"], atol=1e-4)


def test_the_module_gives_the_same_forecast_and_attribution_explains_it(river, trained):
    windows = torch.tensor(trained.preparation.apply(river[-48:]).values)[None]
    module = trained.forecaster(horizon=3)
    in_units = module(windows)[0].numpy() * trained.preparation.scale + trained.preparation.center
    np.testing.assert_allclose(in_units.clip(0), trained.forecast(river[-48:], future=3).iloc[-1], atol=1e-4)
    effects = sd.attribute(module, windows, target=2, steps=200)
    change = float((module(windows) - module(0 * windows))[0, 2])
    assert effects.total.sum() == pytest.approx(change, abs=0.02)
    assert not effects.total[..., 3].any() and effects.total[..., 0].any()


@pytest.mark.parametrize("horizon", [1, 3])
def test_attribute_takes_a_run_and_explains_the_forecast_after_the_data(river, trained, horizon):
    forecasts = []
    for end in (2100, 2200):
        effects = sd.attribute(trained, river[:end], target="lower", horizon=horizon, steps=200)
        forecasts.append(
            trained.forecast(river[:end], future=horizon)["lower"].iloc[-1] - effects.total.sum()
        )
        assert effects.summary().loc["other", "total"] == 0 < effects.summary().loc["basin", "total"]
    assert forecasts[0] == pytest.approx(forecasts[1], abs=0.02)  # what is left is the baseline's forecast


@pytest.mark.parametrize("out", ["f.csv", "f.tsv.gz", "f.parquet"])
def test_the_command_writes_in_pieces_what_the_saved_run_forecasts(river, trained, out):
    expected = trained.forecast(river[-1100:], horizon=2, quantile=0.9)
    trained.save("run")
    river[-1100:].to_csv("new.csv")
    arguments = ["run", "new.csv", "--horizon", "2", "--quantile", "0.9", "--out", out, "--memory", "1MiB"]
    CliRunner().invoke(forecast_command.command, arguments, catch_exceptions=False)
    if out == "f.parquet":
        written = pd.read_parquet(out)
    else:
        written = pd.read_csv(out, sep="\t" if "tsv" in out else ",", index_col="time", parse_dates=True)
    assert list(written.index) == list(expected.index)
    np.testing.assert_allclose(written, expected, atol=1e-5)


@pytest.mark.parametrize("options", [{"horizon": 2, "quantile": 0.1}, {"future": 3}])
def test_data_that_is_kept_on_disk_gets_the_same_forecasts(river, monkeypatch, options):
    daily = river[:700].add(np.sin(np.arange(700) * np.pi / 12) + 1, axis=0)
    run = sd.fit(daily[:600], lag=2, horizon=2, steps=1, progress=False)
    daily[600:].to_parquet("new.parquet")
    expected = run.forecast("new.parquet", **options)
    monkeypatch.setattr(forecast_rows, "room_for_data", lambda memory: 0)
    monkeypatch.setattr(lazy, "PIECE_VALUES", 210)
    assert isinstance(forecast_rows.request_for(run.preparation, daily, 2, 1, 0).offset, lazy.LazyArray)
    pd.testing.assert_frame_equal(run.forecast("new.parquet", **options), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon is a number of steps"),
        ({"horizon": 1.5}, "horizon is a number of steps"),
        ({"quantile": 95}, "between 0 and 1"),
        ({"quantile": float("nan")}, "between 0 and 1"),
        ({"future": 3, "horizon": 2}, "Leave out horizon"),
        ({"horizon": 20}, "at least 22 rows"),
    ],
)
def test_bad_requests_are_refused(river, trained, options, message):
    with pytest.raises(InputError, match=message):
        trained.forecast(river[:20], **options)


def test_preset_paper_forecasts_several_steps_but_trains_for_one(linear):
    data = linear[0][:400]
    with pytest.raises(InputError, match="Leave out horizon"):
        sd.fit(data, lag=1, preset="paper", horizon=3, progress=False)
    run = sd.fit(data, lag=1, preset="paper", steps=1, progress=False)
    assert run.forecast(data[:9], horizon=3).notna().to_numpy().sum() == 6 * 6
    with pytest.raises(InputError, match="no quantiles"):
        run.forecast(data, quantile=0.9)
