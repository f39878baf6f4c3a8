"""Workers on a cluster of two nodes with logical GPUs, from within a caller's own Ray session."""

from collections import Counter

import pytest
import ray
import torch
from ray._raylet import GCS_AUTOSCALER_CLUSTER_CONFIG_KEY, GCS_AUTOSCALER_STATE_NAMESPACE
from ray.core.generated.autoscaler_pb2 import ClusterConfig
from ray.experimental import internal_kv

from benchmarks.local_cluster import local_cluster
from scdm_dist.cluster import placement
from scdm_dist.cluster.connect import ray_pool
from scdm_dist.cluster.embedded import driver
from scdm_dist.errors import InputError, RunError
from scdm_dist.execution.events import Noted, Recovered
from scdm_dist.execution.pool import ServerLostError
from tests.cluster.work import Tally, report, whereabouts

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


def test_a_cluster_that_can_grow_starts_with_the_workers_it_has(cluster):
    """Its limits are published here as Ray's autoscaler publishes them."""
    limits = ClusterConfig(node_group_configs=[{"resources": {"CPU": 8, "GPU": 4}, "max_count": 2}])
    key, space = GCS_AUTOSCALER_CLUSTER_CONFIG_KEY, GCS_AUTOSCALER_STATE_NAMESPACE
    internal_kv._internal_kv_put(key, limits.SerializeToString(), namespace=space)
    try:
        assert placement.on_cluster(8, None).patience == placement.GROWTH_SECONDS
        with pytest.raises(InputError, match="the cluster has 8"):
            placement.on_cluster(9, None)
        with ray_pool(8, None, None, print) as pool:
            assert list(pool.map(lambda worker, block: block, range(20))) == list(range(20))
    finally:
        internal_kv._internal_kv_del(key, namespace=space)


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

        # With a real GPU the server lives beside a worker, and is lost with that worker's node.
        doomed = next(each for each in pool.members if each.seat.node != cluster.head_node.node_id)
        doomed.seat = doomed.seat._replace(device="cuda", gpus="")
        with pytest.raises(ServerLostError):
            pool.serve(Tally).call("die")
        server = pool.serve(Tally)
        cluster.remove_node(*cluster.worker_nodes, allow_graceful=False)
        with pytest.raises(ServerLostError):
            while True:  # A node's processes outlive it by a moment.
                server.call("total")
        server = pool.serve(Tally)
        list(pool.map(report, range(6)))
        assert server.call("total") == 15
        assert {node for _, node, *_ in pool.map(whereabouts, range(6))} == {cluster.head_node.node_id}
        assert events.count(Recovered("worker")) == 2


def test_the_callers_session_is_left_running_with_its_resources_free(cluster):
    with ray_pool(1, cluster.address, "cpu", print) as pool:
        assert [gpus for _, _, gpus, _ in pool.map(whereabouts, [0])] == [[]]
    assert ray.get(ray.remote(num_cpus=2, num_gpus=1)(lambda: "free").remote(), timeout=120) == "free"


def test_cuda_is_never_silently_swapped_for_the_cpu(cluster):
    with pytest.raises(RunError, match="PyTorch cannot use"), ray_pool(1, None, "cuda", print):
        pass


def test_more_workers_than_gpus_share_them_on_one_machine(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [placement.on_this_machine(workers, None).gpus for workers in (None, 2, 3)] == [1, 1, 0.5]
    assert placement.on_this_machine(None, None).workers == 2
    assert placement.on_this_machine(2, "cpu").gpus == 0
