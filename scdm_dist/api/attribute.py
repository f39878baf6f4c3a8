"""`sd.attribute`: why a model predicted what it did."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from scdm_dist.api.batch import Batch
from scdm_dist.api.surrogate import load_surrogate, predictor_surrogate
from scdm_dist.attribution.checks import doubt_notes
from scdm_dist.attribution.effects import Effects, Labels
from scdm_dist.attribution.jobs.job import Job
from scdm_dist.attribution.jobs.request import check_result_fits, choose_outputs, job_from_arrays
from scdm_dist.attribution.jobs.settings import checked_settings
from scdm_dist.attribution.jobs.stream import explain, identity
from scdm_dist.attribution.surrogates.predictor import narrowed
from scdm_dist.errors import InputError
from scdm_dist.execution.events import Listener, Noted
from scdm_dist.execution.pool import LocalPool
from scdm_dist.files import local_path
from scdm_dist.model.forecaster import Forecaster
from scdm_dist.results.forecast import last_forecast
from scdm_dist.results.run import Run
from scdm_dist.results.storage import load


def attribute(
    model: Any,
    inputs: Any,
    surrogate: Any = None,
    baselines: Any = None,
    target: Any = None,
    hops: int | Literal["all"] = "all",
    steps: int | None = None,
    *,
    horizon: int | None = None,
    scaler: Any = None,
    history: Any = None,
    gradients: bool = True,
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
        model: A torch module, a function of a batch of tensors or arrays, or an object with `predict`, such
            as boosted trees. A module runs in eval mode and is left as it was.
        inputs: [batch, feature] or [batch, time, variable]. A table's columns are matched by name.
        surrogate: Predicts each feature from its parents: the result of `fit_surrogate`, a run, or any
            differentiable callable. None gives plain integrated gradients.
        baselines: One for all inputs or one for each. By default the mean of the surrogate's data, or 0 if it
            has none. For CEG, the set to average over.
        target: The output to explain: a position, a tuple of them for an output with several axes, or a
            variable's name. A list gives the result a leading output axis. By default, every output.
        hops: How many edges credit is passed back along.
        steps: Points on each path: by default 50 with gradients, and 16 without.
        horizon: With a run as `model` and its data as `inputs`: explain the forecast this many steps after
            the data ends, 1 by default, along the run's graph.
        scaler: How the inputs and baselines were scaled from the surrogate's units: (center, scale), where
            input = (data - center) / scale, or a fitted scaler of scikit-learn.
        history: [batch, time, variable], the rows before each window. Without it, the credit from before a
            window is estimated from its first row.
        gradients: False takes slopes from differences of the model's output, as for a model that has none.
        method: `cig`, causal integrated gradients, or `ceg`, causal expected gradients.
        estimator: For CEG, a full `path` to each baseline (the default), or one random `sample` on each.
        seed: Fixes the points of the `sample` estimator.
        memory: Working memory per worker, such as "1GB". It sets the chunks and not the answer.
        out: A new Parquet file for the table. Until it is written, finished blocks are kept for `resume`.

    The other arguments are those of `sd.fit`. In this process, the work runs where the model is.
    """
    settings = checked_settings(
        hops=hops,
        steps=steps,
        gradients=gradients,
        method=method,
        estimator=estimator,
        seed=seed,
        memory=memory,
    )
    if isinstance(model, Run):
        surrogate = predictor_surrogate(model, "deseasonalised") if surrogate in (None, model) else surrogate
        model, inputs = last_forecast(model, inputs, 1 if horizon is None else horizon)
    elif horizon is not None:
        raise InputError("horizon is for a run's own forecast. Give the run as the model, or leave it out.")
    file = None if out is None else local_path(out)
    batch = Batch(file, resume, workers, address, device, progress, track, parent_run, listeners)
    with torch.inference_mode(False):
        job, index, names, batched = job_from_arrays(
            model, inputs, _as_surrogate(surrogate, model), baselines, settings, device, scaler, history
        )
        labels = choose_outputs(job, target, index, names, batched)
        check_result_fits(job)
        return Effects.joined(list(explained_blocks(job, labels, batch, lambda: identity(job))), labels)


def explained_blocks(
    job: Job, labels: Labels, batch: Batch, recipe: Callable[[], Iterable[Any]]
) -> Iterator[Effects]:
    if len(job.outputs) < job.on(job.home).model.output.shape[1]:
        job = job.with_model(narrowed(job.model, job.outputs))
    params = job.settings.model_dump() | {"inputs": list(job.inputs.shape), "outputs": list(labels.outputs)}
    params["steps"] = job.on(job.home).steps
    with batch.session("attribute", params, recipe, str(job.home), small=job.small) as session:
        if job.home.index and not (job.movable or isinstance(session.workspace.pool, LocalPool)):
            raise InputError(
                f"A worker has no {job.home}, and a plain function cannot be moved from there. "
                "Pass torch modules, or workers=0."
            )
        job = job.with_rows(lambda values: batch.for_workers(values, session.workspace))
        largest_gap, doubts = 0.0, np.zeros(2, int)
        for block in explain(job, labels, session.workspace, batch.out):
            largest_gap = max(largest_gap, float(np.abs(block.gap).max()))
            doubts += block.doubts
            yield block
        for note in doubt_notes(doubts, len(job.inputs)):
            session.workspace.emit(Noted(note))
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
