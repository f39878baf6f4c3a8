"""A few columns at a time, from the series as read into a standardised `Block`, and on into the dataset."""

import zlib
from dataclasses import dataclass

import numpy as np

from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.grid import Grid
from scdm_dist.data.treatments.block import Block, ratio
from scdm_dist.data.treatments.outages import find_fill_values, find_outages

_EXPLAINED = 2e-5
"""A residual this small, beside the series itself, is float32 rounding."""


@dataclass(frozen=True, eq=False)
class Loader:
    series: Series
    grid: Grid
    train: np.ndarray
    outages: bool
    blank_rows: np.ndarray
    """bool [row]: where most variables are out together."""

    def load(self, columns: slice | np.ndarray) -> tuple[Block, Columns, bytes]:
        """The columns on the grid and standardised, what was found in them, and a checksum."""
        values = np.array(self.series.values[:, columns], order="C")
        digest = zlib.crc32(values.data).to_bytes(4)
        values = values.astype(np.float64, copy=False)
        facts = Columns.blank(values.shape[1])
        unknown = self._find_unknown(values, facts)
        if self.grid.moves_rows:
            np.copyto(values, np.nan, where=unknown)
            values = self.grid.place(values)
            unknown = np.isnan(values)

        # Centred in float64, where a level of 1e9 does not swallow the signal.
        weights = (~unknown).astype(np.float32)
        known = self._trained(weights).sum(axis=0, dtype=np.float64)
        np.copyto(values, 0, where=unknown)
        facts.center[:] = ratio(self._trained(values).sum(axis=0), known)
        values -= facts.center
        np.copyto(values, 0, where=unknown)
        spread = self._deviation(values, known)
        facts.empty[:] = known == 0
        facts.constant[:] = (
            spread <= np.abs(facts.center) * np.finfo(np.float64).eps * np.maximum(known, 4) / 4
        )
        facts.spread[:] = np.where(facts.constant, 1, spread)
        standardised = np.multiply(
            values, ~facts.constant / facts.spread, out=np.empty_like(weights), casting="same_kind"
        )
        return Block(standardised, weights), facts, digest

    def finish(self, block: Block, facts: Columns, dataset: np.ndarray) -> None:
        """Standardise what the treatments left of a block, into its columns of the dataset."""
        known = self._trained(block.weights).sum(axis=0, dtype=np.float64)
        mean = ratio(self._trained(block.values).sum(axis=0, dtype=np.float64), known)
        block.subtract(block.weights * mean.astype(np.float32))
        left = self._deviation(block.values, known)
        facts.explained[:] = (left < _EXPLAINED) & ~facts.constant
        facts.constant[:] |= facts.explained
        facts.mean_left[:], facts.spread_left[:] = mean, np.where(facts.constant, 1, left)
        block.weights *= facts.spread_left.astype(np.float32)
        with np.errstate(invalid="ignore"):
            np.divide(block.values, block.weights, out=dataset)  # 0 / 0 puts the NaNs back
        dataset[:, facts.constant] = 0

    def _find_unknown(self, values: np.ndarray, facts: Columns) -> np.ndarray:
        """bool [row, column]: what is missing, infinite, a code or an outage. Each is counted in `facts`."""
        unknown = ~np.isfinite(values)
        if unknown.any():
            facts.missing[:] = unknown.sum(axis=0)
            facts.infinite[:] = np.isinf(values).sum(axis=0)
        if not self.outages:
            return unknown
        if not np.isnan(fill := find_fill_values(values)).all():
            filled = values == fill
            facts.fill[:], facts.filled[:] = fill, filled.sum(axis=0)
            values[filled] = np.nan
            unknown |= filled
        if found := find_outages(values, self.series.bounds, self.blank_rows):
            outages, facts.zero_is_missing[:] = found
            facts.outages[:] = outages.sum(axis=0)
            unknown |= outages
        return unknown

    def _trained(self, values: np.ndarray) -> np.ndarray:
        return values if len(self.train) == len(values) else values[self.train]

    def _deviation(self, centred: np.ndarray, known: np.ndarray) -> np.ndarray:
        trained = self._trained(centred)
        return np.sqrt(ratio(np.einsum("ij,ij->j", trained, trained), known))
