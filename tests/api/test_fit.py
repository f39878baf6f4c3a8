import signal
import sys

import numpy as np
import pytest

import scdm_dist as sd
from scdm_dist.api import progress, session
from scdm_dist.execution.events import Measured, StageFinished, StageStarted
from tests.api.systems import chain, quick_fit


@pytest.mark.parametrize(
    "mistake",
    [
        {"workers": -1},
        {"workers": 0, "address": "auto"},
        {"device": "gpu"},
        {"device": "cuda:99"},
        {"lags": 3},
        {"held_out_targets": 5},
        {"data": chain(10)},
        {"out": None, "resume": True},
        {"out": "file:///run"},
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, mistake):
    with pytest.raises(sd.InputError):
        quick_fit(**{"out": tmp_path / "run"} | mistake)
    assert not any(tmp_path.iterdir())


def test_a_fit_that_is_refused_late_can_be_repeated_in_its_folder(tmp_path):
    def refuse(event):
        raise sd.InputError("No such cluster.")

    with pytest.raises(sd.InputError):
        quick_fit(out=tmp_path / "run", listeners=[refuse])
    assert quick_fit(out=tmp_path / "run", lag=3).lag == 3


def test_sigterm_unwinds_and_its_handler_is_put_back(tmp_path):
    def terminate(event):
        if isinstance(event, Measured):
            signal.raise_signal(signal.SIGTERM)

    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit, match="143"):
            quick_fit(out=tmp_path / "run", listeners=[terminate])
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    finally:
        signal.signal(signal.SIGTERM, before)
    assert quick_fit(out=tmp_path / "run", resume=True).scores().equals(quick_fit().scores())


def test_a_log_gets_the_summary_and_plain_lines_of_progress(capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    run = quick_fit(progress=True)
    out, log = capsys.readouterr()
    assert not out and "\x1b" not in log and "\r" not in log
    assert (
        log.index(run.preparation.summary[0]) < log.index("GB of memory") < log.index("train: 3 of 6, about")
    )
    assert "train: started" in log and "validate: started" not in log
    assert {"read", "prepare", "train", "validate"} <= set(run.timings)


def test_a_stage_of_many_passes_is_told_once_with_its_whole_time(capsys):
    with progress.show_progress() as listen:
        for seconds in (1.0, 2.5, 4.0):
            listen(StageStarted("screen", 4))
            listen(StageFinished("screen", seconds))
    assert capsys.readouterr().err == "Time by stage: screen 4.0 s.\n"


@pytest.mark.parametrize(
    ("asked", "on_workers"),
    [
        ({}, False),
        ({"workers": 1}, True),
        ({"address": "auto"}, True),
        ({"device": "cuda"}, True),
        ({"preset": "paper"}, True),
        ({"steps": 10**6}, True),
        ({"data": np.random.default_rng(0).normal(size=(600, 501))}, True),
    ],
)
def test_inside_a_job_only_a_small_fit_goes_without_workers(monkeypatch, asked, on_workers):
    def choose(workers, address, device, *_, **__):
        raise LookupError(session.uses_ray(workers, address, device))

    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    monkeypatch.setattr(session, "workspace", choose)
    with pytest.raises(LookupError, match=str(on_workers)):
        sd.fit(**{"data": chain(), "lag": 2} | asked)


def test_without_ray_several_gpus_mean_this_process_and_workers_are_refused(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setitem(sys.modules, "ray", None)
    assert not session.uses_ray(None, None, None)
    with pytest.raises(sd.InputError, match="not installed"):
        quick_fit(workers=2)


def test_a_terminal_gets_bars(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    quick_fit(progress=True)
    assert "6/6" in capsys.readouterr().err
