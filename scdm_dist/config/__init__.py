"""Validated settings, with every default stated once."""

from scdm_dist.config.data import DataSettings
from scdm_dist.config.discovery import DiscoverySettings
from scdm_dist.config.paper import PaperSettings
from scdm_dist.config.training import TrainingSettings


class Config(DataSettings, TrainingSettings, DiscoverySettings, PaperSettings):
    """Everything that decides the result of a fit. Where it runs is not a setting."""
