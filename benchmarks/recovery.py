"""On a local cluster of two nodes, kill a worker, the server, a node or the driver in every stage of a fit.

Each fit is struck once in each of its stages, and must still end with the undisturbed scores.
"""

import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from ray.cluster_utils import Cluster

import scdm_dist as sd
from benchmarks.local_cluster import actor_processes, local_cluster
from benchmarks.measure import parser, print_table, verdict
from scdm_dist.api import session
from scdm_dist.execution.events import Event, Recovered, StageAdvanced, StageStarted

VICTIMS = ("worker", "server", "node", "driver")
SETTINGS = {
    "screened": {"preset": "screened", "steps": 30},
    "paper": {"preset": "paper", "steps": 60, "readout": "source_isolated"},
}
HEAD, NODE = {"num_cpus": 0}, {"num_cpus": 2}
"""Both workers are on the node that is killed, so even a stage of one block feels its loss."""
TOLERANCE = 1e-6
"""Of the largest score."""


class Outcome(NamedTuple):
    struck: list[str]
    recoveries: Counter[str]
    difference: float


class Striker:
    """A listener that calls `strike` at the given chance in each given stage."""

    def __init__(self, moments: dict[str, int], strike: Callable[[], None]) -> None:
        self.moments, self.strike = moments, strike
        self.chances: list[str] = []
        self.struck: list[str] = []
        self.recoveries: Counter[str] = Counter()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Recovered):
            self.recoveries[event.cause] += 1
        elif isinstance(event, StageStarted | StageAdvanced):
            if self.moments.get(event.stage) == self.chances.count(event.stage):
                self.struck.append(event.stage)
                self.strike()
            self.chances.append(event.stage)


def fit(settings: dict[str, Any], **where: Any) -> np.ndarray:
    """Saves every step, so that a recovery has a checkpoint from the middle of training to start from."""
    series, _ = sd.simulate("lorenz96", variables=12, length=600, seed=0)
    with mock.patch.object(session, "Workspace", partial(session.Workspace, checkpoint_seconds=0)):
        return sd.fit(series, lag=2, progress=False, **settings, **where).scores().fillna(0).to_numpy()


def undisturbed(cluster: Cluster, settings: dict[str, Any]) -> tuple[np.ndarray, dict[str, int]]:
    """The scores on two workers, and a moment early in each stage, in the order that they come."""
    watcher = Striker({}, lambda: None)
    scores = fit(settings, address=cluster.address, workers=2, listeners=[watcher])
    chances = watcher.chances
    moments = {stage: min(count // 3, 10) for stage, count in Counter(chances).items()}
    position = {stage: np.flatnonzero(np.equal(chances, stage))[moments[stage]] for stage in moments}
    return scores, {stage: moments[stage] for stage in sorted(moments, key=position.__getitem__)}


def difference(scores: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(scores - expected).max() / np.abs(expected).max())


def kill(cluster: Cluster, victim: str) -> None:
    """A server is replaced only when training needs it, so one killed earlier may simply stay dead."""
    state = cluster.global_state
    while state.actor_table(None, actor_state_name="PENDING_CREATION"):
        time.sleep(0.1)  # The last victim's replacement must be there to be lost in its turn.
    if victim == "node":
        cluster.remove_node(*cluster.worker_nodes, allow_graceful=False)
        cluster.add_node(**NODE)
    else:
        for process in actor_processes(state, f"{victim.title()}Actor")[:1]:
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def fit_elsewhere(settings: dict[str, Any], **where: Any) -> int | None:
    """Fit in a process of its own, and return its exit code."""
    process = multiprocessing.get_context("spawn").Process(target=fit, args=(settings,), kwargs=where)
    process.start()
    process.join()
    return process.exitcode


def disturb(
    cluster: Cluster, victim: str, settings: dict[str, Any], expected: np.ndarray, moments: dict[str, int]
) -> Outcome:
    striker = Striker({} if victim == "driver" else moments, partial(kill, cluster, victim))
    with TemporaryDirectory() as folder:
        where = {"address": cluster.address, "workers": 2, "out": Path(folder) / "run", "resume": True}
        for stage in moments if victim == "driver" else ():
            if fit_elsewhere(settings, **where, listeners=[Striker({stage: moments[stage]}, die)]) == -9:
                striker.struck.append(stage)
        scores = fit(settings, **where, listeners=[striker])
    return Outcome(striker.struck, striker.recoveries, difference(scores, expected))


def main() -> None:
    options = parser(__doc__, sections=SETTINGS).parse_args()
    rows = []
    with local_cluster(HEAD, NODE) as cluster:
        for preset in options.only:
            expected, moments = undisturbed(cluster, SETTINGS[preset])
            moments = {"train": moments["train"]} if options.quick else moments
            for victim in VICTIMS:
                outcome = disturb(cluster, victim, SETTINGS[preset], expected, moments)
                complete = set(outcome.struck) == set(moments)
                rows.append(
                    {
                        "preset": preset,
                        "killed": victim,
                        "in stages": ", ".join(outcome.struck),
                        "recoveries": outcome.recoveries.total() if victim != "driver" else None,
                        "score difference": outcome.difference,
                        f"at most {TOLERANCE:g}": verdict(
                            outcome.difference, TOLERANCE * complete, at_most=True
                        ),
                    }
                )
    note = "The largest difference from an undisturbed fit, as a share of the largest score."
    print_table("Recovery", rows, note)
    sys.exit(any("MISSED" in row.values() for row in rows))


if __name__ == "__main__":
    main()
