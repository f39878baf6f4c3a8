"""The report's main pictures as matplotlib figures, for notebooks and papers. Save one with `.savefig`."""

import textwrap
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.text import Text

from scdm_dist.attribution.names import position_of
from scdm_dist.errors import InputError
from scdm_dist.report.drawing import as_text, draw_lines
from scdm_dist.report.figures import COLOURS, Chart
from scdm_dist.report.overview import MAP_EDGES, NEIGHBOURS, Overview
from scdm_dist.results.run import Run

MOST_NAMED_TICKS = 40
NAME_WIDTH = 34
PLAIN_EDGE = {"sign": 0, "effect": 1.0, "lag": np.nan, "directed": True}
"""For the columns that a run does not have."""


def training_curves(run: Run) -> Figure:
    """Training and validation loss by step."""
    figure, (axes,) = _figure()
    _draw(axes, Overview(run).charts.get("losses"))
    return figure


def score_overview(run: Run) -> Figure:
    """The scores as a [source, target] picture, and by rank."""
    overview = Overview(run)
    figure, (matrix, ranks) = _figure(2)
    shades, group = overview.matrix()
    ramp = LinearSegmentedColormap.from_list("scores", ["white", COLOURS["positive"]])
    low, high = -0.5, len(shades) * group - 0.5
    matrix.imshow(shades, ramp, vmin=0, vmax=1, extent=(low, high, high, low), interpolation="nearest")
    matrix.set(xlabel="target", ylabel="source")
    if len(run.names) <= MOST_NAMED_TICKS:
        longest = max(map(len, run.names))
        figure.set_size_inches(figure.get_size_inches() + 0.07 * max(0, longest - 10))  # room for whole names
        matrix.set_xticks(range(len(run.names)), run.names, rotation=90, fontsize=8, **as_text())
        matrix.set_yticks(range(len(run.names)), run.names, fontsize=8, **as_text())
    _draw(ranks, overview.charts.get("ranks"))
    return figure


def causes_and_effects(run: Run, variable: str | int | None = None) -> Figure:
    """One variable with its largest causes and effects. The default is a well-connected one.

    Thickness is the size of the effect. A dashed line is a link of unknown direction.
    """
    overview = Overview(run)
    centre = (
        overview.busiest() if variable is None else position_of(variable, run.preparation.names, "variable")
    )
    edges = _styled(overview.edges).sort_values("width", ascending=False, kind="stable")
    sides = {
        -1: edges[edges["target"] == centre].head(NEIGHBOURS).eval("other = source"),
        1: edges[edges["source"] == centre].head(NEIGHBOURS).eval("other = target"),
    }
    labels = {
        x: [_label(run.names[edge.other], edge.lag) for edge in side.itertuples()]
        for x, side in sides.items()
    }
    rooms = {x: np.array([text.count("\n") + 2.5 for text in texts]) for x, texts in labels.items()}
    figure = Figure(
        figsize=(10, max(3, *(0.16 * room.sum() + 0.5 for room in rooms.values()))), layout="constrained"
    )
    axes = figure.subplots()
    axes.set(xlim=(-1.35, 1.35), ylim=(1, 0))
    axes.set_axis_off()

    def box(text: str, x: float, y: float, align: str = "center") -> Text:
        shape = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": COLOURS["faint"]}
        return axes.text(x, y, text, ha=align, va="center", bbox=shape, fontsize=9, **as_text())

    middle = box(_label(run.names[centre]), 0, 0.5)
    for x, side in sides.items():
        heights = (rooms[x].cumsum() - rooms[x] / 2) / max(rooms[x].sum(), 1)
        for edge, text, y in zip(side.itertuples(), labels[x], heights, strict=True):
            arrow = {
                "arrowstyle": "-" if edge.line == "--" else "-|>" if x < 0 else "<|-",
                "patchA": box(text, 0.65 * x, y, "right" if x < 0 else "left").get_bbox_patch(),
                "patchB": middle.get_bbox_patch(),
            }
            style = {"color": edge.colour, "linewidth": edge.width, "linestyle": edge.line}
            axes.annotate("", (0, 0.5), (0.65 * x, y), arrowprops=arrow | style)
    return figure


def edge_map(run: Run) -> Figure:
    """The edges between the variables' coordinates."""
    overview = Overview(run)
    if overview.places is None:
        raise InputError("This run has no coordinates. Fit it with coordinates to draw a map.")
    figure, (axes,) = _figure()
    edges = _styled(overview.edges.head(MAP_EDGES))
    lines = overview.places[edges[["source", "target"]].to_numpy()]
    style: dict[str, Any] = {"colors": list(edges["colour"]), "linestyles": list(edges["line"]) or "-"}
    axes.add_collection(LineCollection(list(lines), linewidths=list(edges["width"] / 2), alpha=0.6, **style))
    axes.scatter(overview.places[:, 0], overview.places[:, 1], s=3, color=COLOURS["ink"], zorder=3)
    axes.set(
        aspect="equal",
        xlabel=f"{overview.unit} east" if overview.unit else "x",
        ylabel=f"{overview.unit} north" if overview.unit else "y",
    )
    return figure


def _figure(panels: int = 1) -> tuple[Figure, list[Axes]]:
    """Made without pyplot, so that no window opens and no global state is touched."""
    figure = Figure(figsize=(2 + 4.5 * panels, 4.5), layout="constrained")
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])


def _styled(edges: pd.DataFrame) -> pd.DataFrame:
    """With the `colour`, `width` and `line` that the page gives each edge."""
    filled = edges.assign(**{name: edges.get(name, usual) for name, usual in PLAIN_EDGE.items()})
    colours = np.array([COLOURS[name] for name in ("unsigned", "positive", "negative")])
    return filled.assign(
        colour=colours[filled["sign"].to_numpy(int)],
        width=0.7 + 4 * filled["effect"] / (filled["effect"].max() or 1),
        line=np.where(filled["directed"], "-", "--"),
    )


def _label(name: str, lag: float = np.nan) -> str:
    wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in name)
    lines = textwrap.wrap(name, NAME_WIDTH // 2 if wide else NAME_WIDTH)
    return "\n".join(lines if np.isnan(lag) else [*lines, f"(lag {lag:.0f})" if lag else "(same step)"])


def _draw(axes: Axes, chart: Chart | None) -> None:
    if chart is None:
        axes.text(0.5, 0.5, "nothing to show", ha="center", transform=axes.transAxes)
        return
    draw_lines(axes, chart)
    axes.set(xscale="log" if chart.log_x else "linear", yscale="log" if chart.log_y else "linear")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(axes.lines, [series.name for series in chart.series], frameon=False)
