"""Sections and plots for the tables of coefficients, curves, responses, paths and interventions."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scdm_dist.data.wording import count, listing
from scdm_dist.errors import InputError
from scdm_dist.report.figures import Bars, Chart, bar_chart, line_chart
from scdm_dist.report.sections import DIRECTED, EDGE, Section, arrows, defined_table, number, span, times

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANELS = 4
RESPONDER = "A variable that responds. Those that move most, for their spread, come first"


def plot(table: pd.DataFrame) -> "Figure":
    """The table of `run.coefficients`, `curve`, `effects`, `paths` or `what_if`, or some of its rows."""
    from scdm_dist.report.drawing import draw

    return draw(section(table))


def section(table: pd.DataFrame, data: str = "") -> Section:
    if "level" not in table.attrs:
        raise InputError("Give a table from run.coefficients, curve, effects, paths or what_if.")
    if "without" in table:
        return _what_if(table, data)
    kinds = {"coefficient": _coefficients, "value": _curve, "share": _paths, "step": _effects}
    return next(make for column, make in kinds.items() if column in table)(table)


def _ends(table: pd.DataFrame) -> dict[str, str]:
    level = f"{100 * table.attrs['level']:g}%"
    return {"low": f"The low end of its {level} interval", "high": "The high end"}


def _with_interval(row: pd.Series, column: str = "effect") -> str:
    return number(row[column]) + (
        "" if np.isnan(row["low"]) else f" ({number(row['low'])} to {number(row['high'])})"
    )


def _peaks(table: pd.DataFrame) -> pd.DataFrame:
    """Each moved target's row with the largest effect, in the table's order."""
    moved = table[(table[["effect", "low", "high"]].fillna(0) != 0).any(axis=1)].reset_index(drop=True)
    return moved.loc[moved.effect.abs().groupby(moved.target, sort=False).idxmax()]


def _in_doubt(peaks: pd.DataFrame) -> str:
    """A path in the graph reaches a variable even where the effect cannot be told from 0."""
    doubtful = int(((peaks.low <= 0) & (peaks.high >= 0)).sum())
    return f" For {doubtful:,} of the {len(peaks):,}, the interval includes 0." if doubtful else ""


def _banded(title: str, rows: pd.DataFrame, x: str, y_label: str) -> Chart:
    return line_chart(title, rows.set_index(x)[["effect"]], y_label, {"effect": (rows.low, rows.high)})


def _bars(title: str, table: pd.DataFrame, labels: pd.Series, column: str) -> list[Chart | Bars]:
    bars = bar_chart(title, table[[column]].set_axis(pd.Index(labels)), {column: (table.low, table.high)})
    return [bars] if len(table) else []


def _coefficients(table: pd.DataFrame) -> Section:
    sureness = (table.coefficient.abs() / (table.high - table.low)).fillna(0)
    table = table.iloc[np.argsort(-sureness.to_numpy(), kind="stable")]
    labels = pd.Series([f"{arrow}, lag {lag}" for arrow, lag in zip(arrows(table), table.lag, strict=True)])
    meanings = {
        **EDGE,
        "lag": "How many steps later",
        "coefficient": "Units of the target per unit of the source, with its other causes held still",
        **_ends(table),
        "shape": "Where this is not straight, the coefficient is only the slope of the best line",
        **({} if table.directed.all() else DIRECTED),
    }
    return Section(
        "coefficients",
        "Coefficients",
        _surest(table[table.source != table.target]),
        figures=_bars("The surest coefficients", table, labels, "coefficient"),
        table=defined_table(table, meanings),
        notes=table.attrs["notes"],
    )


def _surest(rows: pd.DataFrame) -> str:
    """What the first coefficient says, and how many edges are curves or products."""
    if rows.empty:
        return "The graph has no edges."
    first, edges = rows.iloc[0], rows.drop_duplicates(list(EDGE))
    bent = len(rows[rows["shape"] != "straight"].drop_duplicates(list(EDGE)))
    when = f"{count(first.lag, 'step')} later" if first.lag else "in the same step"
    said = f"The graph has {count(len(edges), 'edge')}" + (
        f", {bent:,} with a curve or a product." if bent else "."
    )
    if np.isnan(first.coefficient):
        return said
    return (
        f"{said} The surest coefficient: one more unit of {first.source} "
        f"{'moves' if first.directed else 'goes with a move of'} {first.target} "
        f"by {_with_interval(first, 'coefficient')} {when}."
    )


def _curve(table: pd.DataFrame) -> Section:
    source, target = table.attrs["source"], table.attrs["target"]
    figures: list[Chart | Bars] = []
    for lag, rows in table.groupby("lag"):
        label = source if rows["of"].iloc[0] == "level" else f"change of {source}"
        figures.append(replace(_banded(f"At lag {lag}", rows, "value", f"added to {target}"), x_label=label))
    return Section(
        "curves",
        f"The curve of {source} -> {target}",
        f"Over its usual range, {source} adds from {number(table.effect.min())} "
        f"to {number(table.effect.max())} to {target}.",
        target=target,
        figures=figures[:PANELS],
        notes=table.attrs["notes"],
    )


def _effects(table: pd.DataFrame) -> Section:
    source, size, horizon = (table.attrs[name] for name in ("source", "size", "horizon"))
    peaks = _peaks(table[table.target != source])
    conclusion = f"{source} moves no other variable within {count(horizon, 'step')}."
    if len(peaks):
        first = peaks.iloc[0]
        conclusion = (
            f"A move of {size:g} in {source} reaches {count(len(peaks), 'variable')} within "
            f"{count(horizon, 'step')}. It moves {first.target} by {_with_interval(first)} "
            f"at step {first.step}.{_in_doubt(peaks)}"
        )
    meanings = {
        "target": RESPONDER,
        "step": "When its response is largest",
        "effect": "That response, in its own units",
        **_ends(table),
        "path": "The strongest way from the source to it at that step",
    }
    return Section(
        "effects",
        f"Effects of {source}" + (f", moved by {size:g}" if size != 1 else ""),
        conclusion,
        time=f"0 to {count(horizon, 'step')} after the move",
        figures=[
            _banded(f"Response of {name}", table[table.target == name], "step", name)
            for name in peaks.target[:PANELS]
        ],
        table=defined_table(peaks, meanings),
        notes=table.attrs["notes"],
    )


def _paths(table: pd.DataFrame) -> Section:
    source, target, size, horizon = (table.attrs[name] for name in ("source", "target", "size", "horizon"))
    conclusion = f"No path leads from {source} to {target} within {count(horizon, 'step')}."
    if len(table):
        conclusion = (
            f"Summed over {count(horizon + 1, 'step')}, a move of {size:g} in {source} moves {target} by "
            f"{number(table.effect.sum())}. Of that, {_with_interval(table.iloc[0])} "
            f"goes by {table.path.iloc[0]}."
        )
    meanings = {
        "path": "The variables that the move passes through",
        "delay": "The fewest steps that it takes",
        "effect": "The target's response along this path, summed over the steps",
        **_ends(table),
        "share": "Of the whole response",
        "directed": "Whether the direction of every link in it is known",
    }
    return Section(
        "effects",
        f"Paths from {source} to {target}",
        conclusion,
        target=target,
        time=f"0 to {count(horizon, 'step')} after the move",
        figures=_bars(f"Summed response of {target}", table, table.path, "effect"),
        table=defined_table(table, meanings),
        notes=table.attrs["notes"],
    )


def _what_if(table: pd.DataFrame, data: str) -> Section:
    def plan(steps: list[float]) -> str:
        values = ["free" if np.isnan(each) else f"{each:g}" for each in steps]
        return listing(values[:1] if len(set(values)) == 1 else values, 6)

    words = {"do": "held at", "add": "moved by"}
    question = "; ".join(
        f"{name} is {words[kind]} {plan(steps)}"
        for kind in words
        for name, steps in table.attrs[kind].items()
    )
    peaks = _peaks(table[~table.target.isin([*table.attrs["do"], *table.attrs["add"]])])
    steps = pd.Index(table.time.drop_duplicates())
    conclusion = "No other variable moves."
    if len(peaks):
        first = peaks.iloc[0]
        conclusion = (
            f"It moves {count(len(peaks), 'other variable')}. At {times(pd.Index([first.time]))}, "
            f"{first.target} is {number(first['with'])} and not {number(first.without)}: "
            f"a difference of {_with_interval(first)}.{_in_doubt(peaks)}"
        )
    figures: list[Chart | Bars] = []
    for name in peaks.target[:PANELS]:
        rows, paths = table[table.target == name].set_index("time"), ["without", "with"]
        figures.append(
            line_chart(
                name, rows[paths], name, {each: (rows[f"{each}_low"], rows[f"{each}_high"]) for each in paths}
            )
        )
    meanings = {
        "target": RESPONDER,
        "time": "When the difference is largest",
        "without": "Its recorded or expected value then",
        "with": "Its expected value with the intervention",
        "effect": "The difference",
        **_ends(table),
    }
    return Section(
        "what-if",
        f"What if {question}, {times(steps)}",
        conclusion,
        data=data,
        time=span(steps),
        figures=figures,
        table=defined_table(peaks, meanings),
        notes=table.attrs["notes"],
    )
