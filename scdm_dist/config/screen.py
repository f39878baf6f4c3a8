"""Settings of preset `screened`."""

from pydantic import Field

from scdm_dist.config.base import Settings


class ScreenSettings(Settings):
    fdr: float = Field(0.05, gt=0, lt=1)
    """Expected share of false edges in the selected graph."""
