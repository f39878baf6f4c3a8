"""Workers on a cluster of two nodes with logical GPUs, from within a caller's own Ray session."""

from collections import Counter
from contextlib import closing

import pytest
import ray
import torch

from benchmarks.local_cluster import local_cluster
from scdm_dist.api.session import local_workers
from scdm_dist.cluster import placement
from scdm_dist.cluster.actors import WorkerActor
from scdm_dist.cluster.connect import ray_pool
from scdm_dist.cluster.embedded import driver
from scdm_dist.cluster.pool import RayPool
from scdm_dist.errors import InputError, RunError
from scdm_dist.execution.events import Noted, Recovered
from scdm_dist.execution.pool import ServerLostError
from tests.api.systems import quick_fit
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
def test_more_workers_than_the_cluster_has_room_for_are_refused(
    cluster, workers, device, lacking, monkeypatch
):
    monkeypatch.setattr(placement, "RELEASE_SECONDS", 0)
    with pytest.raises(InputError, match=f"need one {lacking} each"), ray_pool(workers, None, device, print):
        pass


def test_a_cluster_that_is_growing_starts_with_the_workers_it_has(cluster):
    pool = RayPool(placement.Placement(4, gpus=2, growing=True), print)
    with closing(pool):
        pool.start(with_server=False)
        assert list(pool.map(lambda worker, block: block, range(20))) == list(range(20))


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
    with ray_pool(1, cluster.address.replace("127.0.0.1", "localhost"), "cpu", print) as pool:
        assert [gpus for _, _, gpus, _ in pool.map(whereabouts, [0])] == [[]]
    assert ray.get(ray.remote(num_cpus=2, num_gpus=1)(lambda: "free").remote(), timeout=120) == "free"


def test_cuda_is_never_silently_swapped_for_the_cpu(cluster):
    with pytest.raises(RunError, match="PyTorch cannot use"), ray_pool(1, None, "cuda", print):
        pass


def test_a_real_gpu_whose_driver_is_too_old_is_not_held_idle(cluster, monkeypatch):
    """PyTorch then counts the GPU, and says that CUDA is not available."""

    class OnOldDriver(WorkerActor):
        def seat(self):
            torch.cuda.device_count = lambda: 1
            return super().seat()

    monkeypatch.setattr("scdm_dist.cluster.pool.WorkerActor", OnOldDriver)
    with pytest.raises(RunError, match="CUDA driver"), ray_pool(1, None, None, print):
        pass


def test_only_workers_on_this_machine_are_charged_to_its_memory(cluster, monkeypatch):
    monkeypatch.setattr(placement, "RELEASE_SECONDS", 0)
    with pytest.raises(InputError, match="the cluster has"):
        quick_fit(workers=1000)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    assert [local_workers(64, address, None) for address in (None, "local", "auto")] == [64, 64, 0]
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert local_workers(64, None, None) == 0


def test_more_workers_than_gpus_share_them_on_one_machine(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [placement.on_this_machine(workers, None).gpus for workers in (None, 2, 3)] == [1, 1, 0.5]
    assert placement.on_this_machine(None, None).workers == 2
    assert placement.on_this_machine(2, "cpu").gpus == 0
