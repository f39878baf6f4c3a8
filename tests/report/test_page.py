"""The report as Chromium shows it."""

import html
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import scdm_dist as sd
from scdm_dist.report.page import write_report
from tests.report.runs import LONG_NAMES, ODD_NAMES, chain, large_run

FIRST, SECOND, THIRD = ODD_NAMES[:3]
STORED = sorted(file.parent for file in Path(__file__).parents[1].glob("released/*/*/run.json"))


def show(page, run, **sections):
    page.goto(write_report(run, Path("report.html").absolute(), **sections).as_uri())


def rows(page, table="#edges"):
    return [row.locator("td").all_text_contents() for row in page.locator(f"{table} tbody tr").all()]


def neighbours(page, kind):
    return page.locator(f".node.{kind} .name").all_text_contents()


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
    assert page.locator("#summary li").all_text_contents() == odd_run.summary.splitlines()[1:]
    assert page.locator("p").first.text_content() == odd_run.verdict
    said = (f"{FIRST} raises {SECOND} after 15 min.", f"{SECOND} lowers {THIRD} after 30 min.")
    assert said[odd_run.edges()["lag"][0] - 1] in page.inner_text("body")
    assert page.locator("#map").count() == 0
    assert painted(page, "#matrix")


def test_the_data_is_named_and_a_quarter_is_called_a_quarter(page):
    quarters = pd.date_range("1950", periods=300, freq="QS", name="time")
    chain(list("abc"), 300).set_axis(quarters).to_csv("economy.csv")
    sd.fit("economy.csv", lag=2, out="run")
    show(page, sd.load("run"))
    assert page.locator(".about dd").first.text_content() == "economy.csv"
    assert page.locator(".node small").all_text_contents() == ["1 quarter", "2 quarters"]


