"""The source-isolated readout of preset `paper`, beside one forward pass per pair."""

import numpy as np
import torch

from benchmarks.measure import machine, print_table, timed, verdict
from benchmarks.paper_step import ROWS, parse_options, start
from scdm_dist.paper.model import TARGETS_PER_BLOCK
from scdm_dist.paper.readouts import source_isolated
from scdm_dist.training.predictor import Parameters
from tests.paper import reference

TARGET, LOOPED_TARGETS = 40, 4


def compare(variables: int, lag: int, device: str) -> dict[str, object]:
    problem, (shared, gates), episode = start(variables, lag, device)
    block, few = np.arange(min(variables, TARGETS_PER_BLOCK)), np.arange(LOOPED_TARGETS)

    def batched() -> torch.Tensor:
        return source_isolated(problem, Parameters(shared, gates[block]), block, [episode]).cpu()

    def looped() -> torch.Tensor:
        tasks = reference.adapted_tasks(problem, Parameters(shared, gates[few]), few, episode)
        errors = (reference.errors_by_pair(task, query, alone=True) for task, query in tasks)
        return torch.stack([(nothing - alone) / (nothing + 1e-8) for nothing, alone in errors]).cpu()

    (fast, found), (slow, expected) = timed(batched, 3), timed(looped, 3)
    torch.testing.assert_close(found[few], expected, rtol=1e-3, atol=1e-5)
    fast, slow = fast * variables / len(block), slow * variables / len(few)
    times = {"lags": lag, "pair by pair, s": slow, "batched, s": fast}
    return times | {"ratio": slow / fast, "target": TARGET, "": verdict(slow / fast, TARGET)}


def main() -> None:
    options = parse_options(__doc__)
    variables = 40 if options.quick else 1000
    where = machine() if options.device == "cpu" else torch.cuda.get_device_name(options.device)
    print_table(
        f"Source-isolated readout: {variables:,} variables, one episode of {ROWS} + {ROWS} rows",
        [compare(variables, lag, options.device) for lag in (3, 12)],
        f"Adaptation included. Scaled to all targets from {LOOPED_TARGETS} of the loop and from one block "
        f"of the batched form, whose scores agree. {where}.",
    )


if __name__ == "__main__":
    main()
