"""What a preset hands back. Arrays have one row per variable, as target, and one slot per ranked source."""

from dataclasses import dataclass, field

import numpy as np

from scdm_dist.files import Arrays


@dataclass
class Findings:
    lag: int
    readout: str
    """The default readout."""
    sources: np.ndarray | None
    """int32 [target, slot], padded with -1. None when slot j is variable j.

    A pair without a slot ranks below every pair that has one.
    """
    scores: Arrays
    """By readout, float32 [target, slot]. Larger is stronger."""
    edge_facts: Arrays
    """[target, slot] each, where the preset has them.

    `probability`; `lag`; `sign` (+1, -1, or 0 for none); `effect` (standard deviations of the target
    moved by one of the source); `stability` (share of folds that support the edge).
    """
    target_facts: Arrays
    """[target] each, NaN if not fitted.

    `noise` (held-out RMSE in `Dataset` units); `gain` (share of own-history error removed on held-out rows).
    """
    model: Arrays
    """All that the preset's `forecaster(model)` needs."""
    history: Arrays = field(default_factory=dict)
    """`step`, `train_loss` and `validation_loss` (NaN at steps without one)."""
    latents: Arrays = field(default_factory=dict)
    """When asked for: `scores` [latent, target] and `states` [row, latent]."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the summary: what the preset chose or treated."""
