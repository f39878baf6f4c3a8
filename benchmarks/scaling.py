"""What one training step costs a worker, the server, the driver and the network, measured on CPU.

From that it projects the efficiency at N = 8 and 64 GPUs, against one GPU without Ray. With E episodes per
step, c seconds and k tensor operations in an episode, and nothing overlapping:

    episode(N) = max(c / (GPU_SPEEDUP N), k LAUNCH_SECONDS)
    server(N)  = its time on N shares' messages + their bytes / BYTES_PER_SECOND + the update on a GPU
    step(N)    = E episode(N) + server(N) + the driver's time on the messages
    efficiency = (E episode(1) + the update on a GPU) / (N step(N))

It leaves out network latency, copies between host and GPU, validation and checkpoints.
"""

import math
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import scdm_dist as sd
from benchmarks.measure import machine, matmul_rate, parser, print_table, timed, verdict
from scdm_dist.cluster.connect import ray_pool
from scdm_dist.cluster.embedded import environment
from scdm_dist.execution.parcel import Parcel
from scdm_dist.execution.pool import Pool, Worker
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.training import loop
from scdm_dist.training.plan import Plan
from scdm_dist.training.predictor import Parameters
from scdm_dist.training.sampling import sample_rows
from scdm_dist.training.shares import split
from scdm_dist.training.store import ParameterStore, Share

GPU_COUNTS = (8, 64)
GPU_SPEEDUP = 100
"""Assumed: one GPU against one core, on work large enough to fill it."""
LAUNCH_SECONDS = 10e-6
"""Assumed: the least that one tensor operation takes on a GPU."""
BYTES_PER_SECOND = 25e9 / 8
"""Assumed: the server's network link."""
MOST_SERVER_SHARE = 0.15
STEPS = 6
MOST_TIMED_TASKS = 128


class Case(NamedTuple):
    copies: int = 1
    """Of the fitted system. Screening 30,000 variables takes minutes, and changes nothing about a step."""
    tasks: int | None = None
    query: int | None = None


CASES = (Case(), Case(10), Case(10, tasks=8192, query=1024))


class Work(NamedTuple):
    seconds: float
    operations: int

    def on_gpu(self, share: float = 1) -> float:
        return max(self.seconds * share / GPU_SPEEDUP, self.operations * LAUNCH_SECONDS)


class Exchange(NamedTuple):
    """Of one step that is cut into a given number of shares."""

    size: int
    """Bytes through the server."""
    messaging_seconds: float
    """The server's processor time, less the update."""
    driver_seconds: float


@dataclass
class Costs:
    plan: Plan
    episode: Work
    update: Work
    exchanges: dict[int, Exchange]

    def server_seconds(self, gpus: int) -> float:
        exchange = self.exchanges[gpus]
        return exchange.messaging_seconds + exchange.size / BYTES_PER_SECOND + self.update.on_gpu()

    def other_seconds(self, gpus: int, episodes: int) -> float:
        return episodes * self.episode.on_gpu(1 / gpus) + self.exchanges[gpus].driver_seconds

    def projection(self, gpus: int, episodes: int) -> dict[str, Any]:
        step = self.server_seconds(gpus) + self.other_seconds(gpus, episodes)
        alone = episodes * self.episode.on_gpu() + self.update.on_gpu()
        return {
            "GPUs": gpus,
            "episodes per step": episodes,
            "step, ms": 1e3 * step,
            "efficiency": alone / (gpus * step),
            "server's share": self.server_seconds(gpus) / step,
        }

    def episodes_needed(self, gpus: int) -> int:
        """The fewest that bring the server's share down to the limit."""
        lacking = self.server_seconds(gpus) * (1 / MOST_SERVER_SHARE - 1) - self.other_seconds(gpus, 0)
        return max(1, math.ceil(lacking / self.episode.on_gpu(1 / gpus)))


