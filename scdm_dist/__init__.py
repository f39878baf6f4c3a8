"""Find the lagged causal graph of many time series, and explain models along it."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Loaded on first use: importing torch takes seconds, and `scdm --help` should not.
_HOME_OF = {
    "Config": "config",
    "InputError": "errors",
    "Run": "results.run",
    "attribute": "api.attribute",
    "changes": "api.differences",
    "check_graph": "api.check_graph",
    "choose_threshold": "api.evaluate",
    "compare": "api.differences",
    "evaluate": "api.evaluate",
    "fit": "api.fit",
    "fit_surrogate": "api.surrogate",
    "load": "results.storage",
    "load_surrogate": "api.surrogate",
    "read": "data.read",
    "simulate": "simulators",
    "subject_effects": "api.differences",
    "summarise": "evaluation.scoring",
}
__all__ = list(_HOME_OF)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
