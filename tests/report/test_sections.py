"""Answers that commands add to a report."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import scdm_dist as sd
from scdm_dist.api.report import publish
from scdm_dist.attribution.effects import BEFORE
from scdm_dist.report.conclusions import conclusions
from scdm_dist.report.explanations import attribution_section
from scdm_dist.report.figures import MOST_POINTS, bar_chart, line_chart
from scdm_dist.report.overview import Overview
from scdm_dist.report.page import write_page
from scdm_dist.report.sections import Section, data_name, defined_table, load_sections, span
from tests.report.runs import ODD_NAMES, chain


def answer(name, conclusion="It rises."):
    rows = chain(ODD_NAMES, 50)[[name]]
    rows.iloc[20] = np.nan
    sizes = pd.DataFrame({"size": [2.0, -1, np.nan, 0, 1e-7]}, pd.Index(ODD_NAMES, name="variable"))
    figures = [
        line_chart(name, rows, name, {name: (rows[name] - 1, rows[name] + 1)}, {name: rows.index[30]}),
        bar_chart(name, sizes, {"size": (sizes["size"] - 1, sizes["size"] + 1)}),
    ]
    table = defined_table(sizes.reset_index(), {"variable": "Its name", "size": "How large it is"})
    return Section("sizes", f"Of {name}", conclusion, "a.csv", name, span(rows.index), figures, table, [name])


def test_a_section_is_replaced_only_by_an_answer_to_the_same_question(odd_run):
    run = sd.load(odd_run.save("run"))
    first, second = map(answer, ODD_NAMES[:2])
    publish(run, first)
    publish(run, second)
    publish(run, again := replace(first, conclusion="It falls."))
    assert load_sections(run.path) == [again, second]
    text = Path("run/report.html").read_text("utf-8")
    assert (text.count("It falls."), text.count("It rises.")) == (1, 1)


@pytest.mark.parametrize("content", ["{", json.dumps({"format": 2}), '{"format":1,"written":0,"section":{}}'])
def test_a_damaged_section_costs_only_itself(odd_run, content):
    run = sd.load(odd_run.save("run"))
    publish(run, answer(ODD_NAMES[0]))
    Path("run/sections/other.json").write_text(content)
    with pytest.warns(UserWarning, match="other.json"):
        assert load_sections(run.path) == [answer(ODD_NAMES[0])]


def test_a_section_shows_its_conclusion_first_and_all_text_as_text(page):
    name = ODD_NAMES[1]
    page.goto(write_page(name, [answer(name)], Path("page.html").absolute()).as_uri())
    assert page.locator("#sizes > *").all_inner_texts()[:2] == [f"Of {name}", "It rises."]
    assert page.locator(".about dd").all_text_contents() == [
        "a.csv",
        name,
        "2024-01-01 00:00 to 2024-01-01 12:15",
    ]
    assert page.locator(".bars > span").all_text_contents() == ODD_NAMES
    assert page.locator("td.number").all_text_contents() == ["2", "-1", "", "0", "1e-07"]
    assert page.locator(".definitions dd").all_text_contents() == ["Its name", "How large it is"]
    assert (page.locator("polyline").count(), page.locator("polygon").count()) == (2, 2)  # around the gap


def test_an_axis_has_ticks_to_read_it_by_at_any_scale(page):
    ends = [(-2.9, 4.9), (0.31, 0.39), (1e9, 1e9 + 3), (-1e-7, 9e-7), (5, 5), (0, 0)]
    figures = [line_chart("", pd.DataFrame({"y": pair}), "") for pair in ends]
    page.goto(write_page("", [Section("a", "", "", figures=figures)], Path("page.html").absolute()).as_uri())
    for chart in page.locator(".chart").all():
        ticks = chart.locator("text[text-anchor=end]").all_text_contents()
        assert 3 <= len(set(ticks)) == len(ticks) <= 8


@given(arrays(float, st.integers(1, 2000), elements=st.floats(-1e6, 1e6) | st.just(np.nan)))
def test_a_long_line_is_short_and_keeps_its_extremes(values):
    (line,) = line_chart("", pd.DataFrame({"y": values}), "").series
    assert len(line.y) <= MOST_POINTS + 2
    drawn, known = np.array([y for y in line.y if y is not None]), values[~np.isnan(values)]
    for extreme in (np.min, np.max) if len(known) else ():
        assert extreme(drawn) == extreme(known)


def test_the_name_of_the_data_holds_no_password():
    assert data_name(["s3://key:secret@bucket/a.csv", Path("b.csv")]) == "s3://***@bucket/a.csv, b.csv"


def test_a_larger_lag_is_advised_only_where_the_user_chose_it():
    data = chain(["a", "b", "c"])
    given = sd.fit(data, lag=1, progress=False)
    chosen = replace(given, config=given.config.model_copy(update={"lag": None}))
    assert ["larger --lag" in conclusions(Overview(run))["lags"] for run in (given, chosen)] == [True, False]


def test_credit_that_mostly_lies_before_the_window_is_said_to():
    table = pd.DataFrame({"input": [0], "output": ["y"]})
    sizes = pd.DataFrame({"direct": [0, 1.0], "indirect": [3.0, 0], "total": [3.0, 1.0]}, [BEFORE, "x"])
    said = attribution_section(table, sizes=sizes.rename_axis("variable")).conclusion
    assert said.startswith("x moves") and "75%, goes to what happened before the window" in said
