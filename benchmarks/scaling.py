"""Projections to several GPUs from work measured on a CPU: of a whole fit, and of one training step.

`whole_fit.py` has the equations of the first. The second measures what a step of the shared predictor costs a
worker, the server and the driver, and sets N GPUs, with one share each, against one GPU without Ray. With
c seconds and k tensor operations in a share's episode, and nothing overlapping:

    episode    = max(c / GPU_SPEEDUP, k LAUNCH_SECONDS)
    server     = its time on N shares' messages + their bytes / BYTES_PER_SECOND + the update on a GPU
    step       = episode + server + the driver's time on the messages
    efficiency = (N episode + the update on a GPU) / (N step)

It leaves out network latency, copies between host and GPU, validation and checkpoints.
"""

import pickle
import time
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import scdm_dist as sd
from benchmarks import whole_fit
from benchmarks.measure import machine, matmul_rate, parser, print_table, timed, verdict
from scdm_dist.cluster.connect import ray_pool
from scdm_dist.cluster.embedded import environment
from scdm_dist.execution.parcel import Parcel
from scdm_dist.execution.pool import Pool, Worker
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.forecasting.episodes import one_thread
from scdm_dist.training import loop
from scdm_dist.training.plan import Plan
from scdm_dist.training.predictor import Parameters
from scdm_dist.training.sampling import sample_rows
from scdm_dist.training.shares import split
from scdm_dist.training.store import ParameterStore, Share

GPU_SPEEDUP = 100
"""Assumed: one GPU against one core, on work large enough to fill it."""
LAUNCH_SECONDS = 10e-6
"""Assumed: the least that one tensor operation takes on a GPU."""
BYTES_PER_SECOND = 25e9 / 8
"""Assumed: the server's network link."""
MOST_SERVER_SHARE = 0.15
STEPS, HORIZON = 6, 12


class Work(NamedTuple):
    seconds: float
    operations: int

    def on_gpu(self) -> float:
        return max(self.seconds / GPU_SPEEDUP, self.operations * LAUNCH_SECONDS)


class Exchange(NamedTuple):
    """Of one step that is cut into a given number of shares."""

    size: int
    """Bytes through the server."""
    messaging_seconds: float
    """The server's processor time, less the update."""
    driver_seconds: float


class Counting(TorchDispatchMode):
    """Counts the tensor operations that a GPU would have to launch."""

    operations = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations += not function.is_view
        return function(*args, **kwargs or {})


def measure_work(work: Any) -> Work:
    with Counting() as counter:
        work()
    with one_thread():
        return Work(timed(work, repeats=3)[0], counter.operations)


class Relay(ParameterStore):
    """The server without its update, so that all its processor time is messaging."""

    def _commit(self) -> None:
        self._pushed.clear()
        self.step += 1

    def processor_seconds(self) -> float:
        return time.process_time()


def exchange_only(worker: Worker, share: Share) -> int:
    """The messages of a real share, with the parameters standing in for their gradient."""
    assert worker.server is not None
    pulled = worker.server.call("pull", share.step, share.rows)
    pushed = Parcel(torch.zeros(()), *pulled.open(worker.device))
    worker.server.call("push", share, pushed)
    return len(pickle.dumps((share.rows, pulled))) + len(pickle.dumps((share, pushed)))


def measure_exchange(pool: Pool, plan: Plan, state: Arrays, shares: int) -> Exchange:
    server = pool.serve(partial(Relay, plan, state))
    for step, rows in enumerate(islice(sample_rows(plan), STEPS + 1)):
        if step == 1:  # The first step warms up.
            server_before, driver_before = server.call("processor_seconds"), time.process_time()
        size = sum(pool.map(exchange_only, split(plan, step, rows, shares)))
    server_seconds, driver_seconds = server.call("processor_seconds"), time.process_time()
    return Exchange(size, (server_seconds - server_before) / STEPS, (driver_seconds - driver_before) / STEPS)


class ReachedError(Exception):
    """Carries the training problem out of a fit."""


