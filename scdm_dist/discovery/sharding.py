"""Handing blocks of targets to the workers. The driver keeps only their results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import torch
from torch import Tensor

from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery import rows as cuts
from scdm_dist.discovery.design import Design
from scdm_dist.discovery.record import Record
from scdm_dist.discovery.state import State
from scdm_dist.execution.memory import working_memory
from scdm_dist.execution.pool import Worker
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.model.basis import Basis
from scdm_dist.tensors import on_device, on_host

DATASET, RECORD, STATE = "dataset", "record", "state"
FEWEST_TARGETS = 8
"""A smaller block is not worth a message."""
Tensors = dict[str, Tensor]
Work = Callable[[Design, Tensor], Tensors]


@dataclass(frozen=True)
class RecordRecipe:
    basis: Arrays
    memory: int
    workers: int

    def build(self, worker: Worker) -> Record:
        return Record(worker.shared[DATASET], Basis.of(self.basis, worker.device), self.memory, self.workers)


class Sharding:
    """Half of each worker's memory keeps chunks, and the other half sets the size of a block."""

    def __init__(self, dataset: Dataset, workspace: Workspace) -> None:
        self.dataset, self.workspace = dataset, workspace
        self.memory = working_memory(workspace.pool, workspace.memory) // 2
        self._passes = count()
        workspace.pool.share(DATASET, dataset)

    def use(self, basis: Arrays) -> None:
        self.basis = basis
        self.workspace.pool.share(RECORD, RecordRecipe(basis, self.memory, self.workspace.pool.size))

    def release(self) -> None:
        for name in (STATE, RECORD, DATASET):
            self.workspace.pool.share(name, None)

    @property
    def sampled(self) -> bool:
        """Whether the sample is less than all rows."""
        return len(cuts.chunks(self.dataset, 0)) > 1

    @property
    def sample_rows(self) -> int:
        return cuts.chunk_length(self.dataset) if self.sampled else self.dataset.rows

    def blocks(self, items: np.ndarray, item_bytes: int) -> list[np.ndarray]:
        """As few as fit the memory, and the same number for every worker."""
        workers = max(1, min(self.workspace.pool.size, len(items) // FEWEST_TARGETS))
        turns = -(-len(items) * item_bytes // (self.memory * workers))
        return np.array_split(items, min(len(items), max(1, turns) * workers))

    def map(
        self,
        stage: str,
        work: Work,
        state: State,
        items: np.ndarray | None = None,
        *,
        item_bytes: int = 0,
        all_rows: bool = False,
        all_curves: bool = True,
        save: bool = True,
    ) -> Arrays:
        """`work` on `items`, by default every variable. Each result has a row per item, or is their sum."""
        items = np.arange(self.dataset.variables) if items is None else items
        self.workspace.pool.share(STATE, state)
        blocks = self.blocks(items, item_bytes + 16 * self.sample_rows)
        part = f"-{next(self._passes)}" if save else None
        return self.workspace.gather(stage, partial(_run, work, all_rows, all_curves), blocks, part)


@torch.no_grad()
def _run(work: Work, all_rows: bool, all_curves: bool, worker: Worker, items: np.ndarray) -> Arrays:
    design = Design(worker.built(RECORD), worker.shared[STATE], all_rows, all_curves)
    return on_host(work(design, on_device(items, worker.device)))
