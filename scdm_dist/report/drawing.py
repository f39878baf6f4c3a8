"""A section's figures with matplotlib, for notebooks and papers."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from scdm_dist.report.figures import COLOURS, Bars, Chart
from scdm_dist.report.sections import Section

PANELS_PER_ROW, TITLE_WIDTH = 2, 56
EAST_ASIAN_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic", "Microsoft YaHei", "IPAexGothic")


def draw(section: Section) -> Figure:
    """A panel for each figure, or the conclusion where there is none. No window opens."""
    count = max(len(section.figures), 1)
    rows, columns = -(-count // PANELS_PER_ROW), min(count, PANELS_PER_ROW)
    bars = max(
        (len(each.labels) * len(each.series) for each in section.figures if isinstance(each, Bars)), default=0
    )
    figure = Figure(
        figsize=(1.5 + 5 * columns, rows * float(np.clip(0.2 * bars, 3.5, 12))), layout="constrained"
    )
    for position, each in enumerate(section.figures, 1):
        axes = figure.add_subplot(rows, columns, position)
        if isinstance(each, Bars):
            _bars(axes, each)
        else:
            draw_lines(axes, each)
        axes.set_title(textwrap.fill(each.title, TITLE_WIDTH), fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        if len(each.series) > 1:
            axes.legend(
                axes.containers or axes.lines,
                [series.name for series in each.series],
                frameon=False,
                fontsize=8,
            )
    if not section.figures:
        figure.text(0.5, 0.5, textwrap.fill(section.conclusion, TITLE_WIDTH), ha="center")
    style = as_text()
    for text in figure.findobj(Text):
        text.set(**style)
    return figure


def as_text() -> dict[str, Any]:
    """For names: `$` starts no formula, and another font fills in letters that the usual one lacks."""
    installed = set(font_manager.get_font_names())
    fallbacks = [font for font in EAST_ASIAN_FONTS if font in installed]
    return {"parse_math": False, "fontfamily": [*rcParams["font.family"], *fallbacks]}


def draw_lines(axes: Axes, chart: Chart) -> None:
    for series in chart.series:
        x, y = np.array([series.x, series.y], float)
        axes.plot(x, y, color=COLOURS[series.colour], marker="." if len(x) == 1 else "")
        if series.low and series.high:
            low, high = np.array([series.low, series.high], float)
            axes.fill_between(x, low, high, color=COLOURS[series.colour], alpha=0.15, linewidth=0)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if chart.ticks:
        axes.set_xticks(*zip(*chart.ticks, strict=True), rotation=30, ha="right", fontsize=8)


def _bars(axes: Axes, bars: Bars) -> None:
    height, rows = 0.8 / len(bars.series), np.arange(len(bars.labels))
    for position, series in enumerate(bars.series):
        lengths, places = np.array(series.y, float), rows - 0.4 + height * (position + 0.5)
        axes.barh(places, lengths, height, color=COLOURS[series.colour])
        if series.low and series.high:
            axes.hlines(places, *np.array([series.low, series.high], float), color=COLOURS["ink"])
    axes.axvline(0, color=COLOURS["faint"], linewidth=1)
    axes.set_yticks(rows, [textwrap.fill(label, TITLE_WIDTH) for label in bars.labels], fontsize=8)
    axes.invert_yaxis()
