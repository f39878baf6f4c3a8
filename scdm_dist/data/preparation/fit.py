"""From series as read to the `Dataset` that discovery works on."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset, row_positions
from scdm_dist.data.limits import check_memory, check_shape, check_windows
from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.preparation.loader import Loader
from scdm_dist.data.preparation.record import READING, Preparation, fingerprint
from scdm_dist.data.preparation.summary import describe_columns, describe_removal, describe_size
from scdm_dist.data.priors import Priors
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.clock import choose_clock
from scdm_dist.data.timeline.grid import make_grid
from scdm_dist.data.treatments.baseline import Baseline, Remover
from scdm_dist.data.treatments.outages import find_blank_rows
from scdm_dist.data.treatments.twins import find_twins

_BLOCK_CELLS = 2**21
_SAMPLE_CELLS = 2**22


def prepare(series: Series, config: Config, train_share: float = 1.0) -> tuple[Dataset, Preparation]:
    """Grid, clean and standardise. Everything is fitted on the first `train_share` of each sequence."""
    check_shape(series, config)
    priors = Priors(series, config)
    notes = list(series.notes)
    clock = choose_clock(series, config.resample)
    grid = make_grid(series, clock, config.gaps, notes)
    rows, variables = len(grid.ticks), len(series.names)
    check_windows(grid.bounds, variables, config.lag, config.resample)
    check_memory(
        series.values.nbytes + 4 * rows * variables, f"Preparing {rows:,} rows of {variables:,} variables"
    )

    blank_rows = find_blank_rows(series.values, series.names)
    loader = Loader(series, grid, _training_rows(grid.bounds, train_share), config.outages, blank_rows)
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
    roles = priors.roles(~columns.constant, columns.original, notes)
    periods = tuple(float(cycle.period) for cycle in remover.timing.cycles)
    dataset = Dataset(values, grid.bounds, periods=periods, **roles)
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
    return dataset, preparation


def _training_rows(bounds: np.ndarray, share: float) -> np.ndarray:
    lengths = np.diff(bounds)
    position = row_positions(bounds)
    return np.flatnonzero(position < np.repeat(np.maximum((lengths * share).astype(int), 1), lengths))


def _sample(names: tuple[str, ...], rows: int) -> np.ndarray:
    """Columns that stand for the system, chosen by name so that their order does not matter."""
    wanted = min(len(names), max(16, _SAMPLE_CELLS // rows))
    return np.random.default_rng(0).permutation(np.argsort(names))[:wanted]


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
    chosen = {*priors.covariates, *priors.required.flat, *(() if priors.targets is None else priors.targets)}
    holes = columns.missing + columns.outages + columns.filled

    def preference(column: int) -> tuple[bool, int, int, str]:
        return column not in chosen, holes[column], len(names[column]), names[column]

    columns.original[:], columns.slope[:] = find_twins(values, ~columns.constant, preference)
    values[:, columns.copied] = 0
