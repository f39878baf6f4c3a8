import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import mlflow
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scdm_dist.credentials import without_credentials
from scdm_dist.execution.events import Measured, Recovered, StageFinished
from scdm_dist.tracking.address import tracking_uri
from scdm_dist.tracking.tracker import TrackingWarning, head_start, track
from tests.tracking.stores import curve, runs_in

pytestmark = pytest.mark.filterwarnings("error::scdm_dist.tracking.tracker.TrackingWarning")


def test_events_settings_and_files_reach_the_default_store(tmp_path):
    Path("note.txt").write_text("hello")
    with track(None, "température", {"seed": 3, "targets": ["=1+1", "<script>"], "lag": None}) as tracker:
        for step in range(1, 2501):
            tracker(Measured(step, {"train_loss": 1 / step, "tasks": 8}))
        tracker(StageFinished("train", 1.0))
        tracker(StageFinished("train", 2.5))
        tracker(Recovered("worker"))
        tracker.log_metrics({"f1@10": 0.5})
        tracker.log_artifact("note.txt")

    uri = f"sqlite:///{tmp_path / 'mlflow.db'}"
    (run,) = runs_in(uri)
    assert (run.info.run_id, run.info.run_name, run.info.status) == (
        tracker.run_id,
        "température",
        "FINISHED",
    )
    assert run.data.params == {"seed": "3", "targets": "['=1+1', '<script>']"}
    assert run.data.tags["version.mlflow"] == mlflow.__version__
    assert curve(uri, tracker.run_id, "train_loss") == [(step, 1 / step) for step in range(1, 2501)]
    assert run.data.metrics["seconds/train"] == 2.5
    assert run.data.metrics["recoveries/worker"] == 1
    assert run.data.metrics["f1_10"] == 0.5
    assert run.data.metrics["peak_memory_bytes/driver"] > 1e7
    assert Path(run.info.artifact_uri, "note.txt").read_text() == "hello"


def test_an_interrupted_run_goes_on_without_repeated_steps(uri):
    note = Path("run/id")
    with pytest.raises(KeyboardInterrupt), track(uri, "a", {"workers": 1}, note) as tracker:
        for step in (1, 2, 3):
            tracker(Measured(step, {"train_loss": step}))
        raise KeyboardInterrupt
    assert runs_in(uri)[0].info.status == "KILLED"

    with track(uri, "a", {"workers": 2}, note) as tracker:
        for step in (2, 3, 4, 4):
            tracker(Measured(step, {"train_loss": step}))
    (run,) = runs_in(uri)
    assert run.info.status == "FINISHED"
    assert curve(uri, run.info.run_id, "train_loss") == [(1, 1), (2, 2), (3, 3), (4, 4)]


