"""The functions of a parent that an additive surrogate weighs.

A basis acts on z = (x - mean) / scale. Its tensors are variable-major, [variable, point] ->
[function, variable, point], so that a sum over edges reads whole rows.
"""

import torch
from torch import Tensor, nn

from scdm_dist.errors import InputError

CLIP = 8.0


class Basis(nn.Module):
    """The identity: one function, z itself."""

    mean: Tensor
    scale: Tensor
    size = 1

    def __init__(self, mean: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.options: dict[str, int] = {}
        """What rebuilds it, besides its tensors."""
        self.register_buffer("mean", mean.double())
        self.register_buffer("scale", scale.double())

    def values(self, z: Tensor) -> Tensor:
        return z[None]

    def slopes(self, z: Tensor, variables: Tensor, out: Tensor) -> Tensor:
        """Write d values / dz to `out`. Row i of `z` belongs to `variables[i]`."""
        return out.fill_(1)

    def standardise(self, x: Tensor) -> Tensor:
        """[point, variable] -> [variable, point]. In float64, so that a large mean costs no digits."""
        return ((x - self.mean) / self.scale).to(x.dtype).T.contiguous()

    def forward(self, x: Tensor) -> Tensor:
        """[batch, variable] -> [batch, variable, function]."""
        return self.values(self.standardise(x)).permute(2, 1, 0)

    @torch.no_grad()
    def derivative(self, x: Tensor) -> Tensor:
        """The exact derivative of `forward` by x, in the same shape."""
        z = self.standardise(x)
        slopes = self.slopes(z, torch.arange(len(z), device=z.device), z.new_empty(self.size, *z.shape))
        return slopes.permute(2, 1, 0) / self.scale.to(x.dtype)[:, None]


class PowerBasis(Basis):
    """z, ..., z^D, then ReLU(z - c_k)^p, then sin(f z) and cos(f z) for f = 1..F, with z clipped to 8."""

    knots: Tensor

    def __init__(
        self,
        mean: Tensor,
        scale: Tensor,
        n_knots: int,
        knot_power: int,
        polynomial_degree: int,
        fourier_features: int,
        learnable_knots: bool,
    ) -> None:
        super().__init__(mean, scale)
        self.size = polynomial_degree + n_knots + 2 * fourier_features
        if min(n_knots, polynomial_degree, fourier_features) < 0 or knot_power < 1 or not self.size:
            raise InputError(
                "The basis needs at least one function, counts that are not negative, and knot_power >= 1."
            )
        self.power, self.degree, self.frequencies = knot_power, polynomial_degree, fourier_features
        self.options = {
            "n_knots": int(n_knots),
            "knot_power": knot_power,
            "polynomial_degree": int(polynomial_degree),
            "fourier_features": int(fourier_features),
            "learnable_knots": bool(learnable_knots),
        }
        knots = torch.linspace(-2, 2, n_knots)
        if learnable_knots:
            self.knots = nn.Parameter(knots)
        else:
            self.register_buffer("knots", knots)

    def values(self, z: Tensor) -> Tensor:
        z = z.clamp(-CLIP, CLIP)[None]
        powers = [z**power for power in range(1, self.degree + 1)]
        hinges = torch.relu(z - self.knots.to(z.dtype)[:, None, None]) ** self.power
        waves = [wave(f * z) for f in range(1, self.frequencies + 1) for wave in (torch.sin, torch.cos)]
        return torch.cat([*powers, hinges, *waves])

    def slopes(self, z: Tensor, variables: Tensor, out: Tensor) -> Tensor:
        lowest, highest = torch.aminmax(z)
        clipped = z.abs() > CLIP if max(-lowest, highest) > CLIP else None
        z = z if clipped is None else z.clamp(-CLIP, CLIP)
        powers, hinges, waves = out.split([self.degree, len(self.knots), 2 * self.frequencies])
        powers[:1] = 1
        for power in range(1, self.degree):
            torch.mul(powers[power - 1], z, out=powers[power]).mul_((power + 1) / power)
        # p * ReLU(z - c)^(p - 1), with p taken inside the power to save a pass over the largest tensor.
        gain = self.power ** (1 / max(self.power - 1, 1))
        torch.sub(gain * z, gain * self.knots.detach().to(z.dtype)[:, None, None], out=hinges).relu_()
        if self.power == 1:
            hinges.sign_()
        elif self.power > 2:
            hinges.pow_(self.power - 1)
        for f in range(1, self.frequencies + 1):
            torch.cos(f * z, out=waves[2 * f - 2]).mul_(f)
            torch.sin(f * z, out=waves[2 * f - 1]).mul_(-f)
        return out if clipped is None else out.masked_fill_(clipped, 0)


class SplineBasis(Basis):
    """z and one bend per pair of neighbouring knots: a quadratic spline, straight beyond the outer knots."""

    knots: Tensor

    def __init__(self, mean: Tensor, scale: Tensor, knots: Tensor) -> None:
        """`knots` is [knot, variable], ascending, in units of z."""
        super().__init__(mean, scale)
        self.register_buffer("knots", knots)
        self.size = len(knots)

    def values(self, z: Tensor) -> Tensor:
        knots = self.knots.to(z.dtype)[..., None]
        return torch.cat([z[None], bends(z, knots[:-1], knots[1:])])

    def slopes(self, z: Tensor, variables: Tensor, out: Tensor) -> Tensor:
        knots = self.knots[:, variables, None].to(z.dtype)
        out[0] = 1
        torch.clamp_min(z, knots[:-1], out=out[1:]).clamp_max_(knots[1:])
        return out


def bends(z: Tensor, low: Tensor, high: Tensor, out: Tensor | None = None) -> Tensor:
    """The function whose slope is z clamped to [low, high]."""
    slope = z.clamp(low, high)
    return torch.add(z, slope, alpha=-0.5, out=out).mul_(slope)
