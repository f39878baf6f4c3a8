"""The report as Chromium shows it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scdm_dist as sd
from scdm_dist.report.page import write_report
from tests.report.runs import ODD_NAMES, chain, large_run

FIRST, SECOND, THIRD = ODD_NAMES[:3]


def show(page, run, **sections):
    page.goto(write_report(run, Path("report.html").absolute(), **sections).as_uri())


def rows(page, table="#edges"):
    return [row.locator("td").all_text_contents() for row in page.locator(f"{table} tbody tr").all()]


def neighbours(page, kind):
    return page.locator(f".node.{kind} title").all_text_contents()


def painted(page, canvas):
    return page.locator(canvas).evaluate(
        "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean)"
    )


def test_edges_show_the_right_way_round_with_their_names_as_text(page, odd_run):
    show(page, odd_run)
    columns = page.locator("#edges th").all_text_contents()
    shown = pd.DataFrame(rows(page), columns=columns)[["source", "target", "sign", "lag time"]]
    assert sorted(shown.to_numpy().tolist(), reverse=True) == [
        [FIRST, SECOND, "raises", "15 min"],
        [SECOND, THIRD, "lowers", "30 min"],
    ]
    assert [neighbours(page, kind) for kind in ("cause", "centre", "effect")] == [[FIRST], [SECOND], [THIRD]]
    assert page.locator("#summary li").all_text_contents() == odd_run.summary.splitlines()
    assert page.locator("#chart-losses polyline").count() == 2
    assert page.locator("#map").count() == 0
    assert painted(page, "#matrix")


def test_searching_sorting_and_following_edges(page, odd_run):
    show(page, odd_run)
    for text, targets in {"TEMPÉ": [THIRD], "-> alert": [SECOND], "=1+1 ->": [SECOND], "007": []}.items():
        page.fill("#search", text)
        assert [row[1] for row in rows(page)] == targets
    page.fill("#search", "")
    for targets in ([THIRD, SECOND], [SECOND, THIRD]):
        page.locator("#edges").get_by_text("lag", exact=True).click()
        assert [row[1] for row in rows(page)] == targets
    page.click(".node.effect")
    assert (neighbours(page, "cause"), neighbours(page, "effect")) == ([SECOND], [])
    page.fill("#variable", "007")
    assert neighbours(page, "centre") == ["007"]


def test_it_works_in_a_frame_like_mlflows(page, odd_run):
    text = write_report(odd_run, "report.html").read_text("utf-8")
    page.set_content('<iframe sandbox="allow-scripts" width="700" height="600"></iframe>')
    page.locator("iframe").evaluate(
        "(frame, text) => frame.src = URL.createObjectURL(new Blob([text], {type: 'text/html'}))", text
    )
    frame = page.frame_locator("iframe")
    frame.locator("#search").fill(THIRD)
    assert len(rows(frame)) == 1
    assert frame.locator("html").evaluate("page => page.scrollWidth <= page.clientWidth")


def test_a_narrow_window_keeps_names_whole(page, odd_run):
    page.set_viewport_size({"width": 400, "height": 900})
    show(page, large_run(odd_run, variables=2000, causes=2))
    page.fill("#variable", "s1500")
    assert page.locator(".node.cause > text").all_text_contents() == neighbours(page, "cause")
    assert len({name.bounding_box()["height"] for name in page.locator("#edges td button").all()}) == 1


def test_a_graph_of_8600_variables_keeps_the_file_and_the_document_small(page, odd_run):
    run = large_run(odd_run, variables=8600, causes=8)
    show(page, run)
    assert Path("report.html").stat().st_size < 5e6
    assert page.locator("*").count() < 1500
    assert page.text_content("#range") == "1 to 15 of 68,800"
    page.click("#later")
    assert rows(page)[0][:2] == run.edges().iloc[15][["source", "target"]].tolist()
    page.fill("#search", "-> s42")
    assert {row[0] for row in rows(page)} == {f"s{42 + step}" for step in range(1, 9)}

    assert painted(page, "#map")
    page.fill("#variable", "s4321")
    for _ in range(4):
        page.click("#closer")  # which centres the map on the chosen variable
    size = page.locator("#map").bounding_box()
    page.click("#map", position={"x": size["width"] / 2 + 55, "y": size["height"] / 2})
    assert neighbours(page, "centre") == ["s4322"]  # the next one east


@pytest.mark.parametrize("settings", [{"steps": 0}, {"preset": "paper", "steps": 5}], ids=str)
def test_noise_gives_a_whole_page_under_either_preset(page, settings):
    run = sd.fit(np.random.default_rng(1).standard_normal((1000, 3)), lag=1, **settings)
    show(page, run)
    assert len(rows(page)) == len(run.edges()) == int(page.text_content("#edge-count"))
    assert "NaN" not in page.inner_html(".row >> nth=0") + page.inner_text("body")


def test_checks_attributions_and_root_causes_show_when_given(page, odd_run):
    series = chain(ODD_NAMES)
    incident = series.copy()
    incident.iloc[900:903, :3] += np.array([[12, 0, 0], [6, 7.2, 0], [3, 7.2, 0]])
    causes = odd_run.root_causes(incident, SECOND)
    checks = sd.check_graph(odd_run, series)
    attributions = pd.DataFrame(
        {"input": 0, "output": "y", "variable": [FIRST, SECOND], "direct": [0, 1.0], "indirect": [-3, 0.5]}
    ).eval("total = direct + indirect")
    show(page, odd_run, checks=checks, attributions=attributions, root_causes=causes)
    assert [row[:4] for row in rows(page, "#attributions")] == [
        [FIRST, "0", "3", "3"],
        [SECOND, "1", "0.5", "1.5"],
    ]
    assert [row[0] for row in rows(page, "#root-causes")] == causes["variable"].tolist()
    assert [row[0] for row in rows(page, "#forecast-check")] == ["discovered", "self only", "random"]


def test_the_command_finds_what_lies_in_the_run_and_refuses_other_files(odd_run):
    odd_run.save("run")
    sd.check_graph(odd_run, chain(ODD_NAMES)).save("run")
    command = [sys.executable, "-m", "scdm_dist", "report", "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert 'id="forecast-check"' in Path(done.stdout.strip()).read_text("utf-8")
    for option in ("--attributions", "--root-causes", "--out"):
        refused = subprocess.run([*command, option, "run/edges.parquet"], capture_output=True, text=True)
        assert refused.returncode == 2, refused.stderr
    assert len(pd.read_parquet("run/edges.parquet")) == 2
