"""Sensor noise and interval means. To first order, both only change the variance of each reading.

Noise adds to it and averaging takes from it, so one signed number describes an instrument. Each source is
then read as the best linear estimate of its true value from everything up to that step (Tweedie's formula):

    x_k(t) = y_k(t) - share_k * u_k(t),   u_k = the part of its innovation that no other innovation explains

As a same-step parent it is corrected by its own innovation alone, which holds nothing of its children.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.chunk import Chunk
from scdm_dist.discovery.components.base import Component
from scdm_dist.discovery.design import Design
from scdm_dist.discovery.rounds import refitted, regress
from scdm_dist.discovery.sandwich import parents_in
from scdm_dist.discovery.sharding import Sharding, Tensors
from scdm_dist.discovery.state import Equations, State
from scdm_dist.model import terms as codes
from scdm_dist.model.basis import lagged
from scdm_dist.model.moments import Moments
from scdm_dist.tensors import cross_products, on_device, tiles

LEAST_SHARE, MOST_SHARE = -0.9, 0.9
PRIOR_SPREAD = 0.3
FILTER_PASSES = 3
"""Each pass takes the correction one step further back."""
NEWTON_STEPS = 3
LEAST_CHI_SQUARE = 2.0
"""The mean over all series at which their readings count as inexact, beyond what chance allows."""


@dataclass(frozen=True, eq=False)
class Instruments(Component):
    shares: np.ndarray
    """[variable]: the share of u_k that is the instrument's."""
    equations: Equations
    """They give the innovations."""

    def correct(self, chunk: Chunk) -> None:
        """Three banks are added: values and changes as same-step parents read them, and responses."""
        count, first = chunk.variables, len(chunk.readings)
        padded = [torch.nn.functional.pad(chunk.bank(bank), (chunk.padding, 0)) for bank in (0, 1, 1)]
        chunk.table = torch.cat((chunk.readings, *padded))
        del padded
        added = torch.arange(first, first + 3 * count, device=chunk.device).view(3, count)
        chunk.lookup = chunk.lookup.clone()
        rows = chunk.lookup.view(2, -1, codes.SERIES_PER_VARIABLE)[1, 1 : 1 + count]
        rows[:, codes.VALUE], rows[:, codes.CHANGE], rows[:, codes.RESPONSE] = added
        shares = on_device(self.shares, chunk.device)[:, None]
        # The curves have no slope and are never read here, so their pages cost no memory.
        slopes = torch.empty_like(chunk.table)
        slopes[: first - chunk.curves.shape[:2].numel()], slopes[first:] = 0, 0
        chunk.cache = {"slopes": slopes}
        for _ in range(FILTER_PASSES if self.shares.any() else 1):
            unexplained, own = self._innovations(chunk)
            for tile in tiles(count, 8 * chunk.length, chunk.device):
                before = lagged(unexplained[tile], 1)
                new = unexplained[tile], unexplained[tile] - before, own[tile], own[tile] - before, -before
                for values, old, slope in zip(
                    _banks(chunk, chunk.table), _banks(chunk, slopes), new, strict=True
                ):
                    values[tile].addcmul_(old[tile] - slope, shares[tile])
                    old[tile] = slope

    def _innovations(self, chunk: Chunk) -> tuple[Tensor, Tensor]:
        """u_k, and the estimate of it from the variable's own innovation. Both are [variable, row]."""
        terms, coefficients, variance = (on_device(array, chunk.device) for array in self.equations)
        everyone = torch.arange(chunk.variables, device=chunk.device)
        weights = torch.nn.functional.pad(-coefficients, (0, 1), value=1.0)[:, None]
        noise = torch.empty(chunk.variables, chunk.length, device=chunk.device)
        for tile, columns in chunk.columns(
            torch.cat((terms, codes.factor(everyone, codes.RESPONSE, 0)[:, None]), 1)
        ):
            noise[tile] = (weights[tile] @ columns)[:, 0] * chunk.scored
        if chunk.observed is not None:
            noise *= chunk.seen(codes.factor(everyone, codes.VALUE, 0))
        current = (
            codes.is_same_step(terms)
            & codes.is_straight(terms)
            & (codes.variable_of(terms) < chunk.variables)
        )
        child, slot = current.nonzero(as_tuple=True)
        parent, slope = codes.variable_of(terms[child, slot]), coefficients[child, slot, None]
        precision = 1 / variance.clamp_min(1e-12)[:, None]
        left = 1 / precision.index_add(0, parent, slope.square() * precision[child])
        unexplained = left * (noise * precision).index_add(
            0, parent, -slope * precision[child] * noise[child]
        )
        innovation, inherited = noise.clone(), noise
        while len(child) and inherited.any():
            inherited = torch.zeros_like(noise).index_add_(0, child, slope * inherited[parent])
            innovation += inherited
        noise_energy, energy = (each.square() @ chunk.root.square()[:, None] for each in (noise, innovation))
        return unexplained, innovation.mul_(
            (left * precision * noise_energy / energy.clamp_min(1e-12)).clamp_max(1)
        )

    def describe(self) -> str:
        noisy, averaged = (int((sign * self.shares > PRIOR_SPREAD / 2).sum()) for sign in (1, -1))
        return f"Allowed for inexact readings: {noisy} series look noisy, {averaged} like interval means."


