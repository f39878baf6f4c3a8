"""Variables that never moved in training. They have no edges, so only their timing can place them."""

import numpy as np
import pandas as pd

from scdm_dist.attribution.root_causes.incident import UNUSUAL
from scdm_dist.data.preparation import Preparation


def departures(values: np.ndarray, preparation: Preparation) -> np.ndarray:
    """[row, constant variable]: 1 where it is not at its training value, 0 where it is, NaN if missing."""
    distance = np.abs(values[:, preparation.constant])
    return np.where(np.isnan(distance), np.nan, distance > _rounding(preparation))


def first_moves(values: np.ndarray, preparation: Preparation, rows: slice) -> pd.DataFrame:
    """The constant variables that move within `rows`, earliest first."""
    constant = preparation.constant
    changed = pd.DataFrame(values[rows, constant]).ffill().diff().abs().to_numpy() > _rounding(preparation)
    moves = pd.DataFrame({"variable": np.flatnonzero(constant), "time": changed.argmax(0) + rows.start})
    return moves[changed.any(0)].sort_values("time", kind="stable")


def _rounding(preparation: Preparation) -> np.ndarray:
    """A column that is pure cycle or trend counts as constant too, but is left with larger errors."""
    least = 1e-7 * np.abs(preparation.center) / preparation.scale
    return np.where(preparation.drifting, 0.05, least)[preparation.constant]


def placed_by_timing(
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
