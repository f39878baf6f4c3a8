"""Fitting each series' `Basis` from that series alone: unit roots, resets and curves."""

from dataclasses import replace

import torch
from torch import Tensor

from scdm_dist.discovery.scales import Scales, persistence_of
from scdm_dist.model.basis import Basis, fill_missing, lagged
from scdm_dist.model.moments import Moments, pivot
from scdm_dist.model.terms import CURVES
from scdm_dist.tensors import cross_products

DICKEY_FULLER_CRITICAL = -3.43
"""The 1% point of the test with a constant."""
SLOW = 0.8
"""The autocorrelation from which a series may have a unit root, and may act through its change."""
FENCE = 0.5
"""How far past its 1% and 99% points a change may lie, as a share of the distance between them."""
RESET_SIZE = 4.0
"""The least that a series' resets add up to, in those distances."""
FEWEST_CURVE_ROWS = 10


def fit_basis(reading: Tensor, position: Tensor, scales: Scales, robust: bool) -> Basis:
    """From [variable, row], with NaN where missing."""
    complete = not reading.isnan().any()
    none = torch.zeros(len(reading), device=reading.device)
    basis = Basis(
        scales.mapped, scales.knots, scales.levels, none, none > 0, none - torch.inf, none, none, none
    )
    value = basis.transform(reading)
    persistence = persistence_of(value, position)
    filled = value if complete else fill_missing(value, persistence[:, None], position == 0)
    change = (filled - lagged(filled, 1)) * (position > 0)
    measured = ~(value - lagged(value, 1)).isnan() & (position > 0)

    unit_root, floor = none > 0, none - torch.inf
    if robust and len(slow := (persistence > SLOW).nonzero()[:, 0]):
        # A reset often hides in a gap, as the restart that caused it also stopped the readings.
        floor[slow] = _reset_floor(change[slow])
        changes = change[slow].maximum(floor[slow, None]).where(measured[slow], torch.nan)
        unit_root[slow] = _dickey_fuller(value[slow], changes) > DICKEY_FULLER_CRITICAL
    floor = floor.where(unit_root, -torch.inf)
    change = change.maximum(floor[:, None])
    count = measured.sum(1).clamp_min(1)
    centre = (change * measured).sum(1) / count
    spread = (((change - centre[:, None]) * measured).square().sum(1) / count).sqrt()
    basis = replace(
        basis,
        persistence=persistence,
        unit_root=unit_root,
        change_floor=floor,
        change_centre=centre,
        change_scale=unit_root / spread.clamp_min(1e-6),
    )
    return replace(basis, mixing=_mixing(basis, filled, basis.ordinary(change, measured)))


def autoregressive_order(reading: Tensor, position: Tensor, basis: Basis, longest: int) -> Tensor:
    """[variable]: how many of its own lags each series needs, by the Bayesian information criterion."""
    value = basis.transform(reading)
    change = basis.ordinary(value - lagged(value, 1), None)
    columns = [torch.ones_like(value), lagged(value, 1), *(lagged(change, lag) for lag in range(1, longest))]
    moments = _complete_rows(torch.stack((*columns, change), 1), position >= longest)
    swept, errors = moments.fit(torch.arange(longest + 1, device=value.device) == 0).swept, []
    every = torch.ones(len(value), dtype=torch.long, device=value.device)
    for column in range(1, longest + 1):
        pivot(swept, column * every, swept[:, column, column] > 1e-5 * moments.gram[:, column, column])
        errors.append(swept[:, -1, -1].clamp_min(1e-9).log())
    rows, lags = moments.rows.clamp_min(2)[:, None], torch.arange(longest, device=value.device)
    return 1 + (rows * torch.stack(errors, 1) + lags * rows.log()).argmin(1)


def _complete_rows(columns: Tensor, usable: Tensor | bool = True) -> Moments:
    """Of [variable, column, row], without the rows that have a NaN."""
    usable = ~columns.sum(1).isnan() & usable
    columns = columns.nan_to_num_(0.0).mul_(usable[:, None])
    return Moments(cross_products(columns, columns).double(), usable.sum(1).double())


def _dickey_fuller(value: Tensor, change: Tensor) -> Tensor:
    """The t statistic of the last value in the regression of the change on it and two earlier changes."""
    columns = lagged(value, 1), torch.ones_like(value), lagged(change, 1), lagged(change, 2), change
    moments = _complete_rows(torch.stack(columns, 1))
    fit = moments.fit()
    statistic = fit.coefficients[:, 0] / (fit.variance * fit.inverse[:, 0, 0]).sqrt()
    return statistic.where(moments.rows > 2 * len(columns), -torch.inf)


def _reset_floor(changes: Tensor) -> Tensor:
    """[variable]: the least ordinary change of a series that climbs and is reset, as a counter is, or -inf.

    Other jumps are left whole, since they may be the very effects that are sought.
    """
    beyond = 1 + changes.shape[1] // 100
    low, high = (changes.topk(beyond, dim=1, largest=side).values[:, -1] for side in (False, True))
    floor, ceiling = low - FENCE * (high - low), high + FENCE * (high - low)
    drops = (floor[:, None] - changes).clamp_min(0).sum(1)
    leaps = (changes - ceiling[:, None]).clamp_min(0).sum(1)
    climbs = changes.sum(1) + drops - leaps > drops / 2
    return floor.where(climbs & (drops > 4 * leaps) & (drops > RESET_SIZE * (high - low)), -torch.inf)


def _mixing(basis: Basis, value: Tensor, change: Tensor) -> Tensor:
    """Gram-Schmidt on the curves, after the constant and the straight line.

    A curve is dropped if it says nothing new, as for a binary series, or does so on only a few rows.
    """
    raw = basis.raw_functions(value, change)
    moments = Moments(cross_products(raw, raw).double() / raw.shape[2], torch.zeros_like(value[:, 0]))
    line = torch.stack((torch.ones_like(basis.unit_root), ~basis.unit_root, basis.unit_root), 1)
    swept = moments.fit(torch.nn.functional.pad(line, (0, CURVES - 1))).swept
    earlier, rows = torch.nn.functional.pad(line, (0, CURVES)), []
    for column in range(line.shape[1], raw.shape[1]):
        left = swept[:, column, column]
        new = left > 1e-4
        weights = -swept[:, column] * earlier
        weights[:, column] = 1
        rows.append(weights * (new / left.clamp_min(1e-4).sqrt())[:, None])
        pivot(swept, torch.full_like(new, column, dtype=torch.long), new)
        earlier[:, column] = new
    mixing = torch.stack(rows, 1).float()
    squares = (mixing @ raw).square_()
    return mixing * (squares.sum(2).square() >= FEWEST_CURVE_ROWS * squares.square_().sum(2))[..., None]
