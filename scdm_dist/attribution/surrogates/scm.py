"""A known structural causal model as an oracle surrogate."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scdm_dist.attribution.names import adjacency_names
from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.attribution.surrogates.graph import levels, static_edges
from scdm_dist.errors import InputError

Assignment = Callable[[Tensor], Tensor]


class DifferentiableSCM(Surrogate):
    """s_j(x) = assignments[j](x[:, parents of j]): each mechanism on the parent values it is given.

    `adjacency_matrix` is [source, target]. An assignment maps [batch, parent], parents in ascending
    order, to [batch]; roots have None and come out as 0. The order is derived if not given.
    """

    def __init__(
        self,
        adjacency_matrix: Any,
        assignments: Sequence[Assignment | None],
        topological_order: Sequence[int] | None = None,
    ) -> None:
        edges, variables = static_edges(adjacency_matrix)
        super().__init__(variables, adjacency_names(adjacency_matrix), lag=0)
        derived = np.concatenate(levels(edges, variables, self.names)[::-1])
        order = [int(node) for node in (derived if topological_order is None else topological_order)]
        rank = np.argsort(order)
        if sorted(order) != list(range(variables)) or (rank[edges.source] > rank[edges.target]).any():
            raise InputError("topological_order must list every node once, parents before children.")
        if len(assignments) != variables:
            raise InputError(f"There are {variables} nodes and {len(assignments)} assignments.")
        self.topological_order = order
        self.assignments = list(assignments)
        self.learned = nn.ModuleList(f for f in assignments if isinstance(f, nn.Module))
        self.predictable_children = torch.tensor(np.unique(edges.target))
        self._mechanisms: dict[int, tuple[Assignment, list[int]]] = {}
        for child in self.predictable_children.tolist():
            assignment = assignments[child]
            if assignment is None:
                raise InputError(f"Node {child} has parents, so it needs an assignment.")
            self._mechanisms[child] = (assignment, edges.source[edges.target == child].tolist())

    def forward(self, x: Tensor) -> Tensor:
        columns = x.reshape(-1, self.variables).unbind(1)
        root = torch.zeros_like(columns[0])
        predicted = [self._apply_mechanism(node, columns, root) for node in range(self.variables)]
        return torch.stack(predicted, 1).reshape(x.shape)

    def forward_do(self, x: Tensor, interventions: Mapping[int, Any], keep_noise: bool = False) -> Tensor:
        """Fix the nodes in `interventions` and recompute the other non-roots. Roots keep their value in x.

        With `keep_noise`, each node keeps its residual x - s(x): the counterfactual of each row.
        """
        if unknown := [node for node in interventions if node not in range(self.variables)]:
            raise InputError(f"Cannot intervene on {unknown}: nodes are 0 to {self.variables - 1}.")
        noise = x - self(x) if keep_noise else torch.zeros_like(x)
        columns = list(x.unbind(1))
        for node in self.topological_order:
            if node in interventions:
                value = torch.as_tensor(interventions[node], dtype=x.dtype, device=x.device)
                columns[node] = value.expand(len(x))
            elif node in self._mechanisms:
                columns[node] = self._apply_mechanism(node, columns, columns[node]) + noise[:, node]
        return torch.stack(columns, 1)

    def _apply_mechanism(self, node: int, columns: Sequence[Tensor], if_root: Tensor) -> Tensor:
        if node not in self._mechanisms:
            return if_root
        assignment, parents = self._mechanisms[node]
        return assignment(torch.stack([columns[parent] for parent in parents], 1)).reshape(if_root.shape)


def create_autoencoder_from_scm(scm: DifferentiableSCM, structural: bool = True) -> DifferentiableSCM:
    """The SCM as a surrogate, which it already is."""
    if not structural:
        raise InputError(
            "Only structural=True exists: re-simulating parents from their ancestors loses indirect effects."
        )
    return scm
