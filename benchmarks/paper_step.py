"""One whole training step of preset `paper`, beside the same step done task by task with autograd."""

from argparse import Namespace
from itertools import count
from types import SimpleNamespace

import numpy as np
import torch

import scdm_dist as sd
from benchmarks.measure import GB, machine, parser, print_table, timed, verdict
from scdm_dist.paper.episodes import Episode
from scdm_dist.paper.network import Network
from scdm_dist.paper.predictor import Problem
from scdm_dist.training.predictor import Parameters
from tests.paper import reference

TASKS, ROWS, LENGTH = 32, 32, 1000
CPU_TARGETS, GPU_TARGET = {3: 4, 12: 12}, 20


def series(variables: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((LENGTH, variables), np.float32)


def start(variables: int, lag: int, device: str) -> tuple[Problem, Parameters, Episode]:
    """An untrained network with gates for every target, and one episode."""
    random, permitted = np.random.default_rng(0), ~np.eye(variables, dtype=bool)
    network = Network(variables, lag, penalty=0.03)
    problem = Problem(network, series(variables), np.packbits(permitted, axis=1))
    arrays = network.initial_shared(random), network.initial_gates(permitted, random)
    parameters = Parameters(*(torch.tensor(array, device=device) for array in arrays))
    episode = Episode(*np.arange(lag, lag + 2 * ROWS).reshape(2, ROWS))
    return problem.build(SimpleNamespace(device=torch.device(device))), parameters, episode


def per_task_step_seconds(variables: int, lag: int, device: str = "cpu", repeats: int = 3) -> float:
    """The fastest of `repeats` steps, after one to warm up."""
    problem, parameters, episode = start(variables, lag, device)
    adam, seeds = torch.optim.Adam(parameters, 1e-3, weight_decay=1e-5), count()

    def step() -> float:
        targets = np.random.default_rng(next(seeds)).permutation(variables)[:TASKS]
        sampled = Parameters(parameters.shared, parameters.gates[targets])
        loss, shared, gates = reference.episode_gradient(problem, sampled, targets, episode)
        parameters.shared.grad, parameters.gates.grad = (
            shared / len(targets),
            torch.zeros_like(parameters.gates),
        )
        parameters.gates.grad[targets] = gates / len(targets)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        adam.step()
        return float(loss)

    step()
    return timed(step, repeats)[0]


def fit(variables: int, lag: int, steps: int, device: str) -> sd.Run:
    settings = {"tasks_per_step": TASKS, "support": ROWS, "query": ROWS, "patience": None, "steps": steps}
    return sd.fit(
        series(variables), lag, preset="paper", workers=0, device=device, progress=False, **settings
    )


def parse_options(description: str | None) -> Namespace:
    arguments = parser(description)
    arguments.add_argument("--device", default="cpu")
    arguments.add_argument("--no-onednn", action="store_true", help="leave every product to torch's BLAS")
    options = arguments.parse_args()
    torch.backends.mkldnn.enabled = not options.no_onednn
    return options


def main() -> None:
    options = parse_options(__doc__)
    device, on_gpu = options.device, options.device.startswith("cuda")
    variables, steps = (100, 3) if options.quick else (3000, 200 if on_gpu else 40)
    fit(50, 3, 2, device)  # loads the device's libraries

    rows = []
    for lag, cpu_target in CPU_TARGETS.items():
        seconds = fit(variables, lag, steps, device).timings["train"] / steps
        baseline, target = per_task_step_seconds(variables, lag, device), GPU_TARGET if on_gpu else cpu_target
        times = {"lags": lag, "per-task loop, ms": 1e3 * baseline, "factorised, ms": 1e3 * seconds}
        rows.append(
            times | {"ratio": baseline / seconds, "target": target, "": verdict(baseline / seconds, target)}
        )
    where = torch.cuda.get_device_name(device) if on_gpu else machine()
    note = f"The loop's fastest of 3 steps, against the mean of {steps} in a fit, set-up included. {where}."
    print_table(
        f"Training step: {variables:,} variables, {TASKS} tasks, {ROWS} + {ROWS} rows, K = 3", rows, note
    )

    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
        timings = fit(variables, 3, 3 if options.quick else 1000, device).timings
        seconds = sum(value for stage, value in timings.items() if stage not in ("read", "prepare"))
        figures = ("seconds", seconds, 3), ("GB", torch.cuda.max_memory_allocated(device) / GB, 2)
        rows = [
            {"figure": name, "value": value, "target": most, "": verdict(value, most, True)}
            for name, value, most in figures
        ]
        print_table("1,000 steps with validation and readout", rows)


if __name__ == "__main__":
    main()
