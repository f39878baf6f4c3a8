"""Settings that only preset `paper` has."""

from typing import Literal

from pydantic import Field

from scdm_dist.config.base import Settings

TRAIN_SHARE, VALIDATION_END = 0.7, 0.85
"""Where the published split cuts each sequence. The rest is for testing."""


class PaperSettings(Settings):
    gates_per_edge: int = Field(1, ge=1, le=64)
    """The paper's r. Above 1, the penalty on an edge's gates is the group lasso."""
    penalty: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Weight of the gates' penalty: 0.05, or 0.03 from 1,000 variables."""
    sampler: Literal["uniform", "least_visited"] = "uniform"
    """How each step's targets are drawn."""
    patience: int | None = Field(20, ge=1)
    """Validations without a new best that end training. None never ends it early."""
    objective: Literal["meta", "pooled"] = "meta"
    """`pooled` is plain multi-task training: no adaptation, and one loss over support and query."""
    learn_gates: bool = True
    """False fixes every gate at 1, which removes W."""
    held_out_targets: int = Field(0, ge=0)
    """Targets to keep out of training, and then adapt to. `Run.gains` has their errors."""
