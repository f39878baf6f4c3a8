import signal

import pytest

import scdm_dist as sd
from scdm_dist.api import progress
from scdm_dist.execution.events import Measured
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
    assert {"read", "prepare", "train", "validate"} <= set(run.timings)


def test_a_terminal_gets_bars(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    quick_fit(progress=True)
    assert "6/6" in capsys.readouterr().err
