"""A Ray cluster of several nodes on this machine, as private as the embedded one. Tests use it too."""

import json
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import psutil
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.state import GlobalState
from ray.autoscaler._private.fake_multi_node import node_provider as fake
from ray.cluster_utils import Cluster

from scdm_dist.cluster.embedded import descendants, end_all, environment, private_network

SYSTEM_CONFIG = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
    "metrics_report_interval_ms": 1000,
    "enable_worker_prestart": False,
    "worker_niceness": 0,
    "prestart_worker_first_driver": False,
}
COMMANDS = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
STORE = {"object_store_memory": 150 * 2**20}


@contextmanager
def local_cluster(*nodes: dict[str, Any], job_api: bool = False) -> Iterator[Cluster]:
    """Each of `nodes` holds Ray's options for one node, the head first. Metrics come with `job_api`."""
    with ExitStack() as stack:
        scratch = stack.enter_context(private_network())
        # The API server queries cloud metadata addresses unless its home holds this file.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        stack.enter_context(environment({"HOME": str(scratch)}))
        if not job_api:
            stack.enter_context(mock.patch.object(Node, "start_api_server"))
        cluster = Cluster()
        stack.callback(_shut_down, cluster)
        head = {
            "include_dashboard": job_api,
            "dashboard_port": 0,
            "dashboard_agent_listen_port": 0,
            "no_monitor": not job_api,
            "include_log_monitor": False,
            # Ray's exporter can outlive a driver's session, and crash a process that was a driver many times.
            "_system_config": SYSTEM_CONFIG | {"enable_metrics_collection": job_api},
        }
        cluster.add_node(**head | nodes[0])
        for node in nodes[1:]:
            cluster.add_node(**node)
        yield cluster


@contextmanager
def autoscaling_cluster(version: int, resources: dict[str, int], most: int) -> Iterator[Cluster]:
    """A head with no CPU, whose autoscaler may start `most` local nodes through Ray's fake provider.

    Ray's own `AutoscalingCluster` would run `ray stop`, which ends every Ray on the machine.
    """
    port = free_port()
    config = {
        "cluster_name": "local",
        "max_workers": most,
        "provider": {
            "type": "external",  # Ray's wheel lacks the defaults that the type `fake_multinode` loads.
            "module": f"{fake.__name__}.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "launch_multiple"), True),
            "disable_launch_config_check": True,
        },
        **{name: {} for name in ("auth", "file_mounts")},
        **{f"{kind}_commands": [] for kind in COMMANDS},
        "cluster_synced_files": [],
        "idle_timeout_minutes": 5,
        "head_node_type": fake.FAKE_HEAD_NODE_TYPE,
        "available_node_types": {
            fake.FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": resources | STORE, "node_config": {}, "max_workers": most},
        },
    }
    variables = {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "AUTOSCALER_METRIC_PORT": str(free_port()),
        "RAY_enable_autoscaler_v2": str(version - 1),
    }
    identity = dict.fromkeys(
        ("RAY_OVERRIDE_NODE_ID_FOR_TESTING", "RAY_CLOUD_INSTANCE_ID"), fake.FAKE_HEAD_NODE_ID
    )
    with TemporaryDirectory() as folder, environment(variables):
        (file := Path(folder, "cluster.yaml")).write_text(json.dumps(config))
        head = {"num_cpus": 0, "gcs_server_port": port, "env_vars": identity}
        with local_cluster(head | {"no_monitor": False, "autoscaling_config": str(file)}) as cluster:
            yield cluster


def can_hide_folders() -> bool:
    return (
        sys.platform == "linux" and not subprocess.run([*_hiding([]), "true"], capture_output=True).returncode
    )


def _hiding(folders: list[Path]) -> list[str]:
    """The start of a command that finds `folders` empty, and whose files in them nobody else sees."""
    mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(folder))} && " for folder in folders)
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", "--mount", *as_root, "sh", "-c", f'{mounts}exec "$@"', "sh"]


@contextmanager
def node_apart(cluster: Cluster, cpus: int, hidden: list[Path]) -> Iterator[None]:
    """A node at another address, which shares neither home, Ray's folder nor `hidden` with the head."""
    joining = [sys.executable, "-m", "benchmarks.local_cluster", cluster.address, str(cpus)]
    command = [*_hiding([Path.home(), *hidden]), *joining]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd="/") as process:
        while cluster.global_state.cluster_resources().get("CPU", 0) < cpus:
            assert process.poll() is None, "the node did not start"
            time.sleep(0.1)
        try:
            yield
        finally:
            end_all(psutil.Process(process.pid).children(recursive=True))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _shut_down(cluster: Cluster) -> None:
    started = descendants(cluster.list_all_nodes())
    cluster.shutdown()
    end_all(started)


def actor_processes(state: GlobalState, kind: str) -> list[int]:
    """The process IDs of the cluster's live actors of the class named `kind`."""
    actors = state.actor_table(None, actor_state_name="ALIVE").values()
    return [actor["Pid"] for actor in actors if actor["ActorClassName"] == kind]


def _join(address: str, cpus: str) -> None:
    """Be a node until the input ends."""
    ports = dict.fromkeys(("min_worker_port", "max_worker_port", "dashboard_agent_listen_port"), 0)
    options = {"num_cpus": int(cpus), "num_gpus": 0, "include_log_monitor": False, **ports, **STORE}
    Node(RayParams(gcs_address=address, node_ip_address="127.0.0.2", **options), head=False)
    sys.stdin.read()


if __name__ == "__main__":
    _join(*sys.argv[1:])
