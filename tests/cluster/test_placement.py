"""Workers on a cluster of two nodes with logical GPUs, from within a caller's own Ray session."""

from collections import Counter

import pytest
import ray
import torch

from benchmarks.local_cluster import local_cluster
from scdm_dist.cluster import placement
from scdm_dist.cluster.connect import ray_pool
from scdm_dist.cluster.embedded import driver
from scdm_dist.errors import InputError
from scdm_dist.execution.events import Noted, Recovered
from tests.cluster.work import whereabouts

pytestmark = [
    pytest.mark.ray,
    pytest.mark.skipif(torch.cuda.is_available(), reason="logical GPUs would be taken for real ones"),
]


@pytest.fixture(scope="module")
def cluster():
    nodes = {"num_cpus": 2, "num_gpus": 1}, {"num_cpus": 2, "num_gpus": 2}
    with local_cluster(*nodes) as cluster, driver(address=cluster.address):
        yield cluster


@pytest.mark.parametrize(("workers", "device", "lacking"), [(4, None, "GPU"), (5, "cpu", "CPU")])
def test_more_workers_than_the_cluster_has_room_for_are_refused(cluster, workers, device, lacking):
    with pytest.raises(InputError, match=f"need one {lacking} each"), ray_pool(workers, None, device, print):
        pass


def test_a_cluster_that_can_grow_gets_time_to(cluster, monkeypatch):
    monkeypatch.setattr(placement, "_autoscaling_ceiling", lambda: {"CPU": 64, "GPU": 8})
    assert placement.on_cluster(8, None).patience == placement.GROWTH_SECONDS
    with pytest.raises(InputError, match="the cluster has 8"):
        placement.on_cluster(9, None)


def test_each_gpu_gets_one_worker_and_a_lost_node_leaves_the_rest_to_go_on(cluster, monkeypatch):
    events = []
    with ray_pool(None, None, None, events.append) as pool:
        seats = [(node, *gpus) for _, node, gpus, _ in pool.map(whereabouts, range(3))]
        assert pool.size == len(set(seats)) == 3
        assert {len(seat) for seat in seats} == {2}
        assert sorted(Counter(node for node, _ in seats).values()) == [1, 2]
        assert [type(event) for event in events] == [Noted] * 3

        monkeypatch.setattr(placement, "RELEASE_SECONDS", 0)
        with pytest.raises(InputError, match="other work leaves"), ray_pool(1, None, None, print):
            pass

        cluster.remove_node(*cluster.worker_nodes, allow_graceful=False)
        assert {node for _, node, *_ in pool.map(whereabouts, range(6))} == {cluster.head_node.node_id}
        assert events.count(Recovered("worker")) == 2


def test_the_callers_session_is_left_running_with_its_resources_free(cluster):
    with ray_pool(1, cluster.address, "cpu", print) as pool:
        assert [gpus for _, _, gpus, _ in pool.map(whereabouts, [0])] == [[]]
    assert ray.get(ray.remote(num_cpus=2, num_gpus=1)(lambda: "free").remote(), timeout=120) == "free"


def test_cuda_is_never_silently_swapped_for_the_cpu(cluster):
    with pytest.raises(InputError, match="PyTorch cannot use"), ray_pool(1, None, "cuda", print):
        pass


def test_more_workers_than_gpus_share_them_on_one_machine(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [placement.on_this_machine(workers, None).gpus for workers in (None, 2, 3)] == [1, 1, 0.5]
    assert placement.on_this_machine(None, None).workers == 2
    assert placement.on_this_machine(2, "cpu").gpus == 0
