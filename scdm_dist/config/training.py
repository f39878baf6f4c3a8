"""Settings that both presets have. `None` leaves the choice to the preset and the data."""

from typing import Annotated, Literal

from pydantic import Field

from scdm_dist.config.base import Settings

Readout = Literal["structural", "source_isolated", "risk_gap"]


class TrainingSettings(Settings):
    preset: Literal["screened", "paper"] = "screened"
    """`paper` is SCDM as published."""
    lag: int | None = Field(None, ge=1)
    """Longest delay at which one variable may act on another, in time steps."""
    horizon: int | None = Field(None, ge=1, le=1000)
    """Also train the shared predictor, for forecasts up to this many steps ahead."""
    seed: int = Field(0, ge=0)
    """Fixes every random choice."""
    steps: int | None = Field(None, ge=0)
    """Outer steps. Under the default preset, 0 trains no shared predictor, and more always train one."""
    tasks_per_step: Annotated[int, Field(ge=1)] | Literal["all"] | None = None
    """Targets sampled for each outer step."""
    episodes_per_step: int = Field(1, ge=1)
    """Episodes averaged in each outer step. More give workers more to do per exchange with the server."""
    support: int | None = Field(None, ge=1)
    """Rows that a task adapts on, under preset paper."""
    query: int | None = Field(None, ge=1)
    """Rows that each task trains on in an episode. Under preset paper, those that score the adapted task."""
    inner_steps: int | None = Field(None, ge=0)
    """Steps that a worker takes in each episode."""
    latents: int = Field(0, ge=0)
    """Hidden drivers to model and report."""
    readout: Readout | None = None
    """The readout that `scores` and `edges` use unless told otherwise."""
