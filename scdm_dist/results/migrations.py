"""From what an earlier format stored to what this one does."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from scdm_dist.files import Arrays


def upgraded_model(model: Arrays, preset: str, stored_format: int) -> Arrays:
    """In format 1, the curves of preset `screened` were always of the level, and no reset was allowed for."""
    if stored_format > 1 or preset != "screened":
        return model
    zeros = np.zeros(len(model["unit_root"]), np.float32)
    return model | {"change_centre": zeros, "change_scale": zeros.copy(), "change_floor": zeros - np.inf}


def drop_outdated_checkpoints(checkpoints: Path, settings: dict[str, Any]) -> None:
    """The screen of format 1 scored other patterns, so its work is redone, with all that followed from it.

    Under preset `paper` it ran only to choose the lag.
    """
    if settings["preset"] == "screened" or settings["lag"] is None:
        for part in checkpoints.iterdir():
            if part.is_dir():
                shutil.rmtree(part)
            elif part.suffix == ".safetensors":
                part.unlink()
