"""From what a caller passes to a checked job."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch

from scdm_dist.attribution.arrays import as_array, in_graph_order
from scdm_dist.attribution.effects import Labels
from scdm_dist.attribution.jobs.job import Job
from scdm_dist.attribution.jobs.settings import AttributionSettings
from scdm_dist.attribution.models.estimators import as_function
from scdm_dist.attribution.models.probed import Probed, first_weight
from scdm_dist.attribution.names import position_of
from scdm_dist.attribution.surrogates.base import Surrogate
from scdm_dist.attribution.units import Scaler, check_units, read_scaler
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

POOR_FIT = 0.05
"""Held-out R^2 below which a feature's parents explain next to nothing."""


def job_from_arrays(
    model: Any,
    inputs: Any,
    surrogate: Callable[..., Any] | None,
    baselines: Any,
    settings: AttributionSettings,
    device: str | None,
    scaler: Any = None,
    history: Any = None,
) -> tuple[Job, pd.Index, Sequence[str], bool]:
    """The job, the labels of its inputs and variables, and whether `inputs` had a batch axis."""
    names = surrogate.names if isinstance(surrogate, Surrogate) else None
    if names is None and isinstance(inputs, pd.DataFrame) and not isinstance(inputs.columns, pd.RangeIndex):
        names = tuple(map(str, inputs.columns))
    values = _finite(in_graph_order(inputs, "inputs", names), "inputs")
    batched = values.ndim != 1
    values = values if batched else values[None]
    _check_shape(values.shape, surrogate)
    scaler = None if scaler is None else read_scaler(scaler, values.shape[-1], names)
    baselines = _usual(surrogate, scaler) if baselines is None else baselines
    starts = _broadcast(
        _finite(in_graph_order(baselines, "baselines", names), "baselines"), values.shape, settings
    )

    weight = inputs if first_weight(model) is None else first_weight(model)
    home = torch.device(device or (weight.device if isinstance(weight, torch.Tensor) else "cpu"))
    columns = names if isinstance(inputs, pd.DataFrame) else None
    model = as_function(model, names if values.ndim == 2 else None)
    job = Job(
        model, surrogate, values, starts, settings, home, scaler, _history(history, values.shape), columns
    )
    index = inputs.index.to_flat_index() if isinstance(inputs, pd.DataFrame) else pd.RangeIndex(len(values))
    return job, index, names or [f"x{i}" for i in range(values.shape[-1])], batched


def choose_outputs(
    job: Job, target: Any, index: pd.Index, names: Sequence[str], batched: bool = True
) -> Labels:
    """Try the job's model, set which of its outputs to explain, and label the result."""
    model = job.on(job.home).model
    count = model.output.shape[1]
    if isinstance(target, torch.Tensor | np.ndarray | pd.Index):
        target = target.tolist()
    several = isinstance(target, list | range) or (target is None and count > 1)
    wanted = range(count) if target is None else target if several else [target]
    by_variable = count == len(names) > 1 and (
        len(job.inputs.shape) == 3 or any(one in names for one in wanted)
    )
    known = tuple(names) if by_variable else tuple(map(str, range(count)))
    job.outputs = [_flat_position(one, known, model) for one in wanted]
    if not job.outputs or len(set(job.outputs)) < len(job.outputs):
        raise InputError(
            "A list as `target` names the outputs to explain for every input, each of them once."
        )
    outputs, precision = [known[output] for output in job.outputs], torch.finfo(model.dtype).eps
    return Labels(names, index, outputs, several, batched, precision, _notes(job, names))


def check_result_fits(job: Job) -> None:
    needed = 3 * len(job.outputs) * int(np.prod(job.inputs.shape)) * job.on(job.home).dtype.itemsize
    if needed > psutil.virtual_memory().total:
        raise InputError(
            f"The effects on {len(job.outputs)} outputs would take {needed / 1e9:.0f} GB. Choose a `target`, "
            "pass fewer inputs, or use `scdm attribute`, which streams to a file."
        )


