"""Settings for reading and preparing data."""

from scdm_dist.config.base import Settings


class DataSettings(Settings):
    pass
