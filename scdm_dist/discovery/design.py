"""A worker's view of the data: weighted regression columns chunk by chunk, and their `Moments`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery import rows as cuts
from scdm_dist.discovery.chunk import Chunk
from scdm_dist.discovery.missing import needed_factors
from scdm_dist.discovery.record import Record
from scdm_dist.discovery.state import State
from scdm_dist.model import terms as codes
from scdm_dist.model.moments import Moments
from scdm_dist.tensors import count_true, empty, gram_matrices, on_device, tiles

FEW_TARGETS = 8
"""In a tile of more, some target is likely to use nearly every column."""


class Decoys(NamedTuple):
    """Each target, with its first `held` columns, is moved in time against all the other columns."""

    shares: Tensor
    """[target], from 0 to 1: how far through the possible shifts."""
    held: int = 0

    def take(self, targets: slice) -> "Decoys":
        return self._replace(shares=self.shares[targets])

    def moved_rows(self, chunk: Chunk, periods: tuple[float, ...], tile: slice) -> Tensor:
        """[target, row]. A shift is whole periods, so that a decoy keeps the clock and loses the coupling."""
        period = max((each for each in periods if 3 * each <= chunk.length), default=1.0)
        repeats = int(chunk.length / period)
        least = min(repeats // 2, 1 + int(max(chunk.padding, chunk.length // 20) / period))
        shifts = (((least + (self.shares[tile] * (repeats - 2 * least + 1)).floor()) * period).round()).long()
        time, span = torch.arange(chunk.length, device=chunk.device), round(repeats * period)
        return ((time + shifts[:, None]) % span).where(time < span, time)


class Tile(NamedTuple):
    chunk: Chunk
    targets: slice
    columns: Tensor
    """[target, column, row], each row times `root`."""
    root: Tensor
    """[target or 1, row]: the square root of the weights."""


@dataclass
class Design:
    record: Record
    state: State
    all_rows: bool = False
    """Otherwise only the sample is read."""
    all_curves: bool = True
    """Otherwise only the curves that `state.chosen` uses are there."""

    def __post_init__(self) -> None:
        self.dataset, self.basis, self.device = self.record.dataset, self.record.basis, self.record.device

    def rows_of(self, array: np.ndarray, targets: Tensor) -> Tensor:
        return on_device(array, self.device)[targets]

    def permitted(self, targets: Tensor) -> Tensor:
        """[target, variable]: which edges may exist."""
        return on_device(self.dataset.permitted(targets.cpu().numpy()), self.device)

    @cached_property
    def stretches(self) -> list[list[tuple[int, int]]]:
        """Those of each chunk that is read."""
        history = self.state.history
        return cuts.chunks(self.dataset, history) if self.all_rows else [cuts.sample(self.dataset, history)]

    def chunks(self) -> Iterator[Chunk]:
        history, chosen = self.state.history, self.state.chosen
        curved = np.arange(self.dataset.variables)
        if len(self.stretches) > 1 and not self.all_curves:
            factors = np.concatenate((chosen, codes.second(chosen)))
            curved = np.unique(codes.variable_of(factors[codes.function_of(factors) >= codes.CURVE]))
        for stretches in self.stretches:
            chunk = self.record.chunk(stretches, history, curved)
            chunk.apply(self.state.components)
            yield chunk

    def fixed(self, targets: Tensor, current: bool = True) -> Tensor:
        """[target, term]: what every regression holds. Components' series come first, and own history last.

        Without `current`, covariates are read only from earlier steps.
        """
        state, shared, added = self.state, [], self.dataset.variables
        for component in state.components:
            series = range(added, added := added + component.count)
            shared += [codes.factor(each, codes.VALUE, lag) for lag in component.lags for each in series]
        lags = range(not current, state.lag + 1)
        shared += [
            codes.factor(int(each), codes.VALUE, lag) for each in self.dataset.covariates for lag in lags
        ]
        own = [
            codes.factor(-1, codes.VALUE, 1),
            *(codes.factor(-1, codes.CHANGE, lag) for lag in range(1, state.own_lags)),
        ]
        offsets = codes.factor(targets[:, None], codes.VALUE, 0) + targets.new_tensor(own)
        terms = targets.new_tensor([*shared, codes.CONSTANT]).expand(len(targets), -1)
        if len(self.dataset.covariates):  # they do not read each other, which would close a cycle
            covariates = on_device(self.dataset.covariates, self.device)
            terms = terms * ~(
                torch.isin(targets, covariates)[:, None] & torch.isin(codes.variable_of(terms), covariates)
            )
        return torch.cat((terms, offsets), 1)

    def tiles(
        self, targets: Tensor, terms: Tensor, decoys: Decoys | None = None, extra: int = 0, trim: bool = False
    ) -> Iterator[Tile]:
        """The weighted columns of `terms` [target, term] and then the response, over all chunks.

        `extra` and `trim` are as in `Chunk.columns`.
        """
        terms = torch.cat((terms, codes.factor(targets, codes.RESPONSE, 0)[:, None]), 1)
        needed = None
        for chunk in self.chunks():
            if chunk.observed is not None and needed is None:
                chosen = self.rows_of(self.state.chosen, targets)
                needed = needed_factors(self.record.gaps(self.state.history), targets, chosen)
            for tile, columns in chunk.columns(terms, extra, trim):
                root = chunk.root[None]
                if chunk.observed is not None and needed is not None:
                    root = root * chunk.seen(needed[tile]).view(torch.uint8).amin(1)
                if decoys is not None:
                    index = decoys.moved_rows(chunk, self.periods, tile)
                    root = root.expand_as(index).gather(1, index)
                    for moved in (columns[:, : decoys.held], columns[:, -1:]):
                        moved.copy_(moved.gather(2, index[:, None].expand_as(moved)))
                yield Tile(chunk, tile, columns.mul_(root[:, None]), root)

    def _packing(self, terms: Tensor, decoys: Decoys | None) -> Tensor | None:
        """[target, term]: an order with the padding first, where tiles are small enough to shed it."""
        values = terms.shape[1] * sum(stop - start for start, stop in self.stretches[0])
        if decoys is not None or len(tiles(FEW_TARGETS, values, self.device)) == 1:
            return None
        return (terms != codes.EMPTY).to(torch.uint8).argsort(dim=1, stable=True)

    @property
    def periods(self) -> tuple[float, ...]:
        """The removed cycles, and the length of the sequences if they are trials of one length."""
        lengths = np.diff(self.dataset.bounds)
        return (*self.dataset.periods, *([float(lengths[0])] if lengths.min() == lengths.max() else []))

    def moments(
        self,
        targets: Tensor,
        terms: Tensor,
        decoys: Decoys | None = None,
        labels: np.ndarray | None = None,
        visit: Callable[[Tile], None] | None = None,
    ) -> Moments:
        """[target], or with `labels` [record row] from 0 up, [target, label]. A row labelled -1 is left out.

        `terms` must begin with `fixed`. `visit` gets each tile too, for other sums over the same columns.
        """
        count, size = 1 if labels is None else int(labels.max()) + 1, terms.shape[1] + 1
        gram = empty((len(targets), count, size, size), self.device, torch.float64).zero_()
        rows, current, parts = gram.new_zeros(len(targets), count), None, []
        if (order := self._packing(terms, decoys)) is not None:
            terms, back = (
                terms.gather(1, order),
                torch.nn.functional.pad(order.argsort(1), (0, 1), value=size - 1),
            )
        for tile in self.tiles(targets, terms, decoys, trim=order is not None):
            first = size - tile.columns.shape[1]
            if tile.chunk is not current:
                current, parts = tile.chunk, _labelled_rows(tile.chunk, labels)
            for label, part in parts:
                gram[tile.targets, label, first:, first:] += gram_matrices(tile.columns[..., part])
                rows[tile.targets, label] += count_true(tile.root[:, part] > 0)
            if visit:
                visit(tile if order is None else _unpacked(tile, back[tile.targets] - first))
        if order is not None:
            across = back[:, None, None].expand_as(gram)
            gram = gram.gather(2, across.mT).gather(3, across)
        start = 0
        for component in self.state.components:
            if component.count:
                block = slice(start, start := start + component.count * len(component.lags))
                gram[..., block, block] += rows[..., None, None] * on_device(
                    component.uncertainty(), self.device
                )
        moments = Moments(gram, rows)
        return moments if labels is not None else moments[:, 0]

    def residuals(
        self, targets: Tensor, decoys: Decoys | None = None, equations: tuple[Tensor, Tensor] | None = None
    ) -> Iterator[tuple[Chunk, Tensor, Tensor]]:
        """By chunk: weighted residuals [target, row], and the roots of the weights.

        `equations` are terms and coefficients, by default those of the state.
        """
        terms, coefficients = equations or (
            self.rows_of(array, targets) for array in (self.state.equations or ())[:2]
        )
        if (order := self._packing(terms, decoys)) is not None:
            terms, coefficients = terms.gather(1, order), coefficients.gather(1, order)
        weights = torch.nn.functional.pad(-coefficients, (0, 1), value=1.0)[:, None]
        decoys = decoys and decoys._replace(held=terms.shape[1])
        for chunk, tile, columns, root in self.tiles(targets, terms, decoys, trim=order is not None):
            if not tile.start:
                residuals = empty((len(targets), chunk.length), self.device)
                shared = chunk.observed is None and decoys is None
                roots = root if shared else empty(residuals.shape, self.device)
            residuals[tile] = (weights[tile, :, -columns.shape[1] :] @ columns)[:, 0]
            if not shared:
                roots[tile] = root
            if tile.stop >= len(targets):
                yield chunk, residuals, roots


def _unpacked(tile: Tile, places: Tensor) -> Tile:
    """With the columns at `places` [target, column], and zeros where that is negative."""
    count, width, length = tile.columns.shape
    index = places.clamp_min(0) + width * torch.arange(count, device=places.device)[:, None]
    columns = tile.columns.flatten(0, 1).index_select(0, index.flatten())
    columns.index_fill_(0, (places < 0).flatten().nonzero()[:, 0], 0)
    return tile._replace(columns=columns.view(count, -1, length))


def _labelled_rows(chunk: Chunk, labels: np.ndarray | None) -> list[tuple[int, slice | Tensor]]:
    if labels is None:
        return [(0, slice(None))]
    here, parts = labels[chunk.rows.place], list[tuple[int, slice | Tensor]]()
    for label in np.unique(here[here >= 0]).tolist():
        rows = np.flatnonzero(here == label)
        unbroken = rows[-1] - rows[0] < len(rows)
        parts.append((label, slice(rows[0], rows[-1] + 1) if unbroken else on_device(rows, chunk.device)))
    return parts