def _usual(surrogate: Any, scaler: Scaler | None) -> np.ndarray | float:
    """The default baseline, in the inputs' units."""
    if not isinstance(surrogate, Surrogate) or surrogate.usual is None:
        return 0.0
    return surrogate.usual if scaler is None else (surrogate.usual - scaler.center) / scaler.scale


def _history(history: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    if history is None:
        return None
    rows = as_array(history, "The history")
    if len(shape) != 3 or rows.ndim != 3 or rows.shape[::2] != shape[::2]:
        raise InputError(
            "The history is the rows before each window, [batch, time, variable]; "
            f"got {list(rows.shape)} for inputs shaped {list(shape)}."
        )
    return np.where(np.isfinite(rows), rows, np.nan)


def _flat_position(target: Any, known: tuple[str, ...], model: Probed) -> int:
    if not isinstance(target, tuple):
        return position_of(target, known, "model output")
    try:
        return int(np.arange(len(known)).reshape(model.shape or -1)[target].item())
    except (IndexError, ValueError) as error:
        raise InputError(
            f"The target {target} is no single position in an output shaped {model.shape or len(known)}. "
            "For several outputs, give a list."
        ) from error


def _finite(values: np.ndarray, what: str) -> np.ndarray:
    if not np.isfinite(values).all():
        where = np.argwhere(~np.isfinite(values))[0].tolist()
        raise InputError(f"The {what} have missing or infinite values, first at {where}. Fill them in.")
    return values


def _check_shape(shape: tuple[int, ...], surrogate: Any) -> None:
    if len(shape) not in (2, 3) or 0 in shape:
        raise InputError(
            f"The inputs must be [batch, feature] or [batch, time, variable]; got {list(shape)}."
        )
    if not isinstance(surrogate, Surrogate):
        return
    if surrogate.lag and len(shape) != 3:
        raise InputError(
            f"The surrogate's graph is lagged, so inputs must be [batch, time, variable]; got {list(shape)}. "
            "For one window, pass inputs[None]."
        )
    if shape[-1] != surrogate.variables:
        raise InputError(
            f"The surrogate has {surrogate.variables} variables and the inputs have {shape[-1]}."
        )


def _broadcast(baselines: np.ndarray, shape: tuple[int, ...], settings: AttributionSettings) -> np.ndarray:
    count = len(baselines) if baselines.ndim == len(shape) else 1
    if settings.method == "cig" and count not in (1, shape[0]):
        raise InputError(
            f"There are {count} baselines for {shape[0]} inputs. "
            "Give one, or one per input, or pass method='ceg' to average over them."
        )
    try:
        return np.broadcast_to(baselines, (max(count, 1), *shape[1:]))
    except ValueError as error:
        raise InputError(
            f"Baselines shaped {list(baselines.shape)} do not fit inputs shaped {list(shape)}."
        ) from error


def _notes(job: Job, names: Sequence[str]) -> tuple[str, ...]:
    notes, surrogate = list[str](), job.surrogate
    if isinstance(job.model, torch.nn.Module) and not job.on(job.home).model.differentiable:
        notes.append("The model's output has no gradient, so its slopes come from differences.")
    if not isinstance(surrogate, Surrogate):
        return tuple(notes)
    # Windows are cut from the data here, so their units are known.
    if surrogate.usual is not None and surrogate.spread is not None and isinstance(job.inputs, np.ndarray):
        notes += check_units(job.inputs, surrogate.usual, surrogate.spread, names, job.scaler)
    if poor := [
        name for name, r2 in zip(names, surrogate.held_out_r2.tolist(), strict=True) if r2 < POOR_FIT
    ]:
        notes.append(
            f"The surrogate hardly predicts {listing(poor)} (held-out R^2 below {POOR_FIT}). "
            "For these the result is close to plain integrated gradients: their parents get little credit."
        )
    return (*notes, *surrogate.notes)
