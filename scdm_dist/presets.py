"""The methods that `preset` chooses between. Each is imported only when asked for, because it needs torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.errors import InputError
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

        return Preset(TRAIN_SHARE, _check_paper, paper.discover, paper.forecaster, paper.readout)
    from scdm_dist.discovery import stages
    from scdm_dist.model.earlier import structural_model

    return Preset(1.0, stages.check, _discover_and_train, structural_model)


def _check_paper(dataset: Dataset, config: Config) -> None:
    from scdm_dist.paper.stages import check

    if config.horizon:
        raise InputError(
            "Preset paper trains one step ahead only. Leave out horizon, or use the default preset."
        )
    check(dataset, config)


def _discover_and_train(dataset: Dataset, config: Config, workspace: "Workspace") -> FitResult:
    from scdm_dist.discovery.stages import discover
    from scdm_dist.forecasting.stage import add_forecasts

    return add_forecasts(dataset, config, workspace, discover(dataset, config, workspace))
