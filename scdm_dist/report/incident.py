"""The report's section on root causes: the answer, the series along its path, and the ranking."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from scdm_dist.errors import InputError
from scdm_dist.report.figures import Bars, Chart, line_chart
from scdm_dist.report.sections import Section, defined_table

RootCauses: TypeAlias = pd.DataFrame | Path | str
"""A result of `root_causes`, or its Parquet file."""

COLUMNS = {
    "variable": "Where the trouble may have started",
    "time": "When it did",
    "score": "Its part of the evidence, from 0 to 1",
    "contribution": "How much of the deviation the fitted model traces to it, in the target's units",
    "surprise": "How unusual it was, in standard deviations",
    "path": "How it reached the target. A link written ?> rests on timing, not on an edge",
    "note": "What else to know",
}


def root_cause_section(source: RootCauses, data: str = "") -> Section:
    """A table that version 0.2 stored has no sentence or series, and is shown without them."""
    try:
        causes = source if isinstance(source, pd.DataFrame) else pd.read_parquet(source)
        groups = causes.columns[: causes.columns.get_loc("variable")]
        table = defined_table(causes, dict.fromkeys(groups, "What the variable belongs to") | COLUMNS)
        facts = causes.attrs
        figures = path_charts(facts["series"]) if facts.get("series") else []
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"The root causes are not a table from `scdm root-cause`: {error}") from error
    target, at = (str(facts.get(name, "")) for name in ("target", "at"))
    conclusion = "No cause was found."
    if len(causes):
        conclusion = f"The most likely cause is {causes['variable'].iloc[0]}, at {causes['time'].iloc[0]}."
    return Section(
        "root-causes",
        f"Root causes of {target} at {at}" if target else "Root causes",
        facts.get("answer", conclusion),
        data,
        target,
        at,
        figures,
        table if facts.get("incident", True) else None,
        [facts["basis"]] if facts.get("basis") else [],
    )


def path_charts(series: Mapping[str, Any]) -> list[Chart | Bars]:
    """One chart for each variable from the cause to the target, as their units differ."""
    index = pd.Index(series["times"])
    if not pd.api.types.is_numeric_dtype(index):
        index = _dates_if_they_are(index)
    lines = pd.DataFrame(series["values"], index, dtype=float)
    charts: list[Chart | Bars] = []
    for step, name in enumerate(lines, 1):
        marks = {"explained": index[series["explained"]]} if step == lines.shape[1] else {}
        marks |= {"began": index[series["began"]]} if step == 1 and not marks else {}
        charts.append(line_chart(f"{step}. {name}", lines[[name]], "", marks=marks))
    return charts


def _dates_if_they_are(labels: pd.Index) -> pd.Index:
    try:
        return pd.to_datetime(labels, format="ISO8601")
    except ValueError:  # other labels, or offsets that change with the season
        return labels
