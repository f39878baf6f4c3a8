"""From a head with no CPU, under Ray's real autoscaler. `ray up` and KubeRay start its version 2."""

import time
from contextlib import contextmanager

import pytest
import ray
import torch

from benchmarks.local_cluster import autoscaling_cluster
from scdm_dist.cluster import placement
from scdm_dist.cluster.autoscaler import latest_report
from scdm_dist.cluster.embedded import driver
from scdm_dist.errors import InputError
from scdm_dist.execution.events import Noted
from tests.api.systems import quick_fit

pytestmark = [
    pytest.mark.ray,
    pytest.mark.skipif(torch.cuda.is_available(), reason="logical GPUs would be taken for real ones"),
]


@contextmanager
def empty_cluster(version, node):
    with autoscaling_cluster(version, node, most=1) as cluster, driver(address=cluster.address):
        assert not ray.cluster_resources().keys() & {"CPU", "GPU"}
        yield


def test_a_fit_gets_a_gpu_node_and_more_than_the_cluster_can_add_is_refused(monkeypatch):
    events = []
    with empty_cluster(2, {"CPU": 1, "GPU": 1}):
        run = quick_fit(workers=1, listeners=[events.append])
        assert run.scores().fillna(0).to_numpy() == pytest.approx(
            quick_fit(workers=0).scores().fillna(0).to_numpy(), abs=1e-5
        )
        assert any(isinstance(event, Noted) and "was given GPU" in event.text for event in events)
        # A node that is lost may take as long to replace.
        assert placement.on_cluster(None, None).patience == placement.GROWTH_SECONDS
        monkeypatch.setattr(placement, "RELEASE_SECONDS", 0)
        with pytest.raises(InputError, match="has 1 and cannot add enough"):
            placement.on_cluster(2, None)


@pytest.mark.parametrize("version", [1, 2])
def test_a_cluster_that_can_add_no_gpu_gives_all_cpus_of_its_first_node(version, monkeypatch):
    with empty_cluster(version, {"CPU": 3}):
        while not latest_report():
            time.sleep(0.1)
        monkeypatch.setattr(placement, "RELEASE_SECONDS", 0)
        placed = placement.on_cluster(None, None)
        assert (placed.workers, placed.gpus) == (3, 0)
