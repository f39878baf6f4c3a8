"""From what an earlier format stored to what this one does."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from scdm_dist.config import Config
from scdm_dist.files import Arrays
from scdm_dist.model import terms as codes
from scdm_dist.model.result import FitResult

SHAPES, FOLDS, CHANNELS = 4, 3, 8
"""The basis functions, folds and gates per term of the model in formats 1 and 2."""
UNCHANGED = [
    "ranked",
    "knots",
    "levels",
    "persistence",
    "unit_root",
    "change_floor",
    "change_centre",
    "change_scale",
    "fitted",
]


def upgrade(result: FitResult, config: Config, stored_format: int) -> None:
    """In place. Only preset `screened` has changed what it stores."""
    if stored_format > 2 or config.preset != "screened":
        return
    if stored_format == 1:  # its curves read the level and never the change, and it had no counters
        zeros = np.zeros(len(result.model["unit_root"]), np.float32)
        result.model |= {"change_centre": zeros, "change_scale": zeros.copy(), "change_floor": zeros - np.inf}
    result.model = _equations(result.model) | {"noise": np.nan_to_num(result.target_facts["noise"])}
    facts, scores = result.posterior.facts, result.posterior.scores[result.readout]
    facts["linked"] = facts["probability"]
    facts["selected"] = _selected(np.where(scores > 0, facts["probability"], 0), config.fdr)


def _selected(probabilities: np.ndarray, fdr: float) -> np.ndarray:
    """Those formats kept the expected false edges plus one standard deviation within the rate."""
    likely = np.flatnonzero(probabilities >= 0.5)
    likely = likely[np.argsort(-probabilities.flat[likely], kind="stable")]
    doubt = 1 - probabilities.flat[likely].astype(np.float64)
    false = np.cumsum(doubt) + np.sqrt(np.cumsum(doubt * (1 - doubt)))
    selected = np.zeros(probabilities.shape, bool)
    selected.flat[
        likely[: np.flatnonzero(false <= fdr * np.arange(1, len(likely) + 1)).max(initial=-1) + 1]
    ] = True
    return selected


def _equations(old: Arrays) -> Arrays:
    """The arrays of `CorrectedModel`. A factor was coded (variable * SHAPES + shape) * (window + 1) + lag."""
    variables, lag, own_lags = len(old["terms"]), int(old["lag"]), int(old["own_lags"])
    window, each, walks = max(lag + 1, own_lags), np.arange(variables)[:, None], old["unit_root"][:, None]
    series, delay = np.divmod(old["terms"], window + 1)
    source, shape = np.divmod(series, SHAPES)
    factors = codes.factor(source, np.where(shape, codes.CURVE + shape - 1, codes.VALUE), delay) * (
        source < variables
    )
    covariates = codes.factor(old["covariates"][:, None], codes.VALUE, np.arange(1, lag + 1)).ravel()
    parts = (
        codes.product(factors[..., 0], factors[..., 1]),
        np.full((variables, 1), codes.CONSTANT),
        codes.factor(each, codes.VALUE, 1) * ~walks,
        codes.factor(each, codes.CHANGE, np.arange(1, own_lags)),
        np.tile(covariates, (variables, 1)),
    )
    terms = np.hstack(parts)
    kept = (terms != codes.EMPTY) & old["fitted"][:, None]
    gates, weights = np.zeros((*terms.shape, FOLDS, CHANNELS), np.float32), np.zeros(variables, np.float32)
    if len(helped := old["helped"]):
        gates[helped, : factors.shape[1]] = (
            old["gates"].reshape(len(helped), FOLDS, -1, CHANNELS).swapaxes(1, 2)
        )
        weights[helped] = old["correction_weight"][helped]
    # The last raw function was the change for a series with a unit root, and else a bump.
    one, value, square, step, last = np.moveaxis(old["mixing"][:, 1:], 2, 0)
    return {name: old[name] for name in UNCHANGED} | {
        "mixing": np.stack((one, value, last * walks, square, step, last * ~walks), 2),
        "window": np.array(window),
        "targets": np.nonzero(kept)[0],
        "terms": terms[kept],
        "coefficients": np.hstack((old["term_coefficients"], old["own_coefficients"]))[kept],
        "depth": np.zeros(variables, np.int64),
        "heads": old.get("heads", np.zeros(0, np.float32)).reshape(FOLDS, len(old.get("heads", ())) // FOLDS),
        "gates": gates[kept],
        "correction_weight": weights,
    }


def drop_outdated_checkpoints(checkpoints: Path, settings: dict[str, Any]) -> None:
    """Earlier formats searched another model, so that work is redone, with all that followed from it.

    Under preset `paper` it ran only to choose the lag.
    """
    if settings["preset"] == "screened" or settings["lag"] is None:
        for part in checkpoints.iterdir():
            if part.is_dir():
                shutil.rmtree(part)
            elif part.suffix == ".safetensors":
                part.unlink()
