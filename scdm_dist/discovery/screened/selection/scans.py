"""Cheap scans over all sources, which nominate the few that are then scored exactly."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.design import Design
from scdm_dist.discovery.screened.columns.shapes import SHAPES
from scdm_dist.discovery.screened.regression import steady
from scdm_dist.discovery.screened.selection.coarse import (
    chance_spread,
    coarse_dtype,
    coarse_products,
    coarsened,
)
from scdm_dist.tensors import on_device

BANK_VALUES = 2**29
"""Past this many values a scan reads evenly spaced rows, but never fewer than `FEWEST_ROWS`."""
FEWEST_ROWS = 2000
TILE_VALUES, CUDA_TILE_VALUES = 2**20, 2**27
FEWEST_PROBES = 256
"""Reading a bank for fewer rows than this is bound by memory."""
LEAST_CURVE_WEIGHT = 0.15
NULL_ALLOWANCE = 1.0
"""Chi-square that a column must pass to count, so that idle lags add little noise."""
PAIRS_PER_ANCHOR = 6
PRODUCT_MARGIN = 2.0
"""Chi-square by which a product must pass what the best of its anchor's reaches by chance."""


class Scanner:
    def __init__(self, design: Design) -> None:
        self.design, self.dtype = design, coarse_dtype(design.device)
        self.variables = torch.arange(design.taps.variables, device=design.device)
        self.tile = CUDA_TILE_VALUES if design.device.type == "cuda" else TILE_VALUES
        self.width = design.taps.width
        kept = max(FEWEST_ROWS, BANK_VALUES // (len(self.variables) * self.width))
        self.rows = slice(None, None, -(-design.rows // kept))
        self.inside = (design.position >= design.taps.lag)[self.rows].float()
        self.used = float(self.inside.sum())
        self.chance = chance_spread(len(self.inside), self.used)
        self._residuals: tuple[np.ndarray, Tensor] | None = None

    def _centred(self, taps: Tensor) -> Tensor:
        columns = self.design.columns(taps, self.rows) * self.inside
        return columns.addcmul_(columns.sum(-1, keepdim=True), self.inside / self.used, value=-1)

    def _bank(self, per_variable: int) -> tuple[Tensor, int]:
        bank = torch.empty(
            len(self.variables), per_variable, len(self.inside), dtype=self.dtype, device=self.design.device
        )
        return bank, max(1, self.tile // bank[0].numel())

    @cached_property
    def whitened(self) -> Tensor:
        """[variable, column, row]: an orthonormal basis of each source's taps."""
        bank, tile = self._bank(self.width)
        for sources, part in zip(self.variables.split(tile), bank.split(tile), strict=True):
            columns = self._centred(self.design.taps.of_sources(sources))
            # The lags of a step-like series are too alike for products in float32.
            factor = torch.linalg.cholesky(steady(columns.double() @ columns.double().mT))
            part.copy_(coarsened(torch.linalg.inv(factor).float() @ columns, self.dtype))
        return bank

    @cached_property
    def levels(self) -> Tensor:
        """[variable * lag, row]: each lagged value or change."""
        return self._power_bank(power=1)

    @cached_property
    def squares(self) -> Tensor:
        return self._power_bank(power=2)

    @cached_property
    def level_taps(self) -> Tensor:
        lags = torch.arange(1, self.design.taps.lag + 1, device=self.design.device)
        return self.design.taps.plain(self.variables[:, None], lags, self.design.unit_root).flatten()

    def _power_bank(self, power: int) -> Tensor:
        bank, tile = self._bank(self.design.taps.lag)
        for taps, part in zip(
            self.level_taps.view(bank.shape[:2]).split(tile), bank.split(tile), strict=True
        ):
            values = self._centred(taps) ** power
            part.copy_(coarsened(values - values.mean(-1, keepdim=True), self.dtype))
        return bank.flatten(0, 1)

    def permitted(self, targets: Tensor) -> Tensor:
        return on_device(self.design.dataset.permitted(targets.cpu().numpy()), targets.device)

    def additive(self, residual: Tensor, curved_share: float) -> Tensor:
        """[target, variable]: how well each source's taps would explain the `residual` [target, row].

        Curves count for less where few edges are curved, or their noise would bury weak straight edges.
        """
        probe = coarsened(residual[:, self.rows], self.dtype)
        straight = torch.arange(self.width, device=probe.device) % SHAPES == 0
        weights = torch.where(straight, 1.0, min(1.0, max(LEAST_CURVE_WEIGHT, 2 * curved_share)))
        scores, allowance = [], NULL_ALLOWANCE * self.chance**2
        for part in self.whitened.split(max(1, self.tile // (len(residual) * self.width))):
            squares = coarse_products(part.flatten(0, 1), probe).float().square_().clamp_min_(allowance)
            scores.append(weights @ squares.unflatten(0, part.shape[:2]))
        return torch.cat(scores).sub_(allowance * weights.sum()).div_(self.chance**2).T

    def same_step(self, residuals: np.ndarray, targets: Tensor) -> Tensor:
        """[target, variable]: chi-square of the correlation within one step, of standardised `residuals`."""
        if self._residuals is None or self._residuals[0] is not residuals:
            rows = on_device(residuals, targets.device)[:, self.rows]
            self._residuals = residuals, torch.cat([coarsened(part, self.dtype) for part in rows.split(256)])
        rows = self._residuals[1]
        return coarse_products(rows[targets], rows).float().div_(self.chance).square_()

    def products(
        self, targets: Tensor, residual: Tensor, known: Tensor, extra: int, count: int, only_clear: Tensor
    ) -> Tensor:
        """[target, count, 2]: the (tap, anchor tap) pairs whose products best explain the residual.

        The anchors are the `known` taps [target, anchor], and the `extra` taps whose square follows the
        residual's square: the trace that either factor of a product leaves. Pairs are padded with zero taps,
        and the targets marked `only_clear` go without those that chance would match.
        """
        taps, lag = self.design.taps, self.design.taps.lag
        residual = residual[:, self.rows]
        barred = ~self.permitted(targets).repeat_interleave(lag, 1)
        spread = coarse_products(coarsened(residual.square(), self.dtype), self.squares).float()
        strength, top = spread.masked_fill_(barred, -torch.inf).topk(min(extra, spread.shape[1]), dim=1)
        anchors = torch.cat((known, self.level_taps[top].where(strength > -torch.inf, taps.zero)), 1)
        owner, place = (anchors != taps.zero).nonzero(as_tuple=True)
        best = residual.new_zeros(*anchors.shape, min(PAIRS_PER_ANCHOR, len(self.levels)))
        column = torch.zeros_like(best, dtype=torch.long)
        least = math.sqrt(2 * math.log(len(self.levels)) + PRODUCT_MARGIN) * self.chance * only_clear
        tile = max(FEWEST_PROBES, self.tile // max(self.levels.shape))
        for at, slot in zip(owner.split(tile), place.split(tile), strict=True):
            probes = coarsened(
                self.design.columns(anchors[at, slot], self.rows).mul_(residual[at]), self.dtype
            )
            hopeful = self._reaches(probes, least[at])
            at, slot = at[hopeful], slot[hopeful]
            fit = coarse_products(probes[hopeful], self.levels).abs_().masked_fill_(barred[at], 0)
            own = taps.variable(anchors[at, slot])
            fit.unflatten(1, (-1, lag))[torch.arange(len(at), device=at.device), own] = 0
            values, column[at, slot] = fit.topk(best.shape[2], dim=1)
            best[at, slot] = values.float()
        strength, pick = best.flatten(1).topk(min(count, best[0].numel()), dim=1)
        factors = self.level_taps[column.flatten(1).gather(1, pick)], anchors.gather(1, pick // best.shape[2])
        return torch.stack(factors, 2).where(strength[..., None] > least[:, None, None], taps.zero)

    def _reaches(self, probes: Tensor, least: Tensor) -> Tensor:
        """[probe]: whether its product with any level is above its `least`. Parts fit the cache."""
        reaches = least == 0
        doubtful = probes[~reaches]
        if len(doubtful):
            parts = self.levels.split(max(1, self.tile // 2 // len(doubtful)))
            peaks = [coarse_products(part, doubtful).abs_().amax(0) for part in parts]
            reaches[least > 0] = torch.stack(peaks).amax(0) > least[least > 0]
        return reaches
