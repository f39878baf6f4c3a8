import numpy as np
import pytest
import torch

from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery import design, rows
from scdm_dist.discovery.nomination import Breadth, nominate
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.discovery.start import first_state
from scdm_dist.execution.pool import LocalPool
from scdm_dist.execution.workspace import Workspace
from scdm_dist.model.basis import Basis

CPU, CHUNKS = torch.device("cpu"), 4


@pytest.mark.parametrize("moved", [False, True], ids=["real", "decoys"])
def test_a_scan_in_parts_builds_each_chunk_once_and_nominates_the_same(monkeypatch, moved):
    monkeypatch.setattr(rows, "FEWEST_ROWS", 200)
    monkeypatch.setattr(rows, "CHUNK_VALUES", 1)
    random, everyone = np.random.default_rng(0), np.arange(30)
    values = random.standard_normal((200 * CHUNKS, 30), np.float32)
    values[random.random(values.shape) < 0.02] = np.nan
    dataset = Dataset(values, np.array([0, len(values)]), everyone, everyone)
    sharding = Sharding(dataset, Workspace(LocalPool(CPU)))
    state, reads, read = first_state(sharding, 2, robust=False), [], Dataset.read
    monkeypatch.setattr(Dataset, "read", lambda *args: reads.append(1) or read(*args))
    decoys = design.Decoys(torch.linspace(0, 0.9, 30)) if moved else None

    def nominees(memory):
        record = design.Record(dataset, Basis.of(sharding.basis, CPU), memory, workers=1)
        reads.clear()
        view, required = design.Design(record, state, all_rows=True), torch.full((30, 1), -1)
        return nominate(view, torch.arange(30), Breadth(6, True, 2, 3, True), required, decoys).terms

    at_once = nominees(2**30)
    assert torch.equal(nominees(2**14), at_once)
    assert len(reads) == CHUNKS + 1  # and the sample, for its gaps
    monkeypatch.setattr(design, "free_disk", lambda: 0)
    assert torch.equal(nominees(2**14), at_once)
    assert len(reads) > 3 * CHUNKS
