"""The quickest way to the Jacobian of each kind of surrogate."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from scdm_dist.attribution.integral.autograd_jacobian import StepMechanisms, TracedMechanisms
from scdm_dist.attribution.integral.edge_jacobian import EdgeMechanisms
from scdm_dist.attribution.integral.path import Mechanisms
from scdm_dist.attribution.integral.structural_jacobian import StructuralMechanisms
from scdm_dist.attribution.models.probed import Probed
from scdm_dist.attribution.surrogates.additive import AdditiveSurrogate
from scdm_dist.attribution.surrogates.predictor import PredictorSurrogate
from scdm_dist.attribution.surrogates.structural import StructuralSurrogate
from scdm_dist.errors import InputError


def mechanisms_of(
    surrogate: Any, sample: Tensor, dtype: torch.dtype
) -> tuple[Mechanisms | None, list[Probed]]:
    """For inputs shaped like the two in `sample`. Also the functions that must stay in eval mode."""
    steps = sample.shape[1] if sample.ndim == 3 else 1
    if surrogate is None:
        return None, []
    if isinstance(surrogate, AdditiveSurrogate):
        return EdgeMechanisms(surrogate, steps, dtype) if len(surrogate.source) else None, []
    if isinstance(surrogate, StructuralSurrogate):
        return StructuralMechanisms(surrogate, steps, dtype), []
    if isinstance(surrogate, PredictorSurrogate):
        step = Probed(surrogate.step, sample, dtype, "surrogate")
        return StepMechanisms(surrogate.step, (steps + 1) * step.point_bytes), [step]

    # At points of no special value, an output that equals its input is a root that was copied through.
    jitter = torch.tensor(np.random.default_rng(0).uniform(0.01, 0.1, sample.shape), device=sample.device)
    sample = sample + jitter * (sample.abs() + 1)
    whole = Probed(surrogate, sample, dtype, "surrogate")
    if whole.output.shape[1] != sample[0].numel():
        raise InputError(f"The surrogate must predict every feature: {list(sample.shape[1:])} per input.")
    if whole.argument != "traced" or not (whole.differentiable or whole.output[0].equal(whole.output[1])):
        raise InputError("The surrogate's output has no gradient. It must use torch operations throughout.")
    copied = (whole.output == sample.flatten(1).to(whole.dtype)).all(0)
    traced = TracedMechanisms(lambda x: whole(x).masked_fill(copied, 0), whole.dtype, 2 * whole.point_bytes)
    return traced, [whole]