@pytest.mark.parametrize("stored", STORED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_runs_of_every_kind_open_with_their_verdict_and_surest_edge(stored):
    run = sd.load(stored)
    text = html.unescape(write_report(run, "report.html").read_text("utf-8"))
    assert run.verdict.partition(". ")[0] in text
    assert all(f"The surest edge: {source} " in text for source in run.edges()["source"][:1])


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
    frame.locator(".node.effect").click()
    assert neighbours(frame, "centre") == [THIRD]
    assert len(rows(frame)) == 1
    assert frame.locator("html").evaluate("page => page.scrollWidth <= page.clientWidth")


@pytest.mark.parametrize("page", [390, 700, 1280], indirect=True)
def test_long_names_are_whole_and_push_nothing_off_the_screen(page, long_run):
    attributions = pd.DataFrame({"input": 0, "output": "y", "variable": LONG_NAMES, "direct": -0.0001234})
    show(page, long_run, attributions=attributions.eval("indirect = direct").eval("total = 2 * direct"))
    assert neighbours(page, "cause") == [LONG_NAMES[n] for n in (1, 2, 4, 6)]
    cut_off = """() => [...document.querySelectorAll("html, td, .node, .scroll, .bars, p, h2")]
        .filter(e => e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > innerWidth)
        .map(e => e.outerHTML)"""
    assert page.evaluate(cut_off) == []


def test_thickness_is_the_size_of_the_effect(page, long_run):
    show(page, long_run)
    widths = page.locator(".arrow").evaluate_all("all => all.map(a => +a.getAttribute('stroke-width'))")
    effects = long_run.edges().set_index("source")["effect"][neighbours(page, "cause")]
    assert np.corrcoef(widths, effects)[0, 1] > 0.9999 and widths[0] > 2 * widths[-1]


def test_a_link_of_unknown_direction_has_no_arrowhead_and_is_found_either_way_round(page, long_run):
    one, other = LONG_NAMES[3], LONG_NAMES[5]
    show(page, long_run)
    page.fill("#variable", one)
    assert [neighbours(page, kind) for kind in ("cause", "effect", "link")] == [[], [], [other]]
    assert (page.locator(".arrow.dashed").count(), page.locator(".head").count()) == (1, 0)
    assert page.text_content(".node.link small") == "same step"
    for text in (f"{one} -> {other}", f"{other} → {one}"):
        page.fill("#search", text)
        assert [row[2] for row in rows(page)] == ["unknown"]


def test_the_chosen_variable_is_in_the_address_and_filters_the_table(page, long_run):
    show(page, long_run)
    page.fill("#variable", "\uff03\uff11")  # "#1" in full-width letters
    page.click(".node.link")
    page.go_back()
    page.reload()
    assert (neighbours(page, "centre"), len(rows(page))) == ([LONG_NAMES[5]], 1)
    page.click("#unfilter")
    assert (len(rows(page)), "#" in page.url) == (5, False)
    page.goto(f"{page.url}#variable=gone")
    expect(page.locator("#matches")).to_have_text("This run has no variable “gone”.")


def test_a_search_offers_similar_names_and_says_when_there_is_none(page, long_run):
    show(page, long_run)
    page.fill("#variable", "p99")
    assert page.locator("#matches button").all_text_contents() == LONG_NAMES[:3]
    for box, answer in (("#variable", "#matches"), ("#search", "#range")):
        page.fill(box, "p50")
        assert page.text_content(answer) == "No variable's name contains “p50”."


def test_the_keyboard_walks_the_graph_and_the_map_and_sorts(page, odd_run):
    show(page, large_run(odd_run, variables=400, causes=1))
    page.keyboard.press("Tab")
    page.keyboard.type("s150")
    for keys, reached in (
        (["Tab", "Enter"], "s151"),
        (["Tab", "Enter"], "s150"),
        (["Tab"] * 5 + ["ArrowUp"], "s250"),
        (["ArrowLeft"], "s249"),
    ):
        for key in keys:
            page.keyboard.press(key)
        assert neighbours(page, "centre") == [reached]
    page.locator("#edges th button").first.focus()
    for sources in (["s249", "s250"], ["s250", "s249"]):
        page.keyboard.press("Enter")
        assert [row[0] for row in rows(page)] == sources


@pytest.mark.parametrize("page", [390], indirect=True)
def test_a_finger_chooses_on_the_map_where_the_choice_is_ringed(page, odd_run):
    show(page, large_run(odd_run, variables=3, causes=1))
    middle = "c => [...c.getContext('2d').getImageData(c.width / 2 + 7, c.height / 2 + 3, 1, 1).data]"
    assert page.locator("#map").evaluate(middle)[3] < 200
    size = page.locator("#map").bounding_box()
    page.tap("#map", position={"x": size["width"] / 2 + 15, "y": size["height"] / 2 + 15})
    assert neighbours(page, "centre") == ["s1"]
    page.wait_for_function(f"({middle})(document.querySelector('#map'))[3] > 200")
    assert page.locator(".node.cause").bounding_box()["height"] >= 44
    page.tap(".node.cause")
    assert neighbours(page, "centre") == ["s2"]


def test_a_notebook_shows_the_verdict_and_the_edges_as_text(page, odd_run):
    page.set_content(odd_run._repr_html_())
    assert odd_run.verdict in page.inner_text("body")
    assert sorted(row[:2] for row in rows(page, "table")) == [[SECOND, THIRD], [FIRST, SECOND]]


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
    size = page.locator("#map").bounding_box()  # zoomed until the median edge, of five places, is 166 px
    page.click("#map", position={"x": size["width"] / 2 + 33, "y": size["height"] / 2})
    assert neighbours(page, "centre") == ["s4322"]  # the next one east


@pytest.mark.parametrize("settings", [{"steps": 0}, {"preset": "paper", "steps": 5}], ids=str)
def test_noise_gives_a_whole_page_under_either_preset(page, settings):
    run = sd.fit(np.random.default_rng(1).standard_normal((1000, 3)), lag=1, **settings)
    show(page, run)
    assert len(rows(page)) == len(run.edges()) == int(page.text_content("#edge-count"))
    assert page.locator("#chart-losses polyline").count() == (2 if settings["steps"] else 0)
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
