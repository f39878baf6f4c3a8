"""The sentences that open each part of a fit's report."""

import numpy as np

from scdm_dist.data.wording import count
from scdm_dist.report.overview import Overview
from scdm_dist.report.sections import number, spaced

CLEAR_CUT = 2
"""The ratio of the last score above the cut to the first below it, from which the cut is clear."""
CROWDED_LAG = 0.25
"""The share of edges at the longest lag from which a longer one is worth a try, if the user chose it."""


def conclusions(overview: Overview) -> dict[str, str]:
    """By the part of the page that they open. A part has none if the run has no numbers for it."""
    said = {"edges": _edges(overview), "matrix": _matrix(overview), "time": _time(overview.run.timings)}
    writers = {"ranks": _ranks, "lags": _lags, "gains": _gains, "losses": _losses}
    said |= {name: writers[name](overview) for name in overview.charts}
    return said if overview.places is None else said | {"map": _map(overview, overview.places)}


def _edges(overview: Overview) -> str:
    edges, names = overview.edges, overview.run.names
    if edges.empty:
        return "No edge was selected. That is the right answer when no series helps to forecast another."
    top = edges.head(1).to_dict("records")[0]  # a row as a Series would turn positions into floats
    source, target = names[top["source"]], names[top["target"]]
    if not top.get("directed", True):
        return f"The surest link is between {source} and {target}, and its direction is unknown."
    verb = {1: "raises", -1: "lowers"}.get(top.get("sign", 0), "acts on")
    return f"The surest edge: {source} {verb} {target}{_when(overview, top.get('lag', np.nan))}."


def _when(overview: Overview, lag: float) -> str:
    if np.isnan(lag):
        return ""
    return f" after {overview.delay(int(lag))}" if lag else " within the same step"


def _matrix(overview: Overview) -> str:
    directed = overview.edges[np.asarray(overview.edges.get("directed", [True] * len(overview.edges)), bool)]
    if directed.empty:
        return "No variable is known to drive another."
    effects = directed["source"].value_counts()
    name, most = overview.run.names[effects.index[0]], count(effects.iloc[0], "other variable")
    return f"{name} drives {most}, and none drives more."


def _map(overview: Overview, places: np.ndarray) -> str:
    lengths = np.linalg.norm(places[overview.edges["source"]] - places[overview.edges["target"]], axis=1)
    if np.isnan(lengths).all():
        return "No edge joins two variables whose places are known."
    unit, extent = overview.unit or "units", np.nanmax(np.nanmax(places, 0) - np.nanmin(places, 0))
    median = number(np.nanmedian(lengths))
    return f"Half of the edges span at most {median} {unit}, on a map {number(extent)} {unit} across."


def _ranks(overview: Overview) -> str:
    scores, selected = overview.ranking
    if selected.all() or not selected.any():
        return "Every scored pair was selected." if selected.any() else "No pair stands out enough."
    last, first = scores[selected].min(), scores[~selected].max()
    if first > last:
        return (
            f"Edges score {number(last)} or more. Pairs were left out with up to {number(first)}, "
            "as the choice does not rest on the score alone."
        )
    return (
        f"The cut is {'clear' if last >= CLEAR_CUT * first else 'a close call'}: the weakest edge scores "
        f"{number(last)}, and the best pair left out {number(first)}."
    )


def _lags(overview: Overview) -> str:
    shares, longest = overview.edges["lag"].value_counts(normalize=True), overview.run.lag
    said = f"{shares.iloc[0]:.0%} of the edges act{_when(overview, shares.index[0])}."
    if overview.run.config.lag is None or shares.get(longest, 0) < CROWDED_LAG:
        return said
    return f"{said} {shares[longest]:.0%} are at the longest lag that was searched, so try a larger --lag."


def _gains(overview: Overview) -> str:
    gains = overview.run.gains()["gain"]
    if gains.max() < 0.005:
        return "No variable is forecast better with the others than from its own past."
    return (
        f"The other variables help most to forecast {gains.idxmax()}: they remove {gains.max():.0%} of its "
        f"error. For the median variable they remove {round(100 * gains.median())}%."
    )


def _losses(overview: Overview) -> str:
    history = overview.run.history
    steps = int(history["step"].max())
    if history["validation_loss"].isna().all():
        return f"Training took {count(steps, 'step')}."
    best = int(history["step"].iloc[np.nanargmin(history["validation_loss"])])
    return f"The validation loss was lowest at step {best:,} of {steps:,}."


def _time(timings: dict[str, float]) -> str:
    if not timings:
        return "No stage was timed."
    slowest = max(timings, key=timings.__getitem__)
    return f"The stages took {number(sum(timings.values()))} s. The longest was {spaced(slowest)}."
