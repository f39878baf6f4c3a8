import numpy as np
import pytest
import torch

from scdm_dist.errors import RunError
from scdm_dist.execution.events import Recovered
from scdm_dist.execution.pool import LocalPool
from scdm_dist.execution.workspace import Workspace


def doubling(room):
    def work(worker, targets):
        if len(targets) > room:
            raise torch.OutOfMemoryError
        return {"doubled": 2 * targets}

    return work


def run(work, **options):
    workspace = Workspace(LocalPool(torch.device("cpu")), **options)
    return [block["doubled"].tolist() for block in workspace.map_blocks("double", work, [np.arange(7)])]


def test_a_block_is_halved_until_it_fits_in_memory():
    events = []
    assert run(doubling(2), listeners=[events.append]) == run(doubling(7)) == [list(range(0, 14, 2))]
    assert Recovered("memory") in events
    with pytest.raises(RunError, match="even one target"):
        run(doubling(0))


def test_a_saved_block_is_not_run_again(tmp_path):
    assert run(doubling(7), checkpoints=tmp_path) == run(doubling(0), checkpoints=tmp_path)


def test_a_truncated_block_is_run_again(tmp_path):
    expected = run(doubling(7), checkpoints=tmp_path)
    (saved,) = tmp_path.rglob("*.safetensors")
    saved.write_bytes(saved.read_bytes()[:-8])
    assert run(doubling(7), checkpoints=tmp_path) == expected
