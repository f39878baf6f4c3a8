"""Line and bar charts as plain numbers, which the page and matplotlib both draw."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scdm_dist.files import Arrays

COLOURS = {
    "positive": "#2563c9",
    "negative": "#e0692b",
    "unsigned": "#8659c2",
    "ink": "#17202e",
    "faint": "#a9b3c3",
}
MOST_POINTS = 300


class Series(NamedTuple):
    name: str
    colour: str
    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Chart:
    x_label: str
    y_label: str
    series: list[Series]
    bar_width: float = 0
    """Zero for lines."""
    log_x: bool = False
    log_y: bool = False


def loss_chart(history: Arrays) -> Chart | None:
    """Both losses by step. A long curve is averaged over runs of steps."""
    series = []
    for name, column, colour in (
        ("training", "train_loss", "faint"),
        ("validation", "validation_loss", "positive"),
    ):
        known = np.isfinite(history.get(column, []))
        if known.any():
            points = np.stack([history["step"][known], history[column][known]], dtype=float)
            runs = np.array_split(points, min(known.sum(), MOST_POINTS), axis=1)
            series.append(Series(name, COLOURS[colour], *np.stack([run.mean(1) for run in runs], axis=1)))
    if not series:
        return None
    losses = np.concatenate([line.y for line in series])
    return Chart("step", "loss", series, log_y=bool(0 < losses.min() < losses.max() / 100))


def rank_chart(scores: np.ndarray, selected: np.ndarray) -> Chart | None:
    """`scores`, strongest first, against their rank. `selected` says which are edges of the graph."""
    series = []
    for name, colour, members in (("not selected", "faint", ~selected), ("selected", "positive", selected)):
        ranks = np.flatnonzero(members & np.isfinite(scores))
        if len(ranks):
            ranks = ranks[np.unique(np.geomspace(1, len(ranks), MOST_POINTS).round().astype(int)) - 1]
            series.append(Series(name, COLOURS[colour], ranks + 1, scores[ranks]))
    return Chart("rank of the pair", "score", series, log_x=True) if series else None


def lag_chart(lags: np.ndarray, longest: int) -> Chart | None:
    counts = np.bincount(lags[lags >= 1].astype(int), minlength=longest + 1)[1:]
    bars = Series("", COLOURS["positive"], np.arange(1, len(counts) + 1), counts)
    return Chart("lag in steps", "edges", [bars], bar_width=1) if counts.any() else None


def gain_chart(gains: np.ndarray) -> Chart | None:
    if not len(gains):
        return None
    counts, bounds = np.histogram(100 * gains, bins=int(np.clip(np.sqrt(len(gains)) * 2, 5, 30)))
    bars = Series("", COLOURS["positive"], (bounds[1:] + bounds[:-1]) / 2, counts)
    return Chart("held-out error removed (%)", "variables", [bars], bar_width=float(bounds[1] - bounds[0]))
