"""Products with a Jacobian, by autograd."""

import torch
from torch import Tensor


@torch.enable_grad()
def pullback(
    outputs: Tensor, inputs: Tensor, weights: Tensor, keep: bool = True, trace: bool = False
) -> Tensor:
    """The gradient of sum(outputs * weights). `keep` the graph for more; `trace` makes it differentiable."""
    if not outputs.requires_grad:
        return torch.zeros_like(inputs)
    # Given the weights themselves, torch would import sympy to compare shapes, which is slow.
    total = (outputs * weights.to(outputs.dtype)).sum()
    return torch.autograd.grad(total, inputs, retain_graph=keep, create_graph=trace, materialize_grads=True)[
        0
    ]


def depends_on(outputs: Tensor, inputs: Tensor) -> Tensor:
    """bool, shaped like one input: where any of `outputs` [point, output] has a slope, at any point."""
    return pullback(outputs, inputs, unrelated_weights(outputs)).any(0)


def unrelated_weights(outputs: Tensor) -> Tensor:
    """One for each of `outputs` [..., output], so that their slopes do not cancel in a sum."""
    return torch.arange(2, 2 + outputs.shape[-1], device=outputs.device).cos()
