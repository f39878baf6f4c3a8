import json

import pytest
from click.testing import CliRunner

import scdm_dist as sd
from scdm_dist.cli import scdm

PAPER = {"lag": 2, "preset": "paper", "steps": 20, "progress": False}


def scdm_output(line, code=0):
    result = CliRunner().invoke(scdm, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else result.stdout


@pytest.mark.parametrize("settings", [PAPER, {"lag": 2, "progress": False}], ids=["paper", "screened"])
def test_a_run_ranks_as_its_scores_do_and_selects_as_its_edges_do(settings):
    series, truth = sd.simulate("var", variables=8, length=400, lag=2)
    run = sd.fit(series, **settings)
    for readout in (None, "source_isolated"):
        result = sd.evaluate(run, truth, readout=readout)
        assert result.auprc == pytest.approx(sd.evaluate(run.scores(readout), truth).auprc)
        edges = run.edges(readout=readout)
        hits = sum(truth.loc[pair] for pair in zip(edges.source, edges.target, strict=True))
        assert (result.selected, result.recall) == (len(edges), hits / result.edges)


def test_only_the_pairs_that_were_sought_are_judged():
    series, truth = sd.simulate("var", variables=8, length=400)
    result = sd.evaluate(sd.fit(series, targets=["x0", "x1"], covariates=["x7"], **PAPER), truth)
    assert (result.pairs, result.edges) == (2 * 6, truth.iloc[:7, :2].sum(axis=None))


def test_latents_are_scored_against_hidden_drivers():
    series, truth = sd.simulate("var", variables=8, length=400, hidden=2)
    result = sd.evaluate(sd.fit(series, latents=2, **PAPER), truth)
    assert result.pairs == 8 * 7 and result["latent_auroc"] == result.latent_auroc
    assert set(result.matching) == {"hidden0", "hidden1"}


def test_simulate_then_evaluate_from_the_command_line(tmp_path):
    scdm_output("simulate traffic --variables 12 --length 500 --format largest --set outages=0.02 --out data")
    for seed in range(2):
        sd.fit("data/series.h5", seed=seed, out=f"run{seed}", report=not seed, **PAPER)
    expected = sd.evaluate("run0", "data/truth.csv", top_k=5)
    assert f"{expected.auprc:.4f}" in scdm_output("evaluate run0 --truth data/truth.csv")

    report = (tmp_path / "run0" / "report.html").read_text()
    line = "evaluate run0 --truth data/truth.csv --data data/series.h5 --coordinates data/meta.csv --top-k 5"
    printed = json.loads(scdm_output(f"{line} --json"))
    assert printed["f1"] == expected.f1 and printed["forecast"]["distance_matched"]["edges"] == 5
    assert (tmp_path / "run0" / "checks.json").exists()
    assert (tmp_path / "run0" / "report.html").read_text() != report

    summary = json.loads(scdm_output("evaluate run0 run1 --truth data/truth.csv --json"))["auprc"]
    assert summary["low"] <= expected.auprc <= summary["high"]


def test_hidden_drivers_survive_the_files():
    scdm_output("simulate var --variables 6 --length 300 --set hidden=1 --out data")
    run = sd.fit("data/series.csv", latents=1, **PAPER)
    _, truth = sd.simulate("var", variables=6, length=300, hidden=1)
    assert str(sd.evaluate(run, "data/truth.csv")) == str(sd.evaluate(run, truth))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate run", "--truth"),
        ("evaluate absent --truth absent.csv", "absent"),
        ("simulate var --out data --set hidden=few", "must be a number"),
        ("simulate var --out data --set name=3", "option 'name'"),
        ("simulate var --out data --format largest", "time stamps"),
    ],
)
def test_bad_requests_exit_2(line, message):
    assert message in scdm_output(line, code=2)
