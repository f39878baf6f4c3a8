"""Sums over rows of the candidates' columns: all that the search reads of the data."""

from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.design import Design
from scdm_dist.discovery.screened.columns.shapes import SHAPES
from scdm_dist.discovery.screened.regression import slopes, unexplained
from scdm_dist.discovery.screened.selection.model import Slots
from scdm_dist.tensors import cross_products, leading


class Sums(NamedTuple):
    """Weighted sums for each target. *Given* are its fixed columns, then its response."""

    given: Tensor
    """[target, given, given]"""
    crossed: Tensor
    """[target, given, slot * column]"""
    within: Tensor
    """[target, slot, column, column]"""
    lengths: Tensor
    """[target, slot, column]: squared, before any row was taken out. Rounding errors are relative to them."""
    spread: Tensor
    """[target, kind, slot * column]: squares, weighted by two kinds of squared residual scaled to mean 1."""
    weights: Tensor
    """[target, row]"""


def source_grams(design: Design, weights: Tensor) -> Tensor:
    """[variable + 1, column, column]: the products of each source's taps under the `weights` [row].

    The last, which an empty slot picks, is zero.
    """
    sources, root = torch.arange(design.taps.variables, device=design.device), weights.sqrt()
    grams = []
    for tile in design.tiles(len(sources), design.taps.width):
        columns = design.columns(design.taps.of_sources(sources[tile])).mul_(root)
        grams.append(cross_products(columns, columns))
    return torch.cat((*grams, torch.zeros_like(grams[0][:1])))


class SlotColumns:
    """The columns of some targets' slots. The first `additive` slots are sources, and the rest products.

    A source's lags are never written out. The few rows that they are multiplied with are shifted instead.
    """

    def __init__(self, design: Design, slots: Slots, additive: int) -> None:
        sources, partners, _ = slots
        self.taps, self.slots = design.taps, sources.shape[1]
        self.sources = sources[:, :additive]
        self.series = design.series(self.sources).flatten(1, 2)
        filled = slice(additive, slots.filled(additive))
        self.products = design.columns(self.taps.of_sources(sources[:, filled]))
        self.products *= design.columns(partners[:, filled])[:, :, None]

    def crossed(self, probes: Tensor) -> Tensor:
        """[target, probe, row] -> [target, probe, slot * column]"""
        return self._crossed(probes, self.series, self.products)

    def _crossed(self, probes: Tensor, series: Tensor, products: Tensor) -> Tensor:
        lag, (count, additive) = self.taps.lag, self.sources.shape
        padded = torch.nn.functional.pad(probes, (self.taps.window - 1, lag))
        shifted = padded.unfold(2, series.shape[2], 1)
        few = max(1, 4 * series.shape[1] // lag)  # a long lag would otherwise take too much memory
        sums = torch.cat([cross_products(part.flatten(1, 2), series) for part in shifted.split(few, 1)], 1)
        result = probes.new_zeros(count, probes.shape[1], self.slots, lag, SHAPES)
        result[:, :, :additive] = sums.view(count, -1, lag, additive, SHAPES).transpose(2, 3)
        result = result.flatten(2)
        start = additive * self.taps.width
        result[..., start : start + products[0, ..., 0].numel()] = cross_products(
            probes, products.flatten(1, 2)
        )
        return result

    def _within(self, weights: Tensor, common_weights: Tensor, common: Tensor) -> tuple[Tensor, Tensor]:
        """A source's own products are `common` to all targets, but for the rows that one leaves out."""
        taps, (count, additive) = self.taps, self.sources.shape
        within = weights.new_zeros(count, self.slots, taps.width, taps.width)
        within[:, :additive] = common[self.sources]
        products = self.products.flatten(0, 1)
        weighted = (self.products * weights[:, None, None]).flatten(0, 1)
        within[:, additive : additive + self.products.shape[1]] = cross_products(weighted, products).view(
            count, -1, taps.width, taps.width
        )
        lengths = within.diagonal(dim1=2, dim2=3).clone()
        left_out = weights < common_weights
        if left_out.any():
            rows, real = leading(left_out)
            places = rows[:, None] + taps.window - torch.arange(1, taps.lag + 1, device=rows.device)[:, None]
            series = self.series.view(count, additive, 1, SHAPES, -1).expand(-1, -1, taps.lag, -1, -1)
            columns = series.gather(4, places[:, None, :, None].expand(-1, additive, -1, SHAPES, -1))
            columns *= (common_weights[rows] * real).sqrt()[:, None, None, None]
            columns = columns.view(count * additive, taps.width, -1)
            within[:, :additive] -= cross_products(columns, columns).unflatten(0, self.sources.shape)
        return within, lengths

    def sums(
        self, given: Tensor, weights: Tensor, innovations: Tensor, common_weights: Tensor, common: Tensor
    ) -> Sums:
        """`given` is [target, given, row], and `innovations` the weighted residuals of the present model."""
        weighted = given * weights[:, None]
        gram = cross_products(weighted, given)
        without_parents = unexplained(given, slopes(gram))
        noise = torch.stack((innovations.square(), without_parents.square() * weights), 1)
        noise *= (noise > 0).sum(2, keepdim=True) / noise.sum(2, keepdim=True).clamp_min(1e-30)
        spread = self._crossed(noise * weights[:, None], self.series.square(), self.products.square())
        within, lengths = self._within(weights, common_weights, common)
        return Sums(gram, self.crossed(weighted), within, lengths, spread, weights)
