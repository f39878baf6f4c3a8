"""`sd.fit`: from data to a run."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scdm_dist.api.loading import for_cluster, load
from scdm_dist.api.progress import say
from scdm_dist.config import Config
from scdm_dist.config.build import ConfigSource, build_config
from scdm_dist.data.dataset import Dataset
from scdm_dist.data.limits import check_size, memory_bytes
from scdm_dist.data.wording import file_names
from scdm_dist.errors import InputError
from scdm_dist.execution.events import Listener
from scdm_dist.files import local_path
from scdm_dist.presets import load_preset
from scdm_dist.results import folder as folders
from scdm_dist.results import storage
from scdm_dist.results.run import Run
from scdm_dist.tracking.machine import peak_memory

if TYPE_CHECKING:
    from scdm_dist.tracking.tracker import Tracker

SMALL_VARIABLES, SMALL_LAGGED_VALUES = 500, 2_500_000
USUAL_LAG = 5
"""What a lag that is yet to be chosen counts as."""


def fit(
    data: Any,
    lag: int | None = None,
    *,
    config: ConfigSource = None,
    workers: int | None = None,
    address: str | None = None,
    device: str | None = None,
    memory: int | str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    report: bool = False,
    track: bool | str = False,
    parent_run: str | None = None,
    progress: bool = True,
    listeners: Sequence[Listener] = (),
    **settings: Any,
) -> Run:
    """Find the causal graph of `data`.

    Args:
        data: A path, URL, DataFrame, array [time, variable] or [sequence, time, variable], or a list of them.
        lag: The longest delay to consider, in time steps. Chosen from the data if left out.
        config: A `Config`, a dict, or a YAML, JSON or TOML file. `settings` override it.
        workers: How many Ray workers to use; 0 is this process alone. By default, one per GPU where
            there are several or inside a Ray job, unless the fit is small, and otherwise 0.
        address: A Ray cluster to join.
        device: `cpu` or `cuda`. By default, a GPU if there is one.
        memory: Working memory per process, such as "2GiB". It sets the chunks, and not the answer.
        out: A new or empty folder for checkpoints and the result.
        resume: Finish the run that began in `out`. A finished one is opened as it is.
        report: Also write `report.html` in `out`.
        track: Log to MLflow: at this URI, or if True at MLFLOW_TRACKING_URI, or else in ./mlflow.db.
        parent_run: The MLflow run to nest this one under.
        progress: Show the data summary and progress on stderr.
        listeners: Called with every event of the fit.
        settings: Any field of `Config`.
    """
    chosen = build_config(config, **settings | ({} if lag is None else {"lag": lag}))
    budget = memory_bytes(memory)
    folder = None if out is None else local_path(out)
    if folder:
        folders.check_free(folder, resume)
    elif resume or report:
        raise InputError("resume and report need out, the run's folder.")
    dataset, preparation, timings = load(data, chosen, budget, (workers, address, device))

    # After the data's checks, since torch loads slowly.
    from scdm_dist.api.session import left_open, local_workers, uses_ray, workspace

    if (
        uses_ray(workers, address, device)
        and left_open(workers, address, device)
        and _is_small(dataset, chosen)
    ):
        workers, device = 0, "cpu"
    nearby = local_workers(workers, address, device)
    estimate = check_size(dataset, chosen, nearby, budget)
    digests = {"data": preparation.digest, "prior knowledge": _digest_of_constraints(dataset)}
    with ExitStack() as stack:
        if folder:
            stack.enter_context(folders.fitting(folder, chosen.model_dump(mode="json"), digests, resume))
        tracker = _start_tracking(stack, track, parent_run, folder, chosen) if track else None
        if progress:
            say("\n".join([*preparation.summary, estimate]))
        if folder and (folder / folders.MANIFEST).exists():
            run = storage.load(folder)
        else:
            checkpoints = folder and folder / folders.CHECKPOINTS
            hearing: Sequence[Listener] = [*listeners, tracker] if tracker else listeners
            with workspace(workers, address, device, progress, checkpoints, hearing, trains=True) as space:
                space.memory = budget
                if uses_ray(workers, address, device) and not nearby:
                    dataset = for_cluster(dataset)
                result = load_preset(chosen.preset).discover(dataset, chosen, space)
            run = Run(
                chosen, preparation, result, timings | space.timings, peak_memory(), folder, file_names(data)
            )
            if folder:
                storage.write(run, folder, digests)
        if progress and (
            told := run.result.notes + ([] if report else [run.verdict])
        ):  # a report opens with it
            say("\n".join(told))
        if folder and report and not (folder / folders.REPORT).exists():
            from scdm_dist.report.page import write_report

            write_report(run, folder / folders.REPORT)
        if tracker:
            tracker.log_run(run)
    return run


def _is_small(dataset: Dataset, config: Config) -> bool:
    """Whether one core is done with the fit in about the time that workers take to start."""
    return (
        config.preset == "screened"
        and not config.steps
        and dataset.variables <= SMALL_VARIABLES
        and dataset.values.size * (config.lag or USUAL_LAG) <= SMALL_LAGGED_VALUES
    )


def _digest_of_constraints(dataset: Dataset) -> str:
    """Settings may name files of allowed edges or coordinates, and a file can change under its name."""
    digest = hashlib.sha256()
    for array in (dataset.allowed, dataset.forbidden):
        digest.update(b"|" if array is None else array.tobytes())
    if len(dataset.required):
        digest.update(b"required" + dataset.required.tobytes())
    return digest.hexdigest()


def _start_tracking(
    stack: ExitStack, uri: bool | str, parent: str | None, folder: Path | None, config: Config
) -> "Tracker":
    from scdm_dist.tracking.tracker import RUN_ID_FILE, track

    name = folder.name if folder else "fit"
    where = None if uri is True else str(uri)
    return stack.enter_context(
        track(where, name, config.model_dump(), folder and folder / RUN_ID_FILE, parent)
    )
