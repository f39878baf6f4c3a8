"""The charts that describe a fit."""

import numpy as np

from scdm_dist.files import Arrays
from scdm_dist.report.figures import MOST_POINTS, Chart, Series, numbers


def loss_chart(history: Arrays) -> Chart | None:
    """Both losses by step. A long curve is averaged over runs of steps."""
    series, losses = [], np.empty(0)
    for name, column, colour in (
        ("training", "train_loss", "faint"),
        ("validation", "validation_loss", "positive"),
    ):
        known = np.isfinite(history.get(column, []))
        if known.any():
            points = np.stack([history["step"][known], history[column][known]], dtype=float)
            runs = np.array_split(points, min(known.sum(), MOST_POINTS), axis=1)
            steps, means = np.stack([run.mean(1) for run in runs], axis=1)
            series.append(Series(name, colour, numbers(steps), numbers(means)))
            losses = np.append(losses, means)
    if not series:
        return None
    return Chart("Training", "step", "loss", series, log_y=bool(0 < losses.min() < losses.max() / 100))


def rank_chart(scores: np.ndarray, selected: np.ndarray) -> Chart | None:
    """`scores`, strongest first, against their rank. `selected` says which are edges of the graph."""
    series = []
    for name, colour, members in (("not selected", "faint", ~selected), ("selected", "positive", selected)):
        ranks = np.flatnonzero(members & np.isfinite(scores))
        if len(ranks):
            ranks = ranks[np.unique(np.geomspace(1, len(ranks), MOST_POINTS).round().astype(int)) - 1]
            series.append(Series(name, colour, numbers(ranks + 1), numbers(scores[ranks])))
    return Chart("Scores by rank", "rank of the pair", "score", series, log_x=True) if series else None


def lag_chart(lags: np.ndarray, longest: int) -> Chart | None:
    counts = np.bincount(lags[lags >= 0].astype(int), minlength=longest + 1)
    first = 0 if counts[0] else 1
    bars = Series("", "positive", numbers(np.arange(first, len(counts))), numbers(counts[first:]))
    return Chart("Lags", "lag in steps", "edges", [bars], bar_width=1) if counts.any() else None


def gain_chart(gains: np.ndarray) -> Chart | None:
    if not len(gains):
        return None
    counts, bounds = np.histogram(100 * gains, bins=int(np.clip(np.sqrt(len(gains)) * 2, 5, 30)))
    bars = Series("", "positive", numbers((bounds[1:] + bounds[:-1]) / 2), numbers(counts))
    width = float(bounds[1] - bounds[0])
    return Chart("Forecast gain", "held-out error removed (%)", "variables", [bars], bar_width=width)
