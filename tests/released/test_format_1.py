"""Files written by version 0.1.0, from 300 simulated steps, and what that version made of them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import scdm_dist as sd
from scdm_dist.cli import scdm

STORED = Path(__file__).with_name("format_1")
SERIES = STORED / "series.csv"


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(STORED / "expected.npz"))


@pytest.mark.parametrize("name", ["screened", "paper", "wandering"])
def test_a_run_gives_the_same_edges_scores_and_forecasts(name, expected, tmp_path):
    series = pd.read_csv(SERIES, index_col=0)
    series = series.cumsum() if name == "wandering" else series
    sd.load(STORED / name).save(tmp_path / "again")
    for run in (sd.load(STORED / name), sd.load(tmp_path / "again")):
        pd.testing.assert_frame_equal(
            run.edges().drop(columns="directed"), pd.read_parquet(STORED / name / "edges.parquet")
        )
        np.testing.assert_array_equal(run.scores(), expected[f"{name}.scores"])
        np.testing.assert_allclose(run.forecast(series)[-20:], expected[f"{name}.forecast"], atol=1e-3)


def test_an_unfinished_run_ends_as_a_new_one_would(tmp_path):
    folder = shutil.copytree(STORED / "unfinished", tmp_path / "run")
    resumed = sd.fit(SERIES, 2, out=folder, resume=True, progress=False)
    assert resumed.scores().equals(sd.fit(SERIES, 2, progress=False).scores())


def test_a_surrogate_gives_the_same_attributions(expected):
    windows = torch.tensor(pd.read_csv(SERIES, index_col=0).values[:12].reshape(2, 6, 5)).float()
    surrogate = sd.load_surrogate(STORED / "surrogate.safetensors")
    effects = sd.attribute(lambda window: window[:, -1].sum(1), windows, surrogate, 0.0, progress=False)
    np.testing.assert_allclose(effects.total, expected["surrogate.total"], atol=1e-2)


def test_the_report_shows_stored_checks_attributions_and_root_causes(tmp_path):
    result = CliRunner().invoke(scdm, ["report", str(STORED / "screened"), "--out", str(tmp_path / "r.html")])
    assert result.exit_code == 0, result.output
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("self only", "Root causes", "Attribution"))
