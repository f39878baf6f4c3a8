"""Per-series treatments that keep Gaussian evidence honest: heavy tails, unit roots and missing values."""

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.shapes import fit_shapes

KNOTS = 41
KNOT_REACH = 3.0
"""Knots sit at the quantiles of evenly spaced normal scores, out to this many standard deviations."""
HEAVY_KURTOSIS = 6.0
DICKEY_FULLER_CRITICAL = -3.43
"""The 1% point of the test with a constant."""
FENCE = 0.5
"""How far past its 1% and 99% points a change may lie, as a share of the distance between them."""
RESET_SIZE = 4.0
"""The least that a series' resets add up to, in those distances."""
SLOW = 0.8
"""The autocorrelation from which a series may count as wandering."""
FEW_JUMPS = 10
MOST_ROWS = 8192
"""Distributions are estimated from at most this many evenly spaced rows."""


def interpolate(value: Tensor, knots: Tensor, levels: Tensor) -> Tensor:
    """The piecewise-linear map knots -> levels of each variable, [variable, ...], continued straight."""
    right = torch.searchsorted(knots, value.detach().contiguous()).clamp(1, knots.shape[1] - 1) - 1
    slopes = levels.diff(dim=1) / knots.diff(dim=1)
    return levels.gather(1, right) + slopes.gather(1, right) * (value - knots.gather(1, right))


def normal_score_map(value: Tensor) -> tuple[Tensor, Tensor]:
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
    return knots + spread * (1 + knots.abs().amax(1, keepdim=True)), levels + spread * 4


def fill_missing(value: Tensor, persistence: Tensor, starts: Tensor) -> Tensor:
    """Replace NaN in [variable, ..., time] by the last value seen, decayed. Nothing comes from the future."""
    missing = value.isnan()
    if not missing.any():
        return value
    time = torch.arange(value.shape[-1], device=value.device)
    last_seen = torch.where(missing & ~starts, 0, time).cummax(-1).values
    return value.masked_fill(missing, 0).gather(-1, last_seen) * persistence ** (time - last_seen)


def lagged(value: Tensor, lag: int) -> Tensor:
    return torch.nn.functional.pad(value, (lag, 0))[..., : value.shape[-1]]


def latest_change(value: Tensor, position: Tensor) -> Tensor:
    return (value - lagged(value, 1)).where(position > 0, 0)


def reset_floor(changes: Tensor) -> Tensor:
    """[variable]: the least ordinary change of a series that climbs and is reset, as a counter is, or -inf.

    Other jumps are left whole, since they may be the very effects that are sought.
    """
    low, high = (sign * _high_point(sign * changes) for sign in (-1, 1))
    floor, ceiling = low - FENCE * (high - low), high + FENCE * (high - low)
    drops = (floor[:, None] - changes).clamp_min(0).nansum(1)
    leaps = (changes - ceiling[:, None]).clamp_min(0).nansum(1)
    climbs = changes.nansum(1) + drops - leaps > drops / 2
    return floor.where(climbs & (drops > 4 * leaps) & (drops > RESET_SIZE * (high - low)), -torch.inf)


