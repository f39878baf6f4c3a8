"""The functions of a source's value that an edge can be made of."""

import torch
from torch import Tensor

FEWEST_CURVE_ROWS = 10
SHAPES = 4
"""The value itself, then three bounded curves. With a unit root: two curves of the latest change, then it."""
CHANGE = SHAPES - 1


def raw_shapes(value: Tensor, change: Tensor, fitted: dict[str, Tensor]) -> Tensor:
    """[variable, time] -> [variable, 1 + SHAPES, time]: a constant, then the shapes.

    The curves are of the change times `change_scale` where that is not 0. Those of a wandering level would
    match any other by chance, and would not hold outside the range seen.
    """
    centre, scale = fitted["change_centre"][:, None], fitted["change_scale"][:, None]
    curved = ((change - centre) * scale).where(scale > 0, value)
    last = change.where(fitted["unit_root"][:, None], torch.exp(-2 * value.square()))
    curves = (torch.tanh(curved / 1.5).square(), torch.tanh(1.5 * curved), last)
    return torch.stack((torch.ones_like(value), value, *curves), dim=1)


def fit_shapes(value: Tensor, change: Tensor, unit_root: Tensor) -> dict[str, Tensor]:
    """`change_scale`, and the `mixing` [variable, SHAPES, 1 + SHAPES] that makes `raw_shapes` orthonormal.

    A curve is dropped if it says nothing new, as for a binary series, or does so on only a few rows.
    """
    fitted = {"change_centre": change.mean(1), "change_scale": unit_root / change.std(1).clamp_min(1e-6)}
    raw = raw_shapes(value, change, fitted | {"unit_root": unit_root}).double()
    identity = torch.eye(1 + SHAPES, dtype=raw.dtype, device=raw.device)
    # With a unit root, the change takes the value's place as what the curves are orthogonal to.
    from_change = torch.stack(
        (identity[0], identity[-1], identity[2], identity[3], torch.zeros_like(identity[0]))
    )
    pick = torch.where(unit_root[:, None, None], from_change, identity)
    pick[:, 1, -1] *= fitted["change_scale"]
    gram = pick @ (raw @ raw.mT) @ pick.mT / raw.shape[-1]
    gram = gram + 1e-5 * identity
    mixing = torch.linalg.solve_triangular(torch.linalg.cholesky(gram), pick, upper=False)[:, 1:]
    squares = (mixing @ raw).square()
    idle = (squares.mean(2) < 0.5) | (squares.sum(2).square() < FEWEST_CURVE_ROWS * squares.square().sum(2))
    mixing[:, CHANGE] = mixing[:, 0].where(unit_root[:, None], mixing[:, CHANGE])
    idle[:, CHANGE] &= ~unit_root
    mixing[idle] = 0
    mixing[:, 0] = identity[1]
    return fitted | {"mixing": mixing.to(value.dtype)}
