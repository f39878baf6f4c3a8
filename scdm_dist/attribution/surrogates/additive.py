"""Surrogates that add up one learned function per edge."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from scdm_dist.attribution.arrays import as_tensor, feature_rows
from scdm_dist.attribution.names import adjacency_names
from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.attribution.surrogates.basis import Basis, PowerBasis, SplineBasis
from scdm_dist.attribution.surrogates.graph import Edges, levels, static_edges
from scdm_dist.attribution.surrogates.storage import write
from scdm_dist.errors import InputError
from scdm_dist.files import local_path


class AdditiveSurrogate(Surrogate):
    """s_j(t) = bias_j + sum over edges (i, j, lag) of <weight_edge, basis(x_i(t - lag))>."""

    source: Tensor
    target: Tensor
    delay: Tensor
    predictable_children: Tensor
    """The variables that have a parent."""

    def __init__(
        self,
        edges: Edges,
        basis: Basis,
        names: Sequence[str] | None = None,
        predict_only_children: bool = True,
    ) -> None:
        super().__init__(len(basis.mean), names, int(edges.lag.max(initial=0)))
        self.levels = levels(edges, self.variables, self.names)
        self.basis = basis
        self.predict_only_children = predict_only_children
        for name, column in zip(("source", "target", "delay"), edges, strict=True):
            self.register_buffer(name, torch.tensor(column, dtype=torch.int64))
        self.register_buffer("predictable_children", self.target.unique(), persistent=False)
        self.weight = nn.Parameter(torch.zeros(len(self.source), basis.size))
        self.bias = nn.Parameter(torch.zeros(self.variables))

    @property
    def persistence(self) -> np.ndarray:
        own = self.edge_derivatives(self.basis.mean[None])[0] * (self.source == self.target)
        return own.new_zeros(self.variables).index_add(0, self.target, own).clamp(-1, 1).cpu().numpy()

    @property
    def row_bytes(self) -> int:
        return 64 * self.basis.size * self.variables

    def forward(self, x: Tensor) -> Tensor:
        """[batch, variable], or [batch, time, variable], where parents before the window add nothing."""
        x = self._checked(x, self.weight.device)
        rows = x.reshape(-1, self.variables)
        features = self.basis.values(self.basis.standardise(rows)).transpose(0, 1)
        terms = (self.weight.to(x.dtype)[:, None] @ features.index_select(0, self.source)).squeeze(1)
        if self.lag:
            terms = terms.view(len(terms), *x.shape[:2])
            origin = (torch.arange(x.shape[1], device=x.device) - self.delay[:, None])[:, None]
            terms = (terms.gather(2, origin.clamp_min(0).expand_as(terms)) * (origin >= 0)).flatten(1)
        sums = rows.new_zeros(self.variables, len(rows)).index_add(0, self.target, terms)
        predicted = (sums.T + self.bias.to(x.dtype)).reshape(x.shape)
        return torch.where(self._is_child(), predicted, 0 if self.predict_only_children else x)

    def inherited(self, windows: Tensor, histories: Tensor) -> Tensor:
        """Only the edges that start before the window count, so the window's own values do not."""
        count, steps, _ = windows.shape
        moved = self.basis.values(self.basis.standardise(histories.transpose(0, 1).flatten(0, 1)))
        moved, by_target = moved.view(-1, count), self.target.argsort()
        edge, function = self.weight[by_target].nonzero().unbind(1)
        edge, variables = by_target[edge], torch.arange(self.variables, device=edge.device)
        rows = (function * self.variables + self.source[edge] + 1) * self.lag - self.delay[edge]
        weights, delay, target = self.weight[edge, function].to(moved), self.delay[edge], self.target[edge]
        sums = []
        for t in range(steps):
            early = (delay > t).nonzero()[:, 0]
            starts = torch.searchsorted(target[early], variables)
            sums.append(
                embedding_bag(rows[early] + t, moved, starts, mode="sum", per_sample_weights=weights[early])
            )
        return torch.stack(sums).permute(2, 0, 1)

    @torch.no_grad()
    def edge_derivatives(self, x: Tensor) -> Tensor:
        """[batch, edge]: the slope of each edge's function at its source's value in x [batch, variable]."""
        x = as_tensor(x, self.weight.device)
        return (self.basis.derivative(x)[:, self.source] * self.weight.to(x.dtype)).sum(-1)

    def compute_input_jacobian(self, x: Tensor) -> Tensor:
        """Dense [batch, source, target], d s_target / d x_source. For inspection: attribution needs none."""
        if self.lag:
            raise InputError("A lagged surrogate has one Jacobian per lag. Use edge_derivatives.")
        slopes = self.edge_derivatives(x)
        jacobian = slopes.new_zeros(len(slopes), self.variables, self.variables)
        jacobian[:, self.source, self.target] = slopes
        if not self.predict_only_children:
            jacobian.diagonal(dim1=1, dim2=2).add_(~self._is_child())
        return jacobian

    def save(self, path: str | Path) -> None:
        """Write one safetensors file, which `load_surrogate` reads."""
        basis = {"basis": type(self.basis).__name__, "basis_options": self.basis.options}
        write(
            self, "additive", basis | {"predict_only_children": self.predict_only_children}, local_path(path)
        )

    @classmethod
    def restored(cls, header: dict[str, Any], tensors: dict[str, Tensor]) -> "AdditiveSurrogate":
        kind = {kind.__name__: kind for kind in (Basis, PowerBasis, SplineBasis)}[header["basis"]]
        options = {"knots": tensors["basis.knots"]} if kind is SplineBasis else header["basis_options"]
        basis = kind(tensors["basis.mean"], tensors["basis.scale"], **options)
        edges = Edges(*(tensors[name].numpy() for name in ("source", "target", "delay")))
        surrogate = cls(edges, basis, header["names"], header["predict_only_children"])
        surrogate.load_state_dict(tensors, assign=True)
        return surrogate

    def _is_child(self) -> Tensor:
        return torch.bincount(self.predictable_children, minlength=self.variables) > 0


