"""Explaining models along a causal graph: surrogates, the path integral and root causes."""

from scdm_dist.attribution.surrogates.additive import AdditiveSurrogate, MaskedGlobalLinear, Surrogate
from scdm_dist.attribution.surrogates.gradient_fit import train_surrogate_model
from scdm_dist.attribution.surrogates.scm import DifferentiableSCM, create_autoencoder_from_scm

__all__ = [
    "AdditiveSurrogate",
    "DifferentiableSCM",
    "MaskedGlobalLinear",
    "Surrogate",
    "create_autoencoder_from_scm",
    "train_surrogate_model",
]
