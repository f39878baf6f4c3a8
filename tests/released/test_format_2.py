"""Files written by version 0.2.0, from a few hundred simulated steps, and what that version made of them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import scdm_dist as sd
from scdm_dist.cli import scdm

STORED = Path(__file__).with_name("format_2")


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(STORED / "expected.npz"))


@pytest.mark.parametrize("name", ["corrected", "messy", "latents", "paper"])
def test_a_run_gives_the_same_edges_scores_and_forecasts(name, expected, tmp_path):
    edges = pd.read_parquet(STORED / name / "edges.parquet")
    sd.load(STORED / name).save(tmp_path / "again")
    for run in (sd.load(STORED / name), sd.load(tmp_path / "again")):
        pd.testing.assert_frame_equal(run.edges()[edges.columns], edges)
        np.testing.assert_array_equal(run.scores(), expected[f"{name}.scores"])
        forecast = run.forecast(STORED / f"{name}.csv.gz")[-60:]
        np.testing.assert_allclose(forecast, expected[f"{name}.forecast"], atol=1e-3)


def test_latents_are_kept():
    assert sd.load(STORED / "latents").latent_states().shape == (400, 1)


def test_an_unfinished_run_ends_as_a_new_one_would(tmp_path):
    folder, series = shutil.copytree(STORED / "unfinished", tmp_path / "run"), STORED / "paper.csv.gz"
    resumed = sd.fit(series, 2, out=folder, resume=True, progress=False)
    assert resumed.scores().equals(sd.fit(series, 2, progress=False).scores())


def test_a_surrogate_gives_the_same_attributions(expected):
    table = pd.read_csv(STORED / "messy.csv.gz", index_col=0).ffill().bfill()
    windows = torch.tensor(table.values[:12].reshape(2, 6, 10)).float()
    surrogate = sd.load_surrogate(STORED / "surrogate.safetensors")
    effects = sd.attribute(lambda x: x[:, -1].sum(1), windows, surrogate, baselines=0.0, progress=False)
    np.testing.assert_allclose(effects.total, expected["surrogate.total"], atol=1e-2)


def test_the_report_shows_stored_checks_attributions_and_root_causes(tmp_path):
    result = CliRunner().invoke(scdm, ["report", str(STORED / "messy"), "--out", str(tmp_path / "r.html")])
    assert result.exit_code == 0, result.output
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("self only", "Root causes", "Attribution"))