def _high_point(values: Tensor) -> Tensor:
    """The 99% point of each row. Taking the few largest costs far less than a sort."""
    beyond = (~values.isnan()).sum(1, keepdim=True) // 100
    largest = values.nan_to_num(-torch.inf).topk(1 + values.shape[1] // 100, dim=1).values
    return largest.gather(1, beyond)[:, 0]


def without_resets(changes: Tensor, floor: Tensor) -> Tensor:
    """For `changes` [variable, ...]."""
    return changes.maximum(floor.view(-1, *[1] * (changes.ndim - 1)))


def ordinary_changes(changes: Tensor, measured: Tensor, fitted: dict[str, Tensor]) -> Tensor:
    """`changes` [variable, ...] without resets, and with a wandering series' mean where not `measured`.

    Otherwise it would stand still during a gap, and make up for that in one leap.
    """
    centre, scale = (
        fitted[f"change_{name}"].view(-1, *[1] * (changes.ndim - 1)) for name in ("centre", "scale")
    )
    return without_resets(changes, fitted["change_floor"]).where(measured | (scale == 0), centre)


def jumpy(changes: Tensor, persistence: Tensor) -> Tensor:
    """[variable]: whether a slow series moves mostly by a few jumps, as a counter of rare events does."""
    slow = persistence > SLOW
    squares, result = changes[slow].square(), torch.zeros_like(slow)
    largest = squares.topk(min(FEW_JUMPS, 1 + changes.shape[1] // 100), dim=1).values
    result[slow] = 2 * largest.sum(1) > squares.sum(1)
    return result


def kurtosis(value: Tensor) -> Tensor:
    squares = (value - value.nanmean(1, keepdim=True)).square()
    return squares.square().nanmean(1) / squares.nanmean(1).square()


def autocorrelation(value: Tensor, position: Tensor, lag: int = 1) -> Tensor:
    """The slope of each series on its value `lag` steps before, held between 0 and 1."""
    previous = lagged(value, lag).where((position >= lag) & ~value.isnan(), torch.nan)
    return ((value * previous).nansum(1) / previous.square().nansum(1)).nan_to_num(0.0).clamp(0, 1)


def autoregression(value: Tensor, position: Tensor, change_floor: Tensor | None = None) -> Tensor:
    """[variable, column, time]: a constant, two earlier changes, the last value, then the next change."""
    change = value - lagged(value, 1)
    change = change if change_floor is None else without_resets(change, change_floor)
    changes = [lagged(change, lag) for lag in range(3)]
    columns = torch.stack((torch.ones_like(value), *changes[1:], lagged(value, 1), changes[0]), 1)
    usable = (position >= 3) & ~columns.isnan().any(1)
    return torch.where(usable[:, None], columns, 0)


def dickey_fuller(history: Tensor) -> Tensor:
    """The augmented Dickey-Fuller statistic of each series' `autoregression`."""
    columns = history.double()
    gram = columns @ columns.mT
    gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-10).add_(1e-12)
    factor = torch.linalg.cholesky(gram)
    return factor[:, -1, -2] / factor[:, -1, -1] * (gram[:, 0, 0] - 4).clamp_min(1).sqrt()


def fit_conditioning(value: Tensor, position: Tensor, robust: bool) -> dict[str, Tensor]:
    """What `condition` and the shapes need, for the series [variable, time]."""
    stride = -(-value.shape[1] // MOST_ROWS)
    sample = value[:, ::stride]
    surprise = value - autocorrelation(value, position)[:, None] * lagged(value, 1)
    ranked = (
        (kurtosis(sample) > HEAVY_KURTOSIS) & (kurtosis(surprise[:, position > 0]) > HEAVY_KURTOSIS) & robust
    )
    straight = torch.linspace(-KNOT_REACH, KNOT_REACH, KNOTS, dtype=value.dtype, device=value.device)
    knots, levels = straight.repeat(len(value), 1), straight.repeat(len(value), 1)
    knots[ranked], levels[ranked] = (part.to(value.dtype) for part in normal_score_map(sample[ranked]))
    value = _map_ranked(value, ranked, knots, levels)
    persistence = autocorrelation(value, position)
    # A reset often hides in a gap, as the restart that caused it also stopped the readings.
    floor = reset_floor(latest_change(fill_missing(value, persistence[:, None], position == 0), position))
    statistic = dickey_fuller(autoregression(value, position, floor))
    unit_root = (statistic > DICKEY_FULLER_CRITICAL) & (persistence > SLOW) & robust
    change_floor = floor.where(unit_root, -torch.inf)
    changes = without_resets(latest_change(value, position), change_floor)
    changes = changes.where(~changes.isnan(), changes.nanmean(1, keepdim=True))
    values, changes = (part[:, ::stride].nan_to_num(0.0) for part in (value, changes))
    return {
        "ranked": ranked,
        "knots": knots,
        "levels": levels,
        "persistence": persistence,
        "second_partial": (autocorrelation(value, position, 2) - persistence**2) / (1.001 - persistence**2),
        "unit_root": unit_root,
        "change_floor": change_floor,
        **fit_shapes(values, changes, unit_root),
    }


def _map_ranked(value: Tensor, ranked: Tensor, knots: Tensor, levels: Tensor) -> Tensor:
    index = ranked.nonzero()[:, 0]
    if not len(index):
        return value
    chosen = value[index]
    missing = chosen.isnan()  # kept out of the arithmetic, or gradients would be NaN too
    mapped = interpolate(chosen.masked_fill(missing, 0).flatten(1), knots[index], levels[index]).view_as(
        chosen
    )
    return value.index_copy(0, index, mapped.masked_fill(missing, torch.nan))


def condition(value: Tensor, fitted: dict[str, Tensor], starts: Tensor) -> Tensor:
    """[variable, ..., time] in dataset units -> the values that the model reads, with nothing missing."""
    value = _map_ranked(value, fitted["ranked"], fitted["knots"], fitted["levels"])
    return fill_missing(value, fitted["persistence"].view(-1, *[1] * (value.ndim - 1)), starts)


def restore(value: Tensor, fitted: dict[str, Tensor]) -> Tensor:
    """Back from the model's values [variable, ...] to dataset units."""
    return _map_ranked(value, fitted["ranked"], fitted["levels"], fitted["knots"])
