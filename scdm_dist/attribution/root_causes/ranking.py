"""What started an incident: the unusual innovations that explain a target's deviation."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from scdm_dist.attribution.names import position_of
from scdm_dist.attribution.root_causes import incident
from scdm_dist.attribution.root_causes.replay import Replay
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.wording import listing
from scdm_dist.discovery.predictor import Forecaster
from scdm_dist.errors import InputError

COLUMNS = ["variable", "time", "score", "contribution", "share", "surprise", "path", "note"]
CANDIDATES = 10
UNUSUAL = 4.0
"""The surprise, in standard errors, at which a variable is as likely disturbed as not."""
EXTREME = 6.0
"""Standard deviations beyond which training says little about a variable's effects."""
EXTRAPOLATION_ERROR = 0.25
"""Assumed error of a forecast, as a share of how far it lies outside the usual range."""


def rank_root_causes(
    preparation: Preparation,
    forecaster: Forecaster,
    noise: np.ndarray,
    data: Any,
    target: str | int | None = None,
    *,
    at: Any = None,
    window: int | None = None,
    top: int = 10,
) -> pd.DataFrame:
    """score = (share of the target's deviation due to a variable's innovations) x P(they are unusual).

    `target` defaults to the variable that deviates most, `at` to the peak of its largest excursion, and
    `window` to that excursion and some steps before it. `attrs` of the table holds what was chosen.
    """
    if top < 1 or not (window is None or 1 <= window <= incident.LONGEST_WINDOW):
        raise InputError(f"top must be at least 1, and window from 1 to {incident.LONGEST_WINDOW} steps.")
    aligned, names = preparation.apply(data), preparation.names
    values, fitted = aligned.values, np.isfinite(noise)
    margin = max(20, 4 * forecaster.window)
    row = None if at is None else incident.row_at(aligned.index, at)
    if target is None:
        distance = np.nan_to_num(incident.deviations(values, noise, margin) * fitted)
        target = int((distance.max(0) if row is None else distance[row]).argmax())
    column = position_of(target, names, "variable")
    deviation = incident.deviations(values[:, [column]], noise[[column]], margin)[:, 0]
    if np.isnan(deviation if row is None else deviation[row]).all():
        raise InputError(f"{names[column]} has no value {'in the data' if row is None else f'at {at}'}.")
    row = incident.worst_row(deviation, aligned.bounds, margin) if row is None else row
    first = incident.sequence_start(aligned.bounds, row)
    window = window or min(
        row - incident.excursion_start(deviation, row, first) + margin, incident.LONGEST_WINDOW
    )
    start = max(first, row + 1 - window)

    modelled = ~preparation.constant | (np.arange(len(names)) == column)
    history = min(start - first, forecaster.window)
    before, observed = np.split(np.where(modelled, values[start - history : row + 1], 0), [history])
    replay = Replay(forecaster, fitted, before, observed)
    parts, expected = replay.contributions(column)
    moved = float(values[row, column]) - expected
    noise = np.where(fitted, noise, 1.0)
    surprises = _surprises(replay, noise, history)
    extreme = (np.abs(observed) > EXTREME).any(0)
    causes = _explained_causes(parts / (moved or np.inf), surprises, extreme, max(top, CANDIDATES))
    carried = replay.carried(causes["variable"].tolist())
    chains = replay.paths(causes["variable"].tolist(), carried, column)
    causes["path"] = [" -> ".join(names[step] for step in chain) for chain in chains]
    causes["note"] = ["within its normal noise" if size < UNUSUAL else "" for size in causes["surprise"]]
    causes["time"] += start
    pushed = carried.abs().amax(1).numpy() > incident.USUAL_RANGE * noise
    causes = _with_knock_on(
        causes, chains, pushed & extreme[causes["variable"], None], forecaster.window, names
    )

    reach = max(10, 2 * forecaster.window)
    watched = slice(max(first, start - 1), row + 1)
    causes = _with_unmodelled(causes, _first_moves(values, preparation, watched), reach, names).head(top)
    scale = float(np.broadcast_to(aligned.scale, values.shape)[row, column])
    causes = causes.assign(
        variable=[names[variable] for variable in causes["variable"]],
        time=aligned.index[causes["time"].to_numpy(int)],
        contribution=causes["share"] * moved * scale,
    )[COLUMNS].reset_index(drop=True)
    causes.attrs = {
        "target": names[column],
        "at": aligned.index[row],
        "window": row + 1 - start,
        "deviation": moved * scale,
    }
    return causes


def _surprises(replay: Replay, noise: np.ndarray, history: int) -> np.ndarray:
    """[step, variable]: innovations in standard errors, which widen where the forecast is less sure."""
    beyond = np.maximum(replay.forecasts.abs().numpy() - incident.USUAL_RANGE, 0)
    error = np.hypot(
        np.maximum(noise, 1e-3), EXTRAPOLATION_ERROR * beyond * (noise >= incident.WANDERING_NOISE)
    )
    without_history = error[: replay.window - history]
    np.maximum(without_history, 1, out=without_history)
    return replay.innovations.numpy() / error


