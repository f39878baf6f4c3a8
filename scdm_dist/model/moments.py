"""Cross-products of regression columns, and least squares from them: the only solver in the package."""

from dataclasses import dataclass

import torch
from torch import Tensor

from scdm_dist.tensors import empty, leading

RIDGE = 2e-6
"""Relative to each column's length. Products are taken in float32, which resolves no finer direction."""
_TINY = 1e-9
_RETRIES = 4


@dataclass(frozen=True)
class Moments:
    """Weighted sums over rows. Those of disjoint rows add up, so chunks, folds and groups share this type."""

    gram: Tensor
    """float64 [..., column, column], with the response last."""
    rows: Tensor
    """float64 [...]: how many rows have a weight."""

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.gram + other.gram, self.rows + other.rows)

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(self.gram - other.gram, self.rows - other.rows)

    def __getitem__(self, index: Tensor | slice | tuple[slice, int]) -> "Moments":
        return Moments(self.gram[index], self.rows[index])

    def total(self, axis: int = 1) -> "Moments":
        return Moments(self.gram.sum(axis), self.rows.sum(axis))

    def fit(self, chosen: Tensor | None = None) -> "Regression":
        """Least squares of the response on the `chosen` [..., column - 1] columns, by default all."""
        gram = empty(self.gram.shape, self.gram.device, self.gram.dtype).copy_(self.gram)
        gram.diagonal(dim1=-2, dim2=-1).mul_(1 + RIDGE).add_(_TINY)
        if chosen is None:
            chosen = self.gram.diagonal(dim1=-2, dim2=-1)[..., :-1] > 0
        chosen = chosen.expand(*gram.shape[:-2], -1)
        swept = _sweep(gram.flatten(0, -3), chosen.flatten(0, -2)).view_as(gram)
        return Regression(swept, chosen, self.rows - chosen.sum(-1))

    def ridge(self, penalty: Tensor) -> tuple[Tensor, Tensor]:
        """For [batch] regressions: the weights that minimise error + sum(penalty * weight^2), and the inverse
        of their Gram matrix with the penalty. An infinite penalty gives a weight of exactly 0.
        """
        gram = self.gram[:, :-1, :-1].clone()
        gram.diagonal(dim1=1, dim2=2).mul_(1 + _TINY).add_(penalty.clamp_max(1e30) + _TINY)
        inverse = _inverse(gram)
        return (inverse @ self.gram[:, :-1, -1:])[..., 0] * penalty.isfinite(), inverse


@dataclass(frozen=True)
class Regression:
    """With G the Gram matrix, A the chosen columns and B the rest with the response, `swept` holds

    [A, A] = -inverse(G_AA),   [A, B] = inverse(G_AA) G_AB,   [B, B] = G_BB - G_BA inverse(G_AA) G_AB
    """

    swept: Tensor
    chosen: Tensor
    freedom: Tensor
    """Residual degrees of freedom."""

    @property
    def coefficients(self) -> Tensor:
        return self.swept[..., :-1, -1] * self.chosen

    @property
    def squared_error(self) -> Tensor:
        return self.swept[..., -1, -1].clamp_min(_TINY)

    @property
    def variance(self) -> Tensor:
        return self.squared_error / self.freedom.clamp_min(1)

    @property
    def inverse(self) -> Tensor:
        """inverse(G_AA), and 0 elsewhere. Times `variance`, it is the coefficients' covariance."""
        return -self.swept[..., :-1, :-1] * (self.chosen[..., None] & self.chosen[..., None, :])

    def restricted(self, columns: Tensor) -> "Regression":
        """For [batch] regressions, with only these `columns`, among them all chosen ones. -1 pads."""
        cells = torch.nn.functional.pad(columns, (0, 1), value=self.chosen.shape[1])
        swept = self.swept[
            torch.arange(len(cells), device=cells.device)[:, None, None], cells[..., None], cells[:, None]
        ]
        return Regression(swept, self.chosen.gather(1, columns.clamp_min(0)) & (columns >= 0), self.freedom)

    @property
    def residual(self) -> Tensor:
        """The weights of the columns, response included, that give the residual."""
        return torch.nn.functional.pad(-self.coefficients, (0, 1), value=1.0)


def _sweep(gram: Tensor, chosen: Tensor) -> Tensor:
    """`Regression.swept` for [batch, column, column], of which `chosen` [batch, column - 1] are swept.

    `gram` is used up.
    """
    index, real = leading(chosen)
    across = index[..., None].expand(-1, -1, gram.shape[2])
    rows = gram.gather(1, across) * real[..., None]
    within = index[:, None].expand(-1, index.shape[1], -1)
    both = real[:, None] & real[..., None]
    inverse = _inverse(rows.gather(2, within) * both + torch.diag_embed((~real).double())) * both
    slopes = inverse @ rows
    swept = gram.baddbmm_(rows.mT, slopes, alpha=-1)
    slopes.scatter_(2, within, (-inverse).where(both, slopes.gather(2, within)))
    for side in (swept, swept.mT):
        side.scatter_(1, across, slopes.where(real[..., None], side.gather(1, across)))
    return swept


def pivot(swept: Tensor, column: Tensor, moves: Tensor) -> None:
    """In place, where `moves` [batch]: take `column` [batch] into the regression, or out if it is in.

    With d its diagonal entry and v its row, less sign(d) in that entry: d becomes -1 / d, and the rest of
    `swept` loses v v' / d.
    """
    column, moves = column.reshape(-1, 1), moves.reshape(-1, 1)
    diagonal = swept.diagonal(dim1=1, dim2=2)
    centre = diagonal.gather(1, column)
    inverse = (moves / centre).nan_to_num_(0, 0, 0).neg_()
    row = _row(swept, column).scatter_add_(1, column, inverse.sign())
    swept.addcmul_(row[:, :, None], (row * inverse)[:, None])
    diagonal.scatter_(1, column, inverse.where(moves, centre))


def project_out(gram: Tensor, column: Tensor, moves: Tensor) -> None:
    """A quicker `pivot`, for a `column` [batch, 1] whose own entries are never read again."""
    row = _row(gram, column)
    gram.addcmul_(row[:, :, None], (row / row.gather(1, column)).where(moves, 0)[:, None], value=-1)


def _row(matrices: Tensor, index: Tensor) -> Tensor:
    return matrices.gather(1, index[..., None].expand(-1, 1, matrices.shape[2]))[:, 0]


def _inverse(gram: Tensor) -> Tensor:
    """Of positive semi-definite matrices. One that rounding has left indefinite gets a larger ridge."""
    identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    for retry in range(_RETRIES + 1):
        factor, failed = torch.linalg.cholesky_ex(gram)
        if not failed.any():
            break
        ridge = (
            (failed > 0)[:, None]
            * 30.0 ** (retry + 1)
            * (RIDGE * gram.diagonal(dim1=1, dim2=2).abs() + _TINY)
        )
        gram = gram + torch.diag_embed(ridge)
    half = torch.linalg.solve_triangular(factor, identity, upper=False)
    return half.mT @ half
