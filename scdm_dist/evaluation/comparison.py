"""A graph's forecast errors beside its controls', each target in its own units, and the verdict on them."""

import numpy as np
import pandas as pd

from scdm_dist.evaluation.forecasting import Errors

CLEAR_T = 3.0
"""The t statistic from which a gain is clear. With ten stretches, chance exceeds it once in 130 checks."""
HELPED_SHARE = 0.75
"""The share of targets that a strong graph helps. Useless parents would help fewer than half."""
_SPOKEN = {
    "self_only": "own history alone",
    "random": "random parents",
    "distance_matched": "other parents as far away",
}


def by_target(errors: dict[str, Errors], names: np.ndarray) -> pd.DataFrame:
    tables = {
        graph: pd.DataFrame({"mae": each.mae, "rmse": each.rmse}, pd.Index(names, name="target"))
        for graph, each in errors.items()
    }
    return pd.concat(tables, names=["graph"])


def relative(errors: Errors, own: Errors) -> tuple[float, float]:
    """MAE and RMSE, each as the mean over targets of its ratio to that of `own` history."""
    scored = own.mae > 0
    if not scored.any():
        return 1.0, 1.0
    return (
        float(np.mean(errors.mae[scored] / own.mae[scored])),
        float(np.mean(errors.rmse[scored] / own.rmse[scored])),
    )


def verdict(errors: dict[str, Errors], has_parents: np.ndarray) -> str:
    """By squared errors, which the forecaster minimises, of the targets that have parents."""
    own, found = errors["self_only"], errors["discovered"]
    judged = has_parents & (own.rmse > 0)
    if not judged.any():
        return "Weak: the graph has no edges to check."
    behind = [
        _SPOKEN[graph]
        for graph, control in errors.items()
        if graph in _SPOKEN and not _is_clear((control.squares - found.squares)[judged], own.squares[judged])
    ]
    ratios = found.rmse[judged] / own.rmse[judged]
    helped, gain = int((ratios < 1).sum()), 1 - ratios.mean()
    facts = (
        f"Parents lower the error of {helped:,} of the {len(ratios):,} targets that have any. "
        f"Their error is {abs(gain):.1%} {'lower' if gain > 0 else 'higher'} on average."
    )
    if _SPOKEN["self_only"] in behind:
        return f"Weak: on later rows, the graph forecasts no clearly better than own history alone. {facts}"
    if behind:
        return (
            f"Fair: on later rows, the graph helps, but not clearly more than {' or '.join(behind)}. {facts}"
        )
    if helped < HELPED_SHARE * len(ratios):
        return f"Fair: on later rows, the graph beats every control, but many targets gain nothing. {facts}"
    return f"Strong: on later rows, the graph forecasts clearly better than every control. {facts}"


def _is_clear(saved: np.ndarray, own: np.ndarray) -> bool:
    """A t-test over stretches [target, stretch], since neither rows nor targets are independent."""
    gains = (saved / own.sum(axis=1, keepdims=True)).sum(axis=0)[own.any(axis=0)]
    return len(gains) > 1 and bool(gains.mean() * np.sqrt(len(gains)) > CLEAR_T * gains.std(ddof=1))
