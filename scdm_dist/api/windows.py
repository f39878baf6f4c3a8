"""`scdm attribute`: a model's prediction from each window of a series, explained along a run's graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from scdm_dist.api.attribute import explained_blocks
from scdm_dist.api.batch import Batch
from scdm_dist.api.surrogate import fit_surrogate, load_surrogate, predictor_surrogate
from scdm_dist.attribution.jobs.job import Job
from scdm_dist.attribution.jobs.request import choose_outputs
from scdm_dist.attribution.jobs.settings import AttributionSettings
from scdm_dist.attribution.jobs.stream import identity
from scdm_dist.attribution.jobs.windows import Source, Windows
from scdm_dist.attribution.models.estimators import as_function
from scdm_dist.attribution.models.exported import load_model, load_scaler
from scdm_dist.attribution.names import match_names
from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.attribution.surrogates.predictor import NarrowedForecaster, ScaledForecaster
from scdm_dist.attribution.units import read_scaler
from scdm_dist.data.read import read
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
    prepared, series = run.preparation, read(data, **run.preparation.reading)
    aligned = prepared.apply(series)
    explained: Any
    if model is None:
        explained = ScaledForecaster(run.forecaster(), prepared.center, prepared.scale)
        rows, usual = lambda some: aligned.values[some] * prepared.scale + prepared.center, prepared.center
        window = window or min(3 * run.lag, int(np.diff(aligned.bounds).max()))
    else:
        explained = as_function(load_model(model), None)
        rows, usual = aligned.raw().__getitem__, aligned.offset
        window = window or getattr(explained, "window", None)
    if not window:
        raise InputError("Give the number of steps that the model takes with --window.")
    kind = surrogate or ("predictor" if model is None else "fit")
    units = read_scaler(load_scaler(scaler), len(run.names), run.names) if scaler else None
    source = Source(aligned, rows, usual, window, units)
    home, wanted = choose_device(None if model is None and not batch.device else "cpu"), list(targets) or None

    # One window shows whether the model works, and how many outputs it has, before a surrogate is fitted.
    ends = source.ends[-(last or len(source.ends)) :]
    trial = Job(explained, None, source.windows(ends[:1]), source.usual(ends[:1]), settings, home)
    outputs = len(choose_outputs(trial, wanted, pd.Index(ends[:1]), run.names).outputs)
    if outputs > MOST_UNNAMED_OUTPUTS and not targets:
        raise InputError(f"The model has {outputs:,} outputs. Choose which to explain with --target.")
    if (
        targets
        and isinstance(explained, ScaledForecaster)
        and (part := explained.narrowed(torch.tensor(trial.outputs)))
    ):
        explained = NarrowedForecaster(*part)
    notes = []
    most = max(FEWEST_WINDOWS, OVERVIEW_ROWS // (outputs * window * len(run.names)))
    if outputs > 1 and not (targets or last) and len(ends) > most:
        notes.append(
            f"Explaining {most:,} evenly spaced windows of {len(ends):,}, for all {outputs} outputs. "
            "For every window, give --target or --last."
        )
        ends = ends[np.linspace(0, len(ends) - 1, most).round().astype(int)]

    along = _named_surrogate(kind, run, series, batch, deseasonalised=model is None)
    source = replace(source, history=along.lag if along else 0)
    baselines = _drawn(source, references, settings.seed) if settings.method == "ceg" else source.usual(ends)
    job = Job(explained, along, source.windows(ends), baselines, settings, home, units)
    labels = choose_outputs(
        job, wanted, aligned.index[ends] if aligned.index.is_unique else pd.Index(ends), run.names
    )
    labels = replace(labels, notes=(*notes, *labels.notes))

    def recipe() -> Iterable[Any]:
        # A fit may differ in its last digits from one machine to the next, so it is known by its graph.
        if kind == "fit":
            return [*identity(job.with_surrogate(None)), run.edges()[["source", "target", "lag"]].to_csv()]
        return identity(job)

    sizes: pd.DataFrame = sum(
        block.summary() * len(block) for block in explained_blocks(job, labels, batch, recipe)
    )
    return (sizes / len(ends)).sort_values("total", ascending=False)


def _drawn(source: Source, count: int, seed: int) -> Windows:
    return source.windows(
        np.random.default_rng(seed).choice(source.ends, min(count, len(source.ends)), replace=False)
    )


def _named_surrogate(
    name: str, run: Run, series: Series, batch: Batch, deseasonalised: bool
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
