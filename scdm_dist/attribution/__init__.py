"""Explaining models along a causal graph: surrogates and the path integral."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that the report can read a table of effects without importing torch.
_HOME_OF = {
    "AdditiveSurrogate": "additive",
    "DifferentiableSCM": "scm",
    "MaskedGlobalLinear": "additive",
    "Surrogate": "base",
    "create_autoencoder_from_scm": "scm",
    "train_surrogate_model": "gradient_fit",
}
__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.surrogates.{_HOME_OF[name]}"), name)