class Counting(TorchDispatchMode):
    """Counts the tensor operations that a GPU would have to launch."""

    operations = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations += not function.is_view
        return function(*args, **kwargs or {})


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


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


@cache
def training_problem(variables: int, query: int | None) -> tuple[Any, Plan, Arrays]:
    """The predictor, plan and first parameters of a real fit."""

    def stop(workspace: Workspace, name: str, plan: Plan, state: Arrays, *_: Any) -> None:
        (predictor,) = workspace.pool.map(lambda worker, _: worker.built(name), [None])
        raise ReachedError(predictor, plan, state)

    series, _ = sd.simulate("additive", variables=variables, length=1000, seed=0)
    try:
        with mock.patch.object(loop, "_train", stop):
            sd.fit(series, lag=3, query=query, workers=0, device="cpu", progress=False)
    except ReachedError as reached:
        return reached.args
    raise RuntimeError("The fit did not train.")


def measure(pool: Pool, case: Case, variables: int) -> Costs:
    predictor, plan, state = training_problem(variables, case.query)
    targets = np.tile(plan.targets, case.copies)
    tasks = min(case.tasks or plan.tasks_per_step, len(targets))
    plan = replace(plan, targets=targets, tasks_per_step=tasks, steps=max(plan.steps, STEPS + 1))
    state = state | {"gates": np.tile(state["gates"], (case.copies, 1))}
    store, rows = ParameterStore(plan, state, torch.device("cpu")), next(iter(sample_rows(plan)))
    shared, gates = store.pull(0, rows).open(store.device)
    some = rows[:MOST_TIMED_TASKS]
    episode = measure_work(
        partial(predictor.episode_gradient, Parameters(shared, gates[: len(some)]), targets[some], 0)
    )
    gradient = Parcel(torch.zeros(()), shared.clone(), gates)
    update = measure_work(lambda: store.push(split(plan, store.step, rows, 1)[0], gradient))
    exchanges = {gpus: measure_exchange(pool, plan, state, gpus) for gpus in GPU_COUNTS}
    return Costs(plan, Work(episode.seconds * len(rows) / len(some), episode.operations), update, exchanges)


def main() -> None:
    options = parser(__doc__).parse_args()
    measured, projected = [], []
    with environment({"OMP_NUM_THREADS": "1"}), ray_pool(1, None, "cpu", print) as pool:
        for chosen in CASES:
            costs = measure(pool, chosen, 40 if options.quick else 3000)
            case = {
                "variables": len(costs.plan.targets),
                "tasks": costs.plan.tasks_per_step,
                "query rows": chosen.query or "default",
            }
            for gpus, exchange in costs.exchanges.items():
                measured.append(
                    case
                    | {
                        "episode, ms": 1e3 * costs.episode.seconds,
                        "its operations": costs.episode.operations,
                        "update, ms": 1e3 * costs.update.seconds,
                        "shares": gpus,
                        "MB": exchange.size / 1e6,
                        "server messaging, ms": 1e3 * exchange.messaging_seconds,
                        "driver, ms": 1e3 * exchange.driver_seconds,
                    }
                )
                for episodes in sorted({costs.plan.episodes_per_step, costs.episodes_needed(gpus)}):
                    row = case | costs.projection(gpus, episodes)
                    row["at most 15%"] = verdict(row["server's share"], MOST_SERVER_SHARE, at_most=True)
                    projected.append(row)
    with one_thread():
        note = f"{machine()}. One thread, which multiplies matrices at {matmul_rate() / 1e9:.0f} GFLOP/s."
    print_table("Measured: one step", measured, note)
    note = (
        f"No GPU was used. Assumes one {GPU_SPEEDUP} times as fast as a core, {LAUNCH_SECONDS * 1e6:.0f} µs "
        f"an operation at least, and {BYTES_PER_SECOND * 8 / 1e9:.0f} Gbit/s to the server."
    )
    print_table("Projection, not measurement", projected, note)


if __name__ == "__main__":
    main()
