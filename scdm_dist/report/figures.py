"""Figures as plain numbers, which the page draws at its reader's width."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

COLOURS = {
    "positive": "#2563c9",
    "negative": "#c9561a",
    "unsigned": "#8659c2",
    "green": "#168367",
    "ink": "#17202e",
    "faint": "#a9b3c3",
    "pink": "#c23d7d",
}
PALETTE = ("positive", "negative", "green", "unsigned", "pink", "ink")
MOST_POINTS = 300
MOST_BARS = 20
TICKS = 7
"""A narrow screen shows every second, third or sixth tick. With seven, the last is always among them."""

Numbers = list[float | None]
"""None is a gap."""
Intervals = Mapping[str, tuple[ArrayLike, ArrayLike]]


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    """A key of `COLOURS`."""
    x: Numbers
    y: Numbers
    low: Numbers | None = None
    high: Numbers | None = None


@dataclass(frozen=True)
class Chart:
    """Lines, or a histogram."""

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    bar_width: float = 0
    """Zero for lines."""
    log_x: bool = False
    log_y: bool = False
    ticks: list[tuple[float, str]] = field(default_factory=list)
    """For an axis of dates or other labels."""
    marks: list[tuple[float, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Bars:
    """One row per label, with a horizontal bar for each series."""

    title: str
    labels: list[str]
    series: list[Series]


def line_chart(
    title: str,
    lines: pd.DataFrame,
    y_label: str,
    bands: Intervals | None = None,
    marks: Mapping[str, Any] | None = None,
) -> Chart:
    """Each column of `lines` against its index: numbers, or evenly spaced dates or other labels.

    Args:
        bands: By column, the low and high ends of a shaded interval.
        marks: Vertical lines: by their text, a label of the index.
    """
    index, rows = lines.index, _outline(lines.to_numpy(float))
    numeric = pd.api.types.is_numeric_dtype(index)
    x = index.to_numpy(float) if numeric else np.arange(len(index))
    ticks = np.unique(
        np.linspace(0, len(index) - 1, 0 if numeric or index.empty else TICKS).round().astype(int)
    )
    places = {text: at if numeric else _position(index, at) for text, at in (marks or {}).items()}
    return Chart(
        title,
        "" if index.name is None else str(index.name),
        y_label,
        _series(lines, x, bands, rows),
        ticks=list(zip(ticks.tolist(), short_labels(index[ticks]), strict=True)),
        marks=[(float(at), text) for text, at in places.items() if at is not None],
    )


def bar_chart(title: str, bars: pd.DataFrame, intervals: Intervals | None = None) -> Bars:
    """The first rows of `bars`, named by its index. `intervals` has low and high ends by column."""
    rows = np.arange(min(len(bars), MOST_BARS))
    return Bars(title, short_labels(bars.index[rows]), _series(bars, rows, intervals, rows))


def short_labels(index: pd.Index) -> list[str]:
    """Dates lose the time of day, or the seconds, where all of them have none."""
    if isinstance(index, pd.DatetimeIndex) and not index.hasnans:
        local = index.tz_localize(None)
        for unit, layout in (("D", "%Y-%m-%d"), ("min", "%Y-%m-%d %H:%M")):
            if (local == local.floor(unit)).all():
                return list(local.strftime(layout))
    return [" ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in index]


def numbers(values: ArrayLike) -> Numbers:
    return [float(value) if np.isfinite(value) else None for value in np.asarray(values, float)]


def _series(
    frame: pd.DataFrame, x: np.ndarray, intervals: Intervals | None, rows: np.ndarray
) -> list[Series]:
    series = []
    for position, (name, column) in enumerate(frame.items()):
        ends = (intervals or {}).get(name, ())
        y, *bounds = (numbers(np.asarray(values, float)[rows]) for values in (column, *ends))
        series.append(Series(str(name), PALETTE[position % len(PALETTE)], x[rows].tolist(), y, *bounds))
    return series


def _outline(values: np.ndarray) -> np.ndarray:
    """The rows to draw. A long line keeps the extremes of each stretch, so that no spike is lost."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values))
    kept = [np.array([0, len(values) - 1])]
    for stretch in np.array_split(np.arange(len(values)), MOST_POINTS // 2):
        for sign in (1, -1):
            kept.append(stretch[np.nan_to_num(sign * values[stretch], nan=-np.inf).argmax(0)])
    return np.unique(np.concatenate(kept))


def _position(index: pd.Index, label: Any) -> int | None:
    found = index.get_indexer_for([label])
    return int(found[0]) if found[0] >= 0 else None
