"""The functions of a series that a mechanism is made of: its value, its change and three curves."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from scdm_dist.files import Arrays
from scdm_dist.tensors import on_device


def lagged(value: Tensor, lag: int) -> Tensor:
    """[..., time], moved `lag` steps later, with zeros in front."""
    return torch.nn.functional.pad(value, (lag, 0))[..., : value.shape[-1]]


def interpolate(value: Tensor, knots: Tensor, levels: Tensor) -> Tensor:
    """The piecewise-linear map knots -> levels of each row of `value`, continued straight."""
    right = torch.searchsorted(knots, value.detach().contiguous()).clamp(1, knots.shape[1] - 1) - 1
    slopes = levels.diff(dim=1) / knots.diff(dim=1)
    return levels.gather(1, right) + slopes.gather(1, right) * (value - knots.gather(1, right))


def fill_missing(value: Tensor, persistence: Tensor, starts: Tensor) -> Tensor:
    """Replace NaN in [variable, ..., time] by the last value seen, decayed. Nothing comes from the future."""
    missing = value.isnan()
    time = torch.arange(value.shape[-1], device=value.device)
    last_seen = torch.where(missing & ~starts, 0, time).cummax(-1).values
    decay = _spread(persistence, value) ** (time - last_seen)
    return value.masked_fill(missing, 0).gather(-1, last_seen) * decay


def _spread(by_variable: Tensor, like: Tensor) -> Tensor:
    return by_variable.view(-1, *[1] * (like.ndim - 1))


@dataclass(frozen=True)
class Basis:
    """Every field has a row per variable, and every method takes [variable, ...]."""

    ranked: Tensor
    """Whether the series is read as its normal scores or its logarithm, through `knots` -> `levels`."""
    knots: Tensor
    levels: Tensor
    persistence: Tensor
    """The autoregressive coefficient at lag 1."""
    unit_root: Tensor
    change_floor: Tensor
    """The least ordinary change of a counter, whose larger drops are resets. -inf for other series."""
    change_centre: Tensor
    change_scale: Tensor
    """One over the spread of the change where the curves are of the change, and else 0."""
    mixing: Tensor
    """[variable, curve, raw function]: makes the curves orthonormal, and orthogonal to the straight line."""

    @classmethod
    def of(cls, arrays: Arrays | dict[str, Tensor], device: torch.device) -> "Basis":
        return cls(*(on_device(arrays[each.name], device) for each in fields(cls)))

    def tensors(self) -> dict[str, Tensor]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __getitem__(self, variables: Tensor | slice) -> "Basis":
        return Basis(*(tensor[variables] for tensor in self.tensors().values()))

    def transform(self, reading: Tensor) -> Tensor:
        """From `Dataset` units to the values that mechanisms read and predict. NaN stays NaN."""
        return self._mapped(reading, self.knots, self.levels)

    def restore(self, value: Tensor) -> Tensor:
        return self._mapped(value, self.levels, self.knots)

    def _mapped(self, value: Tensor, knots: Tensor, levels: Tensor) -> Tensor:
        index = self.ranked.nonzero()[:, 0]
        if not len(index):
            return value
        chosen = value[index]
        missing = chosen.isnan()  # kept out of the arithmetic, or gradients would be NaN too
        mapped = interpolate(chosen.masked_fill(missing, 0).flatten(1), knots[index], levels[index])
        return value.index_copy(0, index, mapped.view_as(chosen).masked_fill(missing, torch.nan))

    def ordinary(self, change: Tensor, measured: Tensor | None) -> Tensor:
        """Without resets, and with a wandering series' mean change where it was not `measured`.

        Otherwise that series would stand still during a gap, and make up for it in one leap.
        """
        change = change.maximum(_spread(self.change_floor, change))
        if measured is None:
            return change
        return change.where(
            measured | _spread(self.change_scale == 0, change), _spread(self.change_centre, change)
        )

    def raw_functions(self, value: Tensor, change: Tensor) -> Tensor:
        """[variable, cell] -> [variable, 6, cell]: 1, x, its change, tanh²(z / 1.5), tanh(1.5 z), exp(-2 z²).

        z is x, or with a unit root its standardised change: the curves of a wandering level would match
        any other by chance, and would not hold outside the range seen.
        """
        scale = self.change_scale[:, None]
        z = ((change - self.change_centre[:, None]) * scale).where(scale > 0, value)
        curves = torch.tanh(z / 1.5).square(), torch.tanh(1.5 * z), torch.exp(-2 * z.square().clamp_max(20))
        return torch.stack((torch.ones_like(value), value, change, *curves), dim=1)

    def curves(self, value: Tensor, change: Tensor) -> Tensor:
        """[variable, ...] -> [variable, curve, ...]"""
        raw = self.raw_functions(value.flatten(1), change.flatten(1))
        return (self.mixing @ raw).unflatten(2, value.shape[1:])
