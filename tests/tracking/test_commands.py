"""A fit on the command line, `scdm log` and `scdm ui`, against real MLflow."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import mlflow.artifacts
import numpy as np
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner

import scdm_dist as sd
from benchmarks.local_cluster import free_port
from scdm_dist.cli import scdm as commands
from tests.report.runs import ODD_NAMES, chain
from tests.tracking.stores import curve, runs_in

SCDM = [sys.executable, "-m", "scdm_dist"]
FIT = ["fit", "series.parquet", "--preset", "paper", "--lag", "2", "--set", "steps=20", "--out", "run"]
FORECAST = """
import sys, mlflow, pandas as pd
model = mlflow.pyfunc.load_model(sys.argv[1])
model.predict(pd.read_parquet(sys.argv[2])).to_parquet("forecast.parquet")
"""


def scdm(*arguments, folder=None, **environment):
    command = [*SCDM, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A folder after one fit with default tracking, and its store."""
    folder = tmp_path_factory.mktemp("tracked fit")
    chain(ODD_NAMES).to_parquet(folder / "series.parquet")
    result = scdm(*FIT, folder=folder)
    assert result.returncode == 0, result.stderr
    assert "did not get" not in result.stderr
    return folder, f"sqlite:///{folder / 'mlflow.db'}"


def assert_holds_the_run(uri, logged, run):
    assert logged.info.status == "FINISHED"
    assert logged.data.params.items() >= {"lag": "2", "steps": "20", "seed": "0"}.items()
    assert logged.data.params["data_digest"] == run.preparation.digest
    assert run.preparation.digest.startswith(logged.inputs.dataset_inputs[0].dataset.digest)
    assert logged.data.metrics["seconds/train"] == pytest.approx(run.timings["train"])
    assert logged.data.metrics["peak_memory_bytes/driver"] > 1e8
    history = run.result.history
    for name in ("train_loss", "validation_loss"):
        known = ~np.isnan(history[name])
        assert known.any()
        expected = np.column_stack([history["step"][known], history[name][known]])
        np.testing.assert_allclose(curve(uri, logged.info.run_id, name), expected, rtol=1e-6)
    files = Path(
        mlflow.artifacts.download_artifacts(run_id=logged.info.run_id, tracking_uri=uri, dst_path="got")
    )
    assert (files / "variables.txt").read_text("utf-8").splitlines() == ODD_NAMES
    for name in ("report.html", "edges.parquet"):
        assert (files / name).read_bytes() == (run.path / name).read_bytes()
    assert len(logged.outputs.model_outputs) == 1


def test_a_fit_is_tracked_by_default_and_logging_it_again_adds_nothing(fitted):
    folder, uri = fitted
    for again in (False, True):
        assert not again or scdm("log", "run", folder=folder).returncode == 0
        (logged,) = runs_in(uri)
        assert_holds_the_run(uri, logged, sd.load(folder / "run"))
        assert len(curve(uri, logged.info.run_id, "seconds/train")) == 1


def test_later_commands_add_to_the_report_and_to_mlflows_copy_from_any_folder(fitted):
    folder, uri = fitted
    run, data = str(folder / "run"), str(folder / "series.parquet")
    explain = ["attribute", run, data, "--last", "2", "--no-track", "--target"]
    for arguments in (
        [*explain, ODD_NAMES[2], "--out", "one.parquet"],
        ["evaluate", run, "--data", data],
        [*explain, ODD_NAMES[4], "--out", "other.parquet"],
        ["report", run],
    ):
        result = CliRunner().invoke(commands, arguments)
        assert result.exit_code == 0, result.output
        assert_holds_the_run(uri, runs_in(uri)[0], sd.load(run))
    page = (folder / "run/report.html").read_text("utf-8")
    assert all(f'id="{name}"' in page for name in ("attributions", "attributions-2", "forecast-check"))
    assert page.count("series.parquet") == 4


def test_the_model_forecasts_in_a_new_process_and_holds_no_pickle(fitted):
    folder, uri = fitted
    command = [sys.executable, "-c", FORECAST, f"runs:/{runs_in(uri)[0].info.run_id}/model"]
    subprocess.run(
        [*command, folder / "series.parquet"], env=os.environ | {"MLFLOW_TRACKING_URI": uri}, check=True
    )
    expected = sd.load(folder / "run").forecast(chain(ODD_NAMES))
    pd.testing.assert_frame_equal(pd.read_parquet("forecast.parquet"), expected, check_freq=False)
    (model,) = folder.glob("mlruns/**/MLmodel")
    assert not {file.suffix for file in model.parent.rglob("*")} & {".pkl", ".pickle", ".pt", ".pth"}
    assert "scdm" not in (model.parent / "requirements.txt").read_text()


@contextlib.contextmanager
def ui(uri, port):
    """Yields its process and the address that it prints."""
    command = [*SCDM, "ui", "--tracking-uri", uri, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield psutil.Process(server.pid), server.stdout.readline().strip()
        finally:
            server.terminate()


def test_a_fit_outlives_a_dead_server_and_is_logged_once_the_ui_serves_it(fitted, unmade):
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    chain(ODD_NAMES).to_parquet("series.parquet")
    result = scdm(*FIT, MLFLOW_TRACKING_URI=address)
    assert result.returncode == 0, result.stderr
    assert "scdm log" in result.stderr
    assert not Path("mlflow.db").exists()
    assert scdm("log", "run", "--tracking-uri", address).returncode == 1

    assert scdm("ui", "--tracking-uri", unmade).returncode == 2
    Path("store").mkdir()
    Path("store/mlflow.db").write_bytes((fitted[0] / "mlflow.db").read_bytes())
    with ui(unmade, port) as (server, page):
        assert page == f"{address}/#/experiments/{runs_in(fitted[1])[0].info.experiment_id}/runs"
        with urlopen(page) as home:
            assert b"MLflow" in home.read()
        assert "--port" in scdm("ui", "--tracking-uri", unmade, "--port", port).stderr
        family = [server, *server.children(recursive=True)]
        listening = {c.laddr for process in family for c in process.net_connections() if c.status == "LISTEN"}
        assert listening == {("127.0.0.1", port)}
        result = scdm("log", "run", "--tracking-uri", address)
        assert result.returncode == 0, result.stderr
        logged = mlflow.MlflowClient(address).get_run(result.stdout.strip())
        assert_holds_the_run(address, logged, sd.load("run"))

        sd.check_graph(sd.load("run"), chain(ODD_NAMES)).save("run")
        assert f"scdm log {Path('run').absolute()} --tracking-uri {address}" in scdm("report", "run").stderr
        assert scdm("report", "run", MLFLOW_TRACKING_URI=address).stderr == ""
        assert_holds_the_run(address, logged, sd.load("run"))
    assert not psutil.wait_procs(family, timeout=60)[1]
