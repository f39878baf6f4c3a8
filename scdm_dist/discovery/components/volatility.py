"""Volatility that all series share, which would make every pair look related."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import convolve1d
from torch import Tensor

from scdm_dist.discovery.components.base import Component
from scdm_dist.discovery.design import Design
from scdm_dist.discovery.sharding import Sharding, Tensors
from scdm_dist.discovery.state import State
from scdm_dist.tensors import on_device

HALF_WIDTHS = (2, 5, 12, 30, 80)
LEAST_GAIN = 0.01
"""Log likelihood per value that a local scale must gain over a constant one."""
WILD, MOST_WEIGHT = 4.0, 100.0


@dataclass(frozen=True, eq=False)
class Volatility(Component):
    precision: np.ndarray
    """[record row]: one over the local variance of all residuals."""

    def weights(self, places: np.ndarray) -> np.ndarray:
        return self.precision[places]

    def describe(self) -> str:
        return "Weighted the rows by the volatility that the series share."


def fit_volatility(sharding: Sharding, state: State) -> Volatility | None:
    """None unless the local variance of half the series predicts that of the other half, and the reverse."""
    sums = sharding.map(
        "condition", _energy, state, sharding.dataset.sources, all_rows=True, all_curves=False
    )
    energies, counts = sums["sum_energy"], sums["sum_count"]
    energy, count = energies.sum(0), counts.sum(0)
    overall = max(energy.sum() / max(count.sum(), 1), 1e-12)
    best, best_cost = None, (np.log(overall) + 1 - 2 * LEAST_GAIN) * count.sum() - 20
    for half in HALF_WIDTHS:
        kernel = 1 - np.abs(np.arange(-half, half + 1)) / (half + 1)
        kernel[half] = 0  # a row's own shock is no volatility
        near_energy, near_count = (convolve1d(each, kernel, mode="constant") for each in (energies, counts))
        others = ((near_energy + 0.5 * overall) / (near_count + 0.5))[::-1]
        if (cost := (counts * np.log(others) + energies / others).sum()) < best_cost:
            variance = (near_energy.sum(0) + 0.5 * overall) / (near_count.sum(0) + 0.5)
            best, best_cost = np.minimum(overall / variance, MOST_WEIGHT), cost
    return None if best is None else Volatility((best / np.average(best, weights=count)).astype(np.float32))


def _energy(design: Design, targets: Tensor) -> Tensors:
    assert design.state.equations is not None
    variance = design.rows_of(design.state.equations.variance, targets)[:, None]
    sums = torch.zeros(2, 2, design.dataset.rows, dtype=torch.float64, device=design.device)
    halves = torch.stack((targets % 2 == 0, targets % 2 == 1)).double()
    for chunk, residuals, roots in design.residuals(targets):
        energy = residuals.square_().div_(variance).clamp_max_(WILD**2)
        parts = [halves @ part.double() for part in (energy, (roots > 0).expand_as(energy))]
        sums.index_add_(2, on_device(chunk.rows.place, design.device), torch.stack(parts))
    return {"sum_energy": sums[0], "sum_count": sums[1]}