class MaskedGlobalLinear(AdditiveSurrogate):
    """s_j(x) = b_j + sum over parents i of <w_ij, phi(x_i)>, on a static DAG.

    `adjacency_matrix` is [source, target]. With z = x standardised as `X_train` is, phi holds z up to
    `polynomial_degree`, ReLU(z - c)^`knot_power` for `n_knots` knots on [-2, 2], and `fourier_features` pairs
    of waves. Without `use_basis_expansion`, phi(x) = x. Roots come out as 0, or as their input without
    `predict_only_children`. Train it with `train_surrogate_model`.
    """

    def __init__(
        self,
        adjacency_matrix: Any,
        predict_only_children: bool = True,
        use_basis_expansion: bool = True,
        X_train: Any = None,
        n_knots: int = 5,
        knot_power: int = 2,
        polynomial_degree: int = 3,
        fourier_features: int = 0,
        learnable_knots: bool = True,
    ) -> None:
        edges, variables = static_edges(adjacency_matrix)
        if not len(edges.source):
            raise InputError("MaskedGlobalLinear needs at least one edge. With none, pass surrogate=None.")
        names = adjacency_names(adjacency_matrix)
        mean, scale = torch.zeros(variables), torch.ones(variables)
        basis = Basis(mean, scale)
        if X_train is not None:
            mean, scale = map(torch.tensor, moments(feature_rows(X_train, "X_train", variables, names)))
        if use_basis_expansion:
            shape = (n_knots, knot_power, polynomial_degree, fourier_features, learnable_knots)
            basis = PowerBasis(mean, scale, *shape)
        super().__init__(edges, basis, names, predict_only_children)
        if X_train is not None:
            self.usual, self.spread = mean.numpy(), scale.numpy()


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard deviation of each column's finite values; the scale is 1 where they do not vary."""
    seen = np.isfinite(values)
    count = np.maximum(seen.sum(0), 1)
    mean = values.sum(0, dtype=np.float64, where=seen) / count
    centred = np.subtract(values, mean, where=seen, out=np.zeros(values.shape))
    scale = np.sqrt(np.einsum("rv,rv->v", centred, centred) / count)
    return mean, np.where(scale > 1e-13 * np.abs(mean), scale, 1.0)
