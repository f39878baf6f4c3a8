"""The chunks that a worker keeps between blocks."""

import numpy as np
import torch

from scdm_dist.data.dataset import Dataset
from scdm_dist.data.disk.spool import free_disk
from scdm_dist.discovery import rows as cuts
from scdm_dist.discovery.chunk import Chunk
from scdm_dist.model.basis import Basis


class Record:
    """The chunks of a `Dataset` on one device. It keeps as many as fit `memory` bytes, and the latest."""

    def __init__(self, dataset: Dataset, basis: Basis, memory: int, workers: int) -> None:
        self.dataset, self.basis, self.memory, self.device = dataset, basis, memory, basis.knots.device
        self._workers = workers
        self._kept: dict[tuple[tuple[int, int], ...], Chunk] = {}
        self._layout: tuple[int, bytes] | None = None
        self._sampled: Chunk | None = None

    def chunk(self, stretches: list[tuple[int, int]], history: int, curved: np.ndarray) -> Chunk:
        if (layout := (history, curved.tobytes())) != self._layout:
            self._kept, self._layout = {}, layout
        if (key := tuple(stretches)) not in self._kept:
            if self._kept and sum(2 * chunk.table.nbytes for chunk in self._kept.values()) > self.memory:
                self._kept.popitem()
            self._kept[key] = Chunk(
                self.dataset, cuts.Rows.of(self.dataset, stretches), self.basis, history, curved
            )
        return self._kept[key]

    def disk_room(self) -> int:
        """Bytes of temporary files that leave half the disk free, even if all workers share it."""
        return free_disk() // (2 * self._workers)

    def gaps(self, history: int) -> Chunk:
        """The sample, kept only for what is missing in it."""
        if self._sampled is None or self._sampled.padding != history + 1:
            rows = cuts.Rows.of(self.dataset, cuts.sample(self.dataset, history))
            self._sampled = Chunk(self.dataset, rows, self.basis, history, np.empty(0, np.int64))
            self._sampled.table = self._sampled.readings = torch.empty(0)
        return self._sampled
