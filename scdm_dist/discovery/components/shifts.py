"""Lasting shifts of level that several series share, which would make each look like a cause of the rest."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scdm_dist.data.wording import count
from scdm_dist.discovery.components.base import Component
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.model.basis import lagged
from scdm_dist.model.moments import Moments

MOST_SHIFTS = 4
LEAST_CHI_SQUARE = 14.0
"""What a step must add to the autoregressions of two series, beyond the best of many by chance."""
TYPICAL_CHI_SQUARE = 6.0
"""Or what it must add to those of over half the series."""
UNIT_ROOT_DISCOUNT = 4.0
"""A wandering level is matched by some step by chance."""
LEAST_ROWS, TRANSITION_ROWS = 10, 4
WILD = 6.0
FEWEST_ROWS, MOST_ROWS = 100, 20_000
"""In shorter series a step fits by chance, and longer ones are read at evenly spaced rows."""
SOUGHT_VALUES = 2**18
"""Shifts are sought in as many evenly spaced series as hold this many values."""


@dataclass(frozen=True, eq=False)
class Shifts(Component):
    """Every target is regressed on a step at each shift, and the rows around it are left out."""

    starts: np.ndarray
    rows: int
    reach: int

    @property
    def count(self) -> int:
        return len(self.starts) + 1

    def series(self, places: np.ndarray) -> np.ndarray:
        return _columns(torch.from_numpy(self.starts), torch.from_numpy(places), self.rows).numpy()

    def weights(self, places: np.ndarray) -> np.ndarray:
        return _settled(
            torch.from_numpy(self.starts), torch.from_numpy(places), self.rows, self.reach
        ).numpy()

    def describe(self) -> str:
        return f"Allowed for {count(len(self.starts), 'shared shift')} of level."


def fit_shifts(sharding: Sharding, history: int) -> Shifts | None:
    dataset = sharding.dataset
    if dataset.rows < FEWEST_ROWS:
        return None
    some = dataset.sources[:: 1 + len(dataset.sources) // max(8, SOUGHT_VALUES // dataset.rows)]
    stride = -(-dataset.rows // MOST_ROWS)
    with sharding.workspace.stage("condition"):
        values = torch.tensor(dataset.read(dataset.record, some)).clamp(-WILD, WILD)
        columns = _autoregression(values, torch.tensor(dataset.position()[dataset.record]))[..., ::stride]
        starts = (
            _shared_shifts(columns.contiguous(), torch.tensor(sharding.basis["unit_root"][some])) * stride
        )
    return Shifts(starts.numpy(), dataset.rows, history + 1 + stride) if len(starts) else None


def _columns(starts: Tensor, places: Tensor, rows: int) -> Tensor:
    """[shift + 1, row]: the steps, and a ramp for what the removal of trends made of them."""
    return torch.cat(((places >= starts[:, None]).float(), 2 * places[None] / rows - 1))


def _settled(starts: Tensor, places: Tensor, rows: int, reach: int) -> Tensor:
    """[row]: whether a row is more than `reach` from every shift. At most about a quarter are not."""
    return ((places - starts[:, None]).abs() > min(reach, rows // (8 * MOST_SHIFTS))).all(0)


def _autoregression(value: Tensor, position: Tensor) -> Tensor:
    """[variable, column, row]: a constant, two earlier changes, the last value, then the next change."""
    change = value - lagged(value, 1)
    columns = torch.stack(
        (torch.ones_like(value), lagged(change, 1), lagged(change, 2), lagged(value, 1), change), 1
    )
    return columns.where(((position >= 3) & ~columns.isnan().any(1))[:, None], 0)


def _shared_shifts(history: Tensor, unit_root: Tensor) -> Tensor:
    """The rows at which the series shift: steps that best fit their levels, once tested."""
    used, rows = history[:, :1], history.shape[2]
    level, places = history[:, -2:].sum(1, keepdim=True), torch.arange(rows)
    least = LEAST_CHI_SQUARE + 2 * math.log(len(history))
    discount = torch.where(unit_root[:, None], UNIT_ROOT_DISCOUNT, 1)
    starts, clear = torch.full((MOST_SHIFTS,), rows), torch.zeros(MOST_SHIFTS, dtype=torch.bool)
    for found in range(1, MOST_SHIFTS + 1):
        starts[found - 1] = _best_step(
            torch.cat((used, _columns(starts[: found - 1], places, rows) * used, level), 1)
        )
        # Earlier steps are tested again, since a rise is faint until the fall after it is known.
        columns = torch.cat((_columns(starts[:found], places, rows) * used, history), 1)
        fit = _moments(columns * _settled(starts[:found], places, rows, TRANSITION_ROWS)).fit()
        variances = fit.variance[:, None] * fit.inverse.diagonal(dim1=1, dim2=2)
        chi_squares = (fit.coefficients.square() / variances.clamp_min(1e-30))[:, :found] / discount
        clear[:found] |= ((chi_squares > least).sum(0) >= 2) | (
            chi_squares.median(0).values > TYPICAL_CHI_SQUARE
        )
        if found > 1 and not clear.any():
            break
    return starts[clear]


def _moments(columns: Tensor) -> Moments:
    return Moments((columns @ columns.mT).double(), (columns[:, -1] != 0).sum(1).double())


def _best_step(columns: Tensor) -> Tensor:
    """The first row of the step that best explains each series' last column, given its others."""
    fit, sums = _moments(columns).fit(), columns.cumsum(2).double()
    known, earlier = sums[:, :-1], sums[:, 0]
    left = earlier - ((fit.inverse @ known) * known).sum(1)
    share = (fit.residual[:, None] @ sums)[:, 0].square() / (left.clamp_min(1) * fit.squared_error[:, None])
    inside = earlier.minimum(earlier[:, -1:] - earlier) >= LEAST_ROWS
    return share.where(inside, 0).square().sum(0).argmax() + 1
