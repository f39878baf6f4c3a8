"""Data, a job's results and MLflow's artifacts on an S3 server."""

import shutil
import socket
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from pyarrow import fs, io_thread_count

import scdm_dist as sd
from scdm_dist.cluster.job_results import results_folder, write_journal
from scdm_dist.tracking.tracker import TrackingWarning, track
from tests.api.systems import chain, quick_fit
from tests.tracking.stores import new_store, runs_in


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_files_and_folders_of_parts_are_read(bucket):
    Path("data/parts").mkdir(parents=True)
    chain().to_csv("data/series.csv.gz", index=False)
    chain().to_hdf("data/series.h5", key="t")
    for part, rows in enumerate((slice(150), slice(150, None))):
        chain()[rows].to_parquet(f"data/parts/part-{part}.parquet")
    fs.copy_files(str(Path("data").absolute()), bucket)
    for name in ("series.csv.gz", "series.h5", "parts"):
        series = sd.read(f"{bucket}/{name}")
        assert series.names == tuple(chain().columns)
        assert series.values == pytest.approx(chain().to_numpy(), rel=1e-6)
    with pytest.raises(sd.InputError, match="no such file"):
        sd.read(f"{bucket}/absent.csv")


def test_a_failed_jobs_results_arrive_and_another_head_resumes_from_them(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ZeroDivisionError), results_folder(f"{bucket}/a", resume=False) as folder:
        write_journal(folder, [])
        (folder / "run/checkpoints").mkdir(parents=True)
        for number in range(3 * io_thread_count()):  # more files than threads made old pyarrow hang
            (folder / f"run/checkpoints/{number}").write_text(str(number))
        raise ZeroDivisionError
    written = contents(folder)
    shutil.rmtree(folder)
    with pytest.raises(sd.InputError, match="not empty"), results_folder(f"{bucket}/a", resume=False):
        pass
    with results_folder(f"{bucket}/a", resume=True) as folder:
        assert contents(folder) == written
    with pytest.raises(sd.InputError, match="Cannot put results"), results_folder("s3://absent/a", False):
        pass


@pytest.fixture
def store(bucket, tmp_path):
    uri = new_store(tmp_path / "mlflow.db")
    mlflow.MlflowClient(uri).create_experiment("scdm", f"{bucket}/mlflow")
    return uri


@pytest.mark.filterwarnings("error::scdm_dist.tracking.tracker.TrackingWarning")
def test_mlflow_keeps_its_artifacts_there(store):
    run = quick_fit(track=store, out="run")
    (logged,) = runs_in(store)
    assert logged.info.status == "FINISHED"
    assert logged.info.artifact_uri.startswith("s3://")
    edges = pd.read_parquet(f"{logged.info.artifact_uri}/edges.parquet")
    pd.testing.assert_frame_equal(edges, pd.read_parquet(run.path / "edges.parquet"))
    model = mlflow.MlflowClient(store).get_logged_model(logged.outputs.model_outputs[0].model_id)
    files = mlflow.artifacts.download_artifacts(model.artifact_location, dst_path="model")
    assert sd.load(Path(files, "run")).edges().equals(run.edges())


@pytest.mark.parametrize(("fault", "cause"), [("no boto3", "needs the package boto3"), ("down", "connect")])
def test_a_run_whose_artifacts_cannot_be_stored_still_ends(store, fault, cause, tmp_path, monkeypatch):
    if fault == "no boto3":
        (tmp_path / "sitecustomize.py").write_text(
            "import sys; sys.modules.update(boto3=None, botocore=None)"
        )
        monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        with pytest.warns(TrackingWarning, match=cause), track(store, "a", {}) as tracker:
            tracker.log_run(quick_fit())
            tracker.log_metrics({"auprc": 0.9})
    (logged,) = runs_in(store)
    assert (logged.info.status, logged.data.metrics["auprc"]) == ("FINISHED", 0.9)
    models = mlflow.MlflowClient(store).search_logged_models([logged.info.experiment_id])
    assert all(model.status == "FAILED" for model in models)
