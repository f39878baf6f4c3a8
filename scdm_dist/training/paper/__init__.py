"""Preset `paper`: SCDM as published."""

from scdm_dist.config.paper import TRAIN_SHARE
from scdm_dist.training.paper.stages import check, discover, forecaster, readout

__all__ = ["TRAIN_SHARE", "check", "discover", "forecaster", "readout"]
