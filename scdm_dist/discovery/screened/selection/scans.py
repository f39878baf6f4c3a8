"""Cheap scans over all sources, which nominate the few that are then scored exactly."""

import math
from functools import cached_property

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.design import Design
from scdm_dist.discovery.screened.columns.shapes import SHAPES
from scdm_dist.discovery.screened.regression import steady
from scdm_dist.tensors import on_device

BANK_VALUES = 2**29
"""Past this many values a scan reads evenly spaced rows, but never fewer than `FEWEST_ROWS`."""
FEWEST_ROWS = 2000
TILE_VALUES = 2**22
LEAST_CURVE_WEIGHT = 0.15
NULL_ALLOWANCE = 1.0
"""Chi-square that a column must pass to count, so that idle lags add little noise."""
PAIRS_PER_ANCHOR = 6
PRODUCT_MARGIN = 2.0
"""Chi-square by which a product must pass what the best of its anchor's reaches by chance."""


def scan_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Scans only rank, so three digits are plenty."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def unit_rows(rows: Tensor) -> Tensor:
    return torch.nn.functional.normalize(rows, dim=-1, eps=1e-6)


class Scanner:
    def __init__(self, design: Design) -> None:
        self.design, self.dtype = design, scan_dtype(design.device)
        self.variables = torch.arange(design.taps.variables, device=design.device)
        self.width = design.taps.width
        kept = max(FEWEST_ROWS, BANK_VALUES // (len(self.variables) * self.width))
        self.rows = slice(None, None, -(-design.rows // kept))
        self.inside = (design.position >= design.taps.lag)[self.rows].float()

    def _centred(self, taps: Tensor) -> Tensor:
        columns = self.design.columns(taps, self.rows) * self.inside
        return columns.addcmul_(columns.sum(-1, keepdim=True), self.inside / self.inside.sum(), value=-1)

    def _bank(self, per_variable: int) -> tuple[Tensor, int]:
        bank = torch.empty(
            len(self.variables), per_variable, len(self.inside), dtype=self.dtype, device=self.design.device
        )
        return bank, max(1, TILE_VALUES // 4 // bank[0].numel())

    @cached_property
    def whitened(self) -> Tensor:
        """[variable, column, row]: an orthonormal basis of each source's taps."""
        bank, tile = self._bank(self.width)
        for sources, part in zip(self.variables.split(tile), bank.split(tile), strict=True):
            columns = self._centred(self.design.taps.of_sources(sources))
            factor = torch.linalg.cholesky(steady(columns @ columns.mT))
            part.copy_(torch.linalg.inv(factor).float() @ columns)
        return bank

    @cached_property
    def levels(self) -> Tensor:
        """[variable * lag, row]: each lagged value or change, at unit length."""
        return self._unit_bank(power=1)

    @cached_property
    def squares(self) -> Tensor:
        return self._unit_bank(power=2)

    @cached_property
    def level_taps(self) -> Tensor:
        lags = torch.arange(1, self.design.taps.lag + 1, device=self.design.device)
        return self.design.taps.plain(self.variables[:, None], lags, self.design.unit_root).flatten()

    def _unit_bank(self, power: int) -> Tensor:
        bank, tile = self._bank(self.design.taps.lag)
        for taps, part in zip(
            self.level_taps.view(bank.shape[:2]).split(tile), bank.split(tile), strict=True
        ):
            values = self._centred(taps) ** power
            part.copy_(unit_rows(values - values.mean(-1, keepdim=True)))
        return bank.flatten(0, 1)

    def _probe(self, rows: Tensor) -> Tensor:
        """Scaled so that its product with an unrelated unit row is standard normal."""
        return (unit_rows(rows) * self.inside.sum().sqrt()).to(self.dtype)

    def permitted(self, targets: Tensor) -> Tensor:
        return on_device(self.design.panel.permitted(targets.cpu().numpy()), targets.device)

    def additive(self, residual: Tensor, curved_share: float) -> Tensor:
        """[target, variable]: how well each source's taps would explain the `residual` [target, row].

        Curves count for less where few edges are curved, or their noise would bury weak straight edges.
        """
        probe = self._probe(residual[:, self.rows]).T
        straight = torch.arange(self.width, device=probe.device) % SHAPES == 0
        weights = torch.where(straight, 1.0, min(1.0, max(LEAST_CURVE_WEIGHT, 2 * curved_share)))
        scores = []
        for part in self.whitened.split(max(1, TILE_VALUES // (len(residual) * self.width))):
            excess = (part.flatten(0, 1) @ probe).square_().sub_(NULL_ALLOWANCE).relu_()
            scores.append(weights.to(self.dtype) @ excess.unflatten(0, part.shape[:2]))
        return torch.cat(scores).T.float()

    def same_step(self, residuals: Tensor, targets: Tensor) -> Tensor:
        """[target, variable]: chi-square of the correlation within one step, of standardised `residuals`."""
        rows = residuals[:, self.rows].to(self.dtype)
        return (rows[targets] @ rows.T).float().square_() / rows.shape[1]

    def products(
        self, targets: Tensor, residual: Tensor, known: Tensor, extra: int, count: int, only_clear: bool
    ) -> Tensor:
        """[target, count, 2]: the (tap, anchor tap) pairs whose products best explain the residual.

        The anchors are the `known` taps [target, anchor], and the `extra` taps whose square follows the
        residual's square: the trace that either factor of a product leaves. Pairs are padded with zero taps,
        and `only_clear` leaves out those that chance would match.
        """
        taps, lag = self.design.taps, self.design.taps.lag
        residual = residual[:, self.rows]
        barred = ~self.permitted(targets).repeat_interleave(lag, 1)
        spread = (self._probe(residual.square()) @ self.squares.T).float().masked_fill_(barred, -torch.inf)
        strength, top = spread.topk(min(extra, spread.shape[1]), dim=1)
        anchors = torch.cat((known, self.level_taps[top].where(strength > -torch.inf, taps.zero)), 1)
        owner, place = (anchors != taps.zero).nonzero(as_tuple=True)
        best = residual.new_zeros(*anchors.shape, min(PAIRS_PER_ANCHOR, len(self.levels)))
        column = torch.zeros_like(best, dtype=torch.long)
        least = math.sqrt(2 * math.log(len(self.levels)) + PRODUCT_MARGIN) if only_clear else 0.0
        tile = max(1, TILE_VALUES // max(self.levels.shape))
        for at, slot in zip(owner.split(tile), place.split(tile), strict=True):
            anchor = anchors[at, slot]
            fit = (self._probe(self.design.columns(anchor, self.rows) * residual[at]) @ self.levels.T).abs_()
            fit.view(len(at), -1, lag)[torch.arange(len(at), device=at.device), taps.variable(anchor)] = 0
            (clear,) = (fit.amax(1) > least).nonzero(as_tuple=True)
            values, index = fit[clear].float().masked_fill_(barred[at[clear]], 0).topk(best.shape[2], dim=1)
            best[at[clear], slot[clear]], column[at[clear], slot[clear]] = values, index
        strength, pick = best.flatten(1).topk(min(count, best[0].numel()), dim=1)
        factors = self.level_taps[column.flatten(1).gather(1, pick)], anchors.gather(1, pick // best.shape[2])
        return torch.stack(factors, 2).where(strength[..., None] > least, taps.zero)
