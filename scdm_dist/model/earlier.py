"""The model of a run saved in format 1 or 2, which must forecast as it did."""

from itertools import pairwise

import torch
from torch import Tensor

from scdm_dist.files import Arrays
from scdm_dist.model.structural import StructuralModel

WIDTHS, MESSAGE_REACH = (12, 32, 16, 1), 4.0


class CorrectedModel(StructuralModel):
    """Some equations also have a correction: the mean over folds of head(sum over terms of gate * term)."""

    heads: Tensor
    """[fold, weight]"""
    gates: Tensor
    """[term, fold, channel]"""
    correction_weight: Tensor
    """[variable]"""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        for name in ("heads", "gates", "correction_weight"):
            self.register_buffer(name, torch.tensor(arrays[name]))

    def _cut(self, kept_terms: Tensor, places: Tensor) -> dict[str, Tensor]:
        return {
            "gates": self.gates[kept_terms],
            "correction_weight": self.correction_weight[places[:-1] >= 0],
        }

    def _has_begun(self, observed: Tensor) -> Tensor:
        return torch.ones_like(observed)

    def _sum(self, table: Tensor, at: Tensor | int, coefficients: Tensor) -> Tensor:
        total, helped = super()._sum(table, at, coefficients), self.correction_weight.nonzero()[:, 0]
        if not len(helped):
            return total
        read = torch.isin(self.targets, helped)
        parts = (
            self._columns(table, self.terms[read], at).flatten(1)[:, :, None, None] * self.gates[read, None]
        )
        messages = parts.new_zeros(len(helped), *parts.shape[1:])
        messages = messages.index_add(0, torch.searchsorted(helped, self.targets[read]), parts)
        corrections = self._head(messages.flatten(0, 1).transpose(0, 1)).mean(0).view(len(helped), -1)
        corrections = self.correction_weight[helped, None] * corrections
        return total.index_add(0, helped, corrections.view(-1, *total.shape[1:]))

    def _head(self, messages: Tensor) -> Tensor:
        bounded = MESSAGE_REACH * torch.tanh(messages / MESSAGE_REACH)
        hidden = torch.cat((bounded, torch.mul(*bounded.chunk(2, dim=2))), 2)
        layers = self.heads.split([(inputs + 1) * outputs for inputs, outputs in pairwise(WIDTHS)], dim=1)
        for layer, outputs in zip(layers, WIDTHS[1:], strict=True):
            weights = layer.unflatten(1, (-1, outputs))
            hidden = torch.baddbmm(weights[:, :1], hidden, weights[:, 1:])
            hidden = torch.nn.functional.silu(hidden) if outputs > 1 else hidden
        return hidden


def structural_model(arrays: Arrays) -> StructuralModel:
    return (CorrectedModel if "heads" in arrays else StructuralModel)(arrays)