def _explained_causes(
    shares: np.ndarray, surprises: np.ndarray, extreme: np.ndarray, top: int
) -> pd.DataFrame:
    """Each variable's most surprising stretch among those that hold a good part of its share.

    Keeps the `top` scores, and as many `extreme` variables that reach the target at all, earliest first.
    """
    share = shares.sum(0)
    variables = np.flatnonzero((share > 1e-4) | (extreme & (share != 0)))
    share, slots = share[variables], np.arange(len(variables))
    summed_shares, summed = (
        np.pad(cells[:, variables], ((1, 0), (0, 0))).cumsum(0) for cells in (shares, surprises)
    )
    surprise, onset = np.zeros(len(variables)), np.zeros(len(variables), int)
    for length in range(1, len(summed)):
        matters = (summed_shares[length:] - summed_shares[:-length]) / share >= 1 / 3
        stretches = np.abs(summed[length:] - summed[:-length]) / np.sqrt(length) * matters
        best = stretches.argmax(0)
        onset = np.where(stretches[best, slots] > surprise, best, onset)
        surprise = np.maximum(surprise, stretches[best, slots])
    score = np.maximum(share, 0) * expit((surprise**2 - UNUSUAL**2) / 2)
    table = pd.DataFrame(
        {"variable": variables, "time": onset, "score": score, "share": share, "surprise": surprise}
    )
    suspects = table[extreme[variables] & (surprise >= UNUSUAL)].nsmallest(top, "time")
    return table.loc[table.nlargest(top, "score").index.union(suspects.index)].reset_index(drop=True)


def _with_knock_on(
    causes: pd.DataFrame, chains: list[list[int]], overdriven: np.ndarray, window: int, names: tuple[str, ...]
) -> pd.DataFrame:
    """Credit an extreme variable with the surprises that follow it down its path. Best score first.

    Forecasts from a value far outside the training range are poor, and their errors look like innovations.
    `overdriven` is [cause, variable]: the cause is extreme, and was forecast to move the variable clearly.
    """
    unusual = causes[causes["surprise"] >= UNUSUAL].sort_values("time", ascending=False)
    row_of, onset = (
        dict(zip(unusual["variable"], column, strict=True)) for column in (unusual.index, unusual["time"])
    )
    causes = causes.copy()
    for cause, row in row_of.items():  # latest first, so that credit climbs a chain link by link
        followers = [
            step
            for hops, step in enumerate(chains[row])
            if step in onset and overdriven[row, step] and 0 < onset[step] - onset[cause] <= hops * window
        ]
        if followers:
            causes.loc[row, "score"] += causes["score"][[row_of[step] for step in followers]].max()
            followed = listing(names[step] for step in followers)
            causes.loc[row, "note"] = f"far outside its training range, so also credited with {followed}"
    return causes[causes["score"] > 0].sort_values("score", ascending=False, kind="stable")


def _first_moves(values: np.ndarray, preparation: Preparation, rows: slice) -> pd.DataFrame:
    """The variables that never moved in training and do within `rows`, earliest first."""
    constant = preparation.constant
    # A column that is pure cycle or trend counts as constant too, but is left with rounding errors.
    least = np.where(preparation.drifting[constant], 0.05, 0)
    changed = pd.DataFrame(values[rows, constant]).ffill().diff().abs().to_numpy() > least
    moves = pd.DataFrame({"variable": np.flatnonzero(constant), "time": changed.argmax(0) + rows.start})
    return moves[changed.any(0)].sort_values("time", kind="stable")


def _with_unmodelled(
    causes: pd.DataFrame, moves: pd.DataFrame, reach: int, names: tuple[str, ...]
) -> pd.DataFrame:
    """Place variables whose edges training could not see, by their timing alone.

    Had one of them acted on a modelled variable, that would look like that variable's own innovation. So one
    that moved just before the leading cause takes its score and goes ahead of it.
    """
    moves = moves[~moves["variable"].isin(causes["variable"])]
    if moves.empty:
        return causes
    unusual = causes["surprise"] >= UNUSUAL
    note = "constant in training, so it has no edges; "
    moves = moves.assign(path="", note=note + "it moved, but not just before the leading cause")
    if not unusual.any():
        return pd.concat([moves.assign(note=note + "it moved, and nothing else was unusual"), causes])
    leader = causes[unusual].iloc[0]
    leads = (leader["time"] - moves["time"]).between(0, reach)
    ahead = moves[leads].assign(
        score=causes["score"].max(),
        path=[f"{names[variable]} ?> {leader['path']}" for variable in moves["variable"][leads]],
        note=note + f"ranked on timing alone, as it moved just before {names[leader['variable']]}",
    )
    notable = int(np.flatnonzero(unusual)[-1]) + 1
    return pd.concat([ahead, causes[:notable], moves[~leads], causes[notable:]])
