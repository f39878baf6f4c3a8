"""One network for all targets. A target has only its gates W on its sources, and an embedding.

    u = (own window, W @ the sources' latest changes and levels, embedding, phases)
    median(t + h) = x(t) + scale[h] * (mlp(u) + linear(u))[h]

The network also gives the distances from that median to the 5% and 95% quantiles.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

HIDDEN, CHANNELS, EMBEDDING = 96, 6, 8
RECENT, BLOCKS = 12, 3
"""A target's own past is read step by step, and before that as the means of blocks."""
LONGEST_BLOCK = 64
SOURCE_STEPS = 5
HARMONICS, SEASONS = 2, 2
OWN_INPUTS = RECENT + BLOCKS + 3
PHASE_INPUTS = 2 * HARMONICS * SEASONS
INPUTS = OWN_INPUTS + PHASE_INPUTS + CHANNELS * SOURCE_STEPS + EMBEDDING
TAIL, NARROWEST = 0.05, 0.01


class Inputs(NamedTuple):
    """[target, time, ...]: all that does not depend on the parameters."""

    last: Tensor
    own: Tensor
    sources: Tensor
    """[target, time, step, source]"""


class Prediction(NamedTuple):
    """[target, time, step]: the median's change from the last value, and the widths below and above it."""

    change: Tensor
    below: Tensor
    above: Tensor


class Wiring(NamedTuple):
    """What the network is told of each variable."""

    sources: Tensor
    """[variable, slot], padded with -1."""
    scale: Tensor
    """[variable, step]: the root mean square of its change over that many steps."""
    stationary: Tensor
    """[variable]: whether its level is read. One that wanders would leave the range of the training rows."""

    @property
    def horizon(self) -> int:
        return self.scale.shape[1]

    @property
    def window(self) -> int:
        return RECENT + BLOCKS * min(max(RECENT, self.horizon), LONGEST_BLOCK)

    def inputs(self, targets: Tensor, own: Tensor, sources: Tensor, phases: Tensor) -> Inputs:
        """From windows [target, time, window] and [target, time, step, source], which may have NaN.

        `phases` [..., season] are shares of a cycle, and NaN where unknown.
        """
        own, age = filled(own)
        last, unit = own[..., -1:], self.scale[targets, -1, None, None]
        level = last * self.stationary[targets, None, None]
        blocks = own[..., :-RECENT].unflatten(2, (BLOCKS, -1)).mean(3)
        past = torch.cat((blocks, own[..., -RECENT:-1]), 2) - last
        roughness = own[..., -RECENT:].diff().abs().mean(2, keepdim=True)
        angles = (
            2 * math.pi * phases[..., None] * torch.arange(1, HARMONICS + 1, device=own.device)
        ).flatten(-2)
        waves = torch.cat((angles.sin(), angles.cos()), -1).nan_to_num().expand(*own.shape[:2], -1)
        facts = past / unit, roughness / unit, level, age.log1p(), unit.log().expand_as(last) / 2, waves

        wired = self.sources[targets]
        changes = sources.diff(dim=2) / self.scale[wired, -1][:, None, None]
        levels = (sources[:, :, -1:] - level[..., None]) * self.stationary[wired][:, None, None]
        read = torch.cat((changes, levels), 2).nan_to_num() * (wired >= 0)[:, None, None]
        return Inputs(last, torch.cat(facts, 2), read)


def filled(window: Tensor) -> tuple[Tensor, Tensor]:
    """With each gap holding the value before it, or else after it, and the steps since the last value."""
    broken = window.sum(-1).isnan().nonzero(as_tuple=True)
    some, time = window[broken], torch.arange(window.shape[-1], device=window.device)
    missing = some.isnan()
    latest = time.where(~missing, -1).cummax(-1).values
    first = missing.to(torch.uint8).argmin(-1, keepdim=True)
    filled = some.masked_fill(missing, 0).gather(-1, latest.maximum(first))
    age = (time[-1] - latest[:, -1:]).to(window)
    return window.index_put(broken, filled), torch.zeros_like(window[..., :1]).index_put(broken, age)


def _shapes(horizon: int) -> list[tuple[int, ...]]:
    layers = (INPUTS, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, 3 * horizon)
    return [*(shape for size, out in layers for shape in ((out, size), (out,))), (horizon, INPUTS)]


def predict(shared: Tensor, gates: Tensor, own: Tensor, sources: Tensor, horizon: int) -> Prediction:
    """In units of `Wiring.scale`. `gates` has a row for each target of the inputs."""
    shapes = _shapes(horizon)
    parts = shared.split([math.prod(shape) for shape in shapes])
    w1, b1, w2, b2, w3, b3, skip = (part.view(shape) for part, shape in zip(parts, shapes, strict=True))
    mixing, embedding = gates.split([gates.shape[1] - EMBEDDING, EMBEDDING], 1)
    messages = (mixing.unflatten(1, (-1, CHANNELS)).mT.contiguous() @ sources.flatten(1, 2).mT).mT
    times = own.shape[1]
    inputs = torch.cat(
        (own, messages.reshape(len(own), times, -1), embedding[:, None].expand(-1, times, -1)), 2
    )
    outputs = linear(linear(linear(inputs, w1, b1).relu(), w2, b2).relu(), w3, b3)
    change, widths = outputs.split([horizon, 2 * horizon], 2)
    return Prediction(change + linear(inputs, skip), *(widths.abs() + NARROWEST).chunk(2, 2))


def pinball_loss(prediction: Prediction, actual: Tensor, weights: Tensor) -> Tensor:
    """[target, time, step]: the absolute error of the median, plus the quantile loss of both tails."""
    error = actual - prediction.change
    # The widths must not pull the median.
    beyond = torch.stack((-error.detach() - prediction.below, error.detach() - prediction.above))
    return (error.abs() + (beyond.relu() - TAIL * beyond).sum(0)) * weights


def first_shared(horizon: int, seed: int) -> np.ndarray:
    """The first forecast is near the last value, with widths of one `Wiring.scale`."""
    random = np.random.default_rng([seed, 3])
    spreads = INPUTS**-0.5, 0.05, HIDDEN**-0.5, 0.05, 0.01, 0, 0
    parts = [
        random.uniform(-spread, spread, shape).ravel()
        for spread, shape in zip(spreads, _shapes(horizon), strict=True)
    ]
    parts[-2][horizon:] = 1
    return np.concatenate(parts).astype(np.float32)


def first_gates(strengths: np.ndarray, seed: int) -> np.ndarray:
    """From `strengths` [target, slot]. One channel averages the sources; each other takes one."""
    mixing = np.zeros((*strengths.shape, CHANNELS), np.float32)
    mixing[:] = np.eye(strengths.shape[1], CHANNELS, 1) * (strengths[..., None] > 0) / 2
    mixing[..., 0] = strengths / np.maximum(strengths.sum(1, keepdims=True), 1e-6)
    embedding = 0.3 * np.random.default_rng([seed, 6]).standard_normal((len(mixing), EMBEDDING), np.float32)
    return np.hstack((mixing.reshape(len(mixing), -1), embedding))


def scaled_gates(gates: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The gates that read each source as `gates` read it times its `factors` [target, slot]."""
    return gates * np.pad(factors.repeat(CHANNELS, 1), ((0, 0), (0, EMBEDDING)), constant_values=1)
