"""`sd.compare`, `sd.subject_effects` and `sd.changes`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scdm_dist.api.fit import fit
from scdm_dist.api.labels import read_labelled
from scdm_dist.api.loading import for_cluster, scratch_for
from scdm_dist.config import Config
from scdm_dist.config.build import build_config
from scdm_dist.config.data import DataSettings
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.limits import memory_bytes
from scdm_dist.data.preparation.new_data import NewData
from scdm_dist.data.read import read_within
from scdm_dist.data.series import Series
from scdm_dist.data.timeline.grid import Grid
from scdm_dist.errors import InputError
from scdm_dist.results.run import Run
from scdm_dist.results.storage import load

if TYPE_CHECKING:
    from scdm_dist.queries.differences.compare import Labels
    from scdm_dist.queries.differences.survey import Survey

PLACEMENT = ("workers", "address", "device", "progress")
SMALL_PRODUCTS = 10**10
"""Variables² times rows, up to which one core is done before workers have started."""


def compare(data: Any, by: Any, lag: int | None = None, *, run: Any = None, **options: Any) -> pd.DataFrame:
    """The edges that differ between groups of subjects or of rows, likeliest first.

    Args:
        by: A column's name, a label per row or per sequence, a dict by subject, or a function from the
            times to labels. A row whose label is None or NaN serves only as history.
        run: A run of all this data, or its folder. By default one is fitted.
        options: Those of `fit`. `fdr` is the expected share of false differences.
    """
    return compared(data, by, lag, run, options)[1]


def subject_effects(
    data: Any, by: Any = None, lag: int | None = None, *, level: float = 0.9, run: Any = None, **options: Any
) -> pd.DataFrame:
    """Each sequence's own coefficients, with intervals, for the edges of the graph of all.

    Args:
        by: Groups, as in `compare`. The edges that differ between them are then included too.
        level: The probability of the intervals.
        run: A run of all this data, or its folder. By default one is fitted.
        options: Those of `fit`.
    """
    table = compared(data, by, lag, run, options, level)[2]
    assert table is not None
    return table


def compared(
    data: Any, by: Any, lag: int | None, run: Any, options: dict[str, Any], level: float | None = None
) -> tuple[Run, pd.DataFrame, pd.DataFrame | None]:
    """The run, its differences, and with a `level` each subject's effects."""
    from scdm_dist.queries.differences import compare as work
    from scdm_dist.queries.interventions.mechanisms import check_level

    run, config = _settings(run, lag, options)
    if level is not None:
        check_level(level)
    if by is None and level is not None:
        series = read_within(_scratch(options), data, config)
        groups, names = np.zeros(len(series.values), np.int64), pd.Index(["all"])
    else:
        series, groups, names = read_labelled(data, by, config, _scratch(options))
    run = run or fit(series, lag, **options)
    new = NewData(run.preparation, series)
    labels = _on_grid(new.grid, series, groups, names)
    with _survey(run, config, new, options) as survey:
        differences = pd.DataFrame()
        if by is not None:
            work.nominate(survey, labels)
            differences = work.differences(survey, labels)
        if level is None:
            return run, differences, None
        return (
            run,
            differences,
            work.subject_effects(survey, labels, level, None if by is None else differences),
        )


def changes(
    data: Any, lag: int | None = None, *, since: Any = None, run: Any = None, **options: Any
) -> pd.DataFrame:
    """When edges appeared, vanished or changed, earliest first.

    Args:
        since: A run of earlier data, or its folder, to compare `data` with. Its graph is kept.
        run: A run of this very data, or its folder. By default one is fitted.
        options: Those of `fit`. `fdr` is the expected share of false changes.
    """
    return changed(data, lag, since, run, options)[1]


def changed(
    data: Any, lag: int | None, since: Any, run: Any, options: dict[str, Any]
) -> tuple[Run, pd.DataFrame]:
    from scdm_dist.queries.differences import changes as work

    if since is not None and run is not None:
        raise InputError("Give since for a run of earlier data, or run for one of this data, and not both.")
    run, config = _settings(run if since is None else since, lag, options)
    if since is not None and "covariance" not in run.result.model:
        raise InputError(
            "That run is from before version 0.3.0 and holds no standard errors. Fit its data again."
        )
    series = read_within(
        _scratch(options), data, config if run is None else DataSettings(**run.preparation.reading)
    )
    work.check_length(pd.RangeIndex(len(series.values)))
    run = run or fit(series, lag, **options)
    new = NewData(run.preparation, series)
    with _survey(run, config, new, options) as survey:
        return run, work.changes(survey, new.grid.index, since is not None)


def _settings(run: Any, lag: int | None, options: dict[str, Any]) -> tuple[Run | None, Config]:
    """The run, if there is one already, and the settings that the data is read and tested with."""
    settings = {name: value for name, value in options.items() if name in Config.model_fields}
    if run is None:
        config = build_config(options.get("config"), **settings)
    else:
        run = run if isinstance(run, Run) else load(run)
        unused = [name for name in options if name not in (*PLACEMENT, "memory", "fdr")] + ["lag"] * (
            lag not in (None, run.lag)
        )
        if unused:
            raise InputError(f"The run has its own settings. Leave out {', '.join(unused)}, or fit anew.")
        config = build_config(run.config, **settings)
    if config.preset == "paper":
        raise InputError("Preset paper fits no equations for single edges. Use the default preset.")
    return run, config


def _on_grid(grid: Grid, series: Series, groups: np.ndarray, names: pd.Index) -> "Labels":
    """A step that averages rows of several groups has no label, nor has one that fills a gap."""
    from scdm_dist.queries.differences.compare import Labels

    mean, square = grid.place(np.stack((groups, groups**2), 1).astype(float)).T
    groups = np.where(np.isclose(square, mean**2), mean.round(), -1).astype(np.int64)
    if len(lost := names.delete(np.unique(groups[groups >= 0]))):
        raise InputError(
            f"No whole time step has the label {lost[0]}. Give labels that last longer than a step."
        )
    return Labels(groups, names, grid.subject, pd.Index(series.subjects or range(len(series.bounds) - 1)))


@contextmanager
def _survey(run: Run, config: Config, new: NewData, options: dict[str, Any]) -> Iterator["Survey"]:
    from scdm_dist.api.session import left_open, local_workers, uses_ray, workspace
    from scdm_dist.queries.differences.survey import Survey, with_roles
    from scdm_dist.queries.interventions.mechanisms import Mechanisms

    mechanisms = Mechanisms(run.preparation, run.result)
    dataset = with_roles(mechanisms, config, new.stored(_scratch(options))[0], new.grid.bounds)
    workers, address, device = (options.get(name) for name in PLACEMENT[:3])
    if left_open(workers, address, device) and dataset.values.size * dataset.variables <= SMALL_PRODUCTS:
        workers, device = 0, "cpu"
    with workspace(workers, address, device, options.get("progress", True)) as space:
        space.memory = memory_bytes(options.get("memory"))
        if uses_ray(workers, address, device) and not local_workers(workers, address, device):
            dataset = for_cluster(dataset)
        survey = Survey.of(mechanisms, config, dataset, space)
        yield survey
        survey.sharding.release()


def _scratch(options: dict[str, Any]) -> Scratch:
    return scratch_for(memory_bytes(options.get("memory")))
