"""Sections and plots for the tables of `sd.compare` and `sd.changes`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scdm_dist.data.wording import count, listing
from scdm_dist.errors import InputError
from scdm_dist.report.figures import MOST_POINTS, PALETTE, Bars, Chart, bar_chart, line_chart
from scdm_dist.report.sections import DIRECTED, EDGE, Section, arrows, defined_table, number, times

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANELS = 6
TERM = {
    "lag": "The lag of the term that differs most, whose coefficient is shown",
    "term": "What that term reads of the source: its level, its change, a curve or a product",
    **DIRECTED,
}


def plot(table: pd.DataFrame) -> "Figure":
    """The table of `sd.compare` or `sd.changes`. Filter its rows to pick what is shown."""
    from scdm_dist.report.drawing import draw

    return draw(section(table))


def section(table: pd.DataFrame, data: str = "") -> Section:
    if "fdr" not in table.attrs:
        raise InputError("Give a table from sd.compare or sd.changes.")
    return (_changes if "span" in table.attrs else _groups)(table, data)


def _notes(table: pd.DataFrame) -> list[str]:
    rate = f"At most {100 * table.attrs['fdr']:g}% of the rows are expected to be false."
    return [*[rate] * bool(len(table)), *table.attrs["notes"]]


def _groups(table: pd.DataFrame, data: str) -> Section:
    table = table.rename(columns=str)
    groups = list(table.columns[len(EDGE) : table.columns.get_loc("probability")])
    conclusion = "No edge clearly differs between the groups."
    figures: list[Chart | Bars] = []
    if len(table):
        first = listing((f"{number(table[group].iloc[0])} in {group}" for group in groups), len(PALETTE))
        conclusion = (
            f"The groups differ in {count(len(table), 'edge')}. The clearest is {arrows(table)[0]}: {first}."
        )
        figures.append(
            bar_chart("Coefficients by group", table[groups[: len(PALETTE)]].set_axis(arrows(table)))
        )
    meanings = {
        **EDGE,
        **dict.fromkeys(groups, "Units of the target per unit of the source, in this group"),
        "probability": "That the edge differs",
        "error": "The standard error of the difference between the highest group and the lowest",
        **TERM,
    }
    return Section(
        "differences",
        f"Differences between {listing(groups, len(PALETTE))}",
        conclusion,
        data=data,
        figures=figures,
        table=defined_table(table, meanings),
        notes=_notes(table),
    )


def _changes(table: pd.DataFrame, data: str) -> Section:
    first, last = table.attrs["span"]
    if table.time.dtype.kind == "M":
        ends = pd.to_datetime([first, last], utc=table.time.dt.tz is not None)
        axis = pd.date_range(ends[0], ends[1], MOST_POINTS)
        axis = axis if axis.tz is None else axis.tz_convert(table.time.dt.tz)
        unit = next((each for each in ("D", "min") if axis[1] - axis[0] >= pd.Timedelta(1, each)), "ms")
        axis = axis.floor(unit, ambiguous=np.ones(len(axis), bool), nonexistent="shift_forward")
        period = times(ends if ends.tz is None else ends.tz_convert(axis.tz))
    else:
        axis = pd.Index(np.linspace(float(first), float(last), MOST_POINTS))
        period = f"times {first} to {last}"
    figures: list[Chart | Bars] = []
    for arrow, steps in list(table.groupby(np.array(arrows(table)), sort=False))[:PANELS]:
        # The first point keeps the old value, so that a change at the very start shows.
        passed = pd.Index(steps.time).searchsorted(axis, "right") * (np.arange(len(axis)) > 0)
        line = pd.DataFrame(
            {"coefficient": np.append(steps.before.iloc[0], steps.after)[passed]}, axis.rename("time")
        )
        figures.append(line_chart(str(arrow), line, "coefficient"))
    conclusion = "No edge clearly changed."
    if len(table):
        step = table.iloc[0]
        conclusion = (
            f"Found {count(len(table), 'change')}. The first is at {times(pd.Index([step.time]))}, when "
            f"{arrows(table)[0]} went from {number(step.before)} to {number(step.after)}."
        )
    meanings = {
        "time": "When the change most likely came",
        **EDGE,
        "before": "Units of the target per unit of the source, up to then",
        "after": "The same from then on",
        "probability": "That the edge changed",
        "kind": "Appeared or vanished, where one side cannot be told from 0",
        "earliest": "The start of the time's 90% interval",
        "latest": "Its end",
        **TERM,
    }
    return Section(
        "changes",
        f"Changes, {period}" + (f", in {data}" if data else ""),
        conclusion,
        data=data,
        time=period.removeprefix("times "),
        figures=figures,
        table=defined_table(table, meanings),
        notes=_notes(table),
    )
