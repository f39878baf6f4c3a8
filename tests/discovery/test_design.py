import numpy as np
import pytest
import torch

from scdm_dist import tensors
from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery import design, record, rows
from scdm_dist.discovery.nomination import Breadth, nominate
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.discovery.start import first_state
from scdm_dist.execution.pool import LocalPool
from scdm_dist.execution.workspace import Workspace
from scdm_dist.model import terms as codes
from scdm_dist.model.basis import Basis

CPU, CHUNKS = torch.device("cpu"), 4


@pytest.fixture
def design_with(monkeypatch):
    """Makes a `Design` of all rows of 30 series with gaps, from a worker's memory."""
    monkeypatch.setattr(rows, "FEWEST_ROWS", 200)
    monkeypatch.setattr(rows, "CHUNK_VALUES", 1)
    random, everyone = np.random.default_rng(0), np.arange(30)
    values = random.standard_normal((200 * CHUNKS, 30), np.float32)
    values[random.random(values.shape) < 0.02] = np.nan
    dataset = Dataset(values, np.array([0, len(values)]), everyone, everyone)
    sharding = Sharding(dataset, Workspace(LocalPool(CPU)))
    state, basis = first_state(sharding, 2, robust=False), Basis.of(sharding.basis, CPU)
    return lambda memory: design.Design(record.Record(dataset, basis, memory, 1), state, all_rows=True)


def test_small_tiles_shed_their_padding_and_give_the_same_sums(design_with, monkeypatch):
    view, targets, random = design_with(2**30), torch.arange(30), torch.Generator().manual_seed(0)
    factors = codes.factor(*(torch.randint(most, (3, 30, 150), generator=random) for most in (30, 5, 3)))
    terms = codes.product(factors[0], factors[1] * (codes.lag_of(factors[2]) == 0))
    terms *= torch.rand(terms.shape, generator=random) < torch.linspace(0, 1, 30)[:, None]
    terms = torch.cat((view.fixed(targets), terms), 1)
    equations = terms, torch.rand(terms.shape, generator=random)

    def sums():
        tiles = []
        moments = view.moments(targets, terms, labels=np.arange(800) // 300, visit=tiles.append)
        residuals = [each for _, each, _ in view.residuals(targets, equations=equations)]
        return moments.gram, moments.rows, residuals, torch.cat([tile.columns[..., :200] for tile in tiles])

    monkeypatch.setattr(tensors, "_TILE_VALUES", 2**30)
    monkeypatch.setattr(design, "gram_matrices", lambda columns: columns @ columns.mT)
    expected = sums()
    monkeypatch.setattr(tensors, "_TILE_VALUES", 2**16)
    monkeypatch.setattr(tensors, "_LEAST_ONEDNN_WORK", 1)
    monkeypatch.setattr(design, "gram_matrices", tensors.gram_matrices)
    torch.testing.assert_close(sums(), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("moved", [False, True], ids=["real", "decoys"])
def test_a_scan_in_parts_builds_each_chunk_once_and_nominates_the_same(design_with, monkeypatch, moved):
    reads, read = [], Dataset.read
    monkeypatch.setattr(Dataset, "read", lambda *args: reads.append(1) or read(*args))
    decoys = design.Decoys(torch.linspace(0, 0.9, 30)) if moved else None

    def nominees(memory):
        reads.clear()
        view, required = design_with(memory), torch.full((30, 1), -1)
        return nominate(view, torch.arange(30), Breadth(6, True, 2, 3, True), required, decoys).terms

    at_once = nominees(2**30)
    assert torch.equal(nominees(2**14), at_once)
    assert len(reads) == CHUNKS + 1  # and the sample, for its gaps
    monkeypatch.setattr(record, "free_disk", lambda: 0)
    assert torch.equal(nominees(2**14), at_once)
    assert len(reads) > 3 * CHUNKS
