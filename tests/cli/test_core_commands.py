import io
import subprocess
import sys

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import scdm_dist as sd
from scdm_dist.cli import COMMANDS, scdm
from scdm_dist.cli.common import parse_assignments
from scdm_dist.config.build import build_config
from tests.api.systems import chain

FIT = "fit data.csv --out run --lag 2 --preset paper --set steps=4 --no-track"


def call(line):
    return CliRunner().invoke(scdm, line.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def data(tmp_path):
    chain().to_csv(tmp_path / "data.csv", index=False)


def test_fit_then_edges_and_forecast(tmp_path):
    fitted = call(FIT)
    assert fitted.exit_code == 0 and "run/edges.parquet" in fitted.stdout and "5 variables" in fitted.stderr
    assert (tmp_path / "run/report.html").exists()
    run = sd.load("run")
    edges = pd.read_csv(io.StringIO(call("edges run --top-k 3 --readout risk_gap").stdout))
    np.testing.assert_allclose(edges.score, run.edges(3, readout="risk_gap").score)
    assert call("edges run --top-k 3 --out graph.graphml").exit_code == 0
    assert (tmp_path / "graph.graphml").read_text().count("<edge ") == 3
    forecast = pd.read_csv(io.StringIO(call("forecast run data.csv").stdout), index_col=0)
    np.testing.assert_allclose(forecast, run.forecast(chain()), atol=1e-5)
    assert [
        call(line).exit_code for line in (FIT, f"{FIT} --resume", "forecast run data.csv --out data.csv")
    ] == [2, 0, 2]


@pytest.mark.parametrize(
    "line",
    [
        f"{FIT} --set stpes=3",
        f"{FIT} --set steps",
        f"{FIT} --lag 0",
        FIT.replace("data", "absent"),
        FIT.replace("--out run", "--out s3://run"),
        "edges absent",
    ],
)
def test_bad_input_exits_2_with_one_message(tmp_path, line):
    result = call(line)
    assert result.exit_code == 2 and result.stderr.startswith("Error: ") and not result.stdout
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in ("submit", "fit", "demo")])
def test_a_url_is_never_taken_for_a_local_path(name):
    for option in scdm.get_command(None, name).params:
        if option.name == "out":
            with pytest.raises(click.BadParameter, match="not a URL"):
                option.type.convert("s3://bucket/a.csv", option, None)


def test_set_converts_each_value_as_its_setting_needs():
    words = ["targets=007,no", "time=false", "tasks-per-step=4", "lag=none", 'covariates=["a,b"]']
    config = build_config(**parse_assignments(words))
    assert config == sd.Config(targets=("007", "no"), time=False, tasks_per_step=4, covariates=("a,b",))


def test_help_lists_every_command_and_settings_every_setting():
    assert all(f"  {name} " in call("--help").stdout for name in COMMANDS)
    assert all(f"  {name}=" in call("settings").stdout for name in sd.Config.model_fields)


@pytest.mark.ray
def test_the_demo_recovers_a_graph_on_two_workers_and_tracks_it(tmp_path):
    demo = subprocess.run([sys.executable, "-m", "scdm_dist", "demo"], capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert float(demo.stdout.split("AUPRC ")[1][:5]) > 0.9
    (folder,) = (tmp_path / "runs").iterdir()
    assert (tmp_path / "mlflow.db").exists() and (folder / "mlflow_run_id").read_text()
