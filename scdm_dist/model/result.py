"""What a preset hands back."""

from dataclasses import dataclass, field

from scdm_dist.files import Arrays
from scdm_dist.model.posterior import GraphPosterior


@dataclass
class FitResult:
    lag: int
    readout: str
    """The default readout."""
    posterior: GraphPosterior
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
    treatments: Arrays = field(default_factory=dict)
    """[variable] each: what the preset did to it."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the summary: what the preset chose or treated."""
    measures: dict[str, float] = field(default_factory=dict)
    """The figures that the verdict rests on."""
