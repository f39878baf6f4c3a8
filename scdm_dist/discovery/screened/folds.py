"""Least squares on subsets of the columns, fitted on all folds but one and scored on that one."""

import torch
from torch import Tensor

from scdm_dist.discovery.screened.network import fold_slices
from scdm_dist.discovery.screened.regression import steady
from scdm_dist.tensors import leading


class Folds:
    def __init__(self, columns: Tensor, response: Tensor, weights: Tensor) -> None:
        self.columns, self.slices = columns, fold_slices(columns.shape[2])
        rows = torch.cat((columns, response[:, None]), 1).mul_(weights.sqrt()[:, None])
        self.held = torch.stack([rows[..., fold] @ rows[..., fold].mT for fold in self.slices], 1).double()
        self.whole = self.held.sum(1, keepdim=True)

    def fit(self, masks: Tensor, all_rows: bool = False) -> Tensor:
        """Coefficients [target, fold, subset, column], for the subsets `masks` [target, subset, column]."""
        gram = self.whole if all_rows else self.whole - self.held
        # A column that is idle in the training folds must not be trusted in the held one.
        floor = torch.diag_embed(1e-6 * self.whole.diagonal(dim1=2, dim2=3)[..., :-1])
        normal, moments = steady(gram[..., :-1, :-1]) + floor, gram[..., -1, :-1]
        if masks.sum(2).max() <= (~masks).sum(2).max():
            return _solve_within(normal, moments, masks)
        # Where few columns are left out, it is less work to take them out of the full fit.
        inverse = torch.linalg.inv(normal)
        full = moments[:, :, None] @ inverse
        return (full - _solve_within(inverse, full[:, :, 0], ~masks) @ inverse) * masks[:, None]

    def errors(self, masks: Tensor) -> Tensor:
        """[target, fold, subset]: the weighted squared error on the held fold."""
        contrast = torch.nn.functional.pad(self.fit(masks), (0, 1), value=-1.0)
        return ((contrast @ self.held) * contrast).sum(3).clamp_min(1e-12)

    def forecasts(self, masks: Tensor) -> Tensor:
        """[target, subset, row]: each row from the fit that did not see it."""
        coefficients = self.fit(masks).float()
        return torch.cat(
            [coefficients[:, at] @ self.columns[..., fold] for at, fold in enumerate(self.slices)], 2
        )


def _solve_within(matrix: Tensor, vector: Tensor, masks: Tensor) -> Tensor:
    """[target, fold, subset, column]: the solution on each subset's rows and columns, and 0 elsewhere."""
    index, real = (part.view(len(masks), 1, masks.shape[1], -1) for part in leading(masks.flatten(0, 1)))
    index = index.expand(-1, matrix.shape[1], -1, -1)
    cells = (index[..., None] * masks.shape[2] + index[..., None, :]).flatten(2)
    small = matrix.flatten(2).gather(2, cells).view(*index.shape, -1) * (real[..., None] & real[..., None, :])
    small.diagonal(dim1=-2, dim2=-1).add_(~real)
    solution = torch.linalg.solve(
        small, (vector.gather(2, index.flatten(2)).view_as(index) * real)[..., None]
    )
    return matrix.new_zeros(*index.shape[:3], masks.shape[2]).scatter_(3, index, solution[..., 0])
