"""The report's main pictures as matplotlib figures, for notebooks and papers. Save one with `.savefig`."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.text import Text

from scdm_dist.attribution.names import position_of
from scdm_dist.errors import InputError
from scdm_dist.report.figures import COLOURS, Chart
from scdm_dist.report.overview import MAP_EDGES, NEIGHBOURS, Overview
from scdm_dist.results.run import Run

MOST_NAMED_TICKS = 40


def training_curves(run: Run) -> Figure:
    """Training and validation loss by step."""
    figure, (axes,) = _figure()
    _draw(axes, Overview(run).charts().get("losses"))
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
        matrix.set_xticks(range(len(run.names)), run.names, rotation=90, fontsize=8, parse_math=False)
        matrix.set_yticks(range(len(run.names)), run.names, fontsize=8, parse_math=False)
    _draw(ranks, overview.charts().get("ranks"))
    return figure


def causes_and_effects(run: Run, variable: str | int | None = None) -> Figure:
    """One variable with its strongest causes and effects. The default is a well-connected one."""
    overview = Overview(run)
    centre = (
        overview.busiest() if variable is None else position_of(variable, run.preparation.names, "variable")
    )
    figure, (axes,) = _figure()
    axes.set(xlim=(-1.3, 1.3), ylim=(1, -1))
    axes.set_axis_off()

    def box(position: int, x: float, y: float) -> Text:
        shape = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": COLOURS["faint"]}
        return axes.text(x, y, run.names[position], ha="center", va="center", bbox=shape, parse_math=False)

    middle = box(centre, 0, 0)
    for here, there, x, head in (("target", "source", -1, "-|>"), ("source", "target", 1, "<|-")):
        edges = overview.edges[overview.edges[here] == centre].head(NEIGHBOURS)
        heights = np.linspace(-1, 1, len(edges) + 2)[1:-1]
        lags = np.asarray(edges.get("lag", np.zeros(len(edges))), float)
        for other, y, colour, lag in zip(edges[there], heights, _colours(edges), lags, strict=True):
            ends = {"patchA": box(other, x, y).get_bbox_patch(), "patchB": middle.get_bbox_patch()}
            axes.annotate(
                "", (0, 0), (x, y), arrowprops={"arrowstyle": head, "color": colour, "lw": 1.6, **ends}
            )
            if lag >= 1:
                axes.text(0.62 * x, 0.62 * y - 0.05, f"lag {lag:.0f}", ha="center", fontsize=8)
    return figure


def edge_map(run: Run) -> Figure:
    """The edges between the variables' coordinates."""
    overview = Overview(run)
    if overview.places is None:
        raise InputError("This run has no coordinates. Fit it with coordinates to draw a map.")
    figure, (axes,) = _figure()
    edges = overview.edges.head(MAP_EDGES)
    lines = overview.places[edges[["source", "target"]].to_numpy()]
    axes.add_collection(LineCollection(list(lines), colors=_colours(edges), linewidths=1, alpha=0.6))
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


def _colours(edges: pd.DataFrame) -> list[str]:
    signs = np.nan_to_num(np.asarray(edges.get("sign", np.zeros(len(edges))), float)).astype(int)
    return np.array([COLOURS[name] for name in ("unsigned", "positive", "negative")])[signs].tolist()


def _draw(axes: Axes, chart: Chart | None) -> None:
    if chart is None:
        axes.text(0.5, 0.5, "nothing to show", ha="center", transform=axes.transAxes)
        return
    for series in chart.series:
        marker = "." if len(series.x) == 1 else ""
        x, y = np.array([series.x, series.y], float)
        axes.plot(x, y, color=COLOURS[series.colour], label=series.name, marker=marker)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.set(xscale="log" if chart.log_x else "linear", yscale="log" if chart.log_y else "linear")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
