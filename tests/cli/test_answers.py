"""The commands for effects and differences, their files, their pictures and their part of the report."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import scdm_dist as sd
from scdm_dist.cli import scdm
from scdm_dist.report import differences, effects

SOURCE = "=<b>$a_$"


def call(*words):
    return CliRunner().invoke(scdm, words, catch_exceptions=False)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder, late = tmp_path_factory.mktemp("answers"), np.arange(800) >= 500
    a, b = np.random.default_rng(0).standard_normal((2, 800))
    data = pd.DataFrame({SOURCE: a, "b": b + np.where(late, 0.2, 1) * np.roll(a, 1)})
    data = data.set_axis(pd.date_range("2024-01-01", periods=800, freq="h", tz="Asia/Tokyo", name="time"))
    data.assign(era=np.where(late, "late", "early")).to_csv(folder / "data.csv")
    sd.fit(folder / "data.csv", lag=1, out=folder / "run", progress=False)
    return folder


@pytest.fixture(autouse=True)
def files(fitted, tmp_path):
    shutil.copytree(fitted, tmp_path, dirs_exist_ok=True)


def test_each_answer_is_printed_stored_and_added_to_the_report():
    for name, words, said in (
        ("coefficients", ("coefficients", "run"), "1 edge"),
        ("curve", ("coefficients", "run", "--curve", SOURCE, "b"), "adds from"),
        ("effects", ("effects", "run", SOURCE), "at step 1"),
        ("paths", ("effects", "run", SOURCE, "--paths-to", "b"), f"goes by {SOURCE} -> b"),
        ("what_if", ("what-if", "run", "data.csv", "--do", f"{SOURCE}=2,,2"), "1 other variable"),
        ("differences", ("compare", "data.csv", "--by", "era", "--run", "run", "--no-track"), "in 1 edge"),
        ("changes", ("changes", "data.csv", "--run", "run", "--no-track"), "1 change"),
    ):
        result = call(*words)
        assert result.exit_code == 0 and said in result.stdout, result.output
        assert len(pd.read_parquet(f"run/{name}.parquet"))
    page = Path("run/report.html").read_text("utf-8")
    for title in (
        "Coefficients",
        "The curve of",
        "Effects of",
        "Paths from",
        "What if",
        "Differences",
        "Changes,",
    ):
        assert title in page
    assert SOURCE not in page
    pd.testing.assert_frame_equal(pd.read_parquet("run/effects.parquet"), sd.load("run").effects(SOURCE))


def test_coefficients_show_a_link_of_unknown_direction_and_count_no_own_past_as_an_edge():
    table = sd.load("run").coefficients(own=True)
    assert effects.section(table).conclusion.startswith("The graph has 1 edge")
    section = effects.section(table.assign(directed=table.source == table.target))
    assert f"{SOURCE} -- b, lag 1" in section.figures[0].labels
    assert section.table.columns[-1].name == "directed" and "goes with" in section.conclusion


def test_a_response_that_could_be_zero_is_said_to_be():
    table = sd.load("run").effects(SOURCE)
    assert "includes 0" not in effects.section(table).conclusion
    assert effects.section(table.assign(low=-1.0)).conclusion.endswith("1 of the 1, the interval includes 0.")


def test_row_numbers_do_not_read_as_years():
    data = pd.read_csv("data.csv")[[SOURCE, "b"]]
    section = effects.section(sd.load("run").what_if(data, {SOURCE: 2}, horizon=3))
    assert section.title.endswith("times 800 to 802") and "At time 80" in section.conclusion


def test_checks_of_a_read_only_run_are_printed_and_not_stored(monkeypatch):
    monkeypatch.setattr("os.access", lambda path, mode: mode != os.W_OK)  # root could write anyway
    result = call("evaluate", "run", "--data", "data.csv", "--no-refit")
    assert result.stdout.startswith(("Strong", "Fair", "Weak")) and not Path("run/checks.json").exists()


def test_piped_output_is_utf8_whatever_the_locale():
    run = sd.load("run")
    renamed = replace(run, preparation=replace(run.preparation, names=("気温", "b")))
    command = [sys.executable, "-m", "scdm_dist", "edges", renamed.save("renamed")]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "気温,b," in printed.decode()


def test_compare_fits_a_run_and_writes_its_files():
    words = "compare data.csv --by era --out new --lag 1 --subjects --table t.csv --plot p.png --no-track -q"
    assert call(*words.split()).exit_code == 0
    assert (
        pd.read_csv("t.csv").source.tolist() == [f"'{SOURCE}"] and Path("p.png").read_bytes()[1:4] == b"PNG"
    )
    assert sd.load("new").names == [SOURCE, "b"] and len(pd.read_parquet("new/subject_effects.parquet")) == 2


def test_plots_show_the_numbers_of_their_tables():
    run, quiet = sd.load("run"), {"run": "run", "progress": False}
    table = run.effects(SOURCE)
    (axes,) = effects.plot(table).axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), table.query("target == 'b'").effect)
    table = sd.changes("data.csv", **quiet)
    figure = differences.plot(table)
    assert set(figure.axes[0].lines[0].get_ydata()) == {table.before[0], table.after[0]}
    figure.savefig("changes.svg")  # a name between dollar signs is no formula
    table = sd.compare("data.csv", "era", **quiet)
    assert [bar.get_width() for bar in differences.plot(table).axes[0].patches] == [
        table.early[0],
        table.late[0],
    ]
    assert "No edge clearly differs" in differences.plot(table.head(0)).texts[0].get_text().replace("\n", " ")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("what-if run data.csv", "--do pump=0"),
        ("what-if run data.csv --do b=off", "NAME=NUMBER"),
        ("what-if run data.csv --do b=1 --out data.csv", "the data itself"),
        ("effects run b --plot b.gif", ".png, .svg, .pdf"),
        ("compare data.csv --out new", "either --by"),
        ("changes data.csv", "either --out"),
        ("changes data.csv --out run --no-track", "already holds a run"),
    ],
)
def test_a_bad_command_is_refused(line, message):
    result = call(*line.split())
    assert result.exit_code == 2 and message in result.stderr
