"""Attribution along a discovered graph, from Python and from the command line."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from numpy.testing import assert_allclose

import scdm_dist as sd
from scdm_dist.api.surrogate import predictor_surrogate
from scdm_dist.attribution.models.exported import load_model
from scdm_dist.cli import scdm
from tests.attribution.systems import B_EDGES, dense_reference, last_x2, mlp, system_b, windows_of


@pytest.mark.parametrize("fitted", [True, False])
def test_credit_goes_back_along_the_discovered_graph(run, history, fitted):
    window = np.tile(history.mean(), (1, 5, 1))
    window[0, 1:, 0] += [10, 5, 2.5, 1.25]  # one shock to x0, and what follows from it
    window[0, 2:, 1] += [6, 6, 4.5]
    window[0, 4, 2] -= 3
    effects = sd.attribute(last_x2, window, sd.fit_surrogate(history, run) if fitted else run, history.mean())
    expected = np.zeros_like(window)
    expected[0, 1, 0] = -3
    assert_allclose(effects.total, expected, atol=0.7)
    assert_allclose(effects.gap, 0, atol=1e-5)
    assert effects.names == tuple(history)


@pytest.mark.parametrize("hops", [1, 2, "all"])
def test_predictor_as_surrogate_matches_dense_jacobians(run, history, hops):
    network, (x, b) = mlp(24), history.to_numpy()[:8].reshape(2, 4, 6)

    def model(windows):
        return network((windows - 100) / 100)

    effects = sd.attribute(model, x[None], run, b, hops=hops, steps=2)
    direct, indirect = dense_reference(model, predictor_surrogate(run), x, b, hops, 2)
    assert_allclose(effects.direct[0], direct, atol=1e-6)
    assert_allclose(effects.indirect[0], indirect, atol=1e-6)


@pytest.mark.parametrize("hops", [2, "all"])
def test_one_output_needs_only_its_ancestors_forecast(hops):
    """With products, a covariate and a random walk."""
    data = pd.concat(
        [system_b(600, seed).add_prefix(name) for seed, name in enumerate(["", "a", "b"])], axis=1
    )
    data["ax3"] = data["ax3"].cumsum()
    data["x2"] += (data["ax0"] * data["ax1"]).shift(1, fill_value=0) + data["ax3"].diff().shift(2).fillna(0)
    run = sd.fit(data, lag=2, covariates=["bx4"], steps=2, progress=False)
    (x, b), surrogate = data.to_numpy()[10:20].reshape(2, 5, 15), predictor_surrogate(run)

    effects = sd.attribute(last_x2, x[None], surrogate, b, hops=hops, steps=2)
    direct, indirect = dense_reference(lambda x: last_x2(x)[:, None], surrogate, x, b, hops, 2)
    assert_allclose(effects.direct[0], direct, atol=1e-4)
    assert_allclose(effects.indirect[0], indirect, atol=1e-4)


@pytest.mark.parametrize("name", ["corrected", "paper"])
@pytest.mark.parametrize("hops", [2, "all"])
def test_predictor_with_a_network_matches_dense_jacobians(name, hops):
    stored = Path(__file__).parents[1] / "released" / "format_2"
    surrogate = sd.load_surrogate(stored / name)
    x, b = pd.read_csv(stored / f"{name}.csv.gz")[list(surrogate.names)].to_numpy()[:8].reshape(2, 4, -1)
    effects = sd.attribute(last_x2, x[None], surrogate, b, hops=hops, steps=2)
    direct, indirect = dense_reference(lambda x: last_x2(x)[:, None], surrogate, x, b, hops, 2)
    assert_allclose(effects.direct[0], direct, atol=1e-4)
    assert_allclose(effects.indirect[0], indirect, atol=1e-4)


def test_runs_own_forecaster_is_explained_in_its_standardised_units(run, history):
    """A window that holds one shock and its forecasts has no other innovation."""
    forecaster, calm, shocked = run.forecaster(), torch.zeros(1, 7, 6), torch.zeros(1, 7, 6)
    shocked[0, 4, 0] = 3
    for window in calm, shocked:
        for t in 5, 6:
            window[:, t] = forecaster(window[:, :t])
    surrogate = predictor_surrogate(run, "standardised")
    assert_allclose(surrogate(shocked)[:, 5:], shocked[:, 5:], atol=1e-6)
    for given in run, run.path:
        effects = sd.attribute(forecaster, shocked, given, calm, target="x2")
        assert np.array_equal(effects.total, sd.attribute(forecaster, shocked, surrogate, calm, "x2").total)
        assert effects.total[0, 4, 0] == pytest.approx(effects.total.sum(), rel=0.05)


def test_surrogate_follows_the_order_of_its_data(run, history):
    turned = history.iloc[:, ::-1]
    straight, reverse = sd.fit_surrogate(history, run), sd.fit_surrogate(turned, run.path)
    assert reverse.names == tuple(turned)
    windows = torch.tensor(history.to_numpy()[None, :5])
    assert_allclose(reverse(windows.flip(2)).flip(2), straight(windows), atol=1e-6)
    with pytest.raises(sd.InputError, match=r"x1.*other"):
        sd.fit_surrogate(history.rename(columns={"x1": "other"}), run)


def test_shared_cycle_is_not_taken_for_an_effect():
    data = system_b() + 10 * np.sin(2 * np.pi * (np.arange(1000)[:, None] - np.arange(5)) / 24)
    step = np.zeros((1, 3, 5))
    step[0, 0, 1] = 1
    effects = sd.attribute(last_x2, step, sd.fit_surrogate(data, B_EDGES), hops=1)
    assert effects.indirect[0, 0, 1] == pytest.approx(-0.5, abs=0.08)


@pytest.fixture
def command(run, history):
    shutil.copytree(run.path, "run")
    history[:80].to_csv("data.csv", index=False)
    return lambda line: CliRunner().invoke(scdm, line.split(), catch_exceptions=False)


def test_command_explains_the_runs_forecast(command, run, history):
    result = command("attribute run data.csv --target x1 --last 3 --steps 20 --no-track")
    assert result.exit_code == 0, result.output
    assert {line.split()[0] for line in result.stdout.splitlines()[2:4]} == {"x0", "x1"}
    credited = pd.read_parquet("run/attributions.parquet").groupby("input")["total"].sum()
    forecast = run.forecast(history[:81])["x1"].loc[78:]
    assert credited.index.tolist() == [77, 78, 79]
    assert_allclose(credited.diff()[1:], forecast.diff()[1:], atol=0.05)
    assert command("attribute run data.csv --target x0 --no-track").exit_code == 2


@pytest.mark.parametrize("options", ["", "--method ceg --references 3", "--surrogate none --hops 1"])
def test_command_explains_an_exported_model(command, options):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(18, 1))
    torch.export.save(torch.export.export(model, (torch.zeros(64, 3, 6),)), "model.pt2")
    result = command(
        f"attribute run data.csv --model model.pt2 --steps 4 --out e.parquet --no-track {options}"
    )
    assert result.exit_code == 0, result.output
    table = pd.read_parquet("e.parquet")
    assert len(table) == 78 * (3 * 6 + ("none" not in options))
    assert table["gap"].abs().max() < 1e-3
    assert table["indirect"].any() == ("none" not in options)


def test_command_and_python_agree(command, run, history, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("scaled.py").write_text("def predict(z): return z[:, -1, 2].tanh() + z[:, 0, 1]\n")
    center, scale = history.mean() + 3, history.std() + 1
    pd.DataFrame({"center": center, "scale": scale})[::-1].to_csv("scaler.csv")
    options = "--model scaled:predict --scaler scaler.csv --window 3 --last 5 --no-track"
    assert command(f"attribute run data.csv {options}").exit_code == 0
    rows = windows_of((history[:80] - center) / scale, 12)[-5:]
    effects = sd.attribute(
        load_model("scaled:predict"),
        rows[:, -3:],
        sd.fit_surrogate(history[:80], run),
        scaler=(center, scale),
        history=rows[:, :-3],
    )
    assert_allclose(pd.read_parquet("run/attributions.parquet")["total"], effects.table()["total"], atol=1e-6)


def test_command_without_a_target_samples_the_windows(command, monkeypatch):
    monkeypatch.setattr("scdm_dist.api.windows.OVERVIEW_ROWS", 12 * 6 * 6 * 6)
    assert "12 evenly spaced windows of 75" in command("attribute run data.csv --no-track").output
    table = pd.read_parquet("run/attributions.parquet")
    assert (table["input"].nunique(), table["input"].min(), table["input"].max()) == (12, 5, 79)


def test_command_explains_a_later_forecast(command, run, history):
    assert command("attribute run data.csv --target x2 --horizon 3 --last 5 --no-track").exit_code == 0
    credited = pd.read_parquet("run/attributions.parquet").groupby("input")["total"].sum()
    forecast = run.forecast(history[:83], horizon=3)["x2"].loc[78:]
    assert_allclose(credited.diff()[1:], forecast.diff()[1:], atol=0.05)


def test_data_on_disk_gives_the_same_surrogates_and_effects(command, run, history, monkeypatch):
    history.to_parquet("long.parquet")
    monkeypatch.setattr("scdm_dist.api.loading.room_for_data", lambda memory: 0 if memory else 2**30)
    monkeypatch.setattr("scdm_dist.data.disk.lazy.PIECE_VALUES", 2**11)
    windows = torch.tensor(history.to_numpy()[None, :6])
    for graph in (run, B_EDGES, np.eye(6, k=1)):
        held, streamed = (sd.fit_surrogate("long.parquet", graph, memory=m) for m in (None, "1GiB"))
        assert_allclose(streamed(windows), held(windows), atol=1e-6)
    line = "attribute run long.parquet --target x2 --window 2 --steps 2 --no-track"
    for options in ("--out held.parquet", "--out streamed.parquet --memory 1GiB"):
        assert command(f"{line} {options}").exit_code == 0
    pd.testing.assert_frame_equal(*map(pd.read_parquet, ("held.parquet", "streamed.parquet")), atol=1e-4)


@pytest.mark.ray
def test_command_runs_an_imported_model_on_workers_and_logs(command, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("my_forecaster.py").write_text("def predict(x): return x[:, -1, 2]\n")
    result = command(
        "attribute run data.csv --model my_forecaster:predict --window 4 --surrogate predictor --last 5 "
        "--workers 1 --tracking-uri sqlite:///log.db"
    )
    assert result.exit_code == 0, result.output
    assert pd.read_parquet("run/attributions.parquet")["input"].nunique() == 5
    with closing(sqlite3.connect("log.db")) as store:
        assert {"largest_gap", "seconds/attribute"} <= {
            key for (key,) in store.execute("select key from metrics")
        }


def test_root_cause_command(command):
    (system_b(100, 1, {(60, 0): 20}) * 10 + 100).to_csv("incident.csv", index=False)
    result = command("root-cause run incident.csv --target x2")
    assert result.stdout.startswith("x0 very likely started it")
    assert "Explaining x2 at 6" in result.stdout
    assert "x0 -> x1 -> x2" in result.stdout.splitlines()[5]
    assert pd.read_parquet("run/root_causes.parquet")["variable"][0] == "x0"
    assert command("root-cause run incident.csv --target nobody").exit_code == 2
