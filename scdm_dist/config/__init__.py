"""Validated settings, with every default stated once."""

from scdm_dist.config.data import DataSettings
from scdm_dist.config.screen import ScreenSettings
from scdm_dist.config.training import TrainingSettings


class Config(DataSettings, TrainingSettings, ScreenSettings):
    """Everything that decides the result of a fit. Where it runs is not a setting."""
