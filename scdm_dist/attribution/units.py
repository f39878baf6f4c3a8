"""The units of a model's inputs, against those that its surrogate was fitted in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.attribution.arrays import in_graph_order
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

FAR = 10.0
"""Standard deviations from the mean, beyond which no ordinary input lies."""
MOST_ROWS = 4096
_DECLARE = "Pass the scaler of the model's inputs as `scaler`, or scaler=(0, 1) if they are not scaled."


class Scaler(NamedTuple):
    """data = input * scale + center. Both are [variable]."""

    center: np.ndarray
    scale: np.ndarray


def read_scaler(given: Any, variables: int, names: Sequence[str] | None) -> Scaler:
    """From a pair (center, scale), or from an object with `inverse_transform`, as in scikit-learn."""
    if hasattr(given, "inverse_transform"):
        given = _as_pair(given, variables)
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError("`scaler` is a pair (center, scale), or a fitted scaler with `inverse_transform`.")
    parts = [in_graph_order(part, "The scaler", names).astype(np.float64).ravel() for part in given]
    if any(len(part) not in (1, variables) for part in parts):
        raise InputError(f"The scaler needs one center and one scale for each of the {variables} variables.")
    center, scale = (np.broadcast_to(part, variables).copy() for part in parts)
    if not (np.isfinite(center).all() and np.isfinite(scale).all() and scale.all()):
        raise InputError("The scaler's centers and scales must be finite, and no scale may be 0.")
    return Scaler(center, scale)


def _as_pair(scaler: Any, variables: int) -> tuple[Any, Any]:
    width = getattr(scaler, "n_features_in_", variables)
    zero, one, other = np.asarray(scaler.inverse_transform(np.repeat([[0.0], [1.0], [0.3]], width, 1)))
    if not (np.abs(other - zero - 0.3 * (one - zero)) <= 1e-4 * np.abs(one - zero)).all():
        raise InputError(
            "The scaler does more than shift and scale each variable. "
            "Fit the surrogate to the transformed data instead, and pass no scaler."
        )
    labels = getattr(scaler, "feature_names_in_", None)
    return pd.Series(zero, labels), pd.Series(one - zero, labels)


def check_units(
    inputs: np.ndarray, usual: np.ndarray, spread: np.ndarray, names: Sequence[str], scaler: Scaler | None
) -> tuple[str, ...]:
    """Refuse inputs that are plainly scaled when no `scaler` says so. Doubtful ones get a note.

    The evidence is the log-likelihood ratio per value, of N(0, 1) against N(usual, spread^2).
    Exact zeros are left out: counts, outages and hand-made inputs are full of them.
    """
    rows = inputs[:: max(1, inputs[..., 0].size // MOST_ROWS)].reshape(-1, len(usual)).astype(np.float64)
    told = rows != 0
    if not told.any():
        return ()

    def mean(values: np.ndarray) -> np.ndarray:
        return (values * told).sum(0) / np.maximum(told.sum(0), 1)

    z = ((rows if scaler is None else rows * scaler.scale + scaler.center) - usual) / spread
    shift, size, seen = np.abs(mean(z)), np.sqrt(mean(z**2)), told.any(0)
    if scaler is None and (mean(rows**2) < FAR**2).all():
        evidence = np.clip(mean(z**2 - rows**2) / 2 + np.log(spread), -FAR, FAR)[seen].mean()
        unscaled = (np.abs(usual) > 3) | (np.abs(np.log(spread)) > np.log(5))
        odd = [name for name, out in zip(names, unscaled & ((shift > 3) | (size > FAR)), strict=True) if out]
        if evidence > 2 and odd:
            raise InputError(
                f"The inputs look scaled, and the surrogate is in the data's units: {listing(odd)} never had "
                f"such values. {_DECLARE}"
            )
        if evidence > 1 and (rows < 0).any() and told.sum() >= 10 * len(usual):
            return (f"The inputs look standardised, and the surrogate's data was not. {_DECLARE}",)
    if 4 * (size > FAR).sum() >= seen.sum():
        return (
            f"The inputs lie over {FAR:.0f} standard deviations from the data that the surrogate was fitted "
            "to. If their units differ, declare that with `scaler`.",
        )
    return ()
