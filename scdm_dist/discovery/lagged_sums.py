"""The scan of a block of targets over all its chunks, for as many targets at a time as fit the memory."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial

import torch
from torch import Tensor

from scdm_dist.data.disk.spool import Spool
from scdm_dist.discovery.chunk import Chunk
from scdm_dist.discovery.design import Decoys, Design
from scdm_dist.discovery.scan import Bank, quantised
from scdm_dist.model import terms as codes
from scdm_dist.tensors import empty, on_device, parts_of

Operands = tuple[Tensor, list[Bank]]
"""Of one chunk: the probes [target, row], and the banks of innovations, values and any curves."""


def lagged_sums(
    design: Design, targets: Tensor, curves: bool, decoys: Decoys | None
) -> Iterator[tuple[slice, Tensor, int]]:
    """Some of the targets, their sums [target, column, variable], and over how many rows those are.

    The columns are each source's innovation at lags 0 to `lag` and its value at `lag`, which span its
    values and are nearly uncorrelated. Each curve at lags 0 to `lag` follows. The next part overwrites them.
    """
    lags, variables = range(design.state.lag + 1), design.dataset.variables
    width = 1 + len(lags) * (1 + codes.CURVES * curves)
    parts = parts_of(len(targets), design.record.memory // (4 * (width + 2) * variables))
    room = empty((parts[0].stop, width, variables), design.device)
    for part, chunks in _by_part(design, targets, parts, curves, decoys):
        sums, rows = room[: part.stop - part.start].zero_(), 0
        for probes, (innovations, values, *curved) in chunks:
            innovations.add_products(probes, lags, sums[:, : len(lags)])
            values.add_products(probes, lags[-1:], sums[:, len(lags), None])
            for bank, some in zip(curved, sums[:, len(lags) + 1 :].split(len(lags), 1), strict=curves):
                bank.add_products(probes, lags, some)
            rows += probes.shape[1]
        yield part, sums, rows


def _by_part(
    design: Design, targets: Tensor, parts: list[slice], curves: bool, decoys: Decoys | None
) -> Iterator[tuple[slice, Iterable[Operands]]]:
    """Every part needs every chunk. Chunks are slow to build and operands are small, so those go to disk."""
    size = design.dataset.rows * (len(targets) + design.dataset.variables * (2 + codes.CURVES * curves))
    if len(parts) == 1 or len(design.stretches) == 1 or size > design.record.disk_room():
        for part in parts:
            yield part, _operands(design, targets[part], curves, decoys and decoys.take(part))
        return
    with closing(Spool()) as spool:
        for probes, banks in _operands(design, targets, curves, decoys):
            spool.append(each.cpu().numpy() for each in (probes, *(bank.series for bank in banks)))
        for part in parts:
            yield part, _replayed(spool, part, design.device)


def _replayed(spool: Spool, part: slice, device: torch.device) -> Iterator[Operands]:
    for probes, *banks in spool:
        yield on_device(probes[part], device), [Bank(on_device(series, device)) for series in banks]


def _operands(design: Design, targets: Tensor, curves: bool, decoys: Decoys | None) -> Iterator[Operands]:
    for chunk, residuals, roots in design.residuals(targets, decoys):
        banks = [chunk.scanned("innovations", partial(_innovations, chunk))]
        banks.append(chunk.scanned("values", chunk.bank(0).__getitem__))
        for curve in range(codes.CURVES * curves):
            banks.append(chunk.scanned(curve, chunk.curves[curve].__getitem__))
        yield quantised(residuals.mul_(roots)), banks


def _innovations(chunk: Chunk, variables: slice) -> Tensor:
    """x(t) - persistence * x(t - 1), or with a unit root the change."""
    drawn_back = (1 - chunk.basis.persistence[variables]).where(~chunk.basis.unit_root[variables], 0)
    return torch.addcmul(chunk.bank(1)[variables], chunk.bank(0, lag=1)[variables], drawn_back[:, None])
