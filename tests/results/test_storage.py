import errno
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import scdm_dist as sd
from scdm_dist.errors import RunError
from scdm_dist.execution.events import StageStarted
from scdm_dist.results.folder import claim
from tests.api.systems import chain, quick_fit


def interrupt(event):
    if isinstance(event, StageStarted) and event.stage == "describe":
        raise KeyboardInterrupt


@pytest.fixture
def unfinished(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        quick_fit(out=tmp_path / "run", listeners=[interrupt])
    return tmp_path / "run"


def test_a_loaded_run_equals_the_fitted_one(tmp_path):
    run = quick_fit(covariates=["e"], forbidden=[("a", "b")])
    loaded = sd.load(run.save(tmp_path / "run"))
    assert (loaded.config, loaded.summary, loaded.timings) == (run.config, run.summary, run.timings)
    for table in (sd.Run.ranked, sd.Run.gains, lambda r: r.scores("risk_gap"), lambda r: r.forecast(chain())):
        pd.testing.assert_frame_equal(table(loaded), table(run))
    assert list(pd.read_parquet(tmp_path / "run/edges.parquet")) == list(run.edges())


def test_nothing_is_overwritten(tmp_path):
    run = quick_fit(out=tmp_path / "run")
    notes = tmp_path / "mine/notes.txt"
    notes.parent.mkdir()
    notes.write_text("keep")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for out in (run.path, notes.parent, notes):
        for write in (
            run.save,
            lambda out: quick_fit(out=out),
            lambda out: quick_fit(out=out, resume=True, seed=1),
        ):
            with pytest.raises(sd.InputError):
                write(out)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_resuming_gives_the_undisturbed_result_without_training_again(unfinished):
    for refused in (sd.load, lambda out: quick_fit(out=out)):
        with pytest.raises(sd.InputError, match="resume"):
            refused(unfinished)
    for _ in range(2):
        events = []
        run = quick_fit(out=unfinished, resume=True, listeners=[events.append])
        pd.testing.assert_frame_equal(run.scores(), quick_fit().scores())
        assert StageStarted("validate", 1) not in events and not (unfinished / "checkpoints").exists()


@pytest.mark.parametrize(
    ("change", "cause"), [({"lag": 3}, "lag was 2"), ({"data": chain(seed=1)}, "other data")]
)
def test_resuming_with_something_else_is_refused(unfinished, change, cause):
    with pytest.raises(sd.InputError, match=cause):
        quick_fit(out=unfinished, resume=True, **change)
    assert any((unfinished / "checkpoints").glob("train*"))


def test_resuming_notices_a_changed_file_of_forbidden_edges(tmp_path):
    edges = tmp_path / "forbidden.csv"
    edges.write_text("source,target\na,b\n")
    quick_fit(out=tmp_path / "run", forbidden=edges)
    edges.write_text("source,target\na,c\n")
    with pytest.raises(sd.InputError, match="prior knowledge"):
        quick_fit(out=tmp_path / "run", forbidden=edges, resume=True)


def test_a_second_writer_is_refused(unfinished):
    with claim(unfinished, resume=True), pytest.raises(sd.InputError, match="Another process"):
        quick_fit(out=unfinished, resume=True)


@pytest.mark.parametrize("writes", range(9))
def test_a_full_disk_at_any_write_leaves_a_run_to_resume(tmp_path, writes):
    replace, allowed = Path.replace, iter(range(writes))

    def fill_up(path, target):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunError, match="No space"):
        patch.setattr(Path, "replace", fill_up)
        quick_fit(out=tmp_path / "run")
    quick_fit(out=tmp_path / "run", resume=True)
    pd.testing.assert_frame_equal(sd.load(tmp_path / "run").scores(), quick_fit().scores())


def test_other_formats_and_damage_are_named(tmp_path):
    folder = quick_fit(out=tmp_path / "run").path
    (folder / "findings.safetensors").write_bytes(b"cut")
    with pytest.raises(sd.InputError, match="damaged"):
        sd.load(folder)
    (folder / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(sd.InputError, match="format 99"):
        sd.load(folder)


def test_opening_a_run_loads_neither_torch_nor_the_readers(tmp_path):
    program = "import sys, scdm_dist; scdm_dist.load(sys.argv[1]).edges(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, quick_fit().save(tmp_path)], text=True)
    assert {"torch", "scipy", "scdm_dist.data.read"}.isdisjoint(loaded.split())


def test_findings_that_were_partly_zeroed_are_refused(tmp_path):
    path = sd.fit(chain(), 2, progress=False).save(tmp_path / "run") / "findings.safetensors"
    stored = path.read_bytes()
    path.write_bytes(stored[:-400] + bytes(400))
    with pytest.raises(sd.InputError, match="damaged"):
        sd.load(path.parent)
