"""Copied into every logged model. MLflow calls `_load_pyfunc` to open it."""

import sys
from pathlib import Path
from typing import Any


class Forecaster:
    def __init__(self, run: Any) -> None:
        self.run = run

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """One step ahead, as `Run.forecast` gives it."""
        return self.run.forecast(model_input)

    def get_raw_model(self) -> Any:
        return self.run


def _load_pyfunc(path: str) -> Forecaster:
    sys.path.append(str(Path(__file__).with_name("scdm_dist.zip")))  # last, so an installed copy comes first
    from scdm_dist.results.storage import load

    return Forecaster(load(path))
