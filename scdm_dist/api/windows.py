"""`scdm attribute`: a model's prediction from each window of a series, explained along a run's graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.api.attribute import explained_blocks
from scdm_dist.api.batch import Batch
from scdm_dist.api.loading import scratch_for
from scdm_dist.api.regressions import read_for
from scdm_dist.api.surrogate import fit_surrogate, load_surrogate, predictor_surrogate
from scdm_dist.attribution.jobs.job import Job
from scdm_dist.attribution.jobs.request import choose_outputs
from scdm_dist.attribution.jobs.settings import AttributionSettings
from scdm_dist.attribution.jobs.stream import identity
from scdm_dist.attribution.jobs.windows import WindowCutter
from scdm_dist.attribution.models.estimators import as_function
from scdm_dist.attribution.models.exported import load_model, load_scaler
from scdm_dist.attribution.names import match_names
from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.attribution.surrogates.predictor import ScaledForecaster
from scdm_dist.attribution.units import read_scaler
from scdm_dist.data.limits import LEAST_MEMORY
from scdm_dist.data.preparation.new_data import NewData
from scdm_dist.data.series import Series
from scdm_dist.errors import InputError
from scdm_dist.execution.devices import choose_device
from scdm_dist.results.run import Run

MOST_UNNAMED_OUTPUTS = 32
OVERVIEW_ROWS, FEWEST_WINDOWS = 250_000, 10
"""The size of the table when every output of a model with several is explained."""


def attribute_windows(
    run: Run,
    data: Any,
    batch: Batch,
    settings: AttributionSettings,
    *,
    model: str | None = None,
    surrogate: str | None = None,
    scaler: str | None = None,
    targets: Sequence[str] = (),
    horizon: int | None = None,
    window: int | None = None,
    last: int | None = None,
    references: int = 32,
) -> pd.DataFrame:
    """Stream the effects for each window of `data` to `batch.out`, and return their summary.

    Without `model`, the run's own forecaster is explained. It sees the data without cycles and trends.
    The baseline is each variable's usual value or, for CEG, `references` windows drawn from the data.
    """
    if scaler and not model:
        raise InputError("--scaler tells how a --model's inputs are scaled. The run's forecaster needs none.")
    if horizon and model:
        raise InputError("--horizon picks one of the run's own forecasts. Leave out either it or --model.")
    memory = max(settings.memory, LEAST_MEMORY) if "memory" in settings.model_fields_set else None
    prepared, series = run.preparation, read_for(run, data, memory)
    new = NewData(prepared, series)
    explained: Any
    if model is None:
        explained = ScaledForecaster(run.forecaster(horizon), prepared.center, prepared.scale)
        window = window or min(
            max(3 * run.lag, explained.window if horizon else 0), int(np.diff(new.grid.bounds).max())
        )
    else:
        explained = as_function(load_model(model), None)
        window = window or getattr(explained, "window", None)
    if not window:
        raise InputError("Give the number of steps that the model takes with --window.")
    units = read_scaler(load_scaler(scaler), len(run.names), run.names) if scaler else None
    cutter = WindowCutter(new, prepared, window, model is None, units)
    home, wanted = choose_device(None if model is None and not batch.device else "cpu"), list(targets) or None

    # One window shows whether the model works, and how many outputs it has, before a surrogate is fitted.
    trial = Job(explained, None, cutter.typical(0.5), cutter.typical(0), settings, home)
    outputs = len(choose_outputs(trial, wanted, pd.RangeIndex(1), run.names).outputs)
    if outputs > MOST_UNNAMED_OUTPUTS and not targets:
        raise InputError(f"The model has {outputs:,} outputs. Choose which to explain with --target.")
    ends, notes = cutter.ends[-(last or len(cutter.ends)) :], tuple[str, ...]()
    if outputs > 1 and not (targets or last):
        ends, notes = _overview(ends, outputs * window * len(run.names))

    kind = surrogate or ("predictor" if model is None else "fit")
    along = _named_surrogate(kind, run, series, batch, memory, deseasonalised=model is None)
    drawn = np.random.default_rng(settings.seed).choice(
        cutter.ends, min(references, len(cutter.ends)), replace=False
    )
    windows = cutter.cut(
        ends, drawn if settings.method == "ceg" else None, along.lag if along else 0, scratch_for(memory)
    )
    job, index = Job(explained, along, *windows, settings, home, units), new.grid.index
    labels = choose_outputs(job, wanted, index[ends] if index.is_unique else pd.Index(ends), run.names)
    labels = replace(labels, notes=notes + labels.notes)

    def recipe() -> Iterable[Any]:
        # A fit may differ in its last digits from one machine to the next, so it is known by its graph.
        if kind == "fit":
            return [*identity(job.with_surrogate(None)), run.edges()[["source", "target", "lag"]].to_csv()]
        return identity(job)

    sizes: pd.DataFrame = sum(
        block.summary() * len(block) for block in explained_blocks(job, labels, batch, recipe)
    )
    return (sizes / len(ends)).sort_values("total", ascending=False)


def _overview(ends: np.ndarray, rows_each: int) -> tuple[np.ndarray, tuple[str, ...]]:
    most = max(FEWEST_WINDOWS, OVERVIEW_ROWS // rows_each)
    if len(ends) <= most:
        return ends, ()
    note = f"Explaining {most:,} evenly spaced windows of {len(ends):,}. For all, give --target or --last."
    return ends[np.linspace(0, len(ends) - 1, most).round().astype(int)], (note,)


def _named_surrogate(
    name: str, run: Run, series: Series, batch: Batch, memory: int | None, deseasonalised: bool
) -> Surrogate | None:
    if name == "none":
        return None
    if name == "predictor":
        return predictor_surrogate(run, "deseasonalised" if deseasonalised else "raw")
    if name == "fit":
        if series.named:
            series = replace(series, names=tuple(run.names), values=series.select(run.names))
        return fit_surrogate(
            series,
            run,
            memory=memory,
            workers=batch.workers,
            address=batch.address,
            device=batch.device,
            progress=batch.progress,
        )
    surrogate = load_surrogate(name)
    order = match_names(surrogate.names, run.names) if surrogate.names else range(surrogate.variables)
    if list(order) != list(range(len(run.names))):
        raise InputError(f"The surrogate in {name} must have the run's variables, in the run's order.")
    return surrogate
