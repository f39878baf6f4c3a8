"""Preset `screened`: screen, meta-train the shared predictor on the candidates, read out on held-out rows."""

from scdm_dist.discovery.screened.forecaster import ScreenedForecaster as forecaster
from scdm_dist.training.screened.stages import TRAIN_SHARE, check, choose_lag, discover

__all__ = ["TRAIN_SHARE", "check", "choose_lag", "discover", "forecaster"]
