"""From series as read to the `Panel` that discovery works on."""

import hashlib
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from scdm_dist.config import Config
from scdm_dist.data.limits import check_memory, check_shape, check_windows
from scdm_dist.data.panel import Panel, row_positions
from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.preparation.record import READING, Preparation, fingerprint
from scdm_dist.data.preparation.summary import describe_columns, describe_removal, describe_size
from scdm_dist.data.priors import Priors
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.clock import choose_clock
from scdm_dist.data.timeline.grid import Grid, make_grid
from scdm_dist.data.treatments.baseline import Baseline, Remover
from scdm_dist.data.treatments.block import Block, ratio
from scdm_dist.data.treatments.outages import find_fill_values, find_outages
from scdm_dist.data.treatments.twins import find_twins

_BLOCK_CELLS = 2**21
_SAMPLE_CELLS = 2**22
_EXPLAINED = 2e-5
"""A residual this small, beside the series itself, is float32 rounding."""


def prepare(series: Series, config: Config, train_share: float = 1.0) -> tuple[Panel, Preparation]:
    """Grid, clean and standardise. Everything is fitted on the first `train_share` of each sequence."""
    check_shape(series, config)
    priors = Priors(series, config)
    notes = list(series.notes)
    clock = choose_clock(series, config.resample)
    grid = make_grid(series, clock, config.gaps, notes)
    rows, variables = len(grid.ticks), len(series.names)
    check_windows(grid.bounds, variables, config.lag)
    check_memory(
        series.values.nbytes + 4 * rows * variables, f"Preparing {rows:,} rows of {variables:,} variables"
    )

    loader = _Loader(series, grid, _training_rows(grid.bounds, train_share), config.outages)
    remover = Remover(loader.load(_sample(series.names, rows))[0], clock, grid, loader.train, config)
    values = np.empty((rows, variables), np.float32)

    def treat(columns: slice) -> tuple[Columns, Baseline, bytes]:
        block, facts, digest = loader.load(columns)
        baseline = remover.remove(block)
        loader.finish(block, facts, values[:, columns])
        return facts, baseline, digest

    width = max(8, _BLOCK_CELLS // rows)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
        facts, baselines, digests = zip(
            *threads.map(treat, [slice(start, start + width) for start in range(0, variables, width)]),
            strict=True,
        )
    columns = Columns(
        *(np.concatenate([getattr(part, each.name) for part in facts]) for each in fields(Columns))
    )
    baseline = Baseline.side_by_side(baselines)
    _spread_outage_rule(columns)
    columns.original[:] = np.arange(variables)
    if config.duplicates:
        _keep_one_of_each_twin(values, columns, series.names, priors)

    notes += describe_columns(series.names, columns, int(grid.recorded.sum()))
    notes += describe_removal(series.names, baseline, remover.timing)
    panel = Panel(values, grid.bounds, **priors.roles(~columns.constant, columns.original, notes))
    layout = ["\0".join(series.names).encode(), grid.bounds.tobytes(), grid.ticks.tobytes()]
    preparation = Preparation(
        names=series.names,
        summary=[describe_size(grid, clock, variables), *notes],
        digest=hashlib.sha256(b"".join([*layout, *digests])).hexdigest(),
        coordinates=priors.coordinates,
        reading={name: getattr(config, name) for name in READING},
        clock=clock,
        columns=columns,
        baseline=baseline,
        timing=remover.timing,
        subjects=series.subjects,
        fingerprints=[fingerprint(series.values[start:stop]) for start, stop in pairwise(series.bounds)],
    )
    return panel, preparation


def _training_rows(bounds: np.ndarray, share: float) -> np.ndarray:
    lengths = np.diff(bounds)
    position = row_positions(bounds)
    return np.flatnonzero(position < np.repeat(np.maximum((lengths * share).astype(int), 1), lengths))


def _sample(names: tuple[str, ...], rows: int) -> np.ndarray:
    """Columns that stand for the system, chosen by name so that their order does not matter."""
    wanted = min(len(names), max(16, _SAMPLE_CELLS // rows))
    return np.random.default_rng(0).permutation(np.argsort(names))[:wanted]


@dataclass(frozen=True, eq=False)
class _Loader:
    """Takes columns into the working form, and out of it into the panel."""

    series: Series
    grid: Grid
    train: np.ndarray
    outages: bool

    def load(self, columns: slice | np.ndarray) -> tuple[Block, Columns, bytes]:
        values = np.array(self.series.values[:, columns], order="C")
        digest = zlib.crc32(values.data).to_bytes(4)
        values = values.astype(np.float64, copy=False)
        facts = Columns.blank(values.shape[1])
        unknown = ~np.isfinite(values)
        if unknown.any():
            facts.missing[:] = unknown.sum(axis=0)
            facts.infinite[:] = np.isinf(values).sum(axis=0)
        if self.outages and not np.isnan(fill := find_fill_values(values)).all():
            filled = values == fill
            facts.fill[:], facts.filled[:] = fill, filled.sum(axis=0)
            values[filled] = np.nan
            unknown |= filled
        if self.outages and (found := find_outages(values, self.series.bounds)):
            facts.outages[:], facts.zero_is_missing[:] = found[0].sum(axis=0), found[1]
            unknown |= found[0]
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

    def finish(self, block: Block, facts: Columns, panel: np.ndarray) -> None:
        known = self._trained(block.weights).sum(axis=0, dtype=np.float64)
        mean = ratio(self._trained(block.values).sum(axis=0, dtype=np.float64), known)
        block.subtract(block.weights * mean.astype(np.float32))
        left = self._deviation(block.values, known)
        facts.explained[:] = (left < _EXPLAINED) & ~facts.constant
        facts.constant[:] |= facts.explained
        facts.mean_left[:], facts.spread_left[:] = mean, np.where(facts.constant, 1, left)
        block.weights *= facts.spread_left.astype(np.float32)
        with np.errstate(invalid="ignore"):
            np.divide(block.values, block.weights, out=panel)  # 0 / 0 puts the NaNs back
        panel[:, facts.constant] = 0

    def _trained(self, values: np.ndarray) -> np.ndarray:
        return values if len(self.train) == len(values) else values[self.train]

    def _deviation(self, centred: np.ndarray, known: np.ndarray) -> np.ndarray:
        trained = self._trained(centred)
        return np.sqrt(ratio(np.einsum("ij,ij->j", trained, trained), known))


def _spread_outage_rule(columns: Columns) -> None:
    """Where other sensors write an outage as zero or as a code, so will one that has had none yet."""
    if columns.filled.any():
        usual = columns.fill[columns.filled.argmax()]
        columns.fill[np.isnan(columns.fill) & (columns.center - 5 * columns.spread > usual)] = usual
    if columns.zero_is_missing.mean() >= 0.5:
        columns.zero_is_missing[:] |= np.abs(columns.center) > 3 * columns.spread * columns.spread_left


def _keep_one_of_each_twin(
    values: np.ndarray, columns: Columns, names: tuple[str, ...], priors: Priors
) -> None:
    chosen = {*priors.covariates, *(() if priors.targets is None else priors.targets)}
    holes = columns.missing + columns.outages + columns.filled

    def preference(column: int) -> tuple[bool, int, int, str]:
        return column not in chosen, holes[column], len(names[column]), names[column]

    columns.original[:], columns.slope[:] = find_twins(values, ~columns.constant, preference)
    values[:, columns.copied] = 0
