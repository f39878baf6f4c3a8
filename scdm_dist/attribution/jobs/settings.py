"""Settings of an attribution."""

from typing import Annotated, Any, Literal

from pydantic import ByteSize, Field, ValidationError

from scdm_dist.config.base import Settings
from scdm_dist.errors import InputError


class AttributionSettings(Settings):
    hops: Annotated[int, Field(ge=1)] | Literal["all"] = "all"
    """How many edges credit is passed back along."""
    steps: int | None = Field(None, ge=1, le=10_000)
    """Points on each path: by default 50 with gradients, and 16 without."""
    gradients: bool = True
    """Use the model's gradients if it has any. Else its slopes come from differences of its output."""
    method: Literal["cig", "ceg"] = "cig"
    """`cig` takes one baseline per input; `ceg` averages over a set of baselines."""
    estimator: Literal["path", "sample"] = "path"
    """For `ceg`: a full path to each baseline, or one random point on each."""
    seed: int = Field(0, ge=0)
    """Fixes the points of the `sample` estimator."""
    memory: ByteSize = Field(ByteSize(256 << 20), gt=0)
    """Working memory per worker, such as "1GB". It sets the chunks and not the answer."""


def checked_settings(**given: Any) -> AttributionSettings:
    """None leaves a setting at its default."""
    try:
        settings = AttributionSettings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        reasons = " ".join(f"{problem['msg']}." for problem in error.errors() if problem["loc"][0] == name)
        raise InputError(f"Cannot use {given[name]!r} for {name}. {reasons}") from None
    if settings.estimator == "sample" and settings.method != "ceg":
        raise InputError("The sample estimator belongs to method ceg. Ask for that method too.")
    return settings