def _banks(chunk: Chunk, table: Tensor) -> list[Tensor]:
    added = table[len(chunk.readings) :, chunk.padding :].split(chunk.variables)
    return [chunk.bank(0, table), chunk.bank(1, table), *added]


def fit_instruments(sharding: Sharding, state: State) -> State | None:
    """Gauss-Newton on all targets' errors. None if the readings are as good as exact.

    `state.chosen` should hold only the major edges: the false ones that noise makes would absorb its effect.
    """
    sources, earlier = sharding.dataset.sources, state.find(Instruments)
    shares = earlier.shares if isinstance(earlier, Instruments) else np.zeros(len(state.chosen), np.float32)
    state = refitted(state, sharding.map("instruments", regress, state, save=False))
    for step in range(NEWTON_STEPS):
        assert state.equations is not None
        size = 64 * state.equations.terms.shape[1] ** 2
        state = state.having(Instruments(shares, state.equations))
        result = sharding.map("instruments", _slopes, state, item_bytes=size)
        slope, curvature = result["sum_slope"], result["sum_curvature"]
        chi_squares = np.minimum(slope**2 / np.maximum(curvature, 1e-12), 100)[sources]
        if not (step or earlier) and chi_squares.mean() < LEAST_CHI_SQUARE + 3 * np.sqrt(2 / len(sources)):
            return None
        change = (slope - shares / PRIOR_SPREAD**2) / (curvature + PRIOR_SPREAD**-2)
        shares = np.clip(shares + change, LEAST_SHARE, MOST_SHARE).astype(np.float32)
        state = refitted(state, result)
    assert state.equations is not None
    state = state.having(Instruments(shares, state.equations))
    return refitted(state, sharding.map("instruments", regress, state, save=False))


def _slopes(design: Design, targets: Tensor) -> Tensors:
    """The refitted equations, and the log likelihood's slope and curvature in each variable's share."""
    fitted = regress(design, targets)
    terms, coefficients = fitted["equation_terms"], fitted["equation_coefficients"]
    read = torch.cat((targets[:, None], parents_in(design.rows_of(design.state.chosen, targets), targets)), 1)
    factors = torch.cat(
        (terms * codes.is_straight(terms), codes.factor(targets, codes.RESPONSE, 0)[:, None]), 1
    )
    # d(residual) / d(share of k) = sum over k's terms of coefficient * slope, less the response's slope
    weights = torch.nn.functional.pad(coefficients, (0, 1), value=-1.0)[:, None]
    weights = -weights * codes.involves(factors[:, None], read[..., None])
    size = read.shape[1] + factors.shape[1]
    gram = torch.zeros(len(targets), size, size, dtype=torch.float64, device=design.device)
    for chunk, tile, columns, root in design.tiles(targets, terms, extra=2 * size):
        derivatives = (
            weights[tile] @ chunk.read(chunk.places(factors[tile]), chunk.cache["slopes"]) * root[:, None]
        )
        both = torch.cat((derivatives, columns), 1)
        gram[tile] += cross_products(both, both)
    held = torch.arange(size - 1, device=design.device) >= read.shape[1]
    left = Moments(gram, fitted["rows"]).fit(held).swept / fitted["equation_variance"][:, None, None]
    parts = torch.stack((left[:, -1], left.diagonal(dim1=1, dim2=2)))[..., : read.shape[1]] * (read >= 0)
    sums = gram.new_zeros(2, design.dataset.variables).index_add_(
        1, read.clamp_min(0).flatten(), parts.flatten(1)
    )
    return fitted | {"sum_slope": sums[0], "sum_curvature": sums[1]}
