"""A disturbed fit ends with the undisturbed scores. `python -m benchmarks.recovery` has the whole matrix."""

import multiprocessing
import os
import resource
import signal
import sqlite3
import tempfile
import threading
from contextlib import closing
from functools import cache, partial

import pandas as pd
import pytest

import scdm_dist as sd
from benchmarks import recovery
from benchmarks.local_cluster import local_cluster
from benchmarks.recovery import (
    HEAD,
    NODE,
    SETTINGS,
    TOLERANCE,
    Striker,
    difference,
    fit,
    undisturbed,
)
from tests.tracking.stores import new_store

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(HEAD, NODE) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def baseline(cluster):
    return cache(lambda preset: undisturbed(cluster, SETTINGS[preset]))


@pytest.mark.parametrize("preset", SETTINGS)
def test_zero_one_and_two_workers_give_the_same_scores(cluster, baseline, preset):
    expected = fit(SETTINGS[preset], workers=0)
    assert difference(fit(SETTINGS[preset], address=cluster.address, workers=1), expected) < 1e-4
    assert difference(baseline(preset)[0], expected) < 1e-4


def test_workers_prepare_and_fit_data_on_disk_without_the_drivers_files(cluster, tmp_path, monkeypatch):
    table = sd.simulate("var", variables=12, length=900)[0]
    table.to_parquet(path := tmp_path / "a.parquet")
    monkeypatch.setattr("scdm_dist.api.loading.WORKERS_FROM_VALUES", 0)
    monkeypatch.setattr("scdm_dist.data.preparation.blocks._BLOCK_VALUES", 4000)
    expected, files = sd.fit(path, 3, progress=False), []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("scdm_dist.api.loading.on_threads", None)
    monkeypatch.setattr("scdm_dist.api.loading.room_for_data", lambda memory: 0)
    watch = [lambda event: files.extend(tmp_path.glob("*.tiles"))]
    run = sd.fit(path, 3, address=cluster.address, workers=2, listeners=watch, progress=False)
    assert run.preparation.digest == expected.preparation.digest and not files
    pd.testing.assert_frame_equal(run.edges(), expected.edges(), rtol=1e-3)


@pytest.mark.parametrize(
    ("preset", "victim", "stage", "cause"),
    [
        ("screened", "worker", "screen", "worker"),
        ("screened", "server", "train", "server"),
        ("paper", "node", "train", "worker"),
    ],
)
def test_a_loss_changes_no_score(cluster, baseline, preset, victim, stage, cause):
    expected, moments = baseline(preset)
    outcome = recovery.disturb(cluster, victim, SETTINGS[preset], expected, {stage: moments[stage]})
    assert outcome.struck == [stage]
    # Workers on a dying node may also fail to reach the server, which is then restored too.
    assert cause in outcome.recoveries and (victim == "node" or len(outcome.recoveries) == 1)
    assert outcome.difference < TOLERANCE


def signal_soon(number):
    """From another thread, so that it most likely finds the driver waiting inside Ray."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.02, os.kill, (os.getpid(), number)).start()


def fill_the_disk():
    """From here on, writing a file fails as it does on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


def fit_elsewhere(settings, **where):
    """Returns the exit code. Forked from a process that has done the imports, once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.recovery", "scdm_dist.api.fit", "scdm_dist.cluster.connect"])
    process = context.Process(target=fit, args=(settings,), kwargs=where)
    process.start()
    process.join()
    return process.exitcode


def test_an_interrupted_driver_resumes_in_the_same_mlflow_run(cluster, baseline, tmp_path):
    settings = SETTINGS["paper"]
    where = {"address": cluster.address, "workers": 2, "out": tmp_path / "run", "resume": True}
    where["track"] = new_store(tmp_path / "mlflow.db")
    for strike, exit_code in [
        (partial(signal_soon, signal.SIGTERM), 128 + signal.SIGTERM),
        (partial(signal_soon, signal.SIGINT), 1),
        (partial(signal_soon, signal.SIGKILL), -signal.SIGKILL),
        (fill_the_disk, 1),
    ]:
        assert fit_elsewhere(settings, **where, listeners=[Striker({"train": 5}, strike)]) == exit_code
        assert not (tmp_path / "run/run.json").exists()

    watcher = Striker({}, print)
    scores = fit(settings, **where, listeners=[watcher])
    assert difference(scores, baseline("paper")[0]) < TOLERANCE
    assert watcher.chances.count("train") < settings["steps"] - 10
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as store:
        assert store.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)]