def test_a_killed_fit_is_marked_and_leaves_no_process(uri):
    script = (
        "import sys; from scdm_dist.tracking.tracker import track\n"
        "with track(sys.argv[1], 'a', {}) as tracker: print(tracker.run_id, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, uri], **pipes) as fit:
        fit.stdout.readline()
        (writer,) = psutil.Process(fit.pid).children()
        fit.send_signal(signal.SIGKILL)
    while writer.is_running() and writer.status() != psutil.STATUS_ZOMBIE:
        psutil.wait_procs([writer], timeout=0.1)
    assert runs_in(uri)[0].info.status == "KILLED"


def test_a_sweep_nests_its_runs_and_a_failure_is_recorded(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with (
        track(None, "sweep", {}) as sweep,
        pytest.raises(ZeroDivisionError),
        track(None, "seed 0", {}, parent=sweep.run_id),
    ):
        raise ZeroDivisionError
    runs = {run.info.run_name: run for run in runs_in(uri)}
    assert runs["seed 0"].data.tags["mlflow.parentRunId"] == runs["sweep"].info.run_id
    assert (runs["sweep"].info.status, runs["seed 0"].info.status) == ("FINISHED", "FAILED")


def test_the_callers_own_mlflow_is_left_as_it_was(uri):
    mlflow.set_tracking_uri(uri)
    try:
        with mlflow.start_run() as own:
            environment = dict(os.environ)
            with track(None, "ours", {"seed": 1}) as tracker:
                tracker(Measured(1, {"train_loss": 1.0}))
            assert dict(os.environ) == environment
            assert mlflow.active_run().info.run_id == own.info.run_id
            assert mlflow.get_tracking_uri() == uri
            stored = mlflow.get_run(own.info.run_id)
            assert (stored.info.status, stored.data.params, stored.data.metrics) == ("RUNNING", {}, {})
    finally:
        mlflow.set_tracking_uri(None)
    assert len(runs_in(uri)) == 2


@pytest.mark.parametrize("server", ["dead", "hanging"])
def test_a_failing_server_costs_a_warning_without_its_password(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if server == "hanging":
            port.listen()
        uri = f"http://ada:hunter2@127.0.0.1:{port.getsockname()[1]}"
        with pytest.warns(TrackingWarning, match="127.0.0.1") as caught, track(uri, "a", {}) as tracker:
            for step in range(20_000):  # far more than a pipe holds
                tracker(Measured(step, {"train_loss": 0.0}))
    assert tracker.run_id is None
    assert "hunter2" not in str(caught[0].message)


def test_what_an_outage_held_back_arrives_when_the_store_returns(unmade):
    Path("store").write_text("a file where the store's folder should be")
    with track(unmade, "a", {}) as tracker:
        tracker(Measured(1, {"train_loss": 1.0}))
        assert tracker.run_id is None
        Path("store").unlink()
        while tracker.problem:
            time.sleep(0.05)
    assert curve(unmade, tracker.run_id, "train_loss") == [(1, 1.0)]


def test_a_head_start_stores_nothing_and_leaves_no_process(unmade):
    before = psutil.Process().children()
    with head_start(unmade):
        pass
    assert not Path("store").exists()
    with head_start(unmade), track(unmade, "a", {}):
        assert len(psutil.Process().children()) == len(before) + 1
    assert psutil.Process().children() == before
    assert runs_in(unmade)[0].info.status == "FINISHED"


def test_one_refused_request_does_not_stop_the_rest(uri):
    with pytest.warns(TrackingWarning, match="absent"), track(uri, "a", {}) as tracker:
        tracker.log_artifact("absent.txt")
        tracker.log_metrics({"auprc": 0.9})
    (run,) = runs_in(uri)
    assert (run.info.status, run.data.metrics["auprc"]) == ("FINISHED", 0.9)


@given(st.text("XYZ/@:+=%#", min_size=1), st.sampled_from(["s3", "https", "postgresql+psycopg"]))
def test_credentials_are_hidden_wherever_a_uri_holds_them(secret, scheme):
    assert (
        without_credentials(f"at {scheme}://key:{secret}@host/a.csv now")
        == f"at {scheme}://***@host/a.csv now"
    )
    assert not set("XYZ") & set(without_credentials(f"{scheme}://host/a.csv?signature={secret}"))


def test_an_argument_comes_before_the_environment(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///theirs.db")
    assert tracking_uri("sqlite:///mine.db") == "sqlite:///mine.db"
    assert tracking_uri() == "sqlite:///theirs.db"


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_local_tracking_contacts_nothing_outside_tests_either(unmade):
    script = (
        "import sys; from scdm_dist.tracking.tracker import track\nwith track(sys.argv[1], 'a', {}): pass"
    )
    tracer = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,execve", "-o", "calls"]
    # MLflow switches its telemetry off by itself when it sees pytest's or CI's variables.
    subprocess.run(
        [*tracer, sys.executable, "-c", script, unmade], env={"PATH": os.environ["PATH"]}, check=True
    )
    assert runs_in(unmade)[0].info.status == "FINISHED"
    calls = Path("calls").read_text()
    assert "scdm_dist.tracking.writer" in calls
    assert "AF_INET" not in calls
