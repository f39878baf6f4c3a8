"""The scale on which each series is read: its own, a logarithm, or its normal scores.

Only a series whose steps depend on its level is mapped. Where heavy tails come from the noise itself, effects
add up in the data's own units, and a map would bend every edge.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.model.basis import interpolate, lagged

KNOTS, KNOT_REACH = 41, 3.0
"""Knots sit at the quantiles of evenly spaced normal scores, out to this many standard deviations."""
HEAVY_KURTOSIS = 6.0
LEAST_STRETCH = 0.15
"""The slope of log step size on log steepness: positive in a curved reading, and 0 under additive noise."""
LEAST_SCORE_GAIN, LEAST_LOG_GAIN = 0.015, 0.05
"""In log likelihood per row, so that a long record does not map a series for a trifle."""
LEAST_TREND = 0.1
"""The correlation of step size with level from which a logarithm is tried."""
OFFSETS = (0.25, 0.5, 1, 2, 4)
"""How far a logarithm's zero may lie beyond the extreme reading, in distances from that to the median."""


class Scales(NamedTuple):
    """A row per variable. The map `knots` -> `levels` is piecewise linear."""

    mapped: Tensor
    logged: Tensor
    """Whether the map is a logarithm, and not normal scores."""
    knots: Tensor
    levels: Tensor


def fit_scales(reading: Tensor, position: Tensor, robust: bool) -> Scales:
    """From [variable, row], with NaN where missing."""
    straight = torch.linspace(-KNOT_REACH, KNOT_REACH, KNOTS, device=reading.device)
    none = torch.zeros(2, len(reading), dtype=torch.bool, device=reading.device)
    scales = Scales(*none, *straight.repeat(2, len(reading), 1))
    if not robust:
        return scales
    last = lagged(reading, 1).where(position > 0, torch.nan)
    step = reading - persistence_of(reading, position)[:, None] * last
    size = (step - step.nanmean(1, keepdim=True)).abs()
    trend = (_standardised(size) * last).nanmean(1)
    if not len(some := ((kurtosis(reading) > HEAVY_KURTOSIS) | (trend.abs() > LEAST_TREND)).nonzero()[:, 0]):
        return scales
    raw, last, step = reading[some], last[some], step[some]
    size = _from_median(step)
    knots, scores = _score_map(raw)
    logged, logarithms = _logarithms(raw, last.where(~size.isnan(), torch.nan), size, trend[some] > 0, knots)
    gaussian = _curved_gain(raw, position, size, knots, scores) > LEAST_SCORE_GAIN * ~logged
    mapped = gaussian | logged
    scales.mapped[some], scales.logged[some] = mapped, logged & ~gaussian
    scales.knots[some] = knots.where(mapped[:, None], straight)
    scales.levels[some] = scores.where(gaussian[:, None], logarithms).where(mapped[:, None], straight)
    return scales


def _curved_gain(raw: Tensor, position: Tensor, size: Tensor, knots: Tensor, levels: Tensor) -> Tensor:
    """[variable]: what normal scores gain a row, or 0 unless it is a curved reading of a Gaussian process.

    Normal scores then raise the autocorrelation (Lancaster 1957) and leave Gaussian innovations, and the
    `size` of the steps is larger where the map is steep.
    """
    scores, rows = _mapped(raw, knots, levels), (~raw.isnan()).sum(1)
    before, after = (persistence_of(each - each.nanmean(1, keepdim=True), position) for each in (raw, scores))
    innovation = (scores - after[:, None] * lagged(scores, 1)).where(position > 0, torch.nan)
    gain = ((1.001 - before**2) / (1.001 - after**2)).log() / 2
    low, high = (interpolate(lagged(scores, 1).nan_to_num(0.0) + side, levels, knots) for side in (-0.5, 0.5))
    steepness = (high - low).clamp_min(1e-6).log().where(~size.isnan(), torch.nan)
    steepness -= steepness.nanmean(1, keepdim=True)
    log_size = (size + 0.1 * size.nanmean(1, keepdim=True) + 1e-9).log()
    spread = steepness.square().nansum(1)
    products = steepness * (log_size - log_size.nanmean(1, keepdim=True))
    stretch, error = products.nansum(1) / spread, products.square().nansum(1).sqrt() / spread
    return (gain - rows.log() / (2 * rows)) * (
        (kurtosis(raw) > HEAVY_KURTOSIS) & (kurtosis(innovation) < 4) & (stretch - 2 * error > LEAST_STRETCH)
    )


def _logarithms(
    raw: Tensor, last: Tensor, size: Tensor, rising: Tensor, knots: Tensor
) -> tuple[Tensor, Tensor]:
    """Which series take steps in proportion to their distance from some floor or ceiling, and their levels.

    The log of that distance has even steps. It is chosen by the Laplace likelihood of the steps' `size`.
    """
    side = (2.0 * rising - 1)[:, None]
    extreme = knots[:, :1].where(rising[:, None], knots[:, -1:])
    typical = (side * (raw - extreme)).nanmedian(1, keepdim=True).values + 0.05
    offsets = typical * raw.new_tensor(OFFSETS)
    distances = (side * (last - extreme) + offset[:, None] for offset in offsets.T)
    costs = torch.stack([(size / each).nanmean(1).log() + each.log().nanmean(1) for each in distances], 1)
    cost, best = costs.min(1, keepdim=True)
    levels = side * (side * (knots - extreme) + offsets.gather(1, best)).log()
    values = _mapped(raw, knots, levels)
    centre = values.nanmean(1, keepdim=True)
    levels = (levels - centre) / (values - centre).square().nanmean(1, keepdim=True).sqrt()
    gain = size.nanmean(1).log() - cost[:, 0]
    # Rounding must not tie two levels, or the map could not be inverted.
    levels += torch.linspace(-1e-4, 1e-4, KNOTS, device=raw.device)
    grows = _grows(size, side * last) & _grows(_from_median(raw - last), side * last)
    return grows & (gain > LEAST_LOG_GAIN + 10 / (~size.isnan()).sum(1)), levels


def _grows(size: Tensor, level: Tensor) -> Tensor:
    """[variable]: whether ordinary steps do, and not just a few leaps such as a counter's resets."""
    ordinary = size.minimum(4 * size.nanmedian(1, keepdim=True).values)
    return (_standardised(ordinary) * _standardised(level)).nanmean(1) > LEAST_TREND


def _from_median(value: Tensor) -> Tensor:
    return (value - value.nanmedian(1, keepdim=True).values).abs()


def _mapped(raw: Tensor, knots: Tensor, levels: Tensor) -> Tensor:
    return interpolate(raw.nan_to_num(0.0), knots, levels).where(~raw.isnan(), torch.nan)


def _standardised(value: Tensor) -> Tensor:
    centred = value - value.nanmean(1, keepdim=True)
    return centred / centred.square().nanmean(1, keepdim=True).sqrt()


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
    return _standardised(value).square_().square_().nanmean(1)


def persistence_of(value: Tensor, position: Tensor) -> Tensor:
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
