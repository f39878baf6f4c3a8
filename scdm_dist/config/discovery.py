"""Settings of the default preset, `screened`."""

from pydantic import Field

from scdm_dist.config.base import Settings


class DiscoverySettings(Settings):
    fdr: float = Field(0.05, gt=0, lt=1)
    """Expected share of false edges in the selected graph."""
    same_step: bool = True
    """Look for edges that act within one time step. False keeps lagged edges only."""
    instruments: bool = True
    """Allow for sensor noise, and for readings that are means over their interval."""
    interactions: bool = True
    """Look for parents that act through a product."""
    robust: bool = True
    """Treat heavy tails, shared volatility and unit roots."""
    hidden_drivers: bool = True
    """Look for hidden common drivers, and condition on them if there are any."""
