"""A fit that is stopped in any stage of discovery resumes to the undisturbed result."""

import pandas as pd
import pytest

import scdm_dist as sd
from scdm_dist.execution.events import StageAdvanced, StageStarted

STAGES = {"screen", "same_step", "order", "instruments", "drivers", "decoys", "readout"}


class StoppedError(Exception):
    pass


def test_a_fit_stopped_once_in_every_stage_ends_as_an_undisturbed_one(tmp_path):
    series = sd.simulate("driven", variables=16, length=400, hidden=1)[0]
    series += sd.simulate("sensors", variables=16, length=400)[0].to_numpy()
    settings = {"lag": 1, "steps": 0, "interactions": False, "progress": False}
    events = []
    expected = sd.fit(series, **settings, listeners=[events.append])
    assert {event.stage for event in events if isinstance(event, StageStarted)} >= STAGES

    waiting = set(STAGES)

    def stop(event):
        if isinstance(event, StageAdvanced) and event.stage in waiting:
            waiting.remove(event.stage)
            raise StoppedError

    settings |= {"out": tmp_path / "run", "resume": True}
    for _ in STAGES:
        with pytest.raises(StoppedError):
            sd.fit(series, **settings, listeners=[stop])
    run = sd.fit(series, **settings)
    pd.testing.assert_frame_equal(run.edges(), expected.edges(), check_exact=True)
    assert len(run.edges()) and run.scores().equals(expected.scores())
