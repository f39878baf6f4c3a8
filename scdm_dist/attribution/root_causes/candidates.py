"""Scoring variables by how much of a deviation their innovations explain, and how unusual those are."""

import numpy as np
import pandas as pd
from scipy.special import expit

from scdm_dist.attribution.root_causes.incident import UNUSUAL, USUAL_RANGE, WANDERING_NOISE
from scdm_dist.attribution.root_causes.replay import Replay
from scdm_dist.data.wording import listing

FEWEST_CANDIDATES = 10
EXTREME = 6.0
"""Standard deviations beyond which training says little about a variable's effects."""
EXTRAPOLATION_ERROR = 0.25
"""Assumed error of a forecast, as a share of how far it lies outside the usual range."""
CLEAR_PUSH = 0.5
"""The mean effect of a cause on a variable, in that variable's noise, from which it counts as driven."""


def explaining(
    replay: Replay, target: int, noise: np.ndarray, names: tuple[str, ...], top: int
) -> tuple[pd.DataFrame, float]:
    """The causes of the target's last value, best first, and that value had there been no innovations."""
    noise = np.nan_to_num(noise, nan=1.0)
    parts, expected = replay.contributions(target)
    moved = float(replay.observed[-1, target]) - expected
    extreme = (np.abs(replay.observed) > EXTREME).any(0)
    causes = _scored(
        parts / (moved or np.inf), _surprises(replay, noise), extreme, max(top, FEWEST_CANDIDATES)
    )
    variables = causes["variable"].tolist()
    carried = replay.carried(variables)
    chains = replay.paths(variables, carried, target)

    pushes = carried[:, replay.window :, variables].numpy() / noise[variables]
    follows = _knock_on(causes, pushes, extreme[variables])
    labels = np.array(names)[variables]
    notes = [
        f"also credited with the surprises it drove in {listing(labels[row], most=3)}"
        if row.any()
        else "within its normal noise" * (surprise < UNUSUAL)
        for row, surprise in zip(follows, causes["surprise"].tolist(), strict=True)
    ]
    causes = causes.assign(
        score=causes["score"] + follows @ causes["score"].to_numpy(),
        path=[" -> ".join(names[step] for step in chain) for chain in chains],
        note=notes,
    )
    return causes[causes["score"] > 0].sort_values("score", ascending=False, kind="stable"), expected


def _surprises(replay: Replay, noise: np.ndarray) -> np.ndarray:
    """[step, variable]: innovations in standard errors, which widen where the forecast is less sure."""
    beyond = np.maximum(replay.forecasts.abs().numpy() - USUAL_RANGE, 0)
    error = np.hypot(np.maximum(noise, 1e-3), EXTRAPOLATION_ERROR * beyond * (noise >= WANDERING_NOISE))
    error[: replay.lacking] = np.maximum(error[: replay.lacking], 1)
    return replay.innovations.numpy() / error


def _scored(shares: np.ndarray, surprises: np.ndarray, extreme: np.ndarray, top: int) -> pd.DataFrame:
    """Each variable's most surprising stretch among those that hold a good part of its share.

    Keeps the `top` scores, and as many `extreme` variables that reach the target at all, earliest first.
    """
    share = shares.sum(0)
    variables = np.flatnonzero((share > 1e-4) | (extreme & (share != 0)))
    share, slots = share[variables], np.arange(len(variables))
    summed_shares, summed = (
        np.pad(cells[:, variables], ((1, 0), (0, 0))).cumsum(0) for cells in (shares, surprises)
    )
    surprise, (onset, lasting) = np.zeros(len(variables)), np.zeros((2, len(variables)), int)
    for length in range(1, len(summed)):
        matters = (summed_shares[length:] - summed_shares[:-length]) / share >= 1 / 3
        stretches = np.abs(summed[length:] - summed[:-length]) / np.sqrt(length) * matters
        best = stretches.argmax(0)
        better = stretches[best, slots] > surprise
        surprise[better], onset[better], lasting[better] = (
            stretches[best, slots][better],
            best[better],
            length,
        )
    score = np.maximum(share, 0) * expit((surprise**2 - UNUSUAL**2) / 2)
    table = pd.DataFrame(
        {
            "variable": variables,
            "time": onset,
            "length": lasting,
            "score": score,
            "share": share,
            "surprise": surprise,
        }
    )
    suspects = table[extreme[variables] & (surprise >= UNUSUAL)].nsmallest(top, "time")
    return table.loc[table.nlargest(top, "score").index.union(suspects.index)].reset_index(drop=True)


def _knock_on(causes: pd.DataFrame, pushes: np.ndarray, extreme: np.ndarray) -> np.ndarray:
    """bool [cause, other]: the other's surprise is taken to be the cause's doing, directly or not.

    A link is seldom as strong in an incident as it was fitted, and the error looks like an innovation
    downstream. That is likelier than two faults at once if the cause drives the other throughout its
    stretch, and is either the more surprising of the two or extreme and earlier.
    `pushes` is [cause, step, other], in the other's noise.
    """
    onset, length, surprise = (causes[name].to_numpy() for name in ("time", "length", "surprise"))
    since = np.arange(pushes.shape[1])[:, None] - onset
    push = (np.abs(pushes) * ((since >= 0) & (since < length))).sum(1) / np.maximum(length, 1)
    driven = (push > CLEAR_PUSH) & (surprise >= UNUSUAL) & (surprise >= UNUSUAL)[:, None]
    overwhelms = driven & extreme[:, None] & (onset[:, None] < onset)
    outweighs = driven & (causes["share"].to_numpy() > 0)[:, None] & (surprise[:, None] > surprise)
    follows = overwhelms | (outweighs & ~overwhelms.T)
    for between in np.flatnonzero(follows.any(0)):
        follows |= np.outer(follows[:, between], follows[between])
    np.fill_diagonal(follows, False)
    return follows
