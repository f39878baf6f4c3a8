"""Some rows of every series on the device, from which any term's column is one strided read."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery.components.base import Component
from scdm_dist.discovery.rows import Rows
from scdm_dist.discovery.scan import Bank, quantised
from scdm_dist.model import terms as codes
from scdm_dist.model.basis import Basis, fill_missing
from scdm_dist.tensors import empty, on_device, tiles

MOST_ADDED_SERIES = 64
"""Room for what components add. Added series are numbered on from the last variable."""
_FIRST_ADDED = 2
_FIRST_VALUE = _FIRST_ADDED + MOST_ADDED_SERIES


class Chunk:
    """`table` has a row per series, padded in front so that a lag is an offset.

    In order: zeros, ones, added series, every value, every change, then the curves of the `curved` variables.
    """

    def __init__(self, dataset: Dataset, rows: Rows, basis: Basis, history: int, curved: np.ndarray) -> None:
        self.rows, self.basis, self.device = rows, basis, basis.knots.device
        self.length, self.padding, self.variables = len(rows.place), history + 1, dataset.variables
        self.position = on_device(rows.position, self.device)
        self.scored = self.position >= history
        self.curved = on_device(curved, self.device)
        size = _FIRST_VALUE + 2 * self.variables + codes.CURVES * len(curved)
        self.readings = empty((size, self.padding + self.length), self.device)
        self.readings[:_FIRST_VALUE], self.readings[:, : self.padding] = 0, 0
        self.readings[1] = 1
        self.table = self.readings
        """The `readings`, unless a component has corrected them."""
        self.observed: Tensor | None = None
        """[1 + variable, padded row], or None if nothing is missing. The first row is all true."""
        self._fill(dataset.read(rows.source))
        self.lookup = self._lookup()
        """[2, `series_of`]: the row of `table` that a factor reads when lagged, and at lag 0."""
        self.root = self.scored.float()
        """[row]: the square root of the weight that all targets share."""
        self.cache: dict[Any, Any] = {}
        """What is derived from `table`, for as long as it stands."""
        self._applied: list[str] = []

    def bank(self, index: int, table: Tensor | None = None, lag: int = 0) -> Tensor:
        """[variable, row], a view: 0 is the values and 1 the changes."""
        start, first = _FIRST_VALUE + index * self.variables, self.padding - lag
        table = self.table if table is None else table
        return table[start : start + self.variables, first : first + self.length]

    def scanned(self, name: str | int, series: Callable[[slice], Tensor]) -> Bank:
        """The `Bank` of a series of each variable. `series` gives those of some variables."""
        if name not in self.cache:
            rounded = empty((self.variables, self.length), self.device, torch.int8)
            for part in tiles(self.variables, 4 * self.length, self.device):
                rounded[part] = quantised(series(part), centre=True)
            self.cache[name] = Bank(rounded)
        return self.cache[name]

    @cached_property
    def curves(self) -> Tensor:
        """[curve, curved variable, row], a view."""
        rest = self.readings[_FIRST_VALUE + 2 * self.variables :, self.padding :]
        return rest.view(codes.CURVES, len(self.curved), self.length)

    def _fill(self, readings: np.ndarray) -> None:
        values, changes, later = self.bank(0), self.bank(1), self.position > 0
        given = on_device(readings, self.device)
        if given.sum().isnan():
            self.observed = empty((1 + self.variables, self.padding + self.length), self.device, torch.bool)
            self.observed[0], self.observed[:, : self.padding] = True, True
        ranked = bool(self.basis.ranked.any())
        for part in tiles(self.variables, 4 * self.length, self.device):
            basis, measured = self.basis[part], None
            value = basis.transform(given[part]) if ranked else given[part]
            if self.observed is not None:
                seen = self.observed[1:][part]
                seen[:, self.padding :] = value == value  # quicker than ~isnan()
                measured = seen[:, self.padding :] & seen[:, self.padding - 1 : -1]
                value = fill_missing(value, basis.persistence, ~later)
            values[part] = value
            change = (values[part] - self.bank(0, lag=1)[part]).mul_(later.float())
            changes[part] = basis.ordinary(change, measured)
        for part in tiles(len(self.curved), 8 * self.length, self.device):
            some = self.curved[part]
            self.curves[:, part] = self.basis[some].curves(values[some], changes[some]).transpose(0, 1)

    def _lookup(self) -> Tensor:
        count = self.variables
        shape = 1 + count + MOST_ADDED_SERIES, codes.SERIES_PER_VARIABLE
        rows = torch.zeros(shape, dtype=torch.long, device=self.device)
        rows[0, codes.function_of(codes.CONSTANT)] = 1
        rows[1 + count :, codes.VALUE] = torch.arange(_FIRST_ADDED, _FIRST_VALUE, device=self.device)
        own = torch.arange(_FIRST_VALUE, len(self.readings), device=self.device)
        rows[1 : 1 + count, : codes.CURVE] = own[: 2 * count].view(2, count).T
        rows[1 : 1 + count, codes.RESPONSE] = own[count : 2 * count]
        rows[1 + self.curved, codes.CURVE : codes.FUNCTIONS] = (
            own[2 * count :].view(codes.CURVES, len(self.curved)).T
        )
        return rows.flatten().repeat(2, 1)

    def apply(self, components: tuple[Component, ...]) -> None:
        versions = [component.version for component in components]
        if versions == self._applied:
            return
        if self.table is not self.readings:
            self.table, self.lookup, self.cache = self.readings, self._lookup(), {}
        weights, added = np.ones(self.length, np.float32), _FIRST_ADDED
        for component in components:
            weights = weights * component.weights(self.rows.place)
            series = on_device(component.series(self.rows.place), self.device)
            self.table[added : added + component.count, self.padding :] = series
            added += component.count
        self.root = on_device(weights, self.device).float().sqrt() * self.scored
        for component in components:
            component.correct(self)
        self._applied = versions

    def columns(self, terms: Tensor, extra: int = 0, trim: bool = False) -> Iterator[tuple[slice, Tensor]]:
        """The columns [target, term, row] of `terms` [target, term], for as many targets as suit the cache.

        `extra` is how many further rows of that length the caller needs for each target. With `trim`,
        `EMPTY` terms must come first, and those that all targets of a tile have are left out.
        """
        parts, places = (
            tiles(len(terms), (terms.shape[1] + extra) * self.length, self.device),
            self.places(terms),
        )
        unused = (terms == codes.EMPTY).sum(1).tolist() if trim else [0] * len(terms)
        target, column = codes.second(terms).nonzero(as_tuple=True)
        cuts = [0] * (len(parts) + 1)
        if len(target):
            partners = self.places(codes.second(terms[target, column]))
            cuts[1:] = torch.searchsorted(target, target.new_tensor([part.stop for part in parts])).tolist()
        for tile, (start, stop) in zip(parts, pairwise(cuts), strict=True):
            first = min(unused[tile])
            columns = self.read(places[tile, first:])
            if start < stop:
                at = target[start:stop] - tile.start, column[start:stop] - first
                columns[at] *= self.read(partners[start:stop])
            yield tile, columns

    def places(self, factors: Tensor) -> Tensor:
        """Where each column starts in the flattened table."""
        lags = codes.lag_of(factors)
        rows = self.lookup[(lags == 0).long(), codes.series_of(factors)]
        return rows * self.table.shape[1] + self.padding - lags

    def read(self, places: Tensor, table: Tensor | None = None) -> Tensor:
        """[...] -> [..., row]"""
        windows = (self.table if table is None else table).view(-1).unfold(0, self.length, 1)
        return windows.index_select(0, places.flatten()).view(*places.shape, self.length)

    def seen(self, factors: Tensor) -> Tensor:
        """[...] -> [..., row]: whether each factor was observed."""
        assert self.observed is not None
        variables = codes.variable_of(factors)
        rows = (variables + 1).where(variables < self.variables, 0)
        return self.read(rows * self.observed.shape[1] + self.padding - codes.lag_of(factors), self.observed)
