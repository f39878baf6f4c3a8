"""Copied into every logged model. MLflow calls `_load_pyfunc` to open it."""

import sys
from pathlib import Path
from typing import Any


class Forecaster:
    def __init__(self, run: Any) -> None:
        self.run = run

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """`Run.forecast`, with `params` as its options. MLflow needs a default for `quantile`, which is 0."""
        options = dict(params or {})
        return self.run.forecast(model_input, quantile=options.pop("quantile", 0) or None, **options)

    def get_raw_model(self) -> Any:
        return self.run


def _load_pyfunc(path: str) -> Forecaster:
    sys.path.append(str(Path(__file__).with_name("scdm_dist.zip")))  # last, so an installed copy comes first
    from scdm_dist.results.storage import load

    return Forecaster(load(path))
