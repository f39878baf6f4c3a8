"""From series as read to the `Dataset` that discovery works on."""

import hashlib
import math
from contextlib import closing
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset, row_positions
from scdm_dist.data.disk.lazy import crossed, sequences, take
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.disk.tiles import TiledArray
from scdm_dist.data.limits import check_preparation, check_shape, check_windows
from scdm_dist.data.preparation.blocks import Mapper, Treatment, on_threads, raw_blocks
from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.preparation.loader import Loader
from scdm_dist.data.preparation.new_data import fingerprint
from scdm_dist.data.preparation.record import READING, Preparation
from scdm_dist.data.preparation.rows import Rows
from scdm_dist.data.preparation.summary import describe_size, describe_treatments
from scdm_dist.data.priors import Priors
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.clock import choose_clock
from scdm_dist.data.treatments.baseline import Baseline, Remover
from scdm_dist.data.treatments.codes import is_code
from scdm_dist.data.treatments.copies import find_copies
from scdm_dist.data.treatments.totals import find_totals, probe_rows


def prepare(
    series: Series,
    config: Config,
    train_share: float = 1.0,
    scratch: Scratch | None = None,
    mapper: Mapper = on_threads,
) -> tuple[Dataset, Preparation]:
    """Grid, clean and standardise. Everything is fitted on the first `train_share` of each sequence.

    `Loader` and `Remover` take the decisions that concern all columns, from a sample of them. Each block of
    columns is then treated on its own, by `mapper`. The dataset is on disk if `scratch` has no room for it.
    """
    check_shape(series, config)
    priors = Priors(series, config)
    notes = list(series.notes)
    clock = choose_clock(series, config.resample)
    rows = Rows.of(series, clock, config.gaps, notes)
    grid = rows.grid
    length, variables = len(grid.ticks), len(series.names)
    check_windows(grid.bounds, variables, config.lag, config.resample)
    check_preparation(series.values, length, scratch is None)

    loader = Loader(series, rows, _training_rows(grid.bounds, train_share), config, priors.chosen)
    remover = Remover(sample := loader.sample(series), clock, grid, loader.train, config, loader.periods)
    loader.consult(sample)
    del sample
    values = (scratch or Scratch(math.inf)).empty(length, variables, np.float32)
    blocks, found = raw_blocks(series.values, length), []
    with threadpool_limits(1, "blas"), closing(mapper(Treatment(loader, remover), blocks)) as results:
        for treated, block in zip(results, blocks, strict=True):
            values[:, block.columns] = treated.values
            found.append(treated[1:])
    facts, baselines, digests = zip(*found, strict=True)
    columns = Columns.side_by_side(facts)
    _spread_outage_rule(columns)
    columns.original[:] = np.arange(variables)
    totals = {}
    if config.duplicates:
        _keep_one_of_each_copy(values, columns, series.names, priors)
        totals = _totals(series, rows, columns, priors)

    given, bounds, order = rows.as_given()
    layout = ["\0".join(series.names).encode(), bounds.tobytes(), grid.ticks[given].tobytes()]
    marks = [fingerprint(each) for each in sequences(series.values, series.bounds)]
    preparation = Preparation(
        names=series.names,
        summary=[],
        digest=hashlib.sha256(b"".join([*layout, *digests])).hexdigest(),
        coordinates=priors.coordinates,
        reading={name: getattr(config, name) for name in READING},
        clock=clock,
        columns=columns,
        baseline=Baseline.side_by_side(baselines),
        timing=remover.timing,
        subjects=series.subjects and tuple(series.subjects[place] for place in rows.order),
        fingerprints=[marks[place] for place in rows.order],
        levels=None if series.levels is None else series.levels.reindex(series.names).fillna(""),
        units={name: series.units[name] for name in series.names if name in series.units},
        totals=totals,
        known_edges=priors.edges,
        rows=int(grid.recorded.sum()),
    )
    notes += describe_treatments(preparation, int(grid.recorded.sum()))
    roles = priors.roles(~columns.constant, columns.original, list(totals), notes)
    periods = tuple(dict.fromkeys(float(cycle.period) for cycle in remover.timing.cycles))
    roles["demeaned"] = np.flatnonzero(preparation.baseline.levelled)
    if clock.dated or not grid.subject[-1]:
        steps = grid.position(clock) - clock.dated * remover.timing.spans[0, 0]
        roles["starts"] = steps[given][bounds[:-1]].astype(np.int64)
    summary = [describe_size(grid, clock, variables), *notes]
    dataset = Dataset(take(values, given), bounds, periods=periods, sequence_order=order, **roles)
    return dataset, replace(preparation, summary=summary)


def _training_rows(bounds: np.ndarray, share: float) -> np.ndarray:
    lengths = np.diff(bounds)
    position = row_positions(bounds)
    return np.flatnonzero(position < np.repeat(np.maximum((lengths * share).astype(int), 1), lengths))


def _spread_outage_rule(columns: Columns) -> None:
    """Where other sensors write an outage as zero or as a code, so will one that has had none yet."""
    if columns.coded.any():
        codes, users = np.unique(columns.codes[~np.isnan(columns.codes)], return_counts=True)
        usual = codes[users.argmax()]
        columns.codes[(columns.coded == 0) & (np.abs(usual - columns.center) > 5 * columns.spread), 0] = usual
    if columns.zero_is_missing.mean() >= 0.5:
        far_from_zero = np.abs(columns.center) > 3 * columns.spread * columns.spread_left
        columns.zero_is_missing[:] |= far_from_zero & ~(columns.really_off | columns.calendar)


def _keep_one_of_each_copy(
    values: np.ndarray | TiledArray, columns: Columns, names: tuple[str, ...], priors: Priors
) -> None:
    chosen, holes = set(priors.chosen), columns.unknown

    def preference(column: int) -> tuple[bool, int, int, str]:
        return column not in chosen, holes[column], len(names[column]), names[column]

    columns.original[:], columns.slope[:] = find_copies(values, ~columns.constant, preference)
    values[:, columns.copied] = 0


def _totals(series: Series, rows: Rows, columns: Columns, priors: Priors) -> dict[int, list[int]]:
    """From the values as recorded, since each column's own trend and cycle would break the relation."""
    live = np.flatnonzero(~(columns.constant | columns.copied))
    probed = np.arange(len(series.values))[rows.taken]
    probe = crossed(series.values, probed[probe_rows(len(probed), len(live))], live).astype(
        np.float64, order="C"
    )
    probe[np.isinf(probe) | is_code(probe, columns.codes[live])] = np.nan
    found = find_totals(probe, [series.names[column] for column in live])
    causes = {*priors.covariates, *priors.edges["required"][:, 0]}
    return {
        int(live[total]): live[parts].tolist() for total, parts in found.items() if live[total] not in causes
    }
