"""Fitting each series' `Basis` from that series alone: heavy tails, unit roots, resets and curves."""

from dataclasses import replace

import torch
from torch import Tensor

from scdm_dist.model.basis import Basis, fill_missing, interpolate, lagged
from scdm_dist.model.moments import Moments, pivot
from scdm_dist.model.terms import CURVES
from scdm_dist.tensors import cross_products

KNOTS, KNOT_REACH = 41, 3.0
"""Knots sit at the quantiles of evenly spaced normal scores, out to this many standard deviations."""
HEAVY_KURTOSIS = 6.0
LEAST_STRETCH = 0.15
"""The slope of log step size on log steepness: positive in a curved reading, and 0 under additive noise."""
DICKEY_FULLER_CRITICAL = -3.43
"""The 1% point of the test with a constant."""
SLOW = 0.8
"""The autocorrelation from which a series may have a unit root, and may act through its change."""
FENCE = 0.5
"""How far past its 1% and 99% points a change may lie, as a share of the distance between them."""
RESET_SIZE = 4.0
"""The least that a series' resets add up to, in those distances."""
FEWEST_CURVE_ROWS = 10


def fit_basis(reading: Tensor, position: Tensor, robust: bool) -> Basis:
    """From [variable, row], with NaN where missing."""
    complete = not reading.isnan().any()
    ranked, knots, levels = _normal_scores(reading, position, robust)
    none = torch.zeros(len(reading), device=reading.device)
    basis = Basis(ranked, knots, levels, none, none > 0, none - torch.inf, none, none, none)
    value = basis.transform(reading)
    persistence = _persistence(value, position)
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


def _persistence(value: Tensor, position: Tensor) -> Tensor:
    """The slope on the last value seen, per step of the mean gap, held between 0 and 1."""
    previous, gap = lagged(value, 1), torch.ones_like(value[:, 0])
    if (missing := value.isnan()).any():
        time = torch.arange(value.shape[1], device=value.device)
        seen = lagged(torch.where(missing & (position > 0), 0, time).cummax(1).values, 1)
        previous = value.gather(1, seen)
        gap = (time - seen).float().where(~(value * previous).isnan(), torch.nan).nanmedian(1).values
        previous = previous.where(time - seen == gap[:, None], torch.nan)
    previous = previous.where((position > 0) & ~missing, torch.nan)
    slope = (value * previous).nansum(1) / previous.square().nansum(1)
    return slope.nan_to_num(0.0).clamp(0, 1) ** (1 / gap.nan_to_num(1.0).clamp_min(1))


def _normal_scores(reading: Tensor, position: Tensor, robust: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Which series are heavy-tailed only because they are a curved reading of a Gaussian process; their maps.

    Normal scores then raise the autocorrelation (Lancaster 1957) and leave Gaussian innovations. Where the
    noise itself is heavy-tailed, effects add up in the data's own units, and those are kept.
    """
    straight = torch.linspace(-KNOT_REACH, KNOT_REACH, KNOTS, device=reading.device)
    knots, levels = straight.repeat(len(reading), 1), straight.repeat(len(reading), 1)
    ranked = (kurtosis(reading) > HEAVY_KURTOSIS) & robust
    if not len(heavy := ranked.nonzero()[:, 0]):
        return ranked, knots, levels
    raw = reading[heavy]
    their_knots, their_levels = _score_map(raw)
    scores = interpolate(raw.nan_to_num(0.0), their_knots, their_levels).where(~raw.isnan(), torch.nan)
    before, after = (_persistence(each - each.nanmean(1, keepdim=True), position) for each in (raw, scores))
    innovation = (scores - after[:, None] * lagged(scores, 1)).where(position > 0, torch.nan)
    gain = (~raw.isnan()).sum(1) / 2 * ((1.001 - before**2) / (1.001 - after**2)).log()
    ranked[heavy] = (gain > 0.5 * (position > 0).sum().log()) & (kurtosis(innovation) < 4)
    ranked[heavy] &= _spread_follows_slope(raw, scores, before, their_knots, their_levels)
    knots[heavy], levels[heavy] = (
        new.where(ranked[heavy, None], straight) for new in (their_knots, their_levels)
    )
    return ranked, knots, levels


def _spread_follows_slope(
    raw: Tensor, scores: Tensor, memory: Tensor, knots: Tensor, levels: Tensor
) -> Tensor:
    """[variable]: whether steps are larger where the map is steep, as they are only in a curved reading."""
    low, high = (interpolate(lagged(scores, 1).nan_to_num(0.0) + side, levels, knots) for side in (-0.5, 0.5))
    step = raw - memory[:, None] * lagged(raw, 1)
    size = (step - step.nanmedian(1, keepdim=True).values).abs()
    slope, size = (
        (high - low).clamp_min(1e-6).log(),
        (size + 0.1 * size.nanmean(1, keepdim=True) + 1e-9).log(),
    )
    moments = _complete_rows(torch.stack((slope, torch.ones_like(raw), size), 1))
    return moments.fit().coefficients[:, 0] > LEAST_STRETCH


def _score_map(value: Tensor) -> tuple[Tensor, Tensor]:
    """Knots and levels, both strictly rising, that take each series to its normal scores. Ties share one."""
    ordered = value.sort(dim=1).values.double()  # NaN sorts last
    count = (~ordered.isnan()).sum(1, keepdim=True).clamp_min(1)
    ordered = ordered.nan_to_num(nan=torch.inf)
    scores = torch.linspace(-KNOT_REACH, KNOT_REACH, KNOTS, dtype=ordered.dtype, device=value.device)
    shares = torch.special.ndtr(scores)
    shares[0], shares[-1] = 0, 1
    knots = ordered.gather(1, (shares * (count - 1)).round().long()).nan_to_num(posinf=0)
    below, through = (torch.searchsorted(ordered, knots, right=side) for side in (False, True))
    levels = torch.special.ndtri(((below + through) / (2 * count)).clamp(1e-6, 1 - 1e-6))
    # Tied knots are spread a hair apart, so that the map can be inverted.
    spread = 1e-5 * scores
    return (knots + spread * (1 + knots.abs().amax(1, keepdim=True))).float(), (levels + spread * 4).float()


def kurtosis(value: Tensor) -> Tensor:
    squares = (value - value.nanmean(1, keepdim=True)).square()
    return squares.square().nanmean(1) / squares.nanmean(1).square()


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