def training_problem(variables: int) -> tuple[Any, Plan, Arrays]:
    """The predictor, plan and first parameters of a real fit."""

    def stop(workspace: Workspace, name: str, plan: Plan, state: Arrays, *_: Any) -> None:
        (predictor,) = workspace.pool.map(lambda worker, _: worker.built(name), [None])
        raise ReachedError(predictor, plan, state)

    series, _ = sd.simulate("additive", variables=variables, length=1000, seed=0)
    try:
        with mock.patch.object(loop, "_train", stop):
            sd.fit(series, lag=3, horizon=HORIZON, workers=0, device="cpu", progress=False)
    except ReachedError as reached:
        return reached.args
    raise RuntimeError("The fit did not train.")


def measure(pool: Pool, predictor: Any, plan: Plan, state: Arrays, gpus: int) -> dict[str, Any]:
    """The fitted system is repeated until every GPU has a share, which changes nothing about an episode."""
    assert plan.tasks_per_share
    tasks = gpus * plan.tasks_per_share
    copies, default = -(-tasks // len(plan.targets)), tasks == plan.tasks_per_step
    plan = replace(plan, targets=np.tile(plan.targets, copies), tasks_per_step=tasks, steps=STEPS + 1)
    state = state | {"gates": np.tile(state["gates"], (copies, 1))}
    store, rows = ParameterStore(plan, state, torch.device("cpu")), next(sample_rows(plan))
    shared, gates = store.pull(0, rows).open(store.device)
    share = slice(plan.tasks_per_share)
    episode = measure_work(
        partial(predictor.episode_gradient, Parameters(shared, gates[share]), plan.targets[rows[share]], 0)
    )
    gradient = Parcel(torch.zeros(()), shared.clone(), gates)
    update = measure_work(lambda: store.push(split(plan, store.step, rows, 1)[0], gradient))
    exchange = measure_exchange(pool, plan, state, gpus)
    server = exchange.messaging_seconds + exchange.size / BYTES_PER_SECOND + update.on_gpu()
    step = episode.on_gpu() + server + exchange.driver_seconds
    return {
        "GPUs": gpus,
        "tasks_per_step": "default" if default else tasks,
        "episode, ms": 1e3 * episode.seconds,
        "its operations": episode.operations,
        "MB": exchange.size / 1e6,
        "server messaging, ms": 1e3 * exchange.messaging_seconds,
        "driver, ms": 1e3 * exchange.driver_seconds,
        "projected step, ms": 1e3 * step,
        "projected efficiency": (gpus * episode.on_gpu() + update.on_gpu()) / (gpus * step),
        "projected server's share": server / step,
        "at most 15%": verdict(server / step, MOST_SERVER_SHARE, at_most=True),
    }


def project_fit(rows: int, variables: int) -> None:
    with one_thread():
        table = whole_fit.projected(whole_fit.measured_parts(rows, variables), GPU_SPEEDUP)
    note = (
        f"A projection from {rows:,} simulated rows on one of {machine()}. No GPU was used. "
        f"Assumes one {GPU_SPEEDUP} times as fast as a core."
    )
    print_table(f"A default fit of {whole_fit.FIVE_YEARS:,} rows of {variables:,} variables", table, note)


def project_step(variables: int) -> None:
    problem = training_problem(variables)
    with environment({"OMP_NUM_THREADS": "1"}), ray_pool(1, None, "cpu", print) as pool:
        rows = [measure(pool, *problem, gpus) for gpus in (8, 64)]
    with one_thread():
        note = (
            f"{machine()}. One thread, which multiplies matrices at {matmul_rate() / 1e9:.0f} GFLOP/s. "
            f"No GPU was used. Assumes one {GPU_SPEEDUP} times as fast as a core, "
            f"{LAUNCH_SECONDS * 1e6:.0f} µs an operation at least, "
            f"and {BYTES_PER_SECOND * 8 / 1e9:.0f} Gbit/s to the server."
        )
    print_table(f"One training step, {variables:,} variables, horizon {HORIZON}", rows, note)


def main() -> None:
    options = parser(__doc__, sections=("fit", "step")).parse_args()
    if "fit" in options.only:
        project_fit(*((1000, 30) if options.quick else (12_288, 8600)))
    if "step" in options.only:
        project_step(300 if options.quick else 2048)


if __name__ == "__main__":
    main()
