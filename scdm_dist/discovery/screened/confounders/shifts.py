"""Lasting shifts of level that several series share, which would make each look like a cause of the rest."""

import math

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.conditioning import autoregression
from scdm_dist.discovery.screened.regression import steady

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


def steps(starts: Tensor, rows: int) -> Tensor:
    """[shift, row]: 1 from each of `starts` on."""
    return (torch.arange(rows, device=starts.device) >= starts[:, None]).float()


def shift_columns(starts: Tensor, rows: int) -> Tensor:
    """[column, row]: the steps, and a ramp for what the removal of trends made of them. None without any."""
    ramp = torch.linspace(-1, 1, rows, device=starts.device).expand(min(1, len(starts)), -1)
    return torch.cat((steps(starts, rows), ramp))


def settled(starts: Tensor, rows: int, reach: int) -> Tensor:
    """[row]: whether a row is more than `reach` from every shift. At most about a quarter are not."""
    reach = min(reach, rows // (8 * MOST_SHIFTS))
    return ((torch.arange(rows) - starts[:, None]).abs() > reach).all(0)


def row_stride(rows: int) -> int:
    """To how many rows a shift is placed."""
    return -(-rows // MOST_ROWS)


def shared_shifts(values: Tensor, position: Tensor, unit_root: Tensor) -> Tensor:
    """The rows at which the series [variable, row] shift: steps that best fit their levels, once tested."""
    if values.shape[1] < FEWEST_ROWS:
        return torch.zeros(0, dtype=torch.long)
    stride = row_stride(values.shape[1])
    history = autoregression(values.clamp(-WILD, WILD), position)[..., ::stride].contiguous()
    used, rows = history[:, :1], history.shape[2]
    level = history[:, -2:].sum(1, keepdim=True)
    least = LEAST_CHI_SQUARE + 2 * math.log(len(values))
    discount = torch.where(unit_root[:, None], UNIT_ROOT_DISCOUNT, 1)
    starts, clear = torch.full((MOST_SHIFTS,), rows), torch.zeros(MOST_SHIFTS, dtype=torch.bool)
    for count in range(1, MOST_SHIFTS + 1):
        known = shift_columns(starts[:count], rows) * used
        starts[count - 1] = _best_step(torch.cat((used, known, level), 1))
        # Earlier steps are tested again, since a rise is faint until the fall after it is known.
        chi_squares = _chi_squares(history, starts[:count]) / discount
        typical = chi_squares.median(0).values
        clear[:count] |= ((chi_squares > least).sum(0) >= 2) | (typical > TYPICAL_CHI_SQUARE)
        if count > 1 and not clear.any():
            break
    return starts[clear] * stride


def _chi_squares(history: Tensor, starts: Tensor) -> Tensor:
    """[variable, shift]: what each step adds to the autoregression and the other steps."""
    used, rows = history[:, :1], history.shape[2]
    columns = torch.cat((shift_columns(starts, rows) * used, history), 1)
    columns *= settled(starts, rows, TRANSITION_ROWS)
    precision = torch.linalg.inv(steady(columns @ columns.mT))
    share = precision[:, -1].square() / (precision.diagonal(dim1=1, dim2=2) * precision[:, -1, -1:])
    return used.sum(2) * (share / (1 - share))[:, : len(starts)]


def _best_step(columns: Tensor) -> Tensor:
    """The first row of the step that best explains each series' last column, given its others."""
    basis = torch.linalg.inv(torch.linalg.cholesky(steady(columns @ columns.mT))).float() @ columns
    sums, earlier = basis.cumsum(2).square_(), columns[:, 0].cumsum(1)
    share = sums[:, -1] / (earlier - sums[:, :-1].sum(1)).clamp_min(1)
    inside = earlier.minimum(earlier[:, -1:] - earlier) >= LEAST_ROWS
    return share.where(inside, 0).square().sum(0).argmax() + 1
