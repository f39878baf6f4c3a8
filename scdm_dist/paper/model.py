"""The trained network of preset `paper`: its stored arrays, and maps over its targets."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from scdm_dist.execution.pool import Worker
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.paper import readouts
from scdm_dist.paper.episodes import Episode
from scdm_dist.paper.network import Network
from scdm_dist.paper.predictor import Problem
from scdm_dist.tensors import on_device
from scdm_dist.training.predictor import Parameters

MODEL = "paper_model"
TARGETS_PER_BLOCK = 128


@dataclass(frozen=True)
class Model:
    problem: Problem
    shared: np.ndarray
    gates: np.ndarray
    """Row i belongs to `targets[i]`."""
    targets: np.ndarray
    validation: list[Episode]

    def build(self, worker: Worker) -> "Model":
        return replace(self, problem=self.problem.build(worker))

    def parameters(self, targets: np.ndarray) -> Parameters:
        gates = self.gates[np.searchsorted(self.targets, targets)]
        return Parameters(*(on_device(array, self.problem.values.device) for array in (self.shared, gates)))

    def to_arrays(self) -> Arrays:
        """Of the data, only the validation episodes are kept: the readouts need them."""
        network = self.problem.network
        support, query = (np.stack(side) for side in zip(*self.validation, strict=True))
        kept = np.unique(np.union1d(support, query)[:, None] - np.arange(network.lag + 1))
        return {field.name: np.array(getattr(network, field.name)) for field in fields(network)} | {
            "shared": self.shared,
            "gates": self.gates,
            "targets": self.targets,
            "permitted": self.problem.permitted,
            "values": self.problem.values[kept],
            "support": np.searchsorted(kept, support),
            "query": np.searchsorted(kept, query),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Model":
        network = Network(**{field.name: arrays[field.name].item() for field in fields(Network)})
        episodes = [Episode(*sides) for sides in zip(arrays["support"], arrays["query"], strict=True)]
        problem = Problem(network, arrays["values"], arrays["permitted"])
        return cls(problem, arrays["shared"], arrays["gates"], arrays["targets"], episodes)

    def by_target(
        self,
        workspace: Workspace,
        stage: str,
        work: Callable[[Worker, np.ndarray], Arrays],
        targets: np.ndarray,
    ) -> Arrays:
        """Map `work` over blocks of `targets`. Results have a row per variable."""
        blocks = np.split(targets, range(TARGETS_PER_BLOCK, len(targets), TARGETS_PER_BLOCK))
        workspace.pool.share(MODEL, self)
        whole = workspace.map_targets(stage, work, blocks, self.problem.network.variables)
        workspace.pool.share(MODEL, None)
        return whole

    def readout(self, name: str, workspace: Workspace) -> np.ndarray:
        """float32 [target, source], for every pair that the network has gates for."""
        if name != "structural":
            return self.by_target(workspace, name, partial(_read_block, name), self.targets)["scores"]
        network = self.problem.network
        scores = np.full((network.variables, network.variables), np.nan, np.float32)
        scores[self.targets] = readouts.structural(self.gates[:, : network.inputs], network.gates_per_edge)
        return scores


def _read_block(name: str, worker: Worker, targets: np.ndarray) -> Arrays:
    model: Model = worker.built(MODEL)
    readout = {"source_isolated": readouts.source_isolated, "risk_gap": readouts.risk_gap}[name]
    return {
        "scores": readout(model.problem, model.parameters(targets), targets, model.validation).cpu().numpy()
    }
