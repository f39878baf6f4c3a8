"""The MLP above the first layer's pre-activation, with one copy per task and gradients written out."""

from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.paper.network import INNER_RATE, Head


class Activations(NamedTuple):
    first: Tensor
    second: Tensor
    forecast: Tensor
    """[task, row]."""


class Deltas(NamedTuple):
    """The gradient at each layer's pre-activation, [task, row, unit]."""

    first: Tensor
    second: Tensor
    last: Tensor


def forward(head: Head, incoming: Tensor) -> Activations:
    first = (incoming + head.first_bias).relu_()
    second = torch.baddbmm(head.second_bias, first, head.second).relu_()
    return Activations(first, second, torch.baddbmm(head.last_bias, second, head.last.mT).squeeze(2))


def backward(head: Head, active: Activations, forecast_gradient: Tensor) -> Deltas:
    through_relu = torch.ops.aten.threshold_backward
    last = forecast_gradient.unsqueeze(2)
    second = through_relu(last * head.last, active.second, 0)
    return Deltas(through_relu(torch.bmm(second, head.second.mT), active.first, 0), second, last)


def descend(head: Head, active: Activations, deltas: Deltas) -> Head:
    """Each task's copy after one inner step."""
    return Head(
        head.first_bias.sub(deltas.first.sum(1, keepdim=True), alpha=INNER_RATE),
        torch.baddbmm(head.second, active.first.mT, deltas.second, alpha=-INNER_RATE),
        head.second_bias.sub(deltas.second.sum(1, keepdim=True), alpha=INNER_RATE),
        torch.baddbmm(head.last, deltas.last.mT, active.second, alpha=-INNER_RATE),
        head.last_bias.sub(deltas.last.sum(1, keepdim=True), alpha=INNER_RATE),
    )


def write_gradient(out: Head, active: Activations, deltas: Deltas) -> None:
    """The gradient summed over tasks."""
    first, second, last = (delta.flatten(0, 1) for delta in deltas)
    torch.sum(first, 0, keepdim=True, out=out.first_bias)
    torch.mm(active.first.flatten(0, 1).T, second, out=out.second)
    torch.sum(second, 0, keepdim=True, out=out.second_bias)
    torch.mm(last.T, active.second.flatten(0, 1), out=out.last)
    torch.sum(last, 0, keepdim=True, out=out.last_bias)
