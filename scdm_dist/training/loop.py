"""The outer loop of meta-training, for every preset, in one process or on a cluster."""

import math
import time
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from scdm_dist.execution.events import Measured, Recovered, StageAdvanced
from scdm_dist.execution.pool import Server, ServerLostError
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays, load_arrays, save_arrays
from scdm_dist.training.plan import Plan, Trained
from scdm_dist.training.sampling import sample_rows, validation_rows
from scdm_dist.training.shares import split, train_share, validate_share
from scdm_dist.training.store import ParameterStore

MOST_SERVER_LOSSES = 5
MOST_TARGETS_PER_VALIDATION_SHARE = 1024


def meta_train(
    workspace: Workspace, predictor: str, initial: tuple[np.ndarray, np.ndarray], plan: Plan, part: str = ""
) -> Trained:
    """Train the `Predictor` shared under the name `predictor`, from the (shared, gates) in `initial`.

    Starts from the workspace's checkpoint if there is one. `part` tells apart several trainings in one fit.
    """
    path = workspace.checkpoints and workspace.checkpoints / f"train-{predictor}{part}.safetensors"
    server_losses = 0
    with workspace.stage("train", plan.steps):
        while True:
            state = (
                load_arrays(path) if path and path.exists() else {"shared": initial[0], "gates": initial[1]}
            )
            try:
                result = state if "finished" in state else _train(workspace, predictor, plan, state, path)
                break
            except ServerLostError:
                server_losses += 1
                if server_losses > MOST_SERVER_LOSSES:
                    raise
                workspace.emit(Recovered("server"))
    history = {name: result[name] for name in ("step", "train_loss", "validation_loss")}
    return Trained(result["shared"], result["gates"], history)


def _train(workspace: Workspace, predictor: str, plan: Plan, state: Arrays, path: Path | None) -> Arrays:
    pool, start = workspace.pool, int(state.get("step", 0))
    server = pool.serve(partial(ParameterStore, plan, state))
    work = partial(train_share, predictor, plan.episodes_per_step)
    reported, save_at = start, time.monotonic() + workspace.checkpoint_seconds
    for step, rows in enumerate(islice(sample_rows(plan), start, None), start):
        if step % plan.validate_every == 0 or step == plan.steps:
            _report_losses(workspace, server, reported, step, len(rows))
            reported = step
            if server.call("record_validation", step, _validate(workspace, predictor, plan, step)):
                break
        if path and (now := time.monotonic()) >= save_at:
            save_arrays(path, server.call("checkpoint"))
            # However large the state, saving takes at most a twentieth of the time.
            save_at = now + workspace.checkpoint_seconds * max(1, time.monotonic() - now)
        shares = math.ceil(len(rows) / plan.tasks_per_share) if plan.tasks_per_share else pool.size
        if sum(pool.map(work, split(plan, step, rows, shares))):
            workspace.emit(Recovered("memory"))
        workspace.emit(StageAdvanced("train", step + 1))
    result: Arrays = server.call("result")
    if path:
        save_arrays(path, result | {"finished": np.array(True)})
    return result


def _validate(workspace: Workspace, predictor: str, plan: Plan, step: int) -> float:
    pool, rows = workspace.pool, validation_rows(plan)
    rounds = math.ceil(len(rows) / MOST_TARGETS_PER_VALIDATION_SHARE / pool.size)
    with workspace.stage("validate"):
        shares = split(plan, step, rows, rounds * pool.size)
        losses, halved = zip(*pool.map(partial(validate_share, predictor), shares), strict=True)
    if any(halved):
        workspace.emit(Recovered("memory"))
    loss = float(np.concatenate(losses).mean(dtype=np.float64))
    workspace.emit(Measured(step, {"validation_loss": loss}))
    return loss


def _report_losses(workspace: Workspace, server: Server, after: int, step: int, tasks: int) -> None:
    """Losses are fetched in batches because reading one makes the host wait for the device."""
    for reached, loss in enumerate(server.call("train_losses", after + 1, step + 1), after + 1):
        workspace.emit(Measured(reached, {"train_loss": loss, "tasks": tasks}))
