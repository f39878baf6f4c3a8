"""A model's slopes along paths: by autograd, or from differences of its output."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from scdm_dist.attribution.integral.gradients import depends_on, pullback
from scdm_dist.attribution.integral.path import Paths

Outputs = Callable[[Tensor], Tensor]
"""From points to [point, output]."""


class Gradients:
    """Can be iterated once: the last output frees the model's trace."""

    def __init__(self, outputs: Outputs, paths: Paths, dtype: torch.dtype, scale: Tensor | None) -> None:
        """The slopes are by the input times `scale` [variable]."""
        self.weights, self.scale = paths.weights.repeat(len(paths.start)), scale
        with torch.enable_grad():
            self.points = paths.points(dtype).requires_grad_()
            self.values = outputs(self.points)
            self.columns = self.values.unbind(1)

    def read(self) -> Tensor:
        return depends_on(self.values, self.points)

    def __iter__(self) -> Iterator[Tensor]:
        for column in self.columns:
            slopes = pullback(column, self.points, self.weights, keep=column is not self.columns[-1])
            yield slopes if self.scale is None else slopes / self.scale.to(slopes.dtype)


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
        scale: Tensor | None,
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
            point, feature = (distance.abs() < width).nonzero().unbind(1)
            wide = self._across((low + high) / 2, point, feature, width) / count
            own = slopes[point, feature]
            smooth = (own - wide).abs() <= wide.abs() / 2
            # The wider step may leave the model's domain.
            slopes[point, feature] = own.where(smooth | ~wide.isfinite(), wide)
        missed = (steps - slopes * distance[..., None]).unflatten(0, (len(start), -1)).sum(1)
        self.remainder = missed.mT.unflatten(2, self.shape)
        """[path, output, ...]"""
        self.slopes = slopes.permute(2, 0, 1).unflatten(2, self.shape) / (1 if scale is None else scale)

    def read(self) -> Tensor:
        return self.slopes.flatten(0, 1).any(0)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.slopes)

    def _walk(self, low: Tensor, high: Tensor, backwards: Tensor) -> Tensor:
        """[stretch, feature, output]: d_i."""
        features = low.shape[1]
        turn = torch.arange(features, device=low.device)
        turn = torch.where(backwards[:, None], turn.flip(0), turn)

        def corners(rows: Tensor) -> Tensor:
            stretch, moved = rows // (features + 1), rows % (features + 1)
            return torch.where(turn[stretch] < moved[:, None], high[stretch], low[stretch])

        values = self._evaluate(corners, len(low) * (features + 1), low.device)
        return values.unflatten(0, (len(low), -1)).diff(dim=1).take_along_dim(turn[..., None], 1)

    def _across(self, middle: Tensor, point: Tensor, feature: Tensor, width: Tensor) -> Tensor:
        """[pair, output]: the central difference of each `feature` at its `point`."""

        def sides(rows: Tensor) -> Tensor:
            moved = feature[rows // 2, None]
            return middle[point[rows // 2]].scatter_add_(1, moved, width[moved] * (rows[:, None] % 2 - 0.5))

        if not len(point):
            return middle.new_zeros(0, 1)
        values = self._evaluate(sides, 2 * len(point), middle.device)
        return (values[1::2] - values[::2]) / width[feature, None]

    @torch.no_grad()
    def _evaluate(self, points: Callable[[Tensor], Tensor], count: int, device: torch.device) -> Tensor:
        pieces = torch.arange(count, device=device).split(self.batch)
        return torch.cat([self.outputs(points(rows).unflatten(1, self.shape)).double() for rows in pieces])
