"""`sd.attribute`: why a model predicted what it did."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from scdm_dist.api.batch import Batch
from scdm_dist.api.surrogate import fit_surrogate, load_surrogate, predictor_surrogate
from scdm_dist.attribution.effects import Effects, Labels
from scdm_dist.attribution.jobs.explainer import Job
from scdm_dist.attribution.jobs.request import check_result_fits, choose_outputs, job_from_arrays
from scdm_dist.attribution.jobs.settings import AttributionSettings, checked_settings
from scdm_dist.attribution.jobs.stream import explain, identity
from scdm_dist.attribution.jobs.windows import Windows, inputs_and_baselines, window_ends
from scdm_dist.attribution.models.exported import load_model
from scdm_dist.attribution.names import match_names
from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.attribution.surrogates.predictor import ScaledForecaster
from scdm_dist.data.read import read
from scdm_dist.data.series import Series
from scdm_dist.discovery.predictor import Forecaster
from scdm_dist.errors import InputError
from scdm_dist.execution.devices import choose_device
from scdm_dist.execution.events import Listener
from scdm_dist.files import local_path
from scdm_dist.results.run import Run
from scdm_dist.results.storage import load

MOST_UNNAMED_OUTPUTS = 32


def attribute(
    model: Callable[..., Any],
    inputs: Any,
    surrogate: Any = None,
    baselines: Any = None,
    target: Any = None,
    hops: int | Literal["all"] = "all",
    steps: int = 50,
    *,
    method: Literal["cig", "ceg"] = "cig",
    estimator: Literal["path", "sample"] | None = None,
    seed: int | None = None,
    memory: int | str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    workers: int | None = None,
    address: str | None = None,
    device: str | None = None,
    progress: bool = False,
    track: bool | str = False,
    parent_run: str | None = None,
    listeners: Sequence[Listener] = (),
) -> Effects:
    """Divide F(inputs) - F(baselines) among the features' own innovations, along a causal graph.

    Args:
        model: A torch module or function of a batch. It runs in eval mode and is left as it was.
        inputs: [batch, feature] or [batch, time, variable]. A table's columns are matched by name.
        surrogate: Predicts each feature from its parents: the result of `fit_surrogate`, a run, or any
            differentiable callable. None gives plain integrated gradients.
        baselines: One for all inputs or one for each; 0 by default. For CEG, the set to average over.
        target: The output to explain: a position, a tuple of them for an output with several axes, or a
            variable's name. A list gives the result a leading output axis. By default, every output.
        hops: How many edges credit is passed back along.
        steps: Gauss-Legendre points on each path.
        method: `cig`, causal integrated gradients, or `ceg`, causal expected gradients.
        estimator: For CEG, a full `path` to each baseline (the default), or one random `sample` on each.
        seed: Fixes the points of the `sample` estimator.
        memory: Working memory per worker, such as "1GB". It sets the chunks and not the answer.
        out: A new Parquet file for the table. Until it is written, finished blocks are kept for `resume`.

    The other arguments are those of `sd.fit`. In this process, the work runs where the model is.
    """
    settings = checked_settings(
        hops=hops, steps=steps, method=method, estimator=estimator, seed=seed, memory=memory
    )
    file = None if out is None else local_path(out)
    batch = Batch(file, resume, workers, address, device, progress, track, parent_run, listeners)
    with torch.inference_mode(False):
        job, index, names, batched = job_from_arrays(
            model, inputs, _as_surrogate(surrogate, model), baselines, settings, device
        )
        labels = choose_outputs(job, target, index, names, batched)
        check_result_fits(job)
        return Effects.joined(list(_blocks(job, labels, batch, lambda: identity(job))), labels)


def attribute_windows(
    run: Run,
    data: Any,
    batch: Batch,
    settings: AttributionSettings,
    *,
    model: str | None = None,
    surrogate: str | None = None,
    targets: Sequence[str] = (),
    window: int | None = None,
    last: int | None = None,
    references: int = 32,
) -> pd.DataFrame:
    """Stream the effects for each window of `data` to `batch.out`, and return their summary.

    Without `model`, the run's own forecaster is explained. It sees the data without cycles and trends.
    The baseline is each variable's usual value or, for CEG, `references` windows drawn from the data.
    """
    prepared, series = run.preparation, read(data, **run.preparation.reading)
    aligned = prepared.apply(series)
    if model is None:
        explained = ScaledForecaster(run.forecaster(), prepared.center, prepared.scale)
        values, usual = aligned.values * prepared.scale + prepared.center, prepared.center
        window = window or min(3 * run.lag, int(np.diff(aligned.bounds).max()))
    else:
        explained = load_model(model)
        values, usual = aligned.restore(aligned.values).to_numpy(), aligned.offset
        window = window or getattr(explained, "window", None)
    if not window:
        raise InputError("Give the number of steps that the model takes with --window.")
    every = Windows(values, window_ends(aligned, window), window)
    inputs, baselines = inputs_and_baselines(every, usual, settings, last, references)
    home = choose_device(None if model is None and not batch.device else "cpu")
    job = Job(explained, None, inputs, baselines, settings, home)

    wanted = list(targets) or None
    index = aligned.index[inputs.ends] if aligned.index.is_unique else pd.Index(inputs.ends)
    if len(choose_outputs(job, wanted, index, run.names).outputs) > MOST_UNNAMED_OUTPUTS and not targets:
        raise InputError(
            f"The model has {len(job.outputs):,} outputs. Choose which to explain with --target."
        )
    surrogate = surrogate or ("predictor" if model is None else "fit")
    job = job.with_surrogate(_named_surrogate(surrogate, run, series, batch, deseasonalised=model is None))
    labels = choose_outputs(job, wanted, index, run.names)

    def recipe() -> Iterable[Any]:
        # A fit may differ in its last digits from one machine to the next, so it is known by its graph.
        if surrogate == "fit":
            return [*identity(job.with_surrogate(None)), run.edges()[["source", "target", "lag"]].to_csv()]
        return identity(job)

    sizes: pd.DataFrame = sum(block.summary() * len(block) for block in _blocks(job, labels, batch, recipe))
    return (sizes / len(inputs)).sort_values("total", ascending=False)


def _blocks(job: Job, labels: Labels, batch: Batch, recipe: Callable[[], Iterable[Any]]) -> Iterator[Effects]:
    params = job.settings.model_dump() | {"inputs": list(job.inputs.shape), "outputs": list(labels.outputs)}
    with batch.session("attribute", params, recipe, str(job.home), small=len(job.blocks()) == 1) as session:
        largest_gap = 0.0
        for block in explain(job, labels, session.workspace, batch.out):
            largest_gap = max(largest_gap, float(np.abs(block.gap).max()))
            yield block
        session.metrics["largest_gap"] = largest_gap


def _as_surrogate(surrogate: Any, model: Any) -> Any:
    if isinstance(surrogate, str | os.PathLike):
        surrogate = load(surrogate) if Path(surrogate).is_dir() else load_surrogate(surrogate)
    if isinstance(surrogate, Run):
        return predictor_surrogate(surrogate, "standardised" if isinstance(model, Forecaster) else "raw")
    if not (surrogate is None or callable(surrogate)):
        raise InputError(
            f"A {type(surrogate).__name__} is not a surrogate. Make one with fit_surrogate(data, graph)."
        )
    return surrogate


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
