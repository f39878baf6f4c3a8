"""A few columns at a time, from the series as read into a standardised `Block`, and on into the dataset."""

import zlib
from functools import partial

import numpy as np

from scdm_dist.config.data import DataSettings
from scdm_dist.data.disk.lazy import pieces
from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.preparation.rows import Rows
from scdm_dist.data.series import Series
from scdm_dist.data.treatments.block import Block, ratio
from scdm_dist.data.treatments.calendars import counter_period, may_count_time
from scdm_dist.data.treatments.cells import probe_of, sample_columns
from scdm_dist.data.treatments.codes import find_codes, is_code
from scdm_dist.data.treatments.fills import find_stalled_rows, remove_fills
from scdm_dist.data.treatments.outages import Witnesses, find_blank_rows, find_outages

_SAMPLE_CELLS = 2**22
_OPENING_ROWS = 128
_NARROW = 50
_EXPLAINED = 2e-5
"""A residual this small, beside the series itself, is float32 rounding."""


class Loader:
    """Holds what blocks need to know of each other: a few facts per row, and which columns count time."""

    def __init__(
        self, series: Series, rows: Rows, train: np.ndarray, settings: DataSettings, chosen: np.ndarray
    ) -> None:
        """A column that the user has `chosen` for a role is never taken for the time."""
        self._rows, self._grid, self.train = rows, rows.grid, train
        self._outages = settings.outages
        self._witnesses: Witnesses | None = None
        if self._outages:
            probe = probe_of(series.names, len(self._grid.ticks), partial(self._readings, series))
            self._blank_rows = find_blank_rows(probe, rows.bounds[-1])
            self._stalled_rows = find_stalled_rows(lambda: map(self._grid.place, probe()), self._grid.bounds)
        self._calendar, periods = np.zeros(len(series.names), bool), set()
        opening = series.values[
            np.arange(len(series.values))[rows.taken][: min(rows.bounds[1], _OPENING_ROWS)]
        ]
        suspects = np.flatnonzero(may_count_time(opening, series.names) & settings.cycles)
        for column in np.setdiff1d(suspects, chosen):
            values = self._grid.place(self._readings(series, np.array([column]))[:, 0])
            if period := counter_period(values, self._grid.bounds, series.names[column]):
                self._calendar[column] = True
                periods.add(period)
        self.periods = sorted(periods - {np.inf})
        """Of the columns that count time."""

    def sample(self, series: Series) -> Block:
        """Columns that stand for the system."""
        rows = len(self._grid.ticks)
        columns = sample_columns(series.names, max(16, _SAMPLE_CELLS // rows))
        columns = columns if self._calendar[columns].all() else columns[~self._calendar[columns]]
        values, weights = np.empty((2, rows, len(columns)), np.float32)
        sample = Block(values, weights, np.empty(len(columns), bool))
        for piece in pieces(len(columns), 2 * rows):
            part = self.load(series.values[:, columns[piece]], columns[piece])[0]
            values[:, piece], weights[:, piece], sample.stepwise[piece] = (
                part.values,
                part.weights,
                part.stepwise,
            )
        return sample

    def consult(self, sample: Block) -> None:
        """From now on, zeros stay where they move `sample`, which is without its baseline and is used up."""
        self._witnesses = Witnesses(sample, len(self._calendar)) if self._outages else None

    def load(self, values: np.ndarray, columns: slice | np.ndarray) -> tuple[Block, Columns, bytes]:
        """These columns on the grid and standardised, what was found in them, and a checksum."""
        values = np.array(values, order="C")
        digest = zlib.crc32(values.data).to_bytes(4)
        # numpy sums a few long columns several times faster when each is contiguous.
        values = values[self._rows.taken].astype(
            np.float64, "F" if values.shape[1] < _NARROW else "C", copy=False
        )
        facts = Columns.blank(values.shape[1])
        facts.calendar[:] = self._calendar[columns]
        values = self._observed(values, facts)
        unknown = np.isnan(values)
        stride = max(1, len(values) // 2048) | 1
        moves = np.abs(values[1::stride] - values[:-1:stride])
        stepwise = np.count_nonzero(moves == 0, axis=0) > np.count_nonzero(moves > 0, axis=0)

        # Centred in float64, where a level of 1e9 does not swallow the signal.
        weights = (~unknown).astype(np.float32, order="C")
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
        return Block(standardised, weights, stepwise), facts, digest

    def finish(
        self,
        block: Block,
        facts: Columns,
    ) -> np.ndarray:
        """What the treatments left of a block, standardised: its columns of the dataset."""
        known = self._trained(block.weights).sum(axis=0, dtype=np.float64)
        mean = ratio(self._trained(block.values).sum(axis=0, dtype=np.float64), known)
        block.subtract(block.weights * mean.astype(np.float32))
        left = self._deviation(block.values, known)
        facts.explained[:] = ((left < _EXPLAINED) & ~facts.constant) | facts.calendar
        facts.constant[:] |= facts.explained
        facts.mean_left[:], facts.spread_left[:] = mean, np.where(facts.constant, 1, left)
        block.weights *= facts.spread_left.astype(np.float32)
        with np.errstate(invalid="ignore"):
            block.values /= block.weights  # 0 / 0 puts the NaNs back
        block.values[:, facts.constant] = 0
        return block.values

    def _observed(self, values: np.ndarray, facts: Columns) -> np.ndarray:
        """On the grid, with NaN for all that is no observation. Each kind is counted in `facts`."""
        self._remove_codes(values, facts)
        if not self._outages:
            return self._grid.place(values)
        found = find_outages(values, self._rows.bounds, self._blank_rows, self._is_real)
        if found:
            facts.zero_is_missing[:], facts.really_off[:] = (
                found.every & ~facts.calendar,
                found.really_off & ~facts.calendar,
            )
            found.cells[:, facts.calendar] = False
            facts.outages[:] = np.count_nonzero(found.cells, axis=0)
            np.copyto(values, np.nan, where=found.cells)
        values = self._grid.place(values)
        fills = remove_fills(values, self._grid.bounds, self._stalled_rows)
        facts.fills[:], facts.every[:] = fills.cells, fills.every
        return values

    def _remove_codes(self, values: np.ndarray, facts: Columns) -> None:
        if (unknown := ~np.isfinite(values)).any():
            facts.missing[:] = unknown.sum(axis=0)
            facts.infinite[:] = np.isinf(values).sum(axis=0)
            np.copyto(values, np.nan, where=unknown)
        if self._outages and not np.isnan(codes := find_codes(values)).all():
            coded = is_code(values, codes)
            facts.codes[:], facts.coded[:] = codes, coded.sum(axis=0)
            np.copyto(values, np.nan, where=coded)

    def _readings(self, series: Series, columns: np.ndarray) -> np.ndarray:
        values = series.values[:, columns][self._rows.taken].astype(np.float64, order="C")
        self._remove_codes(values, Columns.blank(len(columns)))
        return values

    def _is_real(self, zero: np.ndarray) -> bool:
        return self._witnesses is not None and self._witnesses.respond(self._grid.place(zero * 1.0) > 0.5)

    def _trained(self, values: np.ndarray) -> np.ndarray:
        return values if len(self.train) == len(values) else values[self.train]

    def _deviation(self, centred: np.ndarray, known: np.ndarray) -> np.ndarray:
        trained = self._trained(centred)
        return np.sqrt(ratio(np.einsum("ij,ij->j", trained, trained), known))
