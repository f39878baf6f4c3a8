"""A model's slopes along paths: by autograd, or from differences of its output."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from scdm_dist.attribution.integral.gradients import pullback
from scdm_dist.attribution.integral.path import Paths

Outputs = Callable[[Tensor], Tensor]
"""From points to [point, output]."""
SHORTEST_SKIPPED = 4
"""Up to this many features, to try each costs about as much as to test that none matters."""
GROUPS = (4096, 256, 16)
"""The sizes in which features are tried together, before they are tried alone."""


def gradients(outputs: Outputs, paths: Paths, dtype: torch.dtype) -> Tensor:
    """[output, path * point, ...], each times its point's weight."""
    weights = paths.weights.repeat(len(paths.start))
    with torch.enable_grad():
        points = paths.points(dtype).requires_grad_()
        columns = outputs(points).unbind(1)
    if len(columns) == 1:
        return pullback(columns[0], points, weights, keep=False)[None]
    slopes = points.new_empty(len(columns), *points.shape)
    for column, into in zip(columns, slopes, strict=True):
        into.copy_(pullback(column, points, weights))
    return slopes


class Differences:
    """A path is cut into stretches, and each stretch is walked one feature at a time.

    With d_i the change of output as feature i moves, the d_i of all stretches add up to F(x) - F(b) exactly,
    whatever the model. The slope is d_i over the distance moved. Stretches take the features forwards and
    backwards in turn, so that the order cancels to first order.

    Over a very short distance, one split of a tree would look like a huge slope. So a feature that moves less
    than `least` on the whole path takes the slope over `least` instead, unless the two are alike.
    `remainder` is the part of its d_i that this slope does not give, and belongs to its direct effect.
    """

    def __init__(
        self,
        outputs: Outputs,
        start: Tensor,
        end: Tensor,
        stretches: np.ndarray,
        count: int,
        least: Tensor | None,
        batch: int,
    ) -> None:
        """`stretches` are some of the `count` on each path. `outputs` gets `batch` points at a time."""
        self.outputs, self.shape, self.batch = outputs, start.shape[1:], batch
        number = torch.tensor(stretches, device=start.device)
        low, high = (
            torch.lerp(start.flatten(1)[:, None], end.flatten(1)[:, None], at.double()[:, None] / count)
            for at in (number, number + 1)
        )
        low, high, change = low.flatten(0, 1), high.flatten(0, 1), (end - start).flatten(1)
        steps = self._walk(low, high, (number % 2 == 1).repeat(len(start)))
        distance = change.repeat_interleave(len(stretches), 0)
        slopes = steps / distance.where(distance != 0, 1)[..., None]
        if least is not None:
            width = least.expand(self.shape).flatten()
            short = distance.abs() < width
            own, wide = (
                slopes[short],
                self._across((low + high) / 2, short, width, slopes.shape[2])[short] / count,
            )
            smooth = (own - wide).abs() <= wide.abs() / 2
            # The wider step may leave the model's domain.
            slopes[short] = own.where(smooth | ~wide.isfinite(), wide)
        missed = (steps - slopes * distance[..., None]).unflatten(0, (len(start), -1)).sum(1)
        self.remainder = missed.mT.unflatten(2, self.shape)
        """[path, output, ...]"""
        self.slopes = slopes.permute(2, 0, 1).unflatten(2, self.shape)
        """As from `gradients`."""

    def _walk(self, low: Tensor, high: Tensor, backwards: Tensor) -> Tensor:
        """[stretch, feature, output]: d_i. Runs of features are halved, unless they move nothing."""
        features, device = low.shape[1], low.device
        turn = torch.arange(features, device=device)
        turn = torch.where(backwards[:, None], turn.flip(0), turn)

        def at(stretch: Tensor, moved: Tensor, partly: Tensor | None = None) -> Tensor:
            """With the first `moved` features at the stretch's end, and those up to `partly` on their way."""

            def points(rows: Tensor) -> Tensor:
                turns, start, end = (each[stretch[rows]] for each in (turn, low, high))
                if partly is not None:
                    start = start.lerp(end, _uneven(features, device) * (turns < partly[rows, None]))
                return torch.where(turns < moved[rows, None], end, start)

            return self._evaluate(points, len(stretch), device)

        stretch = torch.arange(len(low), device=device)
        first, last = 0 * stretch, 0 * stretch + features
        before, after = at(stretch.repeat(2), torch.cat((first, last))).chunk(2)
        steps = before.new_zeros(len(low), features, before.shape[1])
        while True:
            single = last - first == 1
            steps[stretch[single], first[single]] = (after - before)[single]
            still = (after == before).all(1) & (last - first > SHORTEST_SKIPPED)
            if still.any():  # two features may cancel, but not also when they move by uneven shares
                still[still.clone()] = (at(stretch[still], first[still], last[still]) == before[still]).all(1)
            stretch, first, last, before, after = (
                each[~(single | still)] for each in (stretch, first, last, before, after)
            )
            if not len(stretch):
                return steps.take_along_dim(turn[..., None], 1)
            between = at(stretch, middle := (first + last) // 2)
            stretch, first, last = stretch.repeat(2), torch.cat((first, middle)), torch.cat((middle, last))
            before, after = torch.cat((before, between)), torch.cat((between, after))

    def _across(self, middle: Tensor, short: Tensor, width: Tensor, outputs: int) -> Tensor:
        """[point, feature, output]: the central difference of the `short` [point, feature] at `middle`."""
        features, device = short.shape[1], short.device
        number = torch.arange(features, device=device)

        def differences(point: Tensor, group: Tensor, size: int, moves: Tensor) -> Tensor:
            def sides(rows: Tensor) -> Tensor:
                at, side = point[rows // 2], rows[:, None] % 2 - 0.5
                moved = short[at] & (number // size == group[rows // 2, None])
                return middle[at].addcmul_(moves * side, moved)

            values = self._evaluate(sides, 2 * len(point), device)
            return values[1::2] - values[::2]

        # Groups that move nothing together need not be tried one by one.
        for size in (size for size in GROUPS if size < features):
            groups = pad(short, (0, -features % size)).unflatten(1, (-1, size)).any(2)
            if groups.any():
                point, group = groups.nonzero().unbind(1)
                moves = width * (1 + _uneven(features, device) / 20)
                groups[point, group] = (differences(point, group, size, moves) != 0).any(1)
                short = short & groups[:, number // size]
        slopes = middle.new_zeros(*short.shape, outputs)
        if short.any():
            point, feature = short.nonzero().unbind(1)
            slopes[point, feature] = differences(point, feature, 1, width) / width[feature, None]
        return slopes

    @torch.no_grad()
    def _evaluate(self, points: Callable[[Tensor], Tensor], count: int, device: torch.device) -> Tensor:
        pieces = torch.arange(count, device=device).split(self.batch)
        return torch.cat([self.outputs(points(rows).unflatten(1, self.shape)).double() for rows in pieces])


def _uneven(count: int, device: torch.device) -> Tensor:
    """Numbers between 0 and 1 of which no small sum or difference is 0."""
    return torch.arange(1, count + 1, device=device, dtype=torch.float64).sqrt().mul(1000).sin().square()
