"""The methods that `preset` chooses between. Each is imported only when asked for, because it needs torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.files import Arrays
from scdm_dist.model.result import FitResult

if TYPE_CHECKING:
    from scdm_dist.execution.workspace import Workspace
    from scdm_dist.model.forecaster import Forecaster


class Preset(NamedTuple):
    train_share: float
    """The share of the rows that preparation may learn from."""
    check: Callable[[Dataset, Config], None]
    """Refuses what cannot be fitted, before workers start."""
    discover: Callable[[Dataset, Config, "Workspace"], FitResult]
    model: Callable[[Arrays], "Forecaster"]
    """From `FitResult.model`."""
    readout: Callable[[FitResult, str, "Workspace"], np.ndarray] | None = None
    """For readouts that cost too much to be taken in every fit."""


def load_preset(name: str) -> Preset:
    if name == "paper":
        from scdm_dist.config.paper import TRAIN_SHARE
        from scdm_dist.paper import stages as paper

        return Preset(TRAIN_SHARE, paper.check, paper.discover, paper.forecaster, paper.readout)
    from scdm_dist.discovery import stages
    from scdm_dist.model.earlier import structural_model

    return Preset(1.0, stages.check, stages.discover, structural_model)
