"""The search for steps in the coefficients of each target's equation.

    y(t) = sum over terms c of (b[c] + sum over c's steps s of d[s] * [t >= start[s]]) * term_c(t) + noise(t)

The record is cut into segments, and every such regression follows from their `Moments`. Steps are added one
by one, and each is then placed again given the others (Bai 1997). The constant and the own past may step too,
or their changes would be blamed on edges.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from scdm_dist.model.moments import Moments, Regression

MOST_STEPS = 6
LEAST_WALD = 13.0
"""A step enters the equation from here. Whether it is reported depends on its probability."""
SHORTEST = 2
"""Segments from one step of a term to the next, and to either end."""


class Steps(NamedTuple):
    """[target, regressor] each. The first regressors are the columns themselves, and the steps follow."""

    columns: Tensor
    starts: Tensor
    """The segment from which it reads its column."""
    used: Tensor

    def fit(self, tails: Moments) -> Regression:
        """`tails` [target, segment] are summed from each segment to the end."""
        columns, starts = pad(self.columns, (0, 1), value=-1), pad(self.starts, (0, 1))
        each = torch.arange(len(columns), device=columns.device)[:, None, None]
        both = starts[..., None].maximum(starts[:, None])
        gram = tails.gram[each, both, columns[..., None], columns[:, None]]
        return Moments(gram, tails.rows[:, 0]).fit(self.used)

    def residuals(self, coefficients: Tensor, segments: Moments) -> Tensor:
        """[target, segment, column + 1]: the weights that give the residual."""
        count, size = segments.gram.shape[1:3]
        active = torch.arange(count, device=self.starts.device)[:, None] >= self.starts[:, None]
        weights = coefficients.new_zeros(len(active), count, size)
        weights[..., -1] = 1
        columns = self.columns[:, None].expand_as(active)
        return weights.scatter_add_(2, columns, -coefficients[:, None] * active)


def search(tails: Moments, usable: Tensor, earliest: int) -> Steps:
    """Up to `MOST_STEPS` steps of the `usable` [target, column] columns, from segment `earliest` on."""
    count, size = usable.shape
    columns = torch.arange(size, device=usable.device).expand(count, -1)
    steps = Steps(*(pad(each, (0, MOST_STEPS)) for each in (columns, 0 * columns, usable)))

    def place(targets: Tensor, slot: int, width: int) -> Tensor:
        """Returns the targets that took a step."""
        steps.used[targets, slot] = False
        if len(targets):
            others = Steps(*(each[targets, :width] for each in steps))
            wald, column, start = _best(tails if len(targets) == count else tails[targets], others, earliest)
            steps.columns[targets, slot], steps.starts[targets, slot] = column, start
            steps.used[targets, slot] = wald > LEAST_WALD
        return targets[steps.used[targets, slot]]

    active, slots = torch.arange(count, device=usable.device), range(size, size + MOST_STEPS)
    for slot in slots:
        active = place(active, slot, slot)
    several = steps.used[:, size + 1]
    for slot in slots:
        place((several & steps.used[:, slot]).nonzero()[:, 0], slot, slots.stop)
    return steps


def _best(tails: Moments, steps: Steps, earliest: int) -> tuple[Tensor, Tensor, Tensor]:
    """[target] each: the Wald statistic of the best further step, its column and its first segment."""
    fit, gram = steps.fit(tails), tails.gram[..., :-1, :]
    count, segments, size = gram.shape[:3]
    times = torch.arange(segments, device=gram.device)
    each = torch.arange(count, device=gram.device)[:, None, None]
    columns, starts, used = (part[:, None, size:] for part in steps)
    stepped = gram[each, starts.maximum(times[:, None]), columns, :-1].mT
    crossed = torch.cat((gram[..., :-1], stepped), 3).flatten(1, 2)  # [target, start * column, regressor]
    energy = gram.diagonal(dim1=2, dim2=3).flatten(1)
    left = energy - ((crossed @ fit.inverse) * crossed).sum(2)
    heard = gram[..., -1].flatten(1) - (crossed @ fit.coefficients[..., None])[..., 0]
    gains = (heard.square() / left).where(left > 1e-4 * energy, 0).view(count, segments, size)

    near = ((times[:, None] - starts).abs() < SHORTEST) & used
    taken = torch.zeros_like(gains).scatter_add_(2, columns.expand_as(near), near.double()) > 0
    inside = (times >= earliest) & (times <= segments - SHORTEST)
    gain, index = (gains * (steps.used[:, None, :size] & ~taken & inside[:, None])).flatten(1).max(1)
    variance = (fit.squared_error - gain).clamp_min(1e-9) / (fit.freedom - 1).clamp_min(1)
    return gain / variance * (fit.freedom > 2 * size), index % size, index // size
